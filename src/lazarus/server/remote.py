"""Stand-ins for an agent in another process, and for a subscription to it. Both outlast its restarts."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from lazarus import commands, events, rpc
from lazarus.agent.agent import Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.diff import Diff
from lazarus.data.errors import LazarusError
from lazarus.journal.transcript import past_events
from lazarus.machine.interface import Browser
from lazarus.server import client
from lazarus.server.control import Control, DatedStatus


class RemoteSubscription:
    """The events after the position `after`, until the session has no process or this is closed."""

    def __init__(self, folder: Path, after: int, terminal: Callable[[DatedStatus], None] | None = None):
        """A `terminal` gets the status before the events, and keeps a host alive whose work has ended."""
        self._folder = folder
        self._position = after
        self._terminal = terminal
        self._connection: client.Connection | None = None
        self._closed = False

    def __iter__(self) -> Iterator[events.Event]:
        while not self._closed and (connection := client.wait_for_host(self._folder)):
            self._connection = connection
            with connection, contextlib.suppress(rpc.DisconnectedError):
                yield from self._read(connection.control)
        if not self._closed:
            yield from (event for position, event in past_events(self._folder) if position > self._position)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close()

    def _read(self, control: Control) -> Iterator[events.Event]:
        while not self._closed:
            news = control.follow(self._position, interactive=bool(self._terminal))
            if self._terminal:
                self._terminal(news.now)
            for self._position, event in news.events:
                yield event
            if news.is_last:
                return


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
        self.browser = rpc.proxy(Browser, self._browse)
        with self._host() as host:
            self.settings = host.settings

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
            client.send(self._folder, command)
        except LazarusError:
            if command != commands.Cancel() and not isinstance(command, commands.Answer):  # These are moot.
                raise
        with contextlib.suppress(LazarusError), self._host():  # This brings the status up to date.
            pass

    def switch(self, **chosen: str | bool | None) -> None:
        with self._host() as host:
            host.switch(**chosen)
            self.settings = host.settings

    def variables(self) -> str:
        with self._host() as host:
            return host.variables()

    def diff(self, *, whole_session: bool = False) -> str:
        with self._host() as host:
            return host.diff(whole_session=whole_session)

    def cell_changes(self, call_id: str) -> Diff | None:
        with contextlib.suppress(LazarusError), self._host() as host:
            return host.cell_changes(call_id)
        return Diff()

    def ask(self, question: str) -> str:
        with self._host() as host:
            return host.ask(question)

    def plan_undo(self, *, redo: bool = False) -> UndoPlan:
        with self._host() as host:
            return host.plan_undo(redo=redo)

    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]:
        with self._host() as host:
            return host.undo(plan, overwrite=overwrite)

    def close(self) -> None:
        """The agent goes on."""

    def _browse(self, method: str, arguments: dict[str, Any], _: object) -> Any:
        with self._host() as host:
            return getattr(host.browser, method)(**arguments)

    @contextlib.contextmanager
    def _host(self) -> Generator[Control]:
        """Each call has a connection of its own, as the host may have been restarted since the last."""
        with client.connect(self._folder) as connection:
            self.stays_when_idle = connection.greeting.lifetime == "user"
            yield connection.control
            self._keep_status(connection.control.dated_status())

    def _keep_status(self, now: DatedStatus) -> None:
        with self._lock:
            if now.clock >= self._clock:
                self.status, self._clock = now.status, now.clock
