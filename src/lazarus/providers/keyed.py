"""The providers that take an API key."""

import importlib
import zlib

from lazarus.data import masking
from lazarus.data.messages import Request, Usage
from lazarus.data.providers import ProviderFacts
from lazarus.data.settings import Settings
from lazarus.providers.base import Cancelled, Emit
from lazarus.providers.errors import AttemptError
from lazarus.providers.prices import Catalogue
from lazarus.providers.remote import RemoteProvider
from lazarus.providers.urls import Url
from lazarus.providers.wires.base import Wire

# The module in `wires` and the class for each API. Only the one in use is imported.
_WIRES = {
    "chat": ("chat", "CompatibleWire"),
    "kimi": ("chat", "KimiWire"),
    "responses": ("responses", "ResponsesWire"),
    "anthropic": ("anthropic", "AnthropicWire"),
    "gemini": ("gemini", "GeminiWire"),
}


class KeyedProvider(RemoteProvider):
    def __init__(
        self, facts: ProviderFacts, model: str, url: Url, settings: Settings, key: str, key_variable: str
    ) -> None:
        masking.register(key)
        # Encrypted reasoning belongs to an account. A checksum tells keys apart without revealing them.
        account = zlib.crc32(f"{url.host} {key}".encode())
        module, name = _WIRES[facts.api]
        wire_class: type[Wire] = getattr(importlib.import_module(f"lazarus.providers.wires.{module}"), name)
        wire = wire_class(model, f"{facts.name}/{model}/{account:08x}", settings.thinking_effort, url.host)
        super().__init__(facts.name, wire, url, settings.idle_timeout)
        self._headers = wire.headers(key)
        self._key_variable = key_variable
        # A compatible server's prices are found by its address. One on this machine has none.
        address = "" if url.is_loopback else f"https://{url.host}{url.path}"
        self._catalogue = Catalogue(facts.prices or address, model)

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        return self._headers

    def advice(self, failure: AttemptError) -> str:
        match failure.kind:
            case "auth":
                return f"Check {self._key_variable}."
            case "quota":
                return "Add credit or raise the limit there, or go on with another --provider."
            case "unavailable" if failure.retry and self.client.has_answered:
                return "Try again later, or go on with another --provider."
            case "unavailable":
                return "Check the model's name, the base URL and the network."
            case _:
                return ""

    def context_window(self) -> int | None:
        return self._catalogue.entry().window

    def cost(self, usage: Usage) -> float | None:
        return self._catalogue.entry().cost(usage)
