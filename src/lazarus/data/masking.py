"""Keeping keys and tokens out of what is stored, shown and sent."""

MASK = b"[masked]"
# Anything shorter is a placeholder for a local server, and masking it would garble ordinary words.
_SHORTEST = 12
_secrets: tuple[bytes, ...] = ()


def register(secret: str | None) -> None:
    """Mask `secret` from now on, in this process."""
    global _secrets
    encoded = (secret or "").strip().encode(errors="replace")
    if len(encoded) >= _SHORTEST and encoded not in _secrets:
        _secrets = tuple(sorted((*_secrets, encoded), key=len, reverse=True))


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
