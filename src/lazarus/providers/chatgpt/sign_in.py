"""Signing in and out: OAuth's code flow with PKCE, whose first redirect also registers this installation."""

import base64
import hashlib
import secrets
import uuid
from collections.abc import Callable
from urllib.parse import quote, urlencode

from lazarus.data.errors import LazarusError
from lazarus.providers.base import Emit
from lazarus.providers.chatgpt import credentials, identity
from lazarus.providers.chatgpt.credentials import PLAN_SCOPE, Account, Tokens, login_command
from lazarus.providers.chatgpt.oauth import Issuer, Refusal, safe_word
from lazarus.providers.chatgpt.redirect import Listener
from lazarus.providers.failures import AttemptError

PATIENCE = 180.0
_SCOPES = f"openid profile email offline_access resource.invoke {PLAN_SCOPE}"
_UNREGISTERED = "dynamic_agent_client"


def login(label: str, show: Callable[[str], None], emit: Emit, paste_from: int | None) -> Account:
    """Sign in under `label`. `show` takes the URL to the user. A failure keeps the old tokens."""
    service = credentials.service()
    host_id, known = _prepare(label)
    issuer = Issuer(service.issuer, emit)
    state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
    try:
        endpoint = issuer.endpoints.authorization_endpoint
        with Listener(state) as listener:
            query = _client_parameters(known) | {
                "ext_agent_host_id": host_id,
                "response_type": "code",
                "redirect_uri": listener.uri,
                "scope": _SCOPES,
                "resource": service.api,
                "state": state,
                "nonce": nonce,
                "code_challenge": _challenge(verifier),
                "code_challenge_method": "S256",
            }
            show(f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query, quote_via=quote)}")
            answer = _approved(label, listener.wait(PATIENCE, paste_from, emit))
        account = _register(label, Account(service, answer.get("client_id") or query["client_id"]))
        grant = issuer.grant(
            account,
            grant_type="authorization_code",
            code=answer["code"],
            code_verifier=verifier,
            redirect_uri=listener.uri,
        )
        who = identity.verify(issuer, grant.id_token or "", account.client_id, nonce=nonce)
    except (AttemptError, identity.BadTokenError) as error:
        refused = isinstance(error, Refusal) and error.code == "invalid_grant"
        hint = " The code may have expired, or the account's plan may not be eligible." if refused else ""
        raise LazarusError(
            f"Sign-in failed: {error}.{hint} To try again, run {login_command(label)}."
        ) from None
    return _store(label, account, who, grant.tokens())


def _prepare(label: str) -> tuple[str, Account | None]:
    with credentials.locked() as stored:
        if known := stored.accounts.get(label):
            credentials.check_service(label, known)
        if not stored.host_id:
            stored.host_id = uuid.uuid4().urn
            credentials.write(stored)
        return stored.host_id, known


def _client_parameters(known: Account | None) -> dict[str, str]:
    if known is None:
        return {"client_id": _UNREGISTERED, "agent_name_hint": "Lazarus"}
    # No id_token_hint: the URL is printed, and shows in the list of processes.
    parameters = {"client_id": known.client_id}
    if known.email:
        parameters["login_hint"] = known.email
    if known.tokens and PLAN_SCOPE not in known.tokens.scopes:
        parameters["prompt"] = "consent"
    return parameters


def _challenge(verifier: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()


def _approved(label: str, answer: dict[str, str] | None) -> dict[str, str]:
    if answer is None:
        cause = "timed out after 3 minutes (add --no-browser if your browser is on another machine)"
    elif answer.get("error") == "access_denied":
        cause = "was declined in the browser"
    elif "error" in answer:
        cause = f"was refused by ChatGPT ({safe_word(answer['error']) or 'no error code'})"
    else:
        return answer
    raise LazarusError(f"Sign-in {cause}. To try again, run {login_command(label)}.")


def _register(label: str, issued: Account) -> Account:
    """Saved before the exchange, so that a second try after a failure does not register a second app."""
    if issued.client_id == _UNREGISTERED:
        raise AttemptError("ChatGPT issued no client id")
    with credentials.locked() as stored:
        account = stored.accounts.setdefault(label, issued)
        if (account.service, account.client_id) != (issued.service, issued.client_id):
            raise _taken(label)
        credentials.write(stored)
        return account


def _store(label: str, registered: Account, who: identity.Identity, tokens: Tokens) -> Account:
    with credentials.locked() as stored:
        account = stored.accounts.setdefault(label, registered)
        if account.client_id != registered.client_id or account.subject not in ("", who.subject):
            raise _taken(label)
        account.subject, account.email, account.tokens = who.subject, who.email, tokens
        credentials.write(stored)
        return account


def _taken(label: str) -> LazarusError:
    return LazarusError(
        f"The label '{label}' is bound to another ChatGPT account or workspace, and was left as it was. "
        "Sign in with that one, or give this one a label of its own: `lazarus auth login --account LABEL`."
    )


def logout(label: str, emit: Emit) -> str | None:
    """Clear the tokens and try to revoke them. Returns why revocation is unconfirmed, if it is."""
    # Cleared first: neither a dead network nor Ctrl-C may leave somebody signed in who asked to leave.
    with credentials.locked() as stored:
        account = stored.accounts.get(label)
        if account is None or account.tokens is None:
            return None
        refresh_token, account.tokens = account.tokens.refresh_token, None
        credentials.write(stored)
    try:
        if refresh_token:
            Issuer(account.service.issuer, emit).revoke(account, refresh_token)
    except AttemptError as error:
        return str(error)
    return None
