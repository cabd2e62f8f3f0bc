"""A part of a log as text of bounded size. Memory use does not depend on the size of the log."""

import os
from pathlib import Path
from typing import NamedTuple

from lazarus.data.results import Cut
from lazarus.data.text import plain

# Up to this size a part is cleaned before it is measured: progress bars and colours shrink a lot.
_CLEANED_WHOLE = 2 << 20
_CHUNK = 1 << 20


class Shaped(NamedTuple):
    text: str
    """All the text, or the part before `cut`."""
    end: int
    """The offset that reading has reached."""
    cut: Cut | None = None


def shape(path: Path, start: int, end: int, limit: int, *, growing: bool = False) -> Shaped:
    """Bytes `start` to `end`: whole if that fits in `limit` bytes, or else their head and tail."""
    if growing:
        end -= _unfinished(_read(path, max(start, end - 3), end))
    if end - start <= max(limit, _CLEANED_WHOLE):
        text = _clean(_read(path, start, end))
        if len(text.encode()) <= limit:
            return Shaped(text, end)
    middle = (start + end) // 2
    head = _head(_read(path, start, min(middle, start + limit // 2)), limit // 2)
    tail = _tail(_read(path, max(middle, end - limit // 2), end), limit // 2)
    left_out = end - start - len(head) - len(tail)
    gap = start + len(head)
    first_line = 1 + _count_lines(path, 0, gap)
    lines = first_line, first_line + _count_lines(path, gap, gap + left_out - 1)
    return Shaped(_clean(head).removesuffix("\n"), end, Cut(gap, left_out, _clean(tail), lines))


def excerpt(path: Path, size: int, limit: int) -> str:
    """A whole log as one bounded text, for a message."""
    text, _, cut = shape(path, 0, size, limit)
    return (f"{text}\n...\n{cut.tail}" if cut else text).strip()


def page(path: Path, start: int, end: int, limit: int) -> Shaped:
    """As much from `start` on as fits in `limit` bytes."""
    data = _read(path, start, min(end, start + limit))
    if start + len(data) < end or len(_clean(data).encode()) > limit:
        data = _head(data, limit)
    return Shaped(_clean(data), start + len(data))


def sample(path: Path, start: int, end: int) -> tuple[str, int]:
    """Whole characters as they were written, control codes and all, and the offset after them."""
    data = _read(path, start, end)
    data = data[: len(data) - _unfinished(data[-3:])]
    return data.decode(errors="replace"), start + len(data)


def _read(path: Path, start: int, end: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), max(0, end - start), start)
    except OSError:  # A cell may have deleted it.
        return b""


def _count_lines(path: Path, start: int, end: int) -> int:
    return sum(_read(path, at, min(end, at + _CHUNK)).count(b"\n") for at in range(start, end, _CHUNK))


def _clean(data: bytes) -> str:
    return plain(data.decode(errors="replace"))


def _head(data: bytes, limit: int) -> bytes:
    # An invalid byte becomes a character of three.
    while (size := len(_clean(data).encode())) > limit:
        data = data[: len(data) * limit // size]
    line_end = data.rfind(b"\n", len(data) * 3 // 4) + 1
    return data[: line_end or len(data) - _unfinished(data[-3:])]


def _tail(data: bytes, limit: int) -> bytes:
    while (size := len(_clean(data).encode())) > limit:
        data = data[len(data) - len(data) * limit // size :]
    line_start = data.find(b"\n", 0, len(data) // 4) + 1
    return data[line_start or len(data[:3]) - len(data[:3].lstrip(bytes(range(0x80, 0xC0)))) :]


def _unfinished(last: bytes) -> int:
    """How many of the last three bytes begin a character without ending it."""
    for count, byte in enumerate(reversed(last), 1):
        if byte & 0xC0 != 0x80:
            length = 4 if byte >= 0xF0 else 3 if byte >= 0xE0 else 2 if byte >= 0xC0 else 1
            return count if count < length else 0
    return 0
