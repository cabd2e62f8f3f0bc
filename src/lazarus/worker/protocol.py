"""The private link between host and worker: bounded JSON lines on a Unix socket, with file descriptors.

There are two channels. On the control channel the host sends the set-up, and the worker answers `ready`.
Then for each job: the host sends it, the worker answers `started`, any `cwd`s and `interrupted`s, and
`done`, and the host says whether it had to stop the job. On the call channel the worker asks the host for a
service and gets a `result` or an `error` with the same `id`.

While a cell runs, the host may send `release`. If the cell's last statement is a command, the cell then ends
without waiting for it, and `done` has its pid as `released`. Any other cell says `keeps_interpreter` early.

`done` also has `ok`, `cwd`, and two lists of at most 100 entries (see report.py):
- `commands`, each with `command`, `status` (negative for a signal, 124 after a timeout) and `timed_out`;
- `edits`, each with an absolute `path`, the first changed `line`, `added`, `removed` and a unified `diff`.
"""

import os
import select
import signal
import socket
import threading
from json import dumps, loads
from typing import Any, cast

# SIGINT won't do: `os.system` ignores it while it waits, so the rest of the cell would run.
INTERRUPT = signal.SIGUSR2
# Sent each second of a long cell. It is ignored by default, so it is harmless whatever the cell has done.
SAVE_IF_SAFE = signal.SIGURG
MESSAGE_LIMIT = 64 << 20
MOST_IMAGES = 8
IMAGE_BYTES = 3_500_000  # In base64, Bedrock takes 5 MiB at most.
IMAGE_SIDE = 2000
PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_CELL_PREFIX = "<cell "

Message = dict[str, Any]


def cell_filename(number: int) -> str:
    """The file name that a cell's code has in frames and tracebacks."""
    return f"{_CELL_PREFIX}{number}>"


def is_cell_filename(filename: str) -> bool:
    return filename.startswith(_CELL_PREFIX)


class ChannelClosedError(Exception):
    """The other side is gone, or no longer keeps to the protocol."""


def readable(fd: int, timeout: float | None) -> bool:
    """Wait for input. `poll`, because `select` fails once a process has a thousand descriptors."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(None if timeout is None else timeout * 1000))


class Channel:
    def __init__(self, link: socket.socket, *, accept_fds: bool = False) -> None:
        self.socket = link
        self._accept_fds = accept_fds
        self._buffer = bytearray()
        self._scanned = 0
        self._fds: list[int] = []
        self._sending = threading.RLock()

    def send(self, message: Message, fd: int | None = None) -> None:
        """The receiver finds its copy of `fd` under the key "fd"."""
        # The leading newline ends any half of a message that an interrupt left behind.
        data = f"\n{dumps(message if fd is None else {**message, 'fd': True})}\n".encode()
        if len(data) > MESSAGE_LIMIT:
            raise ValueError(f"a message to or from the host may be {MESSAGE_LIMIT >> 20} MiB at most")
        try:
            with self._sending:
                sent = 0 if fd is None else socket.send_fds(self.socket, [data[:1]], [fd])
                self.socket.sendall(data[sent:])
        except OSError as error:
            raise ChannelClosedError from error

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message. None if there is no whole one yet, so call it in a loop."""
        if (message := self._parse()) is None and self._fill(timeout):
            message = self._parse()
        return message

    def _fill(self, timeout: float | None) -> bool:
        try:
            if not readable(self.socket.fileno(), timeout):
                return False
            if self._accept_fds:
                data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 4)
            else:
                data, fds = self.socket.recv(1 << 16), []
        except (OSError, ValueError) as error:
            raise ChannelClosedError from error
        for fd in fds:
            os.set_inheritable(fd, False)
        self._fds += fds
        self._buffer += data
        if not data or len(self._buffer) > MESSAGE_LIMIT + (1 << 16):
            raise ChannelClosedError
        return True

    def _parse(self) -> Message | None:
        while (end := self._buffer.find(b"\n", self._scanned)) >= 0:
            line = self._buffer[:end]
            self._scanned = 0
            del self._buffer[: end + 1]
            try:
                value = loads(line) if line else None
            except (ValueError, RecursionError):
                continue
            if isinstance(value, dict):
                message = cast(Message, value)
                if "fd" in message:
                    message["fd"] = self._fds.pop(0) if self._fds else None
                return message
        self._scanned = len(self._buffer)
        return None
