"""A connection to the far side that comes back by itself.

When the link drops, calls wait while it is dialled again. If the same daemon answers, the RPC sends the
unanswered calls again, and none takes effect twice. If the daemon is gone, a new one is started and brought
to the old one's state by `restore`, and the calls that the old one never answered raise `ReplacedError`.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from lazarus import rpc
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Settings
from lazarus.machine.interface import Outage
from lazarus.machine.remote.transport import Transport, no_python

SILENCE = 30.0
"""Seconds without a byte from the far side, after which the link is dialled again."""
_PING = 2.0
_LATE = 5.0
"""Seconds after which a ping that has no answer counts as an outage."""
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 30.0
_TICK = 0.05


class ReplacedError(LazarusError):
    """The far side died, and a new one has taken its place. The call may or may not have taken effect."""


class Link:
    def __init__(
        self, settings: Settings, progress: Callable[[str], None], restore: Callable[[rpc.Client], None]
    ) -> None:
        """Raises `UsageError` if the far side cannot be reached now."""
        self._settings = settings
        self._restore = restore
        self._token = os.urandom(16).hex()
        self._address = ""
        self._transport: Transport | None = None
        self._closed = threading.Event()
        self._down_since: float | None = None
        self._reason = ""
        self._ping_sent: float | None = None
        self._is_ready = True
        """False while a new daemon is being restored."""
        self._client = self._new_client(self._dial(progress))

    @property
    def outage(self) -> Outage | None:
        now, down_since, ping_sent = time.monotonic(), self._down_since, self._ping_sent
        if down_since is not None:
            return Outage(self._reason, now - down_since)
        if ping_sent is not None and now - ping_sent > _LATE:
            return Outage(f"{self._settings.on} does not answer.", now - ping_sent)
        return None

    def call(self, method: str, arguments: dict[str, Any], result: Any, give_up: Callable[[], bool]) -> Any:
        """Raises `DisconnectedError` if `give_up` says so during an outage."""

        def check() -> None:
            if self._closed.is_set():
                raise rpc.DisconnectedError("The link was closed.")
            if (outage := self.outage) and give_up():
                raise rpc.DisconnectedError(outage.reason, "unavailable")

        # A call that has not been sent is known to have had no effect, whichever daemon answers later.
        while self._down_since is not None or not self._is_ready:
            check()
            time.sleep(_TICK)
        return self._client.call(method, arguments, result, check)

    def close(self) -> None:
        self._closed.set()
        if self._transport:  # The relay ends when the daemon has, and a job in a queue ends with the relay.
            self._transport.end(0 if self.outage else 5)
        self._client.close()

    def _dial(self, progress: Callable[[str], None]) -> socket.socket:
        for _ in range(2):
            transport = self._transport = Transport(self._settings, progress)
            address = None
            try:
                if not self._closed.is_set():
                    address = transport.connect(self._token, self._address)
            finally:
                if address is None:
                    transport.end()
                    transport.socket.close()
            if address is not None:
                self._address = address
                transport.socket.settimeout(SILENCE)
                return transport.socket
        raise no_python(self._settings.on)

    def _new_client(self, connection: socket.socket) -> rpc.Client:
        client = rpc.Client(connection, lambda: self._reconnect(client))
        threading.Thread(target=self._ping, args=(client,), name="ping", daemon=True).start()
        return client

    def _ping(self, client: rpc.Client) -> None:
        """This renews the lease, and keeps a link that works from being silent."""
        with contextlib.suppress(LazarusError):
            while not self._closed.wait(min(_PING, SILENCE / 4, self._settings.lease / 4)):
                self._ping_sent = time.monotonic()
                try:
                    client.call("ping", {}, None)
                finally:
                    self._ping_sent = None

    def _reconnect(self, client: rpc.Client) -> socket.socket:
        """Runs on the thread of the client that lost its link, until it has one or has been replaced."""
        self._reason = f"The link to {self._settings.on} has dropped."
        self._down_since = self._down_since or self._ping_sent or time.monotonic()
        delay = 0.0
        while not self._closed.wait(delay) and not client.is_closed:
            delay = min(2 * delay or _FIRST_DELAY, _LONGEST_DELAY)
            assert self._transport is not None
            self._transport.end()
            address = self._address
            try:
                connection = self._dial(lambda _: None)
                if self._address == address:
                    self._down_since = self._ping_sent = None
                    return connection
                self._replace(connection)
            except UsageError as error:
                self._reason = str(error)
        raise rpc.DisconnectedError("The link was closed.")

    def _replace(self, connection: socket.socket) -> None:
        """Go on with a new daemon, and raise `ReplacedError`. If it cannot go on, raise `UsageError`."""
        self._is_ready = False
        client = self._new_client(connection)
        try:
            self._restore(client)
        except ReplacedError:
            raise  # It died too, and the thread of its client has seen to the next one.
        except LazarusError as error:
            with contextlib.suppress(LazarusError):
                client.call("end", {}, None)
            client.close()
            self._address, self._down_since = "", self._down_since or time.monotonic()
            raise UsageError(str(error)) from None
        self._client, self._is_ready, self._down_since = client, True, None
        raise ReplacedError(f"What Lazarus was running on {self._settings.on} has ended.")
