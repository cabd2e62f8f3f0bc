"""How worker and host know that a save is under way: it holds a shared lock on the session's folder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Generator
from pathlib import Path


@contextlib.contextmanager
def announcing_a_save(session: Path) -> Generator[int]:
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
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.002)
