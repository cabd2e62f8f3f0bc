"""The control socket: where it is, and the greeting with which a host answers.

On each connection the host first sends a `Greeting`, as one line of JSON. Then the client calls the methods
of `Control`. A host may be of an older release than its client. So fields are only ever added to the
greeting, which is all that `sessions`, `wait` and `stop` need.
"""

import contextlib
import os
import socket
from collections.abc import Generator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from lazarus.journal import presence

VERSION = 2
"""That of `Control`. A new method or a new field with a default needs no new version."""
_LONGEST_ADDRESS = 100
"""The bytes that a socket's path may have on every system."""

LiveState = Literal["running", "waiting", "asking", "idle"]
Lifetime = Literal["script", "work", "user"]
"""A host ends when its script's own tasks are done, when it has no work, or when the user ends it."""


class Greeting(Struct, frozen=True):
    """`position` is the number of records in the journal. `cost` is that of the whole session."""

    version: int
    pid: int
    state: LiveState
    lifetime: Lifetime
    position: int
    cost: float | None
    best: float | None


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
