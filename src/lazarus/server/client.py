"""Finding a session's host, and calling it. A host may end, die or be restarted at any moment."""

import contextlib
import itertools
import os
import signal
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from lazarus import commands, rpc
from lazarus.data.errors import LazarusError, UsageError
from lazarus.journal import file as journal
from lazarus.journal import listing, presence, records
from lazarus.server import protocol
from lazarus.server.protocol import Greeting

if TYPE_CHECKING:
    from lazarus.server.control import Control

_PATIENCE = 30
_POLL_SECONDS = 0.2


class SilentError(LazarusError):
    """The host is there and does not greet: it is suspended, or slow to restart."""


class Connection:
    """A host that has greeted. Its calls raise `rpc.DisconnectedError` if it ends before it replies."""

    def __init__(self, host: socket.socket, greeting: Greeting) -> None:
        self.greeting = greeting
        host.settimeout(None)
        self._client = rpc.Client(host)

    @property
    def control(self) -> "Control":
        from lazarus.server.control import Control  # It imports the agent, which a list of sessions does not.

        if self.greeting.version != protocol.VERSION:
            raise UsageError(
                f"The session speaks control protocol {self.greeting.version}, and this Lazarus speaks"
                f" {protocol.VERSION}. Stop it and resume it, or use the Lazarus that started it."
            )
        return self._client.proxy(Control)

    def close(self) -> None:
        """Any thread may call this, and a call that is waiting then ends."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def find_host(folder: Path, timeout: float = _PATIENCE) -> Connection | None:
    """A connection to the session's host, or None if it has none."""
    while os.path.exists(presence.socket_path(folder)):
        try:
            if connection := _greeted(protocol.connect(folder, timeout)):
                return connection
            # The host has just ended, and another may be taking its place.
        except (FileNotFoundError, NotADirectoryError, ConnectionError):
            return None
        except (TimeoutError, BlockingIOError):
            raise SilentError("The session's process does not answer. Is it suspended?") from None
        except OSError as error:
            raise UsageError(f"Cannot reach {presence.socket_path(folder)}: {error.strerror}.") from None
    return None


def has_host(folder: Path) -> bool:
    """This does not wait for a greeting, so a host that is suspended or restarting counts too."""
    try:
        protocol.connect(folder, _PATIENCE).close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def connect(folder: Path) -> Connection:
    if connection := find_host(folder):
        return connection
    if presence.is_open(folder):
        raise UsageError(
            "That session is closing, or is held by an editor or a program, which takes no calls."
        )
    name = listing.short_name(folder)
    error = presence.ending(folder).error
    ending = f" It ended with: {error}" if error else ""
    raise UsageError(f"That session is not running.{ending}\nTo go on: lazarus --detach --resume {name}")


def wait_for_host(folder: Path) -> Connection | None:
    """Like `find_host`, but it waits for a host that is silent, and for one that is closing."""
    while True:
        with contextlib.suppress(SilentError):
            if (connection := find_host(folder)) or not presence.is_open(folder):
                return connection
        time.sleep(_POLL_SECONDS / 4)


def send(folder: Path, command: commands.AnyCommand) -> None:
    """Deliver a command once, even if the host dies meanwhile: its journal says whether it had taken it."""
    try:
        msgspec.json.encode(command)
    except UnicodeEncodeError:
        raise UsageError("That text is not valid UTF-8.") from None
    while True:
        with connect(folder) as connection:
            with contextlib.suppress(rpc.DisconnectedError):
                connection.control.accept(command)
                return
            since = itertools.islice(journal.read(folder), connection.greeting.position, None)
            if any(isinstance(record, records.Queued) and record.command == command for record in since):
                return


def stop(folder: Path) -> bool:
    """Return when the session has no host. False if it had none."""
    connection = connect(folder) if presence.is_open(folder) else find_host(folder)
    was_running = connection is not None
    told: set[int] = set()
    while connection:  # A host that dies before it hears this is restarted, so the next one is told too.
        pid = connection.greeting.pid
        with connection, contextlib.suppress(rpc.DisconnectedError, ProcessLookupError):
            if connection.greeting.version == protocol.VERSION:
                connection.control.stop()
            elif pid not in told:
                os.kill(pid, signal.SIGTERM)  # Every release takes this for a deliberate stop.
        told.add(pid)
        time.sleep(_POLL_SECONDS / 4)
        connection = wait_for_host(folder)
    return was_running


def wait_until_idle(folder: Path) -> None:
    """Return when the session has no work, or no process."""
    while connection := wait_for_host(folder):
        with connection:
            if connection.greeting.state == "idle":
                return
        time.sleep(_POLL_SECONDS)


def _greeted(host: socket.socket) -> Connection | None:
    """None if the host ends before it has greeted."""
    with contextlib.ExitStack() as on_failure, contextlib.suppress(ConnectionError):
        on_failure.enter_context(host)
        with host.makefile("rb") as reader:  # Nothing follows the greeting until we ask.
            line = reader.readline()
        if line.endswith(b"\n"):
            connection = Connection(host, msgspec.json.decode(line, type=Greeting))
            on_failure.pop_all()
            return connection
    return None
