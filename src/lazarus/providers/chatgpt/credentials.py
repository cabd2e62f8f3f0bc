"""chatgpt.json: who is signed in, and where their tokens may be sent."""

import os
import re
import shlex
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct, field

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.text import plain
from lazarus.providers.private_file import FileContents, PrivateFile

PLAN_SCOPE = "chatgpt.tokens.use.direct"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Service(Struct, frozen=True):
    issuer: str
    api: str


class Tokens(Struct, frozen=True, omit_defaults=True):
    """Times are Unix seconds. While `unverified_id_token` is set, the access token must not be used."""

    access_token: str
    refresh_token: str
    scopes: tuple[str, ...]
    expires_at: int
    refresh_at: int
    unverified_id_token: str = ""


class Account(Struct, omit_defaults=True):
    """`client_id` belongs to one user and workspace. `subject` is empty until a login has succeeded."""

    service: Service
    client_id: str
    subject: str = ""
    email: str = ""
    tokens: Tokens | None = None


class Credentials(FileContents):
    host_id: str = ""
    accounts: dict[str, Account] = field(default_factory=dict[str, Account])


FILE = PrivateFile("chatgpt.json", Credentials, version=1)
path, read, write, locked = FILE.path, FILE.read, FILE.write, FILE.locked


def check_label(label: str) -> None:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", label):
        raise UsageError(
            f"{label[:80]!r} is no account label. Use up to 64 letters, digits and _ . @ + -, "
            "starting with a letter or digit."
        )


def login_command(label: str) -> str:
    return (
        "`lazarus auth login`"
        if label == "default"
        else f"`lazarus auth login --account {shlex.quote(label)}`"
    )


def service() -> Service:
    """OpenAI's addresses, unless the environment names others."""
    return Service(
        _address("LAZARUS_CHATGPT_ISSUER", "https://auth.openai.com"),
        _address(PROVIDERS["chatgpt"].url_variable, PROVIDERS["chatgpt"].default_url),
    )


def _address(variable: str, default: str) -> str:
    url = (os.environ.get(variable) or default).rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        simple = re.fullmatch(r"[!-~]+", url) and not set(url) & set("@?#\\") and parts.port != 0
        private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
        if simple and private and parts.hostname:
            return url
    raise UsageError(f"{variable} must be an https URL, or an http one on loopback. Unset it to use OpenAI.")


def check_service(label: str, account: Account) -> None:
    if account.service != service():
        raise UsageError(
            f"The ChatGPT account '{label}' belongs to {plain(account.service.issuer)} and "
            f"{plain(account.service.api)}, and its tokens go nowhere else. Make LAZARUS_CHATGPT_ISSUER and "
            "LAZARUS_CHATGPT_BASE_URL match, or choose another label with --account."
        )


def sign_in_needed(cause: str) -> NoCredentialsError:
    return NoCredentialsError(cause, cause)


def usable(stored: Credentials, label: str) -> tuple[Account, Tokens]:
    """The account under `label`, if it may call models here."""
    check_label(label)
    account = stored.accounts.get(label)
    if account is None or account.tokens is None:
        raise sign_in_needed(f"Not signed in to ChatGPT. Run {login_command(label)}.")
    check_service(label, account)
    if PLAN_SCOPE not in account.tokens.scopes:
        raise sign_in_needed(
            "Signed in to ChatGPT, but without permission to use your plan. "
            f"Run {login_command(label)} and allow it."
        )
    return account, account.tokens
