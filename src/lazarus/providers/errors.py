"""Why one attempt failed, and whether another could do better."""

import re
import time

from lazarus.data.errors import Failure, ProviderError
from lazarus.data.masking import mask
from lazarus.data.text import plain
from lazarus.providers.lenient_json import Json


class AttemptError(Exception):
    """One attempt failed. The message is a clause that is safe to show.

    A `transient` failure may pass with time, and `wait` is the server's advice, in seconds.
    A `costly` attempt used up tokens or minutes, so it is retried at once, but fewer times.
    """

    def __init__(
        self,
        message: str,
        kind: Failure = "unavailable",
        *,
        transient: bool = False,
        costly: bool = False,
        wait: float | None = None,
        window: int | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: Failure = kind
        self.transient = transient
        self.costly = costly
        self.retry = costly or (transient and kind != "quota")  # A quota takes hours to come back.
        self.wait = 0.0 if costly else wait
        self.window = window
        self.status = status
        self.attempts = 1

    def as_provider_error(self, message: str) -> ProviderError:
        retry_at = time.time() + self.wait if self.transient and self.wait else None
        return ProviderError(
            message, self.kind, window=self.window, transient=self.transient, retry_at=retry_at
        )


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
        # A gateway may keep the real cause apart from its own summary.
        return f"{said} {error['metadata']['raw'].text}".strip() or self.text or error.source


# These patterns are left as strings, so that they are compiled at the first error and not at start-up.
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|context_window_exceeded|maximum context length"
    r"|exceeds? (the )?(available |model's |maximum )?context|prompt is too long|input is too long"
    r"|token length too long|exceeded model token limit|input token count.{0,40}exceeds"
    r"|maximum prompt length|reduce the length of the messages|greater than the context length"
    r"|context length is only|longer than the (maximum model|model's context) length|range of input length"
)
_WINDOW = (
    r'(?:"n_ctx": |context length is (?:only )?|prompt length is |model length of |tokens > |token limit:? '
    r"|tokens allowed \(?)(\d{3,9})\b"
)
_PER_MINUTE = r"request too large for.{0,200}\(tpm\): limit (\d{3,9})\b"
# These allowances renew by themselves, whereas spent credit needs a payment.
_PERIODIC_QUOTA = (
    r'usage_limit_exceeded|specified (workspace )?api usage limits|"quotaid": "[^"]*perday|\btpd\b'
)
_SPENT_CREDIT = (
    r"insufficient_quota|exceeded_current_quota|credit.balance|spend_limit|billing_error|insufficient balance"
)
_AUTH = r"authentication_error|permission_error|invalid_api_key|api_key_invalid"
_INVALID = r"invalid_|content_filter|_policy|image_|_image|request_too_large"


def classify(error: ServerError) -> AttemptError:
    """Classify an error from any provider. The body outranks the status, since spent quota is a 429 too."""
    status = error.status if error.status != 200 else error.error["code"].count or 200
    said = (error.body.source or error.text)[:20_000].lower()
    message = safe_message(error)
    if error.status != 200:
        message = f"HTTP {error.status}: {message}".removesuffix(": ")
    message = message or "the server reported an error"
    if status != 429 and re.search(_OVERFLOW, said):
        window = re.search(_WINDOW, said)
        return AttemptError(message, "overflow", window=int(window[1]) if window else None)
    if allowance := re.search(_PER_MINUTE, said):  # No wait helps a request that is over the limit by itself.
        return AttemptError(message, "overflow", window=int(allowance[1]))
    if re.search(_PERIODIC_QUOTA, said):
        return AttemptError(message, "quota", transient=True, wait=advised_wait(error))
    if status == 402 or re.search(_SPENT_CREDIT, said):
        return AttemptError(message, "quota")
    if status in (401, 403) or re.search(_AUTH, said):
        return AttemptError(message, "auth")
    labels = f"{error.error['type'].text} {error.error['code'].text}"
    if status in (400, 413, 415, 422) or (status == 200 and re.search(_INVALID, labels)):
        return AttemptError(message, "rejected")
    if "image input" in said:  # A 500 from llama.cpp and Ollama, and a 404 from OpenRouter.
        return AttemptError(message, "rejected")
    if re.search(r"pars(e|ing) tool call", said):  # Those two servers' 500 for a malformed call.
        return AttemptError(message, costly=True)
    transient = status in (200, 408, 409, 429) or status >= 500
    if error.headers.get("x-should-retry") in ("true", "false"):
        transient = error.headers["x-should-retry"] == "true"
    return AttemptError(message, transient=transient, wait=advised_wait(error))


def advised_wait(error: ServerError) -> float | None:
    """Seconds, by a ChatGPT plan's `resets_at`, `retry-after-ms`, `Retry-After` or Gemini's `retryDelay`."""
    if resets_at := error.error["resets_at"].count:
        return max(0.0, resets_at - time.time())
    after = error.headers.get("retry-after", "")
    delays = [detail["retryDelay"].text.removesuffix("s") for detail in error.error["details"].items]
    delays = [delay for delay in delays if delay != "0"]  # It is rounded down, so 0 does not mean now.
    advice = [(error.headers.get("retry-after-ms", ""), 1000), (after, 1), *((delay, 1) for delay in delays)]
    for value, per_second in advice:
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
            return float(value) / per_second
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def safe_message(error: ServerError) -> str:
    """The server's message on one short line, without markup or secrets."""
    said = error.message[:20_000]
    if said.lstrip().startswith("<"):
        said = re.sub(r"<[^<>]*>", " ", said)
    # Masked before it is clipped, or the cut could leave half a key.
    said = " ".join(mask(plain(said)).split())
    return said if len(said) <= 400 else f"{said[:400]}..."
