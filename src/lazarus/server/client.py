"""The client's end of the control socket."""

import contextlib
import itertools
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from lazarus import commands
from lazarus.data.errors import LazarusError, UsageError
from lazarus.journal import activity, listing, presence, records
from lazarus.journal import file as journal
from lazarus.server import protocol
from lazarus.server.protocol import Greeting, Reply

_PATIENCE = 30
_POLL_SECONDS = 0.2


class SilentError(LazarusError):
    """The host is there and does not greet: it is suspended, or slow to restart."""


class GoneError(LazarusError):
    """The host ended before it replied."""


class Connection:
    """It serves one request."""

    def __init__(self, host: socket.socket) -> None:
        self._host = host
        self._reader = host.makefile("rb")
        try:
            line = self._read_line()
            if (version := msgspec.json.decode(line, type=protocol.Versioned).version) != protocol.VERSION:
                raise UsageError(
                    f"The session speaks control protocol {version}, and this Lazarus speaks"
                    f" {protocol.VERSION}. Use the Lazarus that started it."
                )
            self.greeting = msgspec.json.decode(line, type=Greeting)
        except BaseException:
            self.__exit__()
            raise

    def request(self, name: str, **arguments: object) -> Iterator[Reply]:
        """Send a request, and yield its replies. Raises `GoneError` after the last one."""
        try:
            encoded = {key: protocol.encode(value) for key, value in arguments.items()}
        except UnicodeEncodeError:
            raise UsageError("That text is not valid UTF-8.") from None
        self._host.settimeout(None)
        with contextlib.suppress(ConnectionError):  # A refusal may be there to read all the same.
            protocol.write(self._host, protocol.Request(protocol.VERSION, name, encoded))
        while True:
            reply = msgspec.json.decode(self._read_line(), type=Reply)
            if reply.error:
                raise (UsageError if reply.is_usage_error else LazarusError)(reply.error, reply.error_kind)
            yield reply

    def hang_up(self) -> None:
        """Any thread may call this, and one that is reading then stops."""
        with contextlib.suppress(OSError):
            self._host.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._host.close()

    def _read_line(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            if (line := self._reader.readline()).endswith(b"\n"):
                return line
        raise GoneError("The session's process ended before it answered.")


def find_host(folder: Path, timeout: float = _PATIENCE) -> Connection | None:
    """A connection to the session's host, or None if it has none."""
    while os.path.exists(presence.socket_path(folder)):
        try:
            return Connection(protocol.connect(folder, timeout))
        except GoneError:
            continue  # Another may be taking its place.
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
    if activity.is_open(folder):
        raise UsageError(
            "That session is closing, or is held by an editor or a program, which takes no calls."
        )
    name = listing.short_name(folder)
    error = presence.ending(folder).error
    ending = f" It ended with: {error}" if error else ""
    raise UsageError(f"That session is not running.{ending}\nTo go on: lazarus --detach --resume {name}")


def send(folder: Path, command: commands.AnyCommand) -> Reply:
    """Deliver a command once, even if the host dies meanwhile: its journal says whether it had taken it."""
    while True:
        with connect(folder) as connection:
            with contextlib.suppress(GoneError):
                return next(connection.request("accept", command=command))
            since = itertools.islice(journal.read(folder), connection.greeting.position, None)
            if any(isinstance(record, records.Queued) and record.command == command for record in since):
                return Reply()


def wait_for_host(folder: Path) -> Connection | None:
    """Like `find_host`, but it waits for a host that is silent, and for one that is closing."""
    while True:
        with contextlib.suppress(SilentError):
            if (connection := find_host(folder)) or not activity.is_open(folder):
                return connection
        time.sleep(_POLL_SECONDS / 4)


def wait_until_idle(folder: Path) -> None:
    """Return when the session has no work, or no process."""
    while connection := wait_for_host(folder):
        with connection:
            if connection.greeting.state == "idle":
                return
        time.sleep(_POLL_SECONDS)
