"""Lets the runs on one machine take turns to measure, so that they do not spoil each other's timings.

The turn is a file lock, which dies with its holder. A lock alone would let a run that measures again and
again starve the others, so each run that waits also keeps a ticket, and only the oldest ticket may take the
lock. A waiter keeps touching its ticket, and so one that has died or is suspended loses its place.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import BinaryIO

from lazarus.data.paths import cache_dir

_POLL_SECONDS = 0.05
_STALE_SECONDS = 5


class MeasuringTurn:
    def __init__(self) -> None:
        self._folder = cache_dir() / "measuring" / os.uname().nodename  # Machines may share a home folder.
        self._ticket: Path | None = None
        self._lock: BinaryIO | None = None

    def take(self, seconds: float) -> bool:
        """Wait for the turn. A caller that gets False and calls again at once keeps its place."""
        deadline = time.monotonic() + seconds
        try:
            while not (self._lock or self._try()):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        except OSError:  # With a cache that cannot be written, measuring at once is better than never.
            pass
        return True

    def release(self) -> None:
        """Give up the turn, or the place in the queue."""
        self._drop_ticket()
        if self._lock:
            self._lock.close()
            self._lock = None

    def _try(self) -> bool:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._ticket = self._ticket or self._folder / f"{time.time_ns():020}-{os.getpid()}.ticket"
        self._ticket.touch()
        if any(ticket < self._ticket and _is_kept(ticket) for ticket in self._folder.glob("*.ticket")):
            return False
        lock = open(self._folder / "lock", "ab")  # noqa: SIM115
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return False
        self._lock = lock
        self._drop_ticket()
        return True

    def _drop_ticket(self) -> None:
        if self._ticket:
            with contextlib.suppress(OSError):
                self._ticket.unlink()
            self._ticket = None


def _is_kept(ticket: Path) -> bool:
    """Whether someone still waits with this ticket. If not, it is removed."""
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - ticket.stat().st_mtime) < _STALE_SECONDS:
            return True
        ticket.unlink()
    return False
