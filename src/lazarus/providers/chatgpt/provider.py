"""Calling a model on a ChatGPT plan: the Responses API, within the limits of that route."""

import zlib
from typing import get_args

from lazarus.data.errors import ProviderError, UsageError
from lazarus.data.messages import Request
from lazarus.data.settings import Effort, Settings
from lazarus.events import Notice
from lazarus.providers.base import Cancelled, Emit, ModelInfo
from lazarus.providers.chatgpt import credentials, refresh
from lazarus.providers.chatgpt.oauth import error_code, error_summary, safe_word
from lazarus.providers.failures import AttemptError, ServerError, classify, safe_message
from lazarus.providers.http_provider import HttpProvider
from lazarus.providers.lenient_json import Json
from lazarus.providers.urls import Url
from lazarus.providers.wires.responses import ResponsesWire
from lazarus.providers.wires.wire import effort_name, nearest_effort

# What each error code of this route means, without the code's prefix.
_MEANINGS = {
    "usage_limit_exceeded": "your plan's usage limit is reached",
    "workplace_individual_usage_limit_exceeded": "the limit that your workspace sets is reached",
    "usage_unavailable": "your plan's usage cannot be checked just now",
    "user_unavailable": "your account cannot be checked just now",
    "user_not_eligible": "this account is not eligible, and signing in again will not change that",
    "unsupported_capability": "a plan does not cover part of this request",
    "route_not_supported": "a plan does not cover this API",
    "invalid_user": "the account was not recognised",
    "scope_not_authorized": "the sign-in does not allow this",
    "invalid_authorization_context": "the sign-in does not allow this",
}


class Model(ModelInfo, frozen=True, kw_only=True):
    listed: bool
    efforts: list[Effort]


class PlanProvider(HttpProvider):
    """Without a model in the settings, `model` is empty until `prepare` has run."""

    most_retries = 2
    backoff_growth = 60  # With so few retries, the last wait must be long enough to outlast a short outage.

    def __init__(self, settings: Settings) -> None:
        account, _ = credentials.usable(credentials.read(), settings.account)
        wire = ResponsesWire((settings.model or "").strip(), "", settings.thinking_effort)
        wire.namespace = "lazarus"
        super().__init__("chatgpt", wire, Url.parse(account.service.api), settings.idle_timeout)
        self._label = settings.account
        self._prepared = False
        self._window: int | None = None

    def models(self, emit: Emit, cancelled: Cancelled) -> list[ModelInfo]:
        return [model for model in self._all_models(emit, cancelled) if model.listed]

    def _all_models(self, emit: Emit, cancelled: Cancelled) -> list[Model]:
        return self.with_brief_retries(lambda: self._fetch_models(emit, cancelled), emit, cancelled)

    def _fetch_models(self, emit: Emit, cancelled: Cancelled) -> list[Model]:
        _, token = refresh.access(self._label, emit, cancelled)
        try:
            page = self.client.fetch("/models", self.wire.headers(token), None, cancelled)
        except ServerError as error:
            error.text = ""  # Only a JSON body is quoted.
            raise self.classify(error) from None
        found = Json.parse(page)["models"]
        if not isinstance(found.value, list):
            raise AttemptError("the list of models was cut off or unreadable", transient=True)
        return [_model(entry) for entry in found.items if entry["slug"].text]

    def prepare(self, emit: Emit, cancelled: Cancelled) -> None:
        if self._prepared:
            return
        refresh.access(self._label, emit, cancelled)  # Without a token, the run cannot go on in any case.
        try:
            models = self._all_models(emit, cancelled)
        except ProviderError as failure:
            if not self.model or failure.kind != "unavailable":
                raise
            warning = "ChatGPT's list of models is out of reach, so the context window is unknown."
            emit(Notice(warning, "warning"))
            return
        self.model = self.wire.model = self.model or _first_listed(models)
        # A model that is not in the list may work all the same, so the server is left to judge it.
        if chosen := next((model for model in models if model.id == self.model), None):
            self._window = chosen.window
            if self.wire.effort and chosen.efforts:
                self.wire.effort = nearest_effort(self.wire.effort, chosen.efforts)
        self._prepared = True

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        account, token = refresh.access(self._label, emit, cancelled)
        # Encrypted reasoning belongs to one user and workspace, as a client id does.
        owner = zlib.crc32(f"{account.client_id} {account.subject}".encode())
        self.wire.origin = f"chatgpt/{self.model}/{owner:08x}"
        return self.wire.headers(token) | {"session-id": safe_word(request.conversation_id[:64])}

    def classify(self, error: ServerError, *, has_images: bool = False) -> AttemptError:
        failure, summary = classify(error, has_images=has_images), error_summary(error)
        said = "" if failure.retry else safe_message(error).rstrip(".")
        code = error_code(error).removeprefix("subscription_sharing_").removeprefix("chatpass_v2_")
        if code in _MEANINGS:
            said = ": ".join(filter(None, (_MEANINGS[code], safe_word(error.error["param"].text))))
        failure.reason = f"{said} ({summary})" if said else summary
        return failure

    def advice(self, failure: AttemptError) -> str:
        match failure.kind:
            case "quota":
                return "See https://chatgpt.com/settings/usage, or go on with another --provider."
            case "auth" if failure.status == 401:
                return (
                    f"If Lazarus was disconnected in ChatGPT, run {credentials.login_command(self._label)}."
                )
            case "auth":
                return "Go on with another --account or --provider."
            case "unavailable" if failure.retry:
                return "Try again later, or go on with another --provider."
            case "unavailable":
                return "Check the network, and the model's name against `lazarus models --provider chatgpt`."
            case _:
                return ""

    def context_window(self) -> int | None:
        return self._window


def _model(entry: Json) -> Model:
    # The list also names levels, such as "ultra", that the API refuses.
    levels = {level["effort"].text for level in entry["supported_reasoning_levels"].items}
    return Model(
        entry["slug"].text,
        entry["display_name"].text,
        entry["context_window"].count or None,
        listed=entry["visibility"].text == "list",
        efforts=[effort for effort in get_args(Effort) if effort_name(effort) in levels],
    )


def _first_listed(models: list[Model]) -> str:
    for model in models:
        if model.listed:
            return model.id
    raise UsageError(
        "ChatGPT lists no models for this account. Name one with --model, or use another --account."
    )
