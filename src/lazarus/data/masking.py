"""Keeping secrets out of what is stored, shown and sent.

Text is cut, wrapped and quoted in many places before it gets here: by `head -c`, by a traceback, by our own
limits on output. So masking does not look for whole secrets. It replaces every run of twelve or more bytes
that also occurs in a known secret, and the order of cutting and masking no longer matters.

Every record and every event is encoded by `masked_json`, and requests are built from the records. Logs pass
through a `StreamMasker`. `secret_values.py` decides which values are secrets.
"""

import contextlib
import os
import re
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import unquote

import msgspec

from lazarus.data import decoding, secret_values
from lazarus.data.text import scrub

MARK = "[masked]"
SECRET_NAME = r"(?i)key|token|secret|passw|auth|cookie|credential"
"""What suggests a secret in the settings of a provider or an MCP server, where few values are ordinary."""
T = TypeVar("T")
_RUN = 12
_BLOCK = 1 << 14
_ENV_BYTES = 64 << 10
_HARMLESS = re.compile(rb"s?k-(ant-[a-z]{3,5}\d{0,2}|[a-z]+)-?|-ant-[a-z]{3,5}\d\d-")
"""The public prefix of a key, which source code and documentation also hold."""


class _Known(NamedTuple):
    """The secrets, and tables to find them by. It is replaced as a whole, so readers need no lock."""

    secrets: tuple[str, ...] = ()
    forms: tuple[bytes, ...] = ()
    """Each secret as it is, and as JSON escapes it."""
    runs: frozenset[bytes] = frozenset()
    samples: frozenset[int] = frozenset()
    """Every four bytes in a row of a form, as one number."""
    alphabet: bytes = bytes(256)
    """A table that translates each byte to 1 if a form holds it, and otherwise to 0."""
    paths: bytes = b""
    """The project's path and the home folder, which are never masked."""


_known = _Known()
_registering = threading.Lock()


def register(secret: str | None) -> None:
    """Mask `secret` from now on, in this process, unless it is a placeholder or too short to tell apart."""
    global _known
    secret = scrub(secret or "").strip()
    if secret in _known.secrets or not secret_values.is_maskable(secret):
        return
    forms = [secret.encode()]
    for _ in range(2):  # A call's arguments are JSON, inside a record that is JSON too.
        forms.append(msgspec.json.encode(forms[-1].decode())[1:-1])
    forms = list(dict.fromkeys(forms))
    with _registering:
        used = set(b"".join((*_known.forms, *forms)))
        _known = _known._replace(
            alphabet=bytes(byte in used for byte in range(256)),
            secrets=(*_known.secrets, secret),
            forms=(*_known.forms, *forms),
            runs=_known.runs.union(*(_pieces(form, _RUN) for form in forms)),
            samples=_known.samples.union(*(array("I", b"".join(_pieces(form, 4))) for form in forms)),
        )


def learn_environment(root: str | Path) -> None:
    """Mask the secrets in this process's environment, and in the .env files in the project's `root`."""
    global _known
    with _registering:
        paths = {*_known.paths.split(b"\0"), os.fsencode(root), os.fsencode(os.path.expanduser("~"))}
        _known = _known._replace(paths=b"\0".join(paths))
    for name, value in os.environ.items():
        for secret in secret_values.find(name, value):
            register(secret)
    with contextlib.suppress(OSError):
        learn_env_files(root, os.listdir(root))


def learn_env_files(root: str | Path, paths: Iterable[str]) -> None:
    """Mask the secrets in those of the `paths` below `root` that are .env files."""
    for path in paths:
        if secret_values.is_env_file(os.path.basename(path)):
            with contextlib.suppress(decoding.UnreadableError):
                for secret in secret_values.in_env_file(decoding.read(Path(root, path), _ENV_BYTES).text):
                    # The project's code holds such words too, and the model must be able to read it.
                    if not secret_values.is_ordinary_text(secret):
                        register(secret)


def in_endpoint_url(url: str) -> Iterator[str]:
    """The secrets in the URL of a provider or an MCP server."""
    yield from secret_values.in_urls(url)
    yield from re.findall(r"://[^/:]*:([^/]+)@", url)  # The URL stands alone, so spaces do not end it.
    for name, value in re.findall(r"[?&]([^=&]+)=([^&#]+)", url):
        if re.search(SECRET_NAME, name):
            yield from (value, unquote(value))


def known_secrets() -> tuple[str, ...]:
    """Oldest first."""
    return _known.secrets


def mask(text: str) -> str:
    if not _known.secrets:
        return text
    return mask_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def mask_bytes(data: bytes) -> bytes:
    return _replaced(data, _spans(data), 0, len(data))


def holds_secret(data: bytes) -> bool:
    return bool(_spans(data))


def masked_json(value: object) -> bytes:
    """`value` as one line of JSON, with no secret and no lone surrogate in a string. Bytes stay exact."""
    try:
        line = msgspec.json.encode(value)
        if not holds_secret(line):
            return line
    except UnicodeEncodeError:
        pass
    return msgspec.json.encode(mask_strings(msgspec.to_builtins(value, builtin_types=(bytes,)), scrub))


def masked(value: T) -> T:
    """A copy of a struct whose strings hold no secret."""
    return msgspec.json.decode(masked_json(value), type=type(value)) if _known.secrets else value


def copied_back(code: str, shown: Iterable[str]) -> str:
    """The first masked value, such as `KEY=[masked]`, that `code` repeats from the texts that were `shown`.

    The model never saw the value. If such code wrote a file, it would put the mark in the secret's place.
    """
    if MARK not in code:
        return ""
    labelled = re.compile(rf"(\w{{1,40}})[^\w\n]{{1,6}}{re.escape(MARK)}")
    labels = tuple({label for text in shown if MARK in text for label in labelled.findall(text)})
    return next((match[0] for match in labelled.finditer(code) if match[1].endswith(labels)), "")


class StreamMasker:
    """Masks a stream whose chunks may end inside a secret.

    An end that looks like the start of a secret is held back. The bytes before a chunk are searched with it,
    so even a `flush` in the middle of a secret lets fewer than twelve of its bytes through.
    """

    def __init__(self) -> None:
        self._before = b""
        self._held = b""
        self._ended_in_secret = False

    def feed(self, chunk: bytes) -> bytes:
        if not _known.secrets:
            return chunk
        data = self._before + self._held + chunk
        return self._release(data, max(len(self._before), _possible_start(data)))

    def flush(self) -> bytes:
        data = self._before + self._held
        return self._release(data, len(data)) if self._held else b""

    def _release(self, data: bytes, end: int) -> bytes:
        start = len(self._before)
        spans = [(first, last) for first, last in _spans(data) if last > start and first < end]
        if spans and spans[0][0] < start and self._ended_in_secret:  # Its mark has been written.
            released = _replaced(data, spans[1:], spans[0][1], end)
        else:
            released = _replaced(data, spans, start, end)
        if end > start:
            self._ended_in_secret = bool(spans) and spans[-1][1] >= end
        self._before, self._held = data[max(0, end - _RUN + 1) : end], data[end:]
        return released


def _spans(data: bytes) -> list[tuple[int, int]]:
    """The start and end of each part of `data` that must be masked, in order."""
    known = _known
    if not known.secrets:
        return []
    found = [(start, start + _RUN) for start in _run_starts(data, known)]
    for form in known.forms:
        if len(form) < _RUN:
            found += [(start, start + len(form)) for start in _occurrences(data, form, 0, len(data))]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return [
        _whole_characters(data, start, end)
        for start, end in merged
        if not _is_ordinary(data[start:end], known)
    ]


def _run_starts(data: bytes, known: _Known) -> Iterator[int]:
    """Where twelve bytes of a secret start.

    Looking at every position would take minutes for a gigabyte. But any twelve bytes include four that start
    at a multiple of eight, and one set operation checks those for a whole block, however many secrets exist.
    """
    for block in range(0, len(data), _BLOCK):
        end = block + min(_BLOCK, len(data) - block) // 4 * 4
        if b"\1" * _RUN not in data[max(0, block - _RUN) : end + _RUN].translate(known.alphabet):
            continue  # This is quicker still, and settles output such as columns of numbers.
        for sample in known.samples.intersection(array("I", data[block:end])[::2]):
            for at in _occurrences(data, array("I", [sample]).tobytes(), block, end):
                if at % 8 == 0:
                    starts = range(max(0, at - 7), at + 1)
                    yield from (start for start in starts if data[start : start + _RUN] in known.runs)


def _occurrences(data: bytes, part: bytes, start: int, end: int) -> Iterator[int]:
    while (start := data.find(part, start, end)) >= 0:
        yield start
        start += 1


def _is_ordinary(part: bytes, known: _Known) -> bool:
    """A secret can share a run with ordinary text, such as the project's name or a row of zeros."""
    is_repetitive = len(set(part)) <= 2 and not any(form in part for form in known.forms)
    return is_repetitive or part in known.paths or bool(_HARMLESS.fullmatch(part))


def _possible_start(data: bytes) -> int:
    """Where the end of `data` starts to look like the beginning of a secret, or like a piece of one."""
    for start in range(max(0, len(data) - _RUN + 1), len(data)):
        end = data[start:]
        if any(end in form if len(end) >= 4 else form.startswith(end) for form in _known.forms):
            return _whole_characters(data, start, start)[0]
    return len(data)


def _whole_characters(data: bytes, start: int, end: int) -> tuple[int, int]:
    while start > 0 and data[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end += 1
    return start, end


def _replaced(data: bytes, spans: Iterable[tuple[int, int]], start: int, end: int) -> bytes:
    """`data[start:end]`, with a mark in the place of each span."""
    kept: list[bytes] = []
    for first, last in spans:
        kept.append(data[start:first])
        start = last
    return MARK.encode().join([*kept, data[start:end]])


def _pieces(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(len(data) - size + 1))


def mask_strings(value: Any, prepare: Callable[[str], str] = str) -> Any:
    """Mask each string in a value of built-in types, after `prepare` has seen it."""
    if isinstance(value, dict):
        items = cast("dict[Any, Any]", value).items()
        return {mask_strings(key, prepare): mask_strings(item, prepare) for key, item in items}
    if isinstance(value, list | tuple):
        return [mask_strings(item, prepare) for item in cast("list[Any]", value)]
    return mask(prepare(value)) if isinstance(value, str) else value
