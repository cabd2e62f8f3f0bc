"""Keeping keys and tokens out of what is stored, shown and sent."""

import re
from typing import Any, cast

import msgspec

from lazarus.data.text import scrub

MASK = b"[masked]"
SECRET_NAME = r"(?i)key|token|secret|passw|auth|cookie|credential"
"""What suggests that a variable or a header holds a secret."""
# Anything shorter is no real key, and masking it would garble ordinary words.
_SHORTEST = 12
# Servers that need no key are given such values as "sk-no-key-required". Those appear in ordinary files too.
_PLACEHOLDER = (
    r"(?i)((sk|no|not|none|empty|api|key|token|required|needed|used|unused|dummy|placeholder|your|goes|here"
    r"|change|me|local|lm|studio|ollama|llama|cpp|vllm|openai|abc123|x+|0+|1+)([-_ .]|$)|apikey|changeme)+"
)
_secrets: tuple[bytes, ...] = ()


def register(secret: str | None) -> None:
    """Mask `secret` from now on, in this process."""
    global _secrets
    secret = (secret or "").strip()
    encoded = secret.encode(errors="replace")
    if len(encoded) >= _SHORTEST and encoded not in _secrets and not re.fullmatch(_PLACEHOLDER, secret):
        _secrets = tuple(sorted((*_secrets, encoded), key=len, reverse=True))


def masked_json(value: object) -> bytes:
    """`value` as one line of JSON, with no secret and no lone surrogate in any of its strings."""
    try:
        line = msgspec.json.encode(value)
        if not any(msgspec.json.encode(secret.decode())[1:-1] in line for secret in _secrets):
            return line
    except UnicodeEncodeError:
        pass
    return msgspec.json.encode(_mask_strings(msgspec.to_builtins(value)))


def _mask_strings(value: object) -> object:
    if isinstance(value, dict):
        return {
            _mask_strings(key): _mask_strings(item) for key, item in cast("dict[Any, Any]", value).items()
        }
    if isinstance(value, list | tuple):
        return [_mask_strings(item) for item in cast("list[Any]", value)]
    return mask(scrub(value)) if isinstance(value, str) else value


def mask_bytes(data: bytes) -> bytes:
    for secret in _secrets:
        data = data.replace(secret, MASK)
    return data


def mask(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret.decode(), MASK.decode())
    return text


class StreamMasker:
    """Masks a stream whose chunks may end inside a secret, by holding back an end that could start one."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = mask_bytes(self._held + chunk)
        cut = min((_possible_start(data, secret) for secret in _secrets), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _possible_start(data: bytes, secret: bytes) -> int:
    at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) if at < 0 else at
