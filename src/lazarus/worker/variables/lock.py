"""A save holds a shared lock on the session's folder, so that worker and host can wait for it to end."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Generator
from pathlib import Path


@contextlib.contextmanager
def holding_save_lock(session: Path) -> Generator[int]:
    """A process forked inside this holds the lock, through the descriptor given, until it ends."""
    fd = os.open(session, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH)
        yield fd
    finally:
        os.close(fd)


def wait_for_saves(session: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, fd := os.open(session, os.O_RDONLY))
        wait_for_lock(fd, give_up=lambda: time.monotonic() >= deadline)


def wait_for_lock(fd: int, give_up: Callable[[], bool]) -> bool:
    """Take an exclusive lock. Returns False if `give_up` says so first."""
    while not give_up():
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.002)
    return False
