"""The machine's own record of when a session was at work on the project.

A file's time can only be compared with times from the same clock, so the record is kept here, beside the
session's checkpoints, where the other sessions of the project can read it too. Each line is
`TIME WHAT CHECKPOINT`. A killed process writes no last line, so the file's own modification time is renewed
while work goes on, and says how long that work is known to have lasted.
"""

import fcntl
import math
import mmap
import os
import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct

from lazarus.system.locks import is_locked, wait_for_lock

Worker = Literal["cell", "host"]
"""The host works on the project when it runs a check, or restores files."""

FILE_NAME = "activity-1"
_HEARTBEAT_SECONDS = 0.25
_NO_CHECKPOINT = "-"


class Period(Struct):
    """`before` and `after` are the checkpoints around the turn that the work was part of, if any."""

    worker: str
    start: float
    end: float = math.inf
    before: str = ""
    after: str = ""
    is_cut_off: bool = False
    """Whether the process died, so that the work may have gone on for a moment after `end`."""


class ActivityLog:
    """Writes one session's record. It holds a lock on the file, by which others see that the session is open.

    Nothing here raises: with no record, a change only counts as someone else's.
    """

    def __init__(self, session_folder: Path) -> None:
        self._path = session_folder / FILE_NAME
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._running: Counter[Worker] = Counter()
        self._is_beating = False
        self._turn = ""

    def is_running(self, worker: Worker) -> bool:
        return self._running[worker] > 0

    def begin_turn(self, checkpoint: str) -> None:
        """Work that still runs from before is not the turn's, but what it does from now on cannot be told."""
        with self._lock:
            self._turn = checkpoint or "failed"
            self._write("turn", checkpoint)
            self._restart_running()

    def end_turn(self, checkpoint: str) -> None:
        with self._lock:
            if self._turn:
                self._turn = ""
                self._write("end", checkpoint)
                self._restart_running()

    def start(self, worker: Worker) -> None:
        with self._lock:
            if not self._is_beating:
                self._is_beating = True
                threading.Thread(target=self._beat, name="activity", daemon=True).start()
            self._running[worker] += 1
            if self._running[worker] == 1:
                self._write(f"+{worker}", self._turn)

    def stop(self, worker: Worker) -> None:
        with self._lock:
            self._running[worker] -= 1
            if not self._running[worker]:
                self._write(f"-{worker}")

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                # Closing alone leaves the lock with any child that another thread is just starting.
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
                os.close(self._descriptor)
            self._descriptor = None

    def _restart_running(self) -> None:
        for worker in +self._running:
            self._write(f"+{worker}", self._turn)

    def _beat(self) -> None:
        """One thread serves a run of quick cells. It ends when it finds no work."""
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            with self._lock, suppress(OSError):
                if self._descriptor is None or not self._running.total():
                    self._is_beating = False
                    return
                os.utime(self._descriptor)

    def _write(self, what: str, checkpoint: str = "") -> None:
        with suppress(OSError):  # The folder is missing until the session's first checkpoint.
            if self._descriptor is None:
                self._descriptor = self._open()
            os.write(self._descriptor, _line(time.time(), what, checkpoint))

    def _open(self) -> int:
        with _open_private(self._path.parent, "ab") as file:
            if file.tell():  # The line break ends a line that a full disk cut short.
                file.write(b"\n" + _line(os.fstat(file.fileno()).st_mtime, "closed"))
            file.flush()
            wait_for_lock(file.fileno(), 0.05, lambda: None)  # `is_open` holds it too, for an instant.
            return os.dup(file.fileno())


def _open_private(session_folder: Path, mode: Literal["ab", "xb"]) -> BinaryIO:
    return open(session_folder / FILE_NAME, mode, opener=lambda path, flags: os.open(path, flags, 0o600))


def _line(moment: float, what: str, checkpoint: str = "") -> bytes:
    return f"{moment:.6f} {what} {checkpoint or _NO_CHECKPOINT}\n".encode()


def is_open(session_folder: Path) -> bool:
    return is_locked(session_folder / FILE_NAME)


def inherit(source: Path, target: Path) -> None:
    """Give a fork the record so far. The last line keeps others from taking that work for the fork's."""
    with suppress(OSError), open(source / FILE_NAME, "rb") as old, _open_private(target, "xb") as new:
        shutil.copyfileobj(old, new)
        ended = os.fstat(old.fileno()).st_mtime
        new.write(b"\n" + _line(ended, "closed") + _line(ended, "forked"))


def periods(
    session_folder: Path, since: float, *, one_turn: bool = False, inherited: bool = True
) -> list[Period]:
    """The work that went on after the time `since`, oldest first. `one_turn` stops at the next turn."""
    found: list[Period] = []
    running: dict[str, Period] = {}
    turns = 0
    for moment, what, checkpoint in _lines_since(session_folder, since):
        if what.startswith("+"):
            running[what[1:]] = Period(what[1:], moment, before=checkpoint)
            found.append(running[what[1:]])
            continue
        for worker in [what[1:]] if what.startswith("-") else list(running):
            if period := running.pop(worker, None):
                period.end, period.is_cut_off = max(moment, period.start), what == "closed"
        if what in ("end", "closed"):
            for period in found:
                period.after = period.after or (period.before and checkpoint)
        if what == "forked" and not inherited:
            found.clear()
        turns += what == "turn" and moment >= since
        if one_turn and turns > 1:
            break
    return [period for period in found if period.end > since]


def _lines_since(session_folder: Path, since: float) -> list[tuple[float, str, str]]:
    """The record is read from its end, back to where the work that ran at `since` may have begun."""
    lines: list[tuple[float, str, str]] = []
    with (
        suppress(OSError, ValueError),  # An empty file cannot be mapped.
        open(session_folder / FILE_NAME, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if not is_open(session_folder):
            lines.append((os.fstat(file.fileno()).st_mtime, "closed", ""))
        stop = len(data)
        while stop > 0:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            with suppress(ValueError):
                moment, what, checkpoint = data[start:stop].decode().split()
                lines.append((float(moment), what, checkpoint.strip(_NO_CHECKPOINT)))
                if float(moment) < since and what not in ("+host", "-host"):
                    break
            stop = start
    return lines[::-1]
