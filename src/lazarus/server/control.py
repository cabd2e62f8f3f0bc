"""The host's end of the control socket. Each connection has a thread, so no client can hold up the run."""

import contextlib
import select
import socket
import threading
import time
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.masking import mask
from lazarus.server import protocol
from lazarus.server.protocol import Reply, Request

if TYPE_CHECKING:
    from lazarus.server.host import HostedAgent

_CALLS = (
    "accept",
    "stop",
    "current_settings",
    "switch",
    "variables",
    "diff",
    "cell_diff",
    "plan_undo",
    "undo",
)
"""The methods of the agent that a client may call."""
_REQUEST_SECONDS = 10
_STATUS_SECONDS = 0.5


class Connection:
    def __init__(self, agent: "HostedAgent", client: socket.socket) -> None:
        self._agent = agent
        self._client = client
        self._writing = threading.Lock()
        self._last_status = protocol.NOTHING

    def serve(self) -> None:
        with self._client, contextlib.suppress(OSError):  # A client may vanish at any moment.
            self._client.settimeout(_REQUEST_SECONDS)
            protocol.write(self._client, self._agent.greeting())
            with self._client.makefile("rb") as reader:
                line = reader.readline(protocol.LONGEST_REQUEST + 1)
            self._client.settimeout(None)
            try:
                if line:
                    self._answer(line)
            except LazarusError as error:
                usage = isinstance(error, UsageError)
                refusal = Reply(error=mask(str(error)), error_kind=error.kind, is_usage_error=usage)
                protocol.write(self._client, refusal)

    def _answer(self, line: bytes) -> None:
        if len(line) > protocol.LONGEST_REQUEST:
            raise UsageError(f"A request may be {protocol.LONGEST_REQUEST >> 20} MiB at most.")
        try:
            version = msgspec.json.decode(line, type=protocol.Versioned).version
            if version != protocol.VERSION:
                raise UsageError(
                    f"This session speaks control protocol {protocol.VERSION}, not {version}."
                    " Use the Lazarus that started it."
                )
            request = msgspec.json.decode(line, type=Request)
            method = self._method(request.name)
            types = get_type_hints(method)
            arguments = {
                name: msgspec.json.decode(value, type=types[name])
                for name, value in request.arguments.items()
            }
            value = method(**arguments)
        except (ValueError, KeyError, TypeError, RecursionError, msgspec.MsgspecError) as error:
            raise UsageError(f"The request is malformed: {error!r:.200}") from None
        self._reply(value)

    def _method(self, name: str) -> Any:
        if name == "follow":
            return self._follow
        if name not in _CALLS:
            raise UsageError(f"There is no request {name!r:.80}.")
        return getattr(self._agent, name)

    def _follow(self, after: int, interactive: bool) -> None:
        presence = self._agent.attended() if interactive else contextlib.nullcontext()
        with presence, self._agent.subscribe(after) as subscription:

            def watch() -> None:
                """The status can change with no event, and a client can leave while there is none."""
                with subscription, contextlib.suppress(OSError, ValueError):
                    while not select.select([self._client], [], [], _STATUS_SECONDS)[0]:
                        self._reply(None)

            threading.Thread(target=watch, name="control", daemon=True).start()
            for event in subscription:
                self._reply((subscription.position, event))

    def _reply(self, value: object) -> None:
        with self._writing:
            clock, status = time.monotonic(), protocol.encode(self._agent.status)
            news = protocol.NOTHING if status == self._last_status else status
            self._last_status = status
            protocol.write(self._client, Reply(protocol.encode(value), status=news, clock=clock))
