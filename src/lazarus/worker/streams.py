"""The standard streams, set up anew for each cell because the last one may have done anything to them."""

import contextlib
import ctypes
import fcntl
import io
import os
import select
import sys
import threading
from typing import TYPE_CHECKING

from . import host, threads

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_libc = ctypes.CDLL(None)
_output = -1
_this_thread = threading.local()
held_lines: dict[str, object] = {}
"""The lines that `print_later` has not printed yet, by their keys."""


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # Node and others make the pipe that they share with us non-blocking.
            select.select([], [fd], [])


class _Unbuffered(io.RawIOBase):
    """No buffer, so that a crash loses nothing and children's output keeps its place among ours."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.name = f"<{fd}>"

    def fileno(self) -> int:
        return self._fd

    def writable(self) -> bool:
        return True

    def write(self, buffer: "ReadableBuffer", /) -> int:
        data, label = bytes(buffer), b""
        if data and threads.is_earlier(threading.current_thread()):
            if not getattr(_this_thread, "mid_line", False):
                label = b"[late, from an earlier cell's thread] "
            _this_thread.mid_line = not data.endswith(b"\n")
        print_held_lines()
        write_all(self._fd, label + data)
        return len(data)


def print_later(key: str, line: object) -> None:
    """Print `line` before the cell's next output, or at its end. Until then, one with its key replaces it.

    Only the cell's own thread can wait like this, and only if the cell has not redirected its output.
    """
    is_cells_output = isinstance(getattr(sys.stdout, "buffer", None), _Unbuffered)
    if is_cells_output and threading.current_thread() is threading.main_thread() and host.channel is not None:
        held_lines[key] = line
    else:
        held_lines.pop(key, None)
        print(line)


def print_held_lines() -> None:
    for key in list(held_lines):
        if (line := held_lines.pop(key, None)) is not None:
            write_all(_output, f"{line}\n".encode(errors="replace"))


os.register_at_fork(after_in_child=held_lines.clear)


def attach(fd: int) -> None:
    """Send all output to `fd`, a new job's pipe."""
    global _output
    with contextlib.suppress(OSError):
        os.close(_output)
    _output = move_to_high_fd(fd)
    restore()


def restore() -> None:
    flush()
    os.dup2(_output, 1)
    os.dup2(_output, 2)
    if (null := os.open(os.devnull, os.O_RDONLY)) != 0:
        os.dup2(null, 0)
        os.close(null)
    os.set_inheritable(0, True)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Unbuffered(fd), "utf-8", "replace", write_through=True) for fd in (1, 2)
    )


def flush() -> None:
    print_held_lines()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # pyright: ignore[reportOptionalMemberAccess]
    _libc.fflush(None)


def job_pipe() -> int:
    """Where this job's output goes, whatever the cell has done to its own streams."""
    return _output


def move_to_high_fd(fd: int) -> int:
    """Move `fd` to a number that a cell is unlikely to hit by accident, and that children don't inherit."""
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100)
    os.close(fd)
    return moved
