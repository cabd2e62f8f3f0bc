"""Stand-ins for an agent in another process, and for a subscription to it. Both outlast its restarts."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from lazarus import commands, events
from lazarus.agent.agent import Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.errors import LazarusError
from lazarus.journal.transcript import past_events
from lazarus.server import client, protocol
from lazarus.server.protocol import Reply

_Numbered = tuple[int, events.Event] | None
_EVENT: "msgspec.json.Decoder[_Numbered]" = msgspec.json.Decoder(tuple[int, events.AnyEvent] | None)
_STATUS = msgspec.json.Decoder(Status, dec_hook=lambda _, path: Path(path))


class RemoteSubscription:
    """The events after the position `after`, until the session has no process or this is closed."""

    def __init__(self, folder: Path, after: int, terminal: Callable[[Reply], None] | None = None) -> None:
        """A `terminal` sees each reply before its event, and keeps a host alive whose work has ended."""
        self._folder = folder
        self._position = after
        self._terminal = terminal
        self._connection: client.Connection | None = None
        self._closed = False

    def __iter__(self) -> Iterator[events.Event]:
        while not self._closed and (connection := client.wait_for_host(self._folder)):
            if self._connection:
                yield events.Notice("The session's process died, and has been restarted.", "warning")
            self._connection = connection
            with connection, contextlib.suppress(client.GoneError):
                yield from () if self._closed else self._read(connection)
        if not self._closed:
            yield from (event for position, event in past_events(self._folder) if position > self._position)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.hang_up()

    def _read(self, connection: client.Connection) -> Iterator[events.Event]:
        for reply in connection.request("follow", after=self._position, interactive=bool(self._terminal)):
            if self._terminal:
                self._terminal(reply)
            if numbered := _EVENT.decode(reply.value):
                self._position, event = numbered
                yield event


class RemoteAgent:
    """All that the terminal needs of an `Agent`. `status` is the latest that the host has sent."""

    status: Status
    stays_when_idle: bool

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._clock = 0.0
        self._shown = 0
        """The position up to which `history` has been read."""
        self.settings: dict[str, Any] = self._call(dict[str, Any], "current_settings")

    def history(self) -> Iterator[events.Event]:
        """An event that is still in progress is left to `subscribe`, so that it is shown as live."""
        past = itertools.chain(past_events(self._folder), [None])
        for numbered, following in itertools.pairwise(past):
            assert numbered is not None
            position, event = numbered
            if following or not (self.status.busy and isinstance(event, events.CallStarted | events.Waiting)):
                self._shown = position
                yield event

    def subscribe(self) -> RemoteSubscription:
        return RemoteSubscription(self._folder, self._shown, self._keep_status)

    def send(self, command: commands.AnyCommand) -> None:
        try:
            self._keep_status(client.send(self._folder, command))
        except LazarusError:
            if command != commands.Cancel() and not isinstance(command, commands.Answer):  # These are moot.
                raise

    def switch(self, **chosen: object) -> None:
        self._call(None, "switch", **chosen)

    def variables(self) -> str:
        return self._call(str, "variables")

    def diff(self, *, whole_session: bool = False) -> str:
        return self._call(str, "diff", whole_session=whole_session)

    def cell_diff(self, call_id: str) -> str | None:
        with contextlib.suppress(LazarusError):
            return self._call(str | None, "cell_diff", call_id=call_id)
        return ""

    def plan_undo(self, *, redo: bool = False) -> UndoPlan:
        return self._call(UndoPlan, "plan_undo", redo=redo)

    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]:
        return self._call(list[str], "undo", plan=plan, overwrite=overwrite)

    def close(self) -> None:
        """The agent goes on."""

    def _call(self, result: Any, name: str, **arguments: object) -> Any:
        with client.connect(self._folder) as connection:
            self.stays_when_idle = connection.greeting.lifetime == "user"
            reply = next(connection.request(name, **arguments))
        self._keep_status(reply)
        return msgspec.json.decode(reply.value, type=result)

    def _keep_status(self, reply: Reply) -> None:
        with self._lock:
            if reply.status != protocol.NOTHING and reply.clock >= self._clock:
                self.status, self._clock = _STATUS.decode(reply.status), reply.clock
