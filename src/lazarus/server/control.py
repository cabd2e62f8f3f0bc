"""What a client can ask of a host, and the host's end of one connection.

To offer another method of the agent, add it to `Control` and to `RemoteAgent`.
"""

import contextlib
import socket
import threading
import time
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from lazarus import commands, events, rpc
from lazarus.agent.agent import Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.diff import Diff
from lazarus.journal.event_log import Subscription
from lazarus.machine.interface import Browser
from lazarus.server.protocol import Greeting

_POLL_SECONDS = 0.5
"""How long `follow` waits for an event. The status can change without one."""
_BATCH_BYTES = 1 << 20


class DatedStatus(Struct, frozen=True):
    """Replies on different connections can overtake each other, so `clock` says when this was read."""

    clock: float
    status: Status


class News(Struct, frozen=True):
    events: list[tuple[int, events.AnyEvent]]
    """Each comes after its position."""
    now: DatedStatus
    is_last: bool
    """Whether the session has been closed."""


class Control(Protocol):
    """The first two methods belong to the connection. The others are those of `HostedAgent`."""

    def dated_status(self) -> DatedStatus: ...
    def follow(self, after: int, *, interactive: bool) -> News: ...

    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def browser(self) -> Browser: ...
    def accept(self, command: commands.AnyCommand) -> None: ...
    def stop(self) -> None: ...
    def switch(self, **chosen: str | bool | None) -> None: ...
    def variables(self) -> str: ...
    def diff(self, *, whole_session: bool = False) -> str: ...
    def cell_changes(self, call_id: str) -> Diff | None: ...
    def ask(self, question: str) -> str: ...
    def plan_undo(self, *, redo: bool = False) -> UndoPlan: ...
    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]: ...


class Host(Protocol):
    """What a connection itself needs of its host."""

    @property
    def status(self) -> Status: ...
    def greeting(self) -> Greeting: ...
    def subscribe(self, after: int | None = None) -> Subscription: ...
    def attended(self) -> contextlib.AbstractContextManager[None]: ...


def serve(host: Host, client: socket.socket) -> None:
    """Return when the client has left. Each call has a thread, so no client can hold up the run."""
    with client, contextlib.closing(_Visit(host)) as visit, contextlib.suppress(OSError):
        client.sendall(msgspec.json.encode(host.greeting()) + b"\n")
        rpc.Server(Control, visit).serve(client)


class _Visit:
    """One client's view of the host. It adds the client's place in the events."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._subscription: Subscription | None = None
        self._held = contextlib.ExitStack()
        self._has_left = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def dated_status(self) -> DatedStatus:
        return DatedStatus(time.monotonic(), self._host.status)

    def follow(self, after: int, *, interactive: bool) -> News:
        """The next events. The first call says where they start, and whether a person is reading them."""
        with self._lock:
            if self._subscription is None:
                self._subscription = self._held.enter_context(self._host.subscribe(after))
                if interactive:
                    self._held.enter_context(self._host.attended())
            if self._has_left:
                self._held.close()
            subscription = self._subscription
        batch: list[tuple[int, Any]] = []
        size = 0
        while size < _BATCH_BYTES and subscription.is_ready(0 if batch else _POLL_SECONDS):
            if (event := next(subscription, None)) is None:
                return News(batch, self.dated_status(), is_last=True)
            batch.append((subscription.position, event))
            size += len(msgspec.json.encode(event))
        return News(batch, self.dated_status(), is_last=False)

    def close(self) -> None:
        with self._lock:
            self._has_left = True
            self._held.close()
