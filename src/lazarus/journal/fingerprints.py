"""Recognising the secrets that a session knew, without storing them.

The project's files are saved unmasked, and may be exported from a shell that no longer has a key. So a
session keeps a salted hash of each secret, and an export hashes the parts of its text that could be one.
A long secret is hashed in a few pieces, so that a shortened copy is recognised too. The pieces are long and
hardly overlap, because hashes of short or overlapping pieces would let anyone work the secret out.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.journal.folder import SessionFolder

_VERSION = 1
_SHORTEST_PIECE = 24
_MOST_PIECES = 8
_HINT = 6
_TWO_BITS = bytes(b"0123"[byte % 4] for byte in range(256))
_KEY_CHARACTERS = re.compile(rb"[\w+/-]*")


class _Fingerprint(msgspec.Struct):
    """One line of the file. Each piece has `size` bytes, and is given as its hint and its hash.

    A hint is the lowest two bits of the piece's first bytes. It spares hashing most positions of a text.
    """

    version: int
    salt: str
    length: int
    size: int
    pieces: list[tuple[str, str]]


class Fingerprints:
    """The file of one session."""

    def __init__(self, folder: Path) -> None:
        self._path = SessionFolder(folder).fingerprints
        self._saved = 0

    def save_new(self) -> None:
        """Add the secrets that this process has learned. If that fails, the next call tries again."""
        secrets = masking.known_secrets()
        if len(secrets) == self._saved:
            return
        stored = self._read()
        salt = stored[0].salt if stored else os.urandom(16).hex()
        taken = (_take(secret.encode(), salt) for secret in secrets[self._saved :])
        lines = [msgspec.json.encode(each) + b"\n" for each in taken if each not in stored]
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        with contextlib.suppress(OSError):
            with open(os.open(self._path, flags, 0o600), "ab") as file:
                file.write(b"".join(lines))
            self._saved = len(secrets)

    def learn_from(self, patch: bytes) -> None:
        """Register with `masking` each of the session's secrets that `patch` holds, even across lines."""
        text = re.sub(rb"\r?\n[-+ ]?[ \t]*", b"", patch)
        hints = text.translate(_TWO_BITS)
        for fingerprint in self._read():
            if fingerprint.version > _VERSION:
                raise UsageError(f"{self._path} is in a newer format. Upgrade Lazarus to read it.")
            starts = sorted(set(_matches(fingerprint, text, hints)))
            for start, end in _joined(starts, fingerprint.size):
                if end - start < fingerprint.length:  # What is left of the next pieces may stand beside it.
                    start -= _key_length(text[max(0, start - fingerprint.size) : start][::-1])
                    end += _key_length(text[end : end + fingerprint.size])
                masking.register(text[start:end].decode(errors="ignore"))

    def _read(self) -> list[_Fingerprint]:
        found: list[_Fingerprint] = []
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(msgspec.MsgspecError):  # A crash can leave half a line.
                    found.append(msgspec.json.decode(line, type=_Fingerprint))
        return found


def _take(secret: bytes, salt: str) -> _Fingerprint:
    count = min(_MOST_PIECES, max(1, len(secret) // _SHORTEST_PIECE))
    size = -(-len(secret) // count)
    starts = (min(number * size, len(secret) - size) for number in range(count))
    pieces = [secret[start : start + size] for start in starts]
    described = [(piece[:_HINT].translate(_TWO_BITS).decode(), _hash(salt, piece)) for piece in pieces]
    return _Fingerprint(_VERSION, salt, len(secret), size, described)


def _hash(salt: str, piece: bytes) -> str:
    import hashlib

    return hashlib.sha256(salt.encode() + piece).hexdigest()[:16]


def _matches(fingerprint: _Fingerprint, text: bytes, hints: bytes) -> Iterator[int]:
    for hint, digest in fingerprint.pieces:
        start = -1
        while (start := hints.find(hint.encode(), start + 1)) >= 0:
            if _hash(fingerprint.salt, text[start : start + fingerprint.size]) == digest:
                yield start


def _joined(starts: Iterable[int], size: int) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start in starts:
        first = spans.pop()[0] if spans and start <= spans[-1][1] else start
        spans.append((first, start + size))
    return spans


def _key_length(text: bytes) -> int:
    match = _KEY_CHARACTERS.match(text)
    return match.end() if match else 0
