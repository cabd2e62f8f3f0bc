"""Testing a file lock, and waiting for one in a way that can time out or be cancelled."""

import fcntl
import time
from collections.abc import Callable
from pathlib import Path

_POLL_SECONDS = 0.02


def is_locked(path: Path) -> bool:
    """Whether some process holds an exclusive lock on the file. Asking holds a shared one for an instant."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def wait_for_lock(descriptor: int, seconds: float, check_cancelled: Callable[[], object]) -> bool:
    """Lock an open file exclusively until it is closed. Returns False if that takes more than `seconds`.

    `check_cancelled` is called between attempts, and ends the wait by raising an exception.
    """
    # Attempts are counted, so that time spent suspended with Ctrl-Z does not use up the wait.
    for _ in range(int(seconds / _POLL_SECONDS) + 1):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            check_cancelled()
            time.sleep(_POLL_SECONDS)
    return False
