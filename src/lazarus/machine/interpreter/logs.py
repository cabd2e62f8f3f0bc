"""A pipe that is copied to a file as it fills.

Handing out the file itself would be simpler, but then `> /dev/stderr` in any shell would truncate it, no
limit could be kept to the byte, and keys could not be masked.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.masking import StreamMasker
from lazarus.worker.environment import keep_copying
from lazarus.worker.protocol import readable

LIMIT = 1 << 30
_PIPE_CAPACITY = 1 << 20
_CREATE = os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


class Log:
    def __init__(self, path: Path, make_folder: Callable[[], None]) -> None:
        """The caller gives `sink` to the writers, and closes its own copy."""
        try:
            make_folder()
            self._file = os.open(path, _CREATE, 0o600)
        except OSError as error:
            raise LazarusError(f"Cannot create {path}: {error.strerror}.") from None
        self._make_folder = make_folder
        self.path = path
        self.size = 0
        self.problem = ""
        """Why output is being thrown away, if it is."""
        self.open = True
        self.supervised = False
        """Whether someone will stop the writers at a problem. If not, the pipe is closed on them."""
        self._source, self.sink = os.pipe()
        os.set_blocking(self._source, False)
        self._masker = StreamMasker()
        self._lock = threading.Lock()
        threading.Thread(target=self._copy, name=f"log {path.name}", daemon=True).start()

    def drain(self) -> None:
        """Put all that has been written so far into the file."""
        with self._lock:
            self._take()
            if self.open:
                self._write(self._masker.flush())
                if self.supervised and not os.fstat(self._file).st_nlink:
                    self._write_again()

    def release(self) -> None:
        """Stop copying. A writer that is left was detached on purpose, and must not die of a broken pipe."""
        with self._lock:
            self._take()
            if self.open and not self.problem:
                keep_copying(self._source, self._file)
            self.open = False

    def _write_again(self) -> None:
        """The cell has deleted its own log, but the open file still holds the output."""
        with contextlib.suppress(OSError):
            self._make_folder()
            with open(os.open(self.path, _CREATE, 0o600), "wb") as fresh:
                while chunk := os.pread(self._file, _PIPE_CAPACITY, fresh.tell()):
                    fresh.write(chunk)
                os.dup2(fresh.fileno(), self._file, inheritable=False)

    def _copy(self) -> None:
        while self.open:
            if readable(self._source, 1.0):
                with self._lock:
                    self._take()
        with self._lock:
            os.close(self._source)
            os.close(self._file)

    def _take(self) -> None:
        taken = 0
        with contextlib.suppress(BlockingIOError):
            while self.open and taken < _PIPE_CAPACITY:
                chunk = os.read(self._source, 1 << 16)
                taken += len(chunk)
                self._write(self._masker.feed(chunk) if chunk else self._masker.flush())
                self.open = bool(chunk) and (self.supervised or not self.problem)

    def _write(self, data: bytes) -> None:
        try:
            while data and not self.problem:
                if self.size == LIMIT:
                    self.problem = f"its output passed the limit of {LIMIT >> 20} MiB"
                    return
                written = os.write(self._file, data[: LIMIT - self.size])
                self.size += written
                data = data[written:]
        except OSError as error:
            self.problem = f"its log cannot be written: {error.strerror}"


class OldLog(Log):
    """The log of a job of an earlier process. Nothing writes to it any more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = os.path.getsize(path) if os.path.isfile(path) else 0
        self.problem = ""
        self.open = self.supervised = False

    def drain(self) -> None:
        pass
