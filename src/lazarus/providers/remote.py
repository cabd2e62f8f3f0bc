"""A model behind HTTP: one wire format, one transport, and the retries."""

import functools
import os
import time
import zlib
from typing import TYPE_CHECKING

from lazarus.data import masking
from lazarus.data.errors import ProviderError
from lazarus.data.messages import Reply, Request, Usage
from lazarus.data.settings import Settings
from lazarus.events import Retrying
from lazarus.providers.base import Cancelled, Emit, Provider, pause
from lazarus.providers.catalogue import Catalogue
from lazarus.providers.endpoint import Endpoint
from lazarus.providers.faults import Fault, ServerError, classify
from lazarus.providers.loose import Json
from lazarus.providers.sse import EventReader
from lazarus.providers.wires.base import Draft, Wire

if TYPE_CHECKING:
    from lazarus.providers.transport import Response, Transport

FIRST_DELAY = 0.5
LONGEST_DELAY = 60.0
LONGEST_ADVISED_WAIT = 600.0
STREAM_LIMIT = 256 * 2**20
# Keep-alive messages stand for a model that is thinking, but only for this many idle timeouts.
_PATIENCE = 12
_COSTLY_RETRIES = 3
# A reply that breaks off after this many characters has been paid for.
_COSTLY_SIZE = 4096


class RemoteProvider(Provider):
    """Subclasses may set `retries` and `growth`, and override `headers`, `classify` and `advice`."""

    retries = 20
    """Enough for an outage of some ten minutes, since nobody may be there to resume the session."""
    growth = 2

    def __init__(self, name: str, wire: Wire, endpoint: Endpoint, idle_timeout: float) -> None:
        self.name = name
        self.model = wire.model
        self.wire = wire
        self._route = endpoint, idle_timeout
        endpoint.proxy()  # A wrong one is refused now, as wrong set-up.

    @functools.cached_property
    def transport(self) -> "Transport":
        """Loaded for the first request, by when the worker is booting on another core."""
        from lazarus.providers.transport import Transport

        return Transport(*self._route)

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        """Asked before every attempt. A `Fault` raised here counts as that attempt's."""
        return {}

    def classify(self, error: ServerError) -> Fault:
        """The only way by which a server's words reach a notice or an error."""
        return classify(error)

    def advice(self, fault: Fault) -> str:
        """The way out of a failure that is final, as a sentence."""
        return ""

    def complete(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        faults: list[Fault] = []
        while True:
            try:
                return self._attempt(request, emit, cancelled)
            except ServerError as error:
                fault = self.classify(error)
                fault.costly |= error.costly
                if fault.kind == "rejected" and error.status != 200 and self.wire.adapt(error, request):
                    continue
            except Fault as error:
                fault = error
            faults.append(fault.with_traceback(None))  # Its frames hold the request's body.
            delay = self._delay(faults)
            emit(Retrying(str(fault), len(faults), delay))
            pause(delay, cancelled)

    def context_window(self) -> int | None:
        return None

    def cost(self, usage: Usage) -> float | None:
        return None

    def close(self) -> None:
        self.transport.close()

    def _delay(self, faults: list[Fault]) -> float:
        """How long to wait after these failed attempts. Raises if there is to be no other."""
        import random

        fault, retry = faults[-1], len(faults)
        # A server that has never answered is more likely a wrong address than an outage.
        allowed = self.retries if self.transport.has_answered else min(self.retries, 2)
        backoff = min(FIRST_DELAY * self.growth ** (retry - 1), LONGEST_DELAY) * random.uniform(0.75, 1)
        if not fault.retry or retry > allowed or sum(each.costly for each in faults) > _COSTLY_RETRIES:
            note = f" (tried {retry} times)" if fault.retry else ""
        elif fault.wait is None:
            return round(backoff, 3)
        elif fault.wait <= LONGEST_ADVISED_WAIT:
            # A server may advise one second each time, for a limit that lasts a minute.
            return fault.wait and round(max(fault.wait, backoff), 3)
        else:
            note = f" (it asks for a wait of {fault.wait:.0f} s)"
        message = f"{self.name}: {str(fault).rstrip('.')}{note}. {self.advice(fault)}".rstrip()
        raise ProviderError(message, fault.kind, window=fault.window)

    def _attempt(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        headers = self.headers(request, emit, cancelled)
        body, draft = self.wire.encode(request), self.wire.draft(emit)
        with self.transport.request(self.wire.path, headers, body, cancelled) as response:
            try:
                if response.status != 200:
                    said = response.read(65536).decode(errors="replace")
                    raise ServerError(Json.parse(said), response.status, said)
                return self._read(response, draft)
            except (ServerError, Fault) as error:
                error.costly |= draft.size > _COSTLY_SIZE
                if isinstance(error, ServerError):
                    error.headers = response.headers
                raise

    def _read(self, response: "Response", draft: Draft) -> Reply:
        reader = EventReader()
        opening, received, grown_at = b"", 0, time.monotonic()
        for chunk in response:
            size = draft.size
            if draft.feed(reader.feed(chunk)):
                return draft.reply()
            opening = opening or chunk
            received += len(chunk)
            if received > STREAM_LIMIT:
                raise Fault(f"the server sent more than {STREAM_LIMIT >> 20} MiB without ending its reply")
            if draft.size > size:
                grown_at = time.monotonic()
            elif time.monotonic() - grown_at > _PATIENCE * self.transport.idle_timeout:
                raise Fault("the server kept the stream open without replying", costly=True)
        draft.feed(reader.finish())
        if opening.lstrip().startswith(b"<"):
            raise Fault("the server sent a web page in place of a reply")
        return draft.reply()


class KeyedProvider(RemoteProvider):
    """A provider that takes an API key."""

    def __init__(
        self, name: str, model: str, endpoint: Endpoint, settings: Settings, key: str, key_variable: str
    ) -> None:
        masking.register(key)
        # Encrypted reasoning belongs to an account. A checksum tells keys apart and gives none away.
        account = zlib.crc32(f"{endpoint.host} {key}".encode())
        wire = _wire(name, model, f"{name}/{model}/{account:08x}", endpoint, settings)
        super().__init__(name, wire, endpoint, settings.idle_timeout)
        self._headers = wire.headers(key)
        self._key_variable = key_variable
        self._catalogue = Catalogue(_seller(name, endpoint), model)

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        return self._headers

    def advice(self, fault: Fault) -> str:
        match fault.kind:
            case "auth":
                return f"Check {self._key_variable}."
            case "quota":
                return "Add credit or raise the limit there, or go on with another --provider."
            case "unavailable" if fault.retry and self.transport.has_answered:
                return "Try again later, or go on with another --provider."
            case "unavailable":
                return "Check the model's name, the base URL and the network."
            case _:
                return ""

    def context_window(self) -> int | None:
        return self._catalogue.entry().window

    def cost(self, usage: Usage) -> float | None:
        return self._catalogue.entry().cost(usage)


def _wire(name: str, model: str, origin: str, endpoint: Endpoint, settings: Settings) -> Wire:
    effort = settings.thinking_effort
    if name == "openai":
        from lazarus.providers.wires.responses import ResponsesWire

        return ResponsesWire(model, origin, effort)
    if name == "anthropic":
        from lazarus.providers.wires.anthropic import AnthropicWire

        return AnthropicWire(model, origin, effort)
    if name == "google":
        from lazarus.providers.wires.gemini import GeminiWire

        return GeminiWire(model, origin, effort)
    from lazarus.providers.wires.chat import ChatWire, KimiWire

    if name == "kimi":
        return KimiWire(model, origin, effort)
    wire = ChatWire(model, origin, effort)
    wire.reasoning_key = os.environ.get("OPENAI_REASONING_KEY", "").strip()
    wire.asks_for_caching = endpoint.host == "openrouter.ai" and "anthropic/" in model
    return wire


def _seller(name: str, endpoint: Endpoint) -> str:
    """Whose prices apply. A compatible server is known by its address, and on this machine has none."""
    if name != "openai-legacy":
        return "moonshotai" if name == "kimi" else name
    return "" if endpoint.is_loopback else f"https://{endpoint.host}{endpoint.path}"
