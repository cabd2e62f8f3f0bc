"""Explains why some text or a file name was not found, above all when the difference cannot be seen."""

import contextlib
import difflib
import os
import re
import unicodedata
from collections import Counter

from .textfiles import NEWLINE, PathLike, split_lines

_UNSEEN = re.compile(r"[^\S\n]|[\x00-\x08\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]")
_LOOKALIKES = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")


def ambiguous(path: PathLike, text: str, pattern: re.Pattern[str]) -> str:
    starts: list[int] = []
    while len(starts) < 6 and (match := pattern.search(text, starts[-1] + 1 if starts else 0)):
        starts.append(match.start())
    lines = split_lines(text)
    numbers = dict.fromkeys(text.count("\n", 0, start) for start in starts[:5])
    places = "\n...\n".join(_numbered(lines, number - 1, number + 2) for number in numbers)
    count = "more than 5" if len(starts) > 5 else len(starts)
    return (
        f"{count} matches in {path}; nothing changed. Put more context in `old`, or pass all=True:\n{places}"
    )


def nearest(text: str, old: str, argument: str = "`old`") -> str:
    lines, wanted = split_lines(text), NEWLINE.split(old)
    folded, remark, start = _fold(text), "", _likeliest_start(lines, wanted)
    if _fold(old).strip() and (at := folded.find(_fold(old))) >= 0:
        start = folded.count("\n", 0, at)
        for offset, (line, part) in enumerate(zip(lines[start:], wanted, strict=False)):
            # The first part may begin in the middle of a line, and the last may end there.
            before, after = "\n" if offset else "", "\n" if offset < len(wanted) - 1 else ""
            if before + part + after not in f"\n{line}\n":
                difference = _difference(line, part, argument)
                remark = f"Line {start + offset + 1} differs in {difference}: {line[:200]!a}. "
                break
    return f"{remark}The nearest lines:\n{_numbered(lines, start - 1, start + min(len(wanted), 40) + 1)}"


def similar_name(path: PathLike) -> str:
    """For a path that does not exist, a clause about a name that looks the same, if there is one."""
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
    while not os.path.exists(folder):
        folder, name = os.path.split(folder)
    with contextlib.suppress(OSError):
        for other in os.listdir(folder):
            if other != name and _fold(other).casefold() == _fold(name).casefold():
                return f"{other!a} exists, and differs in {_difference(other, name, 'yours')}"
    return ""


def _fold(text: str) -> str:
    """`text` without all that a reader could overlook. Its line breaks stay."""
    return _UNSEEN.sub("", unicodedata.normalize("NFKD", text).translate(_LOOKALIKES))


def _difference(real: str, given: str, owner: str) -> str:
    if _fold(given) not in _fold(real):
        return "letter case"
    if given not in real and unicodedata.normalize("NFC", given) in unicodedata.normalize("NFC", real):
        form = "composed (NFC)" if unicodedata.is_normalized("NFC", real) else "decomposed (NFD)"
        return f"its accents, which are {form}"
    for text, other, where in ((real, given, "which it has"), (given, real, f"which {owner} has")):
        for char in text:
            if char not in other and char != " " and not char.isalpha() and _fold(char) != char:
                name = "a tab" if char == "\t" else f"U+{ord(char):04X} {unicodedata.name(char, '')}"
                return f"{name}, {where}"
    if real != real.rstrip() or given != given.rstrip():
        return "trailing spaces"
    return "indentation" if given.lstrip() in real else "spacing"


def _likeliest_start(lines: list[str], wanted: list[str]) -> int:
    """Judged by lines that differ only in indentation, or else by similarity."""
    stripped = [line.strip()[:200] for line in lines]
    offsets = {line.strip()[:200]: offset for offset, line in enumerate(wanted) if line.strip()}
    votes: Counter[int] = Counter()
    for number, line in enumerate(stripped):
        if line in offsets:
            votes[number - offsets[line]] += len(line)
    if votes:
        return votes.most_common(1)[0][0]
    longest = max(offsets, key=len, default="")
    alike = difflib.get_close_matches(longest, stripped[:20_000], n=1, cutoff=0.3)
    return stripped.index(alike[0]) - offsets.get(longest, 0) if alike else 0


def _numbered(lines: list[str], start: int, end: int) -> str:
    return "\n".join(f"{n + 1:>5}| {lines[n][:200]}" for n in range(max(0, start), min(end, len(lines))))
