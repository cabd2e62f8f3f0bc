"""Telling a secret from an ordinary value, given the name of its variable, header or URL parameter.

A mistake is costly either way. A missed secret goes to the provider, and a masked path or name blinds the
model wherever that text occurs. So both the name and the value must look the part.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(secrets?|token|passw(or)?ds?|passphrase|(api|access|private)_?keys?|cookies?|authorization)(_|\d|$)"
)
_POSSIBLY_SECRET_NAME = re.compile(r"(keys?|_tokens|credentials?|_(o?auth|creds|jwt|pass|pat|pwd))(_|\d|$)")
"""Variables such as SORT_KEY and AUTH_FLOW have these names too, so a value of plain words is no secret."""
_DESCRIPTIVE_NAME = re.compile(
    r"_(name|file|path|dir|sock|url|uri|host|domain|endpoint|user|username|email|id|arn|type|method|mode|header"
    r"|helper|provider|backend|command|cmd|region|scopes?|issuer|audience|prefix|env|expiration|version)$"
    r"|_(public|publishable)_key"
)
_PLAIN_WORDS = re.compile(
    r"([A-Z]?[a-z]{1,14}|[A-Z]{1,10}|\d{1,4})([-_ .,:/]+([A-Z]?[a-z]{1,14}|[A-Z]{1,10}|\d{1,4}))*"
)
_IN_CONNECTION_STRING = re.compile(r"(?i)(?:^|[;\s])(?:password|pwd|accountkey)=([^;\s]+)")
# A user's name may be a mail address, and a password in base64 may hold a slash.
# Digits before the first slash are a port.
_URL_CREDENTIALS = r"://([^/:\s]*)(?::([^/\s]*|(?!\d+/)[\w+/=-]+))?@"
_EXAMPLE_FILE = r"(.*[._-])?(example|sample|template|dist)(\.env)?"
# The value is in a lookahead, so that a quote that is never closed hides no later line.
_ASSIGNMENT = r"""(?m)^[ \t#]*(?:export +)?(\w+) *= *(?="((?:\\.|[^"\\])*)"|'([^']*)'|([^\s#]\S*))"""
_REFERENCE = r"\$[{(]|^\$[A-Z_\d]+$"
_DOTTED_NAME = r"([a-z_]+\.){2,}\w+"
# Servers that need no key are given such values as "sk-no-key-required". Those appear in ordinary files too.
_PLACEHOLDER = (
    r"(?i)((sk|no|not|none|empty|api|key|token|required|needed|used|unused|dummy|placeholder|your|goes|here"
    r"|change|me|local|lm|studio|ollama|llama|cpp|vllm|openai|abc123|x+|0+|1+)([-_ .]|$)|apikey|changeme)+"
)


def find(name: str, value: str) -> Iterator[str]:
    """The secrets in a named value: the whole of it, or the passwords in its URLs."""
    yield from in_urls(value)
    yield from _IN_CONNECTION_STRING.findall(value)
    name = "_" + re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()
    value = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
    if "webhook" in name and "://" in value:
        yield from _random_parts(value.rpartition("/")[2])
    if name == "_pwd" or (_DESCRIPTIVE_NAME.search(name) and not name.endswith(("_key_id", "_secret_id"))):
        return
    is_secret = _SECRET_NAME.search(name) or (
        _POSSIBLY_SECRET_NAME.search(name) and not _PLAIN_WORDS.fullmatch(value)
    )
    if not is_secret or _is_location(value):
        return
    if "\n" in value or value.startswith(("{", "-----")):  # JSON and PEM hold ordinary text too.
        yield from _random_parts(value.replace("\\n", "\n"))
    else:
        yield value


def is_env_file(name: str) -> bool:
    """Whether a file's name is like `.env`. One such as `.env.example` holds no real secret."""
    return (name.startswith(".env") or name.endswith(".env")) and not re.fullmatch(_EXAMPLE_FILE, name)


def in_env_file(text: str) -> Iterator[str]:
    """The secrets in lines of the form NAME=value, even in a comment. `${NAME}` only refers to one."""
    for name, quoted, literal, bare in re.findall(_ASSIGNMENT, text):
        value = quoted.replace('\\"', '"') or literal or bare
        yield from (secret for secret in find(name, value) if not re.search(_REFERENCE, secret))


def is_ordinary_text(value: str) -> bool:
    """Whether it is plain words or a module's name, such as a .env file holds for development."""
    return bool(_PLAIN_WORDS.fullmatch(value) or re.fullmatch(_DOTTED_NAME, value))


def in_urls(text: str) -> Iterator[str]:
    """The passwords, tokens and secret parameters of the URLs in `text`."""
    for user, password in re.findall(_URL_CREDENTIALS, text):
        yield from (password, unquote(password), *_random_parts(user))
    if "://" in text:
        for name, value in re.findall(r"[?&]([^=&\s]+)=([^&#\s]+)", text):
            yield from find("key" if name == "sig" else name, value)


def is_maskable(secret: str) -> bool:
    """Masking a short word or a placeholder would garble ordinary text."""
    if len(secret.encode()) < 12:
        kinds = sum(bool(re.search(kind, secret)) for kind in ("[a-z]", ".[A-Z]", r"\d", r"[^\w .-]"))
        return len(secret) >= 8 and kinds >= 3
    return not re.fullmatch(_PLACEHOLDER, secret)


def _random_parts(text: str) -> list[str]:
    parts: list[str] = re.findall(r"[\w+/=-]{16,}", text)
    return [part for part in parts if re.search(r"\d[A-Za-z]", part) and not part.startswith("//")]


def _is_location(value: str) -> bool:
    """Whether it is a URL or a path. One in 64 keys that are written in base64 starts with a slash too."""
    if value.startswith("/") and re.fullmatch(r"[A-Za-z0-9+/=]{24,}", value):
        return os.path.isdir("/" + (value.split("/")[1] or "?")) or not re.search(r"[A-Z\d]{2}", value)
    is_file_name = re.fullmatch(r"[\w./-]+\.(json|pem|key|txt|pub|crt|p12|ya?ml|toml|env)", value)
    return bool(is_file_name or re.match(r"(~|\.{0,2})/|[a-z][a-z0-9+.-]*://", value))
