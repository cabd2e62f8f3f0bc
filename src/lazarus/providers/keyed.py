"""The providers that take an API key, or need none."""

import importlib
import os
import re
import time
import zlib
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from lazarus.data import masking
from lazarus.data.errors import ProviderError, UsageError
from lazarus.data.messages import Reply, Request, Usage
from lazarus.data.providers import ProviderFacts
from lazarus.data.settings import HEADER_VARIABLE, Endpoint, Settings
from lazarus.providers import keys
from lazarus.providers.base import Cancelled, Emit, ModelInfo
from lazarus.providers.failures import AttemptError, ServerError
from lazarus.providers.http_provider import HttpProvider
from lazarus.providers.lenient_json import Json
from lazarus.providers.prices import Catalogue, Listing
from lazarus.providers.urls import Url
from lazarus.providers.wires.wire import Wire

# The module in `wires` and the class for each API. Only the one in use is imported.
_WIRES = {
    "chat": ("chat", "ChatWire"),
    "kimi": ("chat", "KimiWire"),
    "openrouter": ("chat", "OpenRouterWire"),
    "responses": ("responses", "ResponsesWire"),
    "anthropic": ("anthropic", "AnthropicWire"),
    "gemini": ("gemini", "GeminiWire"),
}
# Where llama.cpp, Ollama and LM Studio tell the window that a model was loaded with.
_LOCAL_WINDOW_PAGES = ["/props", "/api/ps", "/api/v0/models"]


class KeyedProvider(HttpProvider):
    def __init__(
        self,
        facts: ProviderFacts,
        table: Endpoint,
        model: str,
        url: Url,
        key: keys.Key,
        settings: Settings,
        address_advice: str,
        project: Path | None,
    ) -> None:
        wire = _wire(facts, table, model, url, key, settings)
        if "{model}" in url.path:  # Then it is the whole address, as on Vertex.
            url = replace(url, path=url.path.replace("{model}", quote(model, safe="@", errors="replace")))
            wire.path, wire.names_model = "", False
        else:
            url = replace(url, path=_base_path(url.path, wire.path, facts))
        super().__init__(facts.name, wire, url, settings.idle_timeout)
        self.reports_cost = wire.reports_cost and not table.prices
        self.cache_lifetime = wire.cache_lifetime
        # A compatible server's prices are found by its address. One on this machine has none.
        self.seller = facts.prices or ("" if url.is_loopback else f"https://{url.host}{url.path}")
        self.key = key
        self.configured_window = table.context_window
        self._catalogues: dict[str, Catalogue] = {}
        self._project = project
        self._facts = facts
        self._table = table
        self._settings = settings
        self._address_advice = address_advice
        self._own_headers = _own_headers(facts, table)
        self._window_requests = 0
        self._served_window: int | None = None

    def headers(self, request: Request | None, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        if self._table.key_command and not self.key.value:
            self.key = self._run_key_command(self._table.key_command, cancelled)
        is_token = self._table.key_command or self.key.source == "ANTHROPIC_AUTH_TOKEN"
        key, name = self.key.value, self._table.auth_header or ("Authorization" if is_token else "")
        headers = self.wire.headers("" if name else key)
        if name and key:
            headers[name] = f"Bearer {key}" if name.lower() == "authorization" else key
        if request and self.wire.session_header:
            headers[self.wire.session_header] = quote(request.conversation_id[:64], errors="replace")
        return {name.title(): value for name, value in (headers | self._own_headers).items()}

    def complete(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        may_have_expired = self._table.key_command and self.key.value
        try:
            reply = super().complete(request, emit, cancelled)
        except ProviderError as error:
            if error.kind != "auth" or not may_have_expired:
                raise
            self.key = keys.Key(source=self.key.source)
            reply = super().complete(request, emit, cancelled)
        return replace(reply, billed=None) if self._table.prices and reply.usage.total else reply

    def models(self, emit: Emit, cancelled: Cancelled) -> list[ModelInfo]:
        from lazarus.providers.model_lists import all_models

        if not self.wire.path:
            raise UsageError(f"The base_url of {self.name} is the address of one model, so it has no list.")

        def get(path: str) -> Json:
            try:
                return Json.parse(
                    self.client.fetch(path, self.headers(None, emit, cancelled), None, cancelled)
                )
            except ServerError as error:
                raise self.classify(error) from None

        return self.with_brief_retries(lambda: all_models(get, self.wire.models_path), emit, cancelled)

    def advice(self, failure: AttemptError) -> str:
        login = f"`lazarus auth login --provider {self.name}`"
        match failure.kind:
            case "auth" if not self.key.value:
                return f"No key was sent. Store one with {login}, or set key_env in the config file."
            case "auth":
                renewal = f", or store another with {login}" if self.key.source == "the stored key" else ""
                return f"Check {self.key.source}{renewal}. {self._facts.key_advice}"
            case "quota":
                return "Add credit or raise the limit there, or go on with another --provider."
            case "unavailable" if failure.retry and self.client.has_answered:
                return "Try again later, or go on with another --provider."
            case "unavailable":
                return f"{self._address_advice} The request went to {self.client.last_address}."
            case "rejected" if self.model in str(failure):
                return self._address_advice
            case _:
                return ""

    def context_window(self) -> int | None:
        if known := self.configured_window or self._listed(self.model).window or self._served_window:
            return known
        self._served_window = self._ask_for_window()
        return self._served_window

    def dearer_above(self) -> int | None:
        return None if self._table.prices else self._listed(self.model).dearer_above

    def cost(self, usage: Usage, service_tier: str = "", served_by: str = "") -> float | None:
        if self._table.prices:  # The user's own prices are for the tier that the user asks for.
            return Listing.of(self._table.prices).cost(usage)
        entry = self._listed(served_by) if served_by else Listing()
        return (entry if entry.tiers else self._listed(self.model)).cost(usage, service_tier)

    def _listed(self, model: str) -> Listing:
        return self._catalogues.setdefault(model, Catalogue(self.seller, model)).entry()

    def _run_key_command(self, command: str, cancelled: Cancelled) -> keys.Key:
        writable = [self._project or Path.cwd(), *map(Path, self._settings.allow_write)]
        try:
            return keys.from_command(command, writable if self._settings.sandbox != "off" else [], cancelled)
        except UsageError as error:
            if not self.key.source:
                raise
            # It has worked before, so the service behind it may be out of reach.
            raise AttemptError(str(error), transient=True) from None

    def _ask_for_window(self) -> int | None:
        from lazarus.providers.http import HttpClient
        from lazarus.providers.model_lists import served_window

        # Ollama and LM Studio load a model at its first request, so a second look may find more.
        self._window_requests += 1
        if (
            self._window_requests > 2
            or not self.wire.path
            or (self._table.key_command and not self.key.value)
        ):
            return None
        is_local = self.url.scheme == "http" and self.url.path in ("", "/v1")
        paths = [self.url.path + self.wire.models_path, *(_LOCAL_WINDOW_PAGES if is_local else ())]
        headers = self.headers(None, lambda event: None, lambda: False)
        deadline = time.monotonic() + 3

        def get(path: str) -> Json:
            with closing(HttpClient(replace(self.url, path=""), deadline - time.monotonic())) as client:
                return Json.parse(client.fetch(path, headers, None, lambda: False))

        return served_window(get, paths, self.model)


def _wire(
    facts: ProviderFacts, table: Endpoint, model: str, url: Url, key: keys.Key, settings: Settings
) -> Wire:
    api = "openrouter" if facts.api == "chat" and f".{url.host}".endswith(".openrouter.ai") else facts.api
    module, name = _WIRES[api]
    wire_class: type[Wire] = getattr(importlib.import_module(f"lazarus.providers.wires.{module}"), name)
    # Encrypted reasoning belongs to an account. A checksum tells keys apart without revealing them.
    account = zlib.crc32(f"{url.host} {table.key_command or key.value}".encode())
    wire = wire_class(model, f"{facts.name}/{model}/{account:08x}", settings.thinking_effort, url.host)
    wire.max_tokens, wire.extra_body = table.max_output_tokens or wire.max_tokens, table.extra_body
    if facts.name == "openai-legacy":
        wire.reasoning_key = os.environ.get("OPENAI_REASONING_KEY", "").strip()
    return wire


def _base_path(given: str, own: str, facts: ProviderFacts) -> str:
    """People paste a whole address, or one with a version that the wire adds too, or without one."""
    if own.startswith("/v1"):
        return given.removesuffix(own).removesuffix("/" + own.split("/")[1])
    return given.removesuffix(own) or ("/v1" if facts.name in ("ollama", "lmstudio") else "")


def _own_headers(facts: ProviderFacts, table: Endpoint) -> dict[str, str]:
    headers: dict[str, str] = {}
    if facts.name == "anthropic":  # These are the variables that Anthropic's SDK and other agents read.
        lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
        lines.append(f"anthropic-workspace-id:{os.environ.get('ANTHROPIC_WORKSPACE_ID', '')}")
        headers = {
            name.strip(): value for name, _, value in (line.partition(":") for line in lines) if value.strip()
        }
    for name, value in (headers | table.headers).items():
        headers[name] = value = re.sub(HEADER_VARIABLE, _variable, value).strip()
        if re.search(masking.SECRET_NAME, name):
            masking.register(value.rpartition(" ")[2])
    for name, value in (headers | {table.auth_header or "Authorization": ""}).items():
        if not re.fullmatch(r"[\w.-]+:[ -~]*", f"{name}:{value}", re.ASCII) or ":" in name:
            raise UsageError(
                f"The header {name[:40]!r} of {facts.name} holds a character that no header can."
            )
    return headers


def _variable(reference: re.Match[str]) -> str:
    if not (value := os.environ.get(reference[1])):
        raise UsageError(f"A provider's header needs the variable {reference[1]}, which is not set.")
    return value
