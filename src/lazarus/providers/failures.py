"""Why one attempt failed, and whether another could do better."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

from lazarus.data import clock
from lazarus.data.errors import Failure, ProviderError
from lazarus.data.masking import mask
from lazarus.data.text import plain
from lazarus.providers.lenient_json import Json

LONGEST_ADVISED_PAUSE = 600.0
"""A server that asks for more seconds than this is not retried. The user is told when to come back."""


class AttemptError(ProviderError):
    """One attempt failed. `reason` is a clause that is safe to show.

    A `transient` failure may pass with time, and `wait` is the server's advice, in seconds.
    A `costly` attempt used up tokens or minutes, so it is retried fewer times.
    On its way out, the provider adds its name, its advice and its limit on retries.
    """

    def __init__(
        self,
        reason: str,
        kind: Failure = "unavailable",
        *,
        transient: bool = False,
        costly: bool = False,
        wait: float | None = None,
        window: int | None = None,
        status: int | None = None,
        advice: str = "",
    ) -> None:
        retry_at = clock.now() + wait if transient and wait else None
        super().__init__(reason, kind, window=window, transient=transient, retry_at=retry_at)
        self.costly = costly
        self.wait = 0.0 if costly else wait
        self.status = status
        self.advice = advice
        self.source: tuple[str, str] = ("", "")
        """The names of the provider and the model."""
        self.most_retries = 2
        self.backoff_growth = 6
        self.attempts = 1

    @property
    def retry(self) -> bool:
        """Whether another attempt could soon do better. A quota takes hours to come back."""
        return self.costly or (self.transient and self.kind != "quota")

    def __str__(self) -> str:
        provider, _ = self.source
        if not provider:
            return self.reason
        note = ""
        if self.retry_at and self.wait and (self.kind == "quota" or self.wait > LONGEST_ADVISED_PAUSE):
            until = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(min(self.retry_at, 2**32)))
            note = f" (it asks for a wait of {self.wait:.0f} s, until {until})"
        elif self.attempts > 1:
            note = f" (tried {self.attempts} times)"
        return f"{provider}: {self.reason.rstrip('.')}{note}. {self.advice}".rstrip()


def deserves_retry(failure: ProviderError) -> bool:
    return isinstance(failure, AttemptError) and failure.retry


class MalformedCallError(AttemptError):
    """The server could not parse the model's call. That is a flaw of the reply, and the model is told."""


class AddressError(AttemptError):
    """The address looks wrong. That is an outage only if the server has answered there before."""


class InterceptedError(AttemptError):
    """Something other than the API answered: a web page, a redirect or an untrusted certificate.

    At the first request that is a mistake in the set-up. Once the server has answered it is an outage, such
    as the login page of a hotel's network or a VPN that has dropped.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason, transient=True)


class ServerError(Exception):
    """An error in the server's own words, not yet classified. `status` is 200 for one inside a stream."""

    def __init__(self, body: Json, status: int = 200, text: str = "") -> None:
        super().__init__(status)
        self.body = body.first or body
        self.status = status
        self.text = text
        self.headers: dict[str, str] = {}
        """The response's headers, with names in lower case."""

    @property
    def error(self) -> Json:
        return self.body["error"] or self.body

    @property
    def message(self) -> str:
        error = self.error
        said = error["message"].text or error.text or error["detail"].source
        # A gateway or a policy may keep the real cause apart from its summary.
        cause = error["metadata"]["raw"].text or error["misalignment"]["detailed_explanation"].text
        return f"{said} {cause}".strip() or self.text or error.source


class _Rule(NamedTuple):
    """An error has this meaning if its body, in lower case, has these `words` or it has one of `statuses`."""

    kind: Failure
    words: str
    statuses: tuple[int, ...] = ()
    transient: bool = False
    is_malformed_call: bool = False
    advice: str = ""


_DAILY_QUOTA = r'"quotaid": "[^"]*perday'
# The first rule that fits decides. Words come before statuses, since servers differ in the status that they
# give for one cause. The patterns are left as strings, so that they are not compiled at start-up.
_RULES = (
    # No wait helps a request that is over the limit for one minute by itself.
    _Rule("overflow", r"request too large for.{0,200}\(tpm\): limit \d"),
    _Rule("unavailable", r"in_flight_budget_exhausted|_(usage|user)_unavailable", transient=True),
    _Rule(
        "quota",
        r"quota exceeded for metric: \S+ limit: 0\b",
        advice="This key has no quota at all for the model. Switch on billing for it, or change model.",
    ),
    # These allowances renew by themselves, whereas spent credit needs a payment.
    _Rule(
        "quota",
        r"usage_limit_(exceeded|reached)(?<!organization_usage_limit_exceeded)|usage limit (reached|exceeded)"
        r"|(reached|hit) your \w* ?usage limit|specified (workspace )?api usage limits|limit exhausted"
        rf'|"code": "?13(08|10)\b|{_DAILY_QUOTA}|\b[tr]pd\b|free-models-per-day|tokens per day limit',
        transient=True,
    ),
    _Rule(
        "quota",
        r"insufficient_quota|exceeded_current_quota|credit.balance|spend_limit|billing_error|spending cap"
        r'|insufficient balance|credits are depleted|organization_usage_limit|"code": "?1(113|309)\b'
        r"|budget has been exceeded|used all available credits|key limit exceeded|insufficient_user_quota",
        (402,),
    ),
    _Rule("unavailable", r"rate.limit|too many requests|throttl", (429,), transient=True),
    _Rule(
        "overflow",
        r"context_length_exceeded|exceed_context_size|context_window_exceeded|maximum context length"
        r"|exceed(s|ed)? (the )?(available |model's |max |maximum )?context|(prompt|input) (is )?too long"
        r"|token length too long|exceeded model token limit|(input|prompt) token count.{0,40}exceeds"
        r"|maximum prompt length|reduce the length of the messages|greater than the context length"
        r"|context length is only|longer than the (maximum model|model's context) length"
        r'|prompt exceeds max length|"code": "?1261\b|context window exceeds|maximum allowed input length'
        r"|context size has been exceeded|range of input length|tokens \+ `max_new_tokens` must be",
    ),
    _Rule(
        "refusal",
        r'"(\w+_policy|(misalignment|content)_policy_violation|content_filter|data_inspection_failed|1301)"'
        r"(?!:)|violating our usage polic|content filtering policy|content exists risk|requires moderation",
        advice="Reword the request, take the turn back with undo, or change model.",
    ),
    _Rule(
        "auth",
        r"only available for coding agents",
        advice='Kimi Code may admit its Messages API: under [providers.kimi], set api = "anthropic".',
    ),
    _Rule("auth", r"anthropic-workspace-id is required", advice="Set ANTHROPIC_WORKSPACE_ID."),
    _Rule("rejected", r"both .?authorization.? and .?x-api-key|_unsupported_capability"),
    _Rule(
        "auth",
        r"authentication_error|permission_error|invalid_api_key|api_key_invalid|_user_not_eligible"
        r"|_route_not_supported|sharing_invalid_user|_scope_not_authorized|_invalid_authorization_context"
        r"|(incorrect|invalid) api key",
        (401, 403),
    ),
    _Rule(
        "unavailable",
        r"use (the )?/?v1/responses",
        advice='Use --provider openai, or api = "responses" for a named endpoint.',
    ),
    _Rule(
        "unavailable",
        r"data_residency_mismatch|unexpected endpoint|model_not_found|unknown_url|requires --jinja flag",
    ),
    _Rule("unavailable", r"tool_use_failed|pars(e|ing) tool call", is_malformed_call=True),
    # Local servers give a 500 for what their chat template refuses, and OpenRouter a 404 for an image.
    _Rule(
        "rejected",
        r"image input|reasoning.effort|unexpected role|roles must alternate|jinja exception",
        (400, 413, 415, 422),
    ),
)
# From here on an error quotes the request or the model, whose words must not be taken for the server's.
_ECHO = r"""(?s)(['"](input|failed_generation)['"]: |\braw=).*"""
_INVALID_LABEL = r"invalid_|image_|_image|request_too_large"
_WINDOW = (
    r'(?:"n_ctx": |context length is (?:only )?|(?:prompt length is|model length of|input length of) '
    r"|tokens > |token limit:? |tokens allowed \(?|context size \("
    r"|\(tpm\): limit |exceeds the limit of |_tokens` must be <= )(\d{3,9})\b"
)
_TOO_MANY_BYTES = r"(request|entity).(is )?too.large|payload size exceeds|total message size \d+ exceeds"


def classify(error: ServerError, *, has_images: bool = False) -> AttemptError:
    """Classify an error from any provider. `has_images` says whether the request had any."""
    code = error.error["code"].count
    status = code if error.status == 200 and 400 <= code < 600 else error.status
    said = re.sub(_ECHO, "", (error.body.source or error.text)[:20_000].lower())
    message = safe_message(error)
    if error.status != 200:
        message = f"HTTP {error.status}: {message}".removesuffix(": ")
    rule = next((rule for rule in _RULES if status in rule.statuses or re.search(rule.words, said)), None)
    label = error.error["type"].text + error.error["code"].text
    if rule is None and status == 200 and re.search(_INVALID_LABEL, label):
        rule = _Rule("rejected", "")
    rule = rule or _Rule("unavailable", "", transient=status in (200, 408, 409) or status >= 500)
    kind, transient = rule.kind, rule.transient
    if kind == "rejected" and not has_images and (status == 413 or re.search(_TOO_MANY_BYTES, said)):
        kind = "overflow"  # With images, it is they that should go first.
    if kind == "unavailable" and error.headers.get("x-should-retry") in ("true", "false"):
        transient = error.headers["x-should-retry"] == "true"
    window = re.search(_WINDOW, said) if kind == "overflow" else None
    # Gemini names a delay of some seconds even when the quota of the whole day is spent.
    names_wait = transient and not re.search(_DAILY_QUOTA, said)
    return (MalformedCallError if rule.is_malformed_call else AttemptError)(
        message or "the server reported an error",
        kind,
        transient=transient,
        wait=advised_wait(error) if names_wait else None,
        window=int(window[1]) if window else None,
        status=error.status,
        advice=rule.advice,
    )


def safe_message(error: ServerError) -> str:
    """The server's message on one short line, without markup or secrets."""
    said = error.message[:20_000]
    if said.lstrip().startswith("<"):
        said = re.sub(r"<[^<>]*>", " ", said)
    # Masked before it is clipped, or the cut could leave half a key.
    said = " ".join(mask(plain(said)).split())
    return said if len(said) <= 400 else f"{said[:400]}..."


def advised_wait(error: ServerError) -> float | None:
    """In how many seconds the server says that the failure will pass, in any of the ways that servers do."""
    from email.utils import parsedate_to_datetime

    fields, now, after = error.error, clock.now(), error.headers.get("retry-after", "")
    if seconds := fields["resets_in_seconds"].count:
        return seconds
    if moment := fields["resets_at"].count:
        return max(0.0, moment - now)
    # Gemini rounds its delay down, so 0 does not mean now.
    delays = [detail["retryDelay"].text.removesuffix("s") for detail in fields["details"].items]
    advice = [(error.headers.get("retry-after-ms", ""), 1000), (after, 1)]
    for value, per_second in [*advice, *((delay, 1) for delay in delays if delay != "0")]:
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
            return float(value) / per_second
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(after).timestamp() - now)
    reset = fields["metadata"]["headers"]["X-RateLimit-Reset"].source or error.headers.get(
        "x-ratelimit-reset", ""
    )
    if re.fullmatch(r"[0-9]{13}", reset):  # OpenRouter's, in Unix milliseconds.
        return max(0.0, int(reset) / 1000 - now)
    return _wait_in_words(error.message[:2000].lower(), now)


def _wait_in_words(said: str, now: float) -> float | None:
    from datetime import datetime

    amount = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|[dhms])[a-z]* ?"
    if span := re.search(rf"(?:again|retry|resets?) (?:in|after) ((?:{amount})+)", said):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
        return sum(float(number) * units[unit] for number, unit in re.findall(amount, span[1]))
    date = r"([0-9]{4}-[0-9-]{5})(?:t| | at )([0-9:]{5,8})( ?utc|z)?"
    if stamp := re.search(rf"(?:resets? at|access on|将在) {date}", said):
        # GLM names no zone, and means Beijing's.
        for zone in ("+00:00",) if stamp[3] else ("+08:00", "+00:00"):
            with suppress(ValueError):
                if (moment := datetime.fromisoformat(f"{stamp[1]} {stamp[2]}{zone}").timestamp()) > now:
                    return moment - now
    return None
