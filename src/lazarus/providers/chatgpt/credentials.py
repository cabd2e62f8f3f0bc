"""chatgpt.json: who is signed in, and where their tokens may be sent.

Reading takes no lock, because the file is only ever replaced whole. Changes are made inside `locked`.
"""

import os
import re
import shlex
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from lazarus.data import masking
from lazarus.data.errors import LazarusError, NoCredentialsError, UsageError
from lazarus.data.locks import wait_for_lock
from lazarus.data.paths import config_dir
from lazarus.data.providers import PROVIDERS
from lazarus.data.text import plain
from lazarus.providers.base import Cancelled, raise_if_cancelled

VERSION = 1
PLAN_SCOPE = "chatgpt.tokens.use.direct"
# Longer than a refresh with all its retries can hold the lock.
LOCK_PATIENCE = 300.0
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


class Credentials(Struct):
    version: int = VERSION
    host_id: str = ""
    accounts: dict[str, Account] = field(default_factory=dict[str, Account])


class _Versioned(Struct):
    version: int


def path() -> Path:
    return config_dir() / "chatgpt.json"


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


def mask_stored_tokens() -> None:
    """Mask every token in the credentials file from now on, even if the file is damaged."""
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory.
        _contents()


def _contents() -> bytes:
    data = path().read_bytes()
    for token in re.findall(rb'_token"\s*:\s*"([^"]+)', data):
        masking.register(token.decode(errors="replace"))
    return data


def read() -> Credentials:
    try:
        data = _contents()
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > VERSION:
            raise UsageError(
                f"{path()} has format version {version}, which is newer than {VERSION}. Upgrade Lazarus."
            )
        return msgspec.json.decode(data, type=Credentials)
    except FileNotFoundError:
        return Credentials()
    except OSError as error:
        raise UsageError(
            f"Cannot read {path()}: {error.strerror}. Check its owner and permissions."
        ) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(
            f"{path()} is damaged ({error}). Repair it, or move it away and run `lazarus auth login`."
        ) from None


def write(stored: Credentials) -> None:
    """Replace the file, durably. The caller holds the lock, so nobody else uses the temporary name."""
    target = path().resolve()
    temporary = target.with_name(f"{target.name}.new")
    try:
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        with suppress(OSError):  # Not every file system can sync a folder.
            os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise _unwritable(error) from None


@contextmanager
def locked(cancelled: Cancelled = lambda: False) -> Generator[Credentials]:
    """Lock the file against other processes and threads, then read it."""
    try:
        config_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(path().resolve().with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise _unwritable(error) from None
    try:
        try:
            acquired = wait_for_lock(lock, LOCK_PATIENCE, lambda: raise_if_cancelled(cancelled))
        except OSError as error:
            raise _unwritable(error) from None
        if not acquired:
            raise LazarusError(f"Another Lazarus keeps {path()} locked. Resume or end it, then try again.")
        yield read()
    finally:
        os.close(lock)


def _unwritable(error: OSError) -> LazarusError:
    return LazarusError(
        f"Cannot write {path()}: {error.strerror}. Check its folder's permissions and free space."
    )
