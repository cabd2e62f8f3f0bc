"""Why one attempt failed, and whether another could do better."""

import re
import time

from lazarus.data.errors import Failure
from lazarus.data.masking import mask
from lazarus.data.text import plain
from lazarus.providers.loose import Json


class Fault(Exception):
    """A failed attempt. The message is a clause, fit to show. `wait` is the server's advice, in seconds.

    A `costly` attempt used up tokens or minutes, so it is retried fewer times.
    """

    def __init__(
        self,
        message: str,
        kind: Failure = "unavailable",
        *,
        retry: bool = False,
        costly: bool = False,
        wait: float | None = None,
        window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: Failure = kind
        self.retry = retry or costly
        self.costly = costly
        self.wait = 0.0 if costly else wait
        self.window = window


class ServerError(Exception):
    """An error in the server's own words, not yet judged. `status` is 200 for one inside a stream."""

    def __init__(self, body: Json, status: int = 200, text: str = "") -> None:
        super().__init__(status)
        self.body = body.first or body
        self.status = status
        self.text = text
        self.headers: dict[str, str] = {}
        """Of the response, with names in lower case."""
        self.costly = False

    @property
    def error(self) -> Json:
        return self.body["error"] or self.body

    @property
    def message(self) -> str:
        error = self.error
        said = error["message"].text or error.text or error["detail"].source
        # A gateway may keep the real cause apart from its own summary.
        return f"{said} {error['metadata']['raw'].text}".strip() or self.text or error.source


# Compiled at the first error, not at start-up.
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
_QUOTA = (
    r"insufficient_quota|exceeded_current_quota|credit.balance|spend_limit|usage_limit_exceeded|billing_error"
    r'|specified (workspace )?api usage limits|insufficient balance|"quotaid": "[^"]*perday|\btpd\b'
)
_AUTH = r"authentication_error|permission_error|invalid_api_key|api_key_invalid"
_INVALID = r"invalid_|content_filter|_policy|image_|_image|request_too_large"


def classify(error: ServerError) -> Fault:
    """Judge an error from any provider. The body comes first, since spent quota is a 429 too."""
    status = error.status if error.status != 200 else error.error["code"].count or 200
    said = (error.body.source or error.text)[:20_000].lower()
    message = _shown(error)
    if status != 429 and re.search(_OVERFLOW, said):
        window = re.search(_WINDOW, said)
        return Fault(message, "overflow", window=int(window[1]) if window else None)
    if allowance := re.search(_PER_MINUTE, said):  # No wait helps a request that is over the limit by itself.
        return Fault(message, "overflow", window=int(allowance[1]))
    if status == 402 or re.search(_QUOTA, said):
        return Fault(message, "quota")
    if status in (401, 403) or re.search(_AUTH, said):
        return Fault(message, "auth")
    labels = f"{error.error['type'].text} {error.error['code'].text}"
    if status in (400, 413, 415, 422) or (status == 200 and re.search(_INVALID, labels)):
        return Fault(message, "rejected")
    if "image input" in said:  # A 500 from llama.cpp and Ollama, and a 404 from OpenRouter.
        return Fault(message, "rejected")
    if re.search(r"pars(e|ing) tool call", said):  # Those two servers' 500 for a malformed call.
        return Fault(message, costly=True)
    passing = status in (200, 408, 409, 429) or status >= 500
    retry = {"true": True, "false": False}.get(error.headers.get("x-should-retry", ""), passing)
    return Fault(message, retry=retry, wait=advised_wait(error))


def advised_wait(error: ServerError) -> float | None:
    """Seconds, by `retry-after-ms`, `Retry-After` or Gemini's `retryDelay`."""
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


def _shown(error: ServerError) -> str:
    said = error.message[:20_000]
    if said.lstrip().startswith("<"):
        said = re.sub(r"<[^<>]*>", " ", said)
    # Masked before it is clipped, or the cut could leave half a key.
    said = " ".join(mask(plain(said)).split())
    said = said if len(said) <= 400 else f"{said[:400]}..."
    if error.status == 200:
        return said or "the server reported an error"
    return f"HTTP {error.status}: {said}" if said else f"HTTP {error.status}"
