"""Small exchanges with OpenAI, and how their failures are told: by code and request id, never by body."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from lazarus.data.masking import mask
from lazarus.events import Retrying
from lazarus.providers.base import Cancelled, Emit, pause
from lazarus.providers.faults import Fault, ServerError
from lazarus.providers.loose import Json
from lazarus.providers.transport import Transport

T = TypeVar("T")

BACKOFF = (1.0, 3.0)
"""The delay before each retry."""
_LARGEST_REPLY = 16 * 2**20


def exchange(
    transport: Transport, path: str, headers: dict[str, str], body: bytes | None, cancelled: Cancelled
) -> bytes:
    """The body of a 200. Redirects are not followed, since one could carry a token elsewhere."""
    with transport.request(path, headers, body, cancelled) as response:
        data = response.read(_LARGEST_REPLY)
        if response.status == 200:
            return data
        error = ServerError(Json.parse(data), response.status)
        error.headers = response.headers
        raise error


def decode(data: bytes, shape: type[T], *, retry: bool = True) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError):
        raise Fault("the server's reply was cut off or unreadable", retry=retry) from None


def retrying(attempt: Callable[[], T], emit: Emit, cancelled: Cancelled) -> T:
    for number, delay in enumerate(BACKOFF, 1):
        try:
            return attempt()
        except Fault as fault:
            if not fault.retry:
                raise
            emit(Retrying(str(fault), number, delay))
        pause(delay, cancelled)
    return attempt()


def error_code(error: ServerError) -> str:
    return safe(error.error["code"].text or error.body["error"].text)


def summary(error: ServerError) -> str:
    request = safe(error.headers.get("x-oai-request-id") or error.headers.get("x-request-id", ""))
    status = "the stream failed" if error.status == 200 else f"HTTP {error.status}"
    return ", ".join(filter(None, (status, error_code(error), request and f"request {request}")))


def safe(text: str) -> str:
    """A server's code or id if it looks like one, and otherwise nothing."""
    return mask(text) if re.fullmatch(r"[\w.\[\]-]{1,80}", text, re.ASCII) else ""
