"""Describing a failure at OpenAI by its code and request id. The body is left out, as it may hold a token."""

import re

from lazarus.data.masking import mask
from lazarus.providers.errors import ServerError


def error_code(error: ServerError) -> str:
    return safe(error.error["code"].text or error.body["error"].text)


def summary(error: ServerError) -> str:
    request = safe(error.headers.get("x-oai-request-id") or error.headers.get("x-request-id", ""))
    status = "the stream failed" if error.status == 200 else f"HTTP {error.status}"
    return ", ".join(filter(None, (status, error_code(error), request and f"request {request}")))


def safe(text: str) -> str:
    """A server's code or id if it looks like one, and otherwise nothing."""
    return mask(text) if re.fullmatch(r"[\w.\[\]-]{1,80}", text, re.ASCII) else ""
