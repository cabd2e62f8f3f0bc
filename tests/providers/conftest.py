import pytest

from lazarus.data.settings import Settings
from lazarus.providers import connect, retry
from tests.support.model_server import PROVIDERS
from tests.support.wire_client import Chat


@pytest.fixture
def open_chat(model, monkeypatch):
    """Opens a `Chat` with a provider that points at the scripted model, and hardly waits between retries."""
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.0)
    opened = []

    def open_chat(name, history=(), *, env=None, **settings):
        variables = model.env(name) | (env or {})
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        opened.append(connect(Settings(provider=name, **{"model": variables["LAZARUS_MODEL"]} | settings)))
        return Chat(opened[-1], history)

    yield open_chat
    for provider in opened:
        provider.close()


@pytest.fixture(params=PROVIDERS)
def name(request):
    return request.param


@pytest.fixture
def chat(open_chat, name):
    """A `Chat` with each provider in turn."""
    return open_chat(name)
