"""Keeping an access token fresh.

A refresh token works once, and using it twice signs the user out. So a refresh runs under the lock, starts
from what the file says by then, and once sent is seen through to the disk, whatever becomes of its caller.
"""

import queue
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from lazarus.data.errors import NoCredentialsError, ProviderError
from lazarus.events import Event
from lazarus.providers.base import POLL, Cancelled, Emit, raise_if_cancelled
from lazarus.providers.chatgpt import credentials
from lazarus.providers.chatgpt.credentials import Account, Credentials, Tokens, login_command
from lazarus.providers.chatgpt.oauth import EXPIRY_MARGIN, Issuer, Refusal
from lazarus.providers.failures import AttemptError

_ENDED = (
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
)


def access(label: str, emit: Emit, cancelled: Cancelled) -> tuple[Account, str]:
    """The account under `label`, and an access token that is good for one request."""
    account, tokens = credentials.usable(credentials.read(), label)
    if tokens.unverified_id_token or time.time() >= tokens.refresh_at:
        account, tokens = credentials.usable(_Refresh(label).run(emit, cancelled), label)
    return account, tokens.access_token


class _Refresh:
    def __init__(self, label: str) -> None:
        self._label = label
        self._abandoned = threading.Event()
        self._news: queue.SimpleQueue[Event | Credentials | Exception] = queue.SimpleQueue()

    def run(self, emit: Emit, cancelled: Cancelled) -> Credentials:
        try:
            # Ctrl-C is raised in the main thread only, and Python waits for this one before it exits.
            threading.Thread(target=self._work, name="chatgpt-refresh", daemon=False).start()
            while True:
                raise_if_cancelled(cancelled)
                with suppress(queue.Empty):
                    news = self._news.get(timeout=POLL)
                    if isinstance(news, Credentials):
                        return news
                    if isinstance(news, Exception):
                        raise news
                    emit(news)
        finally:
            self._abandoned.set()

    def _work(self) -> None:
        try:
            with credentials.locked(self._abandoned.is_set) as stored:
                self._renew(stored)
            self._news.put(stored)
        except Exception as error:
            self._news.put(error)

    def _renew(self, stored: Credentials) -> None:
        account, tokens = credentials.usable(stored, self._label)
        issuer = Issuer(account.service.issuer, self._news.put, self._abandoned.is_set)
        try:
            tokens = self._verified(stored, issuer, tokens)
            if time.time() >= tokens.refresh_at:
                self._verified(stored, issuer, self._rotated(stored, issuer, tokens))
        except AttemptError as error:
            if isinstance(error, Refusal) and error.code in _ENDED:
                raise self._end(stored, error.code) from None
            left = account.tokens
            if not left or left.unverified_id_token or time.time() >= left.expires_at - EXPIRY_MARGIN:
                raise self._failure(error) from None

    def _rotated(self, stored: Credentials, issuer: Issuer, tokens: Tokens) -> Tokens:
        # Written first for two reasons. A full disk must show before the token is spent. And if this
        # attempt fails, perhaps after a rotation, nobody should try again while the access token lasts.
        self._keep(stored, replace(tokens, refresh_at=tokens.expires_at - EXPIRY_MARGIN))
        if not tokens.refresh_token:
            raise self._end(stored, "it cannot be renewed")
        account = stored.accounts[self._label]
        grant = issuer.grant(account, grant_type="refresh_token", refresh_token=tokens.refresh_token)
        return self._keep(stored, grant.tokens(tokens))

    def _verified(self, stored: Credentials, issuer: Issuer, tokens: Tokens) -> Tokens:
        if not tokens.unverified_id_token:
            return tokens
        from lazarus.providers.chatgpt import identity

        account = stored.accounts[self._label]
        try:
            who = identity.verify(issuer, tokens.unverified_id_token, account.client_id, nonce=None)
        except identity.BadTokenError as error:
            raise self._end(stored, str(error)) from None
        if who.subject != account.subject:
            raise self._end(stored, "it was renewed for another account")
        return self._keep(stored, replace(tokens, unverified_id_token=""))

    def _keep(self, stored: Credentials, tokens: Tokens) -> Tokens:
        stored.accounts[self._label].tokens = tokens
        credentials.write(stored)
        return tokens

    def _end(self, stored: Credentials, cause: str) -> NoCredentialsError:
        stored.accounts[self._label].tokens = None
        credentials.write(stored)
        return credentials.sign_in_needed(
            f"The ChatGPT sign-in has ended ({cause}). Run {login_command(self._label)}."
        )

    def _failure(self, error: AttemptError) -> ProviderError:
        if not isinstance(error, Refusal):
            way_out = "Your credentials are kept; try again."
        elif error.code == "invalid_client":
            way_out = "ChatGPT does not know this registration: sign in under a new --account label."
        else:
            way_out = f"If this lasts, run {login_command(self._label)}."
        message = f"Could not renew the ChatGPT sign-in: {error}. {way_out}"
        kind = "auth" if isinstance(error, Refusal) else "unavailable"
        return ProviderError(message, kind, transient=error.transient, retry_at=error.retry_at)
