"""Calling a model on a ChatGPT plan: the Responses API, within the limits of that route."""

import zlib
from typing import get_args

from msgspec import Struct

from lazarus.data.errors import Failure, ProviderError, UsageError
from lazarus.data.messages import Request
from lazarus.data.settings import Effort, Settings
from lazarus.events import Notice
from lazarus.providers.base import Cancelled, Emit
from lazarus.providers.chatgpt import calls, credentials, refresh
from lazarus.providers.endpoint import Endpoint
from lazarus.providers.faults import Fault, ServerError, classify
from lazarus.providers.loose import Json
from lazarus.providers.remote import RemoteProvider
from lazarus.providers.wires.responses import ResponsesWire, nearest_effort

# By error code, less its prefix. Only those of the kind "unavailable" pass with time.
_ERRORS: dict[str, tuple[Failure, str]] = {
    "usage_limit_exceeded": ("quota", "your plan's usage limit is reached"),
    "workplace_individual_usage_limit_exceeded": ("quota", "the limit that your workspace sets is reached"),
    "usage_unavailable": ("unavailable", "your plan's usage cannot be checked just now"),
    "user_unavailable": ("unavailable", "your account cannot be checked just now"),
    "user_not_eligible": ("auth", "this account is not eligible, and signing in again will not change that"),
    "unsupported_capability": ("rejected", "a plan does not cover part of this request"),
    "route_not_supported": ("auth", "a plan does not cover this API"),
    "invalid_user": ("auth", "the account was not recognised"),
    "scope_not_authorized": ("auth", "the sign-in does not allow this"),
    "invalid_authorization_context": ("auth", "the sign-in does not allow this"),
}


class Model(Struct, frozen=True):
    slug: str
    display_name: str
    listed: bool
    context_window: int | None
    efforts: list[Effort]


class PlanProvider(RemoteProvider):
    """Without a model in the settings, `model` is empty until `prepare` has run."""

    retries = 2
    growth = 60  # With so few, the last must wait long enough to outlast a blip.

    def __init__(self, settings: Settings) -> None:
        account, _ = credentials.usable(credentials.read(), settings.account)
        wire = ResponsesWire((settings.model or "").strip(), "", settings.thinking_effort)
        wire.namespace = "lazarus"
        super().__init__("chatgpt", wire, Endpoint.parse(account.service.api), settings.idle_timeout)
        self._label = settings.account
        self._prepared = False
        self._window: int | None = None

    def models(self, emit: Emit, cancelled: Cancelled) -> list[Model]:
        """The account's models, in the server's order."""

        def attempt() -> list[Model]:
            headers = self.wire.headers(refresh.access(self._label, emit, cancelled)[1])
            try:
                found = Json.parse(calls.exchange(self.transport, "/models", headers, None, cancelled))[
                    "models"
                ]
            except ServerError as error:
                raise self.classify(error) from None
            if not isinstance(found.value, list):
                raise Fault("the list of models was cut off or unreadable", retry=True)
            return [_model(entry) for entry in found.items if entry["slug"].text]

        try:
            return calls.retrying(attempt, emit, cancelled)
        except Fault as fault:
            raise _ListError(
                f"chatgpt: {str(fault).rstrip('.')}. {self.advice(fault)}".rstrip(), fault.kind
            ) from None

    def prepare(self, emit: Emit, cancelled: Cancelled) -> None:
        if self._prepared:
            return
        try:
            models = self.models(emit, cancelled)
        except _ListError as error:
            if not self.model or error.kind != "unavailable":
                raise
            emit(
                Notice(
                    "ChatGPT's list of models is out of reach, so the context window is unknown.", "warning"
                )
            )
            return
        self.model = self.wire.model = self.model or _first(models)
        # A model that is not in the list may work all the same, so the server is left to judge it.
        if chosen := next((model for model in models if model.slug == self.model), None):
            self._window = chosen.context_window
            if self.wire.effort and chosen.efforts:
                self.wire.effort = nearest_effort(self.wire.effort, chosen.efforts)
        self._prepared = True

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        account, token = refresh.access(self._label, emit, cancelled)
        # Encrypted reasoning belongs to one user and workspace, as a client id does.
        owner = zlib.crc32(f"{account.client_id} {account.subject}".encode())
        self.wire.origin = f"chatgpt/{self.model}/{owner:08x}"
        return self.wire.headers(token) | {"session-id": calls.safe(request.conversation_id[:64])}

    def classify(self, error: ServerError) -> Fault:
        usual, summary = classify(error), calls.summary(error)
        code = calls.error_code(error).removeprefix("subscription_sharing_").removeprefix("chatpass_v2_")
        if code in _ERRORS:
            kind, meaning = _ERRORS[code]
            parameter = calls.safe(error.error["param"].text)
            message = f"{meaning}{parameter and f': {parameter}'} ({summary})"
            return Fault(message, kind, retry=kind == "unavailable", wait=usual.wait)
        if usual.retry:
            return Fault(summary, retry=True, wait=usual.wait)
        said = str(usual).removeprefix(f"HTTP {error.status}").removeprefix(": ").rstrip(".")
        return Fault(f"{said} ({summary})" if said else summary, usual.kind, window=usual.window)

    def advice(self, fault: Fault) -> str:
        match fault.kind:
            case "quota":
                return "See https://chatgpt.com/settings/usage, or go on with another --provider."
            case "auth" if "HTTP 401" in str(fault):
                return (
                    f"If Lazarus was disconnected in ChatGPT, run {credentials.login_command(self._label)}."
                )
            case "auth":
                return "Go on with another --account or --provider."
            case "unavailable" if fault.retry:
                return "Try again later, or go on with another --provider."
            case "unavailable":
                return "Check the network, and the model's name against `lazarus auth models`."
            case _:
                return ""

    def context_window(self) -> int | None:
        return self._window


class _ListError(ProviderError):
    """The list of models failed, as against the refresh that comes before it."""


def _model(entry: Json) -> Model:
    # The list also names levels, such as "ultra", that the API refuses.
    levels = {level["effort"].text for level in entry["supported_reasoning_levels"].items}
    return Model(
        entry["slug"].text,
        entry["display_name"].text,
        entry["visibility"].text == "list",
        entry["context_window"].count or None,
        [effort for effort in get_args(Effort) if ("none" if effort == "off" else effort) in levels],
    )


def _first(models: list[Model]) -> str:
    for model in models:
        if model.listed:
            return model.slug
    raise UsageError(
        "ChatGPT lists no models for this account. Name one with --model, or use another --account."
    )
