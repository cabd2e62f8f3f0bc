import pytest

from lazarus.machine.services import SERVICES
from lazarus.worker import host, report


@pytest.fixture
def services(monkeypatch):
    """For the tests that call a helper in this process, where there is no channel to a host."""
    report.begin_cell()
    monkeypatch.setattr(report.threads, "is_earlier", lambda _: False)
    monkeypatch.setattr(host, "call", lambda service, **arguments: {"result": SERVICES[service](**arguments)})
