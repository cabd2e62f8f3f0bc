import contextlib

import psutil
import pytest

from tests.server.hosts import processes_of


@pytest.fixture(autouse=True)
def no_process_is_left(home):
    """A test that fails halfway would leave detached processes, which restart each other when killed."""
    yield
    while left := processes_of(home):
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
