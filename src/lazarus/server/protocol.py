"""The control socket: where it is, and the lines of JSON that cross it.

On each connection the host sends a `Greeting`, the client sends one `Request`, and the host sends a `Reply`.
The request "follow" gets a reply for each event, until either side closes the connection.
"""

import contextlib
import os
import socket
from collections.abc import Generator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Raw, Struct, field

from lazarus.data.errors import ErrorKind
from lazarus.journal import presence

VERSION = 1
LONGEST_REQUEST = 64 << 20
NOTHING = Raw(b"null")
_LONGEST_ADDRESS = 100
"""The bytes that a socket's path may have on every system."""

LiveState = Literal["running", "waiting", "asking", "idle"]
Lifetime = Literal["script", "work", "user"]
"""A host ends when its script's own tasks are done, when it has no work, or when the user ends it."""


class Versioned(Struct, frozen=True):
    """All that one version can rely on in another's greeting or request."""

    version: int


class Greeting(Versioned, frozen=True):
    """`position` is the number of records in the journal. `cost` is that of the whole session."""

    pid: int
    state: LiveState
    lifetime: Lifetime
    position: int
    cost: float | None
    best: float | None


class Request(Versioned, frozen=True):
    name: str
    arguments: dict[str, Raw] = field(default_factory=dict[str, Raw])


class Reply(Struct, frozen=True, omit_defaults=True):
    """Replies on different connections can overtake each other, so `clock` says when `status` was read."""

    value: Raw = NOTHING
    error: str = ""
    error_kind: ErrorKind = "other"
    is_usage_error: bool = False
    status: Raw = NOTHING
    clock: float = 0.0


def encode(value: object) -> Raw:
    return Raw(msgspec.json.encode(value, enc_hook=os.fspath))


def write(connection: socket.socket, message: Greeting | Request | Reply) -> None:
    connection.sendall(msgspec.json.encode(message) + b"\n")


def listen(folder: Path) -> socket.socket:
    """Only the holder of the session's lock may call this, as it replaces any socket that is there."""
    path = presence.socket_path(folder)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as on_failure, _address(path) as address:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        path.chmod(0o600)
        listener.listen()
        on_failure.pop_all()
        return listener


def connect(folder: Path, timeout: float) -> socket.socket:
    with contextlib.ExitStack() as on_failure, _address(presence.socket_path(folder)) as address:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(address)
        on_failure.pop_all()
        return connection


@contextlib.contextmanager
def _address(path: Path) -> Generator[str]:
    """A path that is too long for a socket is reached through a short link to its folder."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    link = Path(f"/tmp/lazarus-{os.urandom(8).hex()}")
    link.symlink_to(path.parent)
    try:
        yield str(link / path.name)
    finally:
        link.unlink()
