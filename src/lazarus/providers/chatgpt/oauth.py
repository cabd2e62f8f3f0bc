"""Requests to the issuer: discovery, tokens, the keys that sign ID tokens, and revocation."""

import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Meta, Struct

from lazarus.data import masking
from lazarus.providers.base import Cancelled, Emit, raise_if_cancelled
from lazarus.providers.chatgpt.credentials import Account, Tokens
from lazarus.providers.failures import AttemptError, ServerError, advised_wait
from lazarus.providers.http import HttpClient
from lazarus.providers.retry import BRIEF, retrying
from lazarus.providers.urls import Url

T = TypeVar("T")
_Word = Annotated[str, Meta(pattern=r"^[!-~]+\Z")]

TIMEOUT = 20.0
REFRESH_MARGIN = 180
# A token this close to its end might not outlast the upload of a request.
EXPIRY_MARGIN = 10


class Refusal(AttemptError):
    """The issuer has judged the request, and would judge it the same way again."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message, "auth")
        self.code = code


class Endpoints(Struct, frozen=True):
    issuer: str
    authorization_endpoint: _Word
    token_endpoint: _Word
    revocation_endpoint: _Word
    jwks_uri: _Word


class Grant(Struct, frozen=True):
    """A reply of the token endpoint. Little is demanded: by now the old refresh token is spent."""

    access_token: _Word
    refresh_token: str | None = None
    id_token: str | None = None
    scope: str | None = None
    expires_in: Any = None
    earliest_refresh_at: Any = None

    def tokens(self, old: Tokens | None = None) -> Tokens:
        now = time.time()
        lifetime = _seconds(self.expires_in, 3600)
        expires_at = now + lifetime
        refresh_at = max(
            expires_at - min(REFRESH_MARGIN, lifetime / 2), _seconds(self.earliest_refresh_at, 0)
        )
        return Tokens(
            self.access_token,
            self.refresh_token or (old.refresh_token if old else ""),
            old.scopes if old and self.scope is None else tuple((self.scope or "").split()),
            int(expires_at),
            int(min(refresh_at, expires_at - EXPIRY_MARGIN)),
            (self.id_token or "") if old else "",
        )


def _seconds(value: Any, default: float) -> float:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, Annotated[float, Meta(ge=0, le=1e12)], strict=False)
    return default


def never() -> bool:
    return False


class Issuer:
    """Every method raises `AttemptError` once its retries are spent."""

    def __init__(self, url: str, emit: Emit, cancelled: Cancelled = never) -> None:
        self._url = url
        self._origin = "{}://{}".format(*urlsplit(url))
        self._emit = emit
        self._cancelled = cancelled

    @cached_property
    def endpoints(self) -> Endpoints:
        found = self._get(f"{self._url}/.well-known/openid-configuration", Endpoints)
        issuer, *urls = msgspec.structs.astuple(found)
        if issuer.rstrip("/") != self._url or not all(url.startswith(f"{self._origin}/") for url in urls):
            raise Refusal(f"the discovery document of {self._url} points to another server")
        return found

    def keys(self) -> dict[str, Any]:
        return self._get(self.endpoints.jwks_uri, dict[str, Any])

    def grant(self, account: Account, **form: str) -> Grant:
        """Spend a code or a refresh token. An issuer that is out of reach shows in discovery, beforehand."""
        url = self.endpoints.token_endpoint
        form |= {"client_id": account.client_id, "resource": account.service.api}
        grant = _decode(self._post(url, form, once=True), Grant, transient=False)
        for token in (grant.access_token, grant.refresh_token, grant.id_token):
            masking.register(token)
        return grant

    def revoke(self, account: Account, refresh_token: str) -> None:
        form = {"token": refresh_token, "token_type_hint": "refresh_token", "client_id": account.client_id}
        self._post(self.endpoints.revocation_endpoint, form, once=False)

    def _get(self, url: str, shape: type[T]) -> T:
        return self._retrying(lambda: _decode(self._send(url), shape))

    def _post(self, url: str, form: dict[str, str], *, once: bool) -> bytes:
        body = urlencode(form).encode()
        return self._retrying(lambda: self._send(url, body, once=once))

    def _retrying(self, attempt: Callable[[], T]) -> T:
        # A long wait is left to the caller, since the credentials are locked meanwhile.
        return retrying(attempt, self._emit, self._cancelled, BRIEF)

    def _send(self, url: str, form: bytes | None = None, *, once: bool = False) -> bytes:
        """What works only `once` is neither abandoned nor repeated while the issuer may have acted on it."""
        raise_if_cancelled(self._cancelled)
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        # A reused connection could prove dead after a single-use token was sent, so each request has its own.
        with closing(HttpClient(Url.parse(self._origin), TIMEOUT)) as client:
            try:
                path = url.removeprefix(self._origin)
                return client.fetch(path, headers, form, never if once else self._cancelled)
            except ServerError as error:
                raise _classify(error, once) from None
            except AttemptError as failure:
                raise AttemptError(str(failure), transient=failure.transient and not once) from None


def _decode(data: bytes, shape: type[T], *, transient: bool = True) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError):
        raise AttemptError("the server's reply was cut off or unreadable", transient=transient) from None


def _classify(error: ServerError, once: bool) -> AttemptError:
    code, message = error_code(error), f"the sign-in server answered {error_summary(error)}"
    if error.status in (408, 429, 503) or code == "temporarily_unavailable":
        return AttemptError(message, transient=True, wait=advised_wait(error))
    # A gateway's 500, 502 or 504 says nothing of what the server behind it did.
    return AttemptError(message, transient=not once) if error.status >= 500 else Refusal(message, code)


def error_code(error: ServerError) -> str:
    return safe_word(error.error["code"].text or error.body["error"].text)


def error_summary(error: ServerError) -> str:
    """A failure at OpenAI, by its code and request id. The body is left out, as it may hold a token."""
    request = safe_word(error.headers.get("x-oai-request-id") or error.headers.get("x-request-id", ""))
    status = "the stream failed" if error.status == 200 else f"HTTP {error.status}"
    return ", ".join(filter(None, (status, error_code(error), request and f"request {request}")))


def safe_word(text: str) -> str:
    """A server's code or id if it looks like one, and otherwise nothing."""
    return masking.mask(text) if re.fullmatch(r"[\w.\[\]-]{1,80}", text, re.ASCII) else ""
