"""Who an ID token says has signed in."""

from typing import Any, cast

from joserfc import jws, jwt
from joserfc.errors import ClaimError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet, KeySetSerialization
from msgspec import Struct

from lazarus.data.errors import LazarusError
from lazarus.providers.chatgpt.oauth import Issuer
from lazarus.providers.failures import AttemptError

CLOCK_SKEW = 30


class Identity(Struct, frozen=True):
    subject: str
    email: str


class BadTokenError(LazarusError):
    """The token is wrong for good. Trouble with the issuer's keys is an `AttemptError`, and may pass."""


def verify(issuer: Issuer, token: str, client_id: str, *, nonce: str | None) -> Identity:
    """`nonce` is None for the token of a refresh."""
    claims = _signed_claims(issuer, token)
    rules: dict[str, jwt.ClaimsOption] = {
        "iss": {"essential": True, "value": issuer.endpoints.issuer},
        "aud": {"essential": True, "value": client_id},
        "azp": {"value": client_id},
        "sub": {"essential": True},
        "exp": {"essential": True},
        "iat": {"essential": True},
    }
    try:
        if nonce is None:
            # No check of the times: an outage may have put this off for days, and a wrong clock must not
            # sign anybody out. The token only has to confirm a subject that is already known.
            jwt.BaseClaimsRegistry(**rules).validate(claims)
        else:
            rules["nonce"] = {"essential": True, "value": nonce}
            jwt.JWTClaimsRegistry(None, CLOCK_SKEW, **rules).validate(claims)
    except ClaimError as error:
        hint = "; check this machine's clock" if error.claim in ("exp", "iat", "nbf") else ""
        raise BadTokenError(f"the ID token's `{error.claim}` is wrong or missing{hint}") from None
    email = claims.get("email")
    return Identity(claims["sub"], email if isinstance(email, str) else "")


def _signed_claims(issuer: Issuer, token: str) -> dict[str, Any]:
    published = cast("KeySetSerialization", issuer.keys())
    try:
        keys = KeySet.import_key_set(published)
    except (JoseError, ValueError, KeyError, TypeError):
        raise AttemptError("the issuer's signing keys are unreadable") from None
    try:
        registry = jws.JWSRegistry(algorithms=["RS256"], strict_check_header=False)
        return jwt.decode(token, keys, registry=registry).claims
    except InvalidKeyIdError:
        raise AttemptError("the ID token is signed with a key that the issuer has not published") from None
    except (JoseError, ValueError, TypeError):
        raise BadTokenError("the ID token's signature is wrong or missing") from None
