"""`edit` and `write`: change a file, tell the model one line about it, and give the user the diff."""

import difflib
import functools
import itertools
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from typing import ParamSpec

from .. import report
from . import mismatches, syntax, textfiles
from .textfiles import BOM, NEWLINE, EditError, PathLike, TextFile, split_lines

_DIFF_LINES = 200
_CONTEXT = 2
_KEEPS_LINE_ENDS = "edit() and write() keep a file's line ends. To convert them, use Path.write_bytes()"
_changing = threading.RLock()
_Arguments = ParamSpec("_Arguments")


def _one_at_a_time(change: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Otherwise two threads that edit one file would each save it without the other's edit."""

    @functools.wraps(change)
    def locked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        with _changing:
            change(*arguments, **keywords)

    return locked


@_one_at_a_time
def edit(path: PathLike, old: str, new: str, *, all: bool = False, encoding: str | None = None) -> None:
    """Replace the one occurrence of `old` in the file with `new`. `all=True` replaces every one.

    The write is atomic and keeps the file's encoding, line ends (write "\\n" whatever it uses), mode and
    symlinks. With no match or several, it changes nothing and raises an error that shows the nearest lines.
    It prints the first changed line's number, the lines added and removed, and any new syntax error.
    """
    if not old or old == new:
        raise EditError("`old` must be neither empty nor the same as `new`")
    file = textfiles.load(path, encoding, holding=old)
    old, new = file.as_loaded(old), file.as_loaded(new)
    remark = "" if encoding else file.remark()
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, NEWLINE.split(old))))
    if not (first := pattern.search(file.text)):
        raise EditError(f"no match in {path}; nothing changed{remark}. {mismatches.nearest(file.text, old)}")
    if not all and pattern.search(file.text, first.start() + 1):
        raise EditError(mismatches.ambiguous(path, file.text, pattern))
    last_end = file.text.rfind("\n")

    def replacement(match: re.Match[str]) -> str:
        """`new`, with the line ends of the place where it goes."""
        end = file.text.find("\n", match.start()) if match.start() <= last_end else last_end
        return NEWLINE.sub("\r\n" if end > 0 and file.text[end - 1] == "\r" else "\n", new)

    after, count = pattern.subn(replacement if "\n" in new else lambda _: new, file.text)
    if after == file.text:
        raise EditError(f"nothing changed in {path}: {_KEEPS_LINE_ENDS}")
    name = file.encoding
    if encoding is None and textfiles.declared_encoding(path, file.text) == name:
        name = textfiles.declared_encoding(path, after) or name  # The bytes follow a changed declaration.
    if name != file.encoding:
        remark = f"; converted from {file.encoding} to {name}"
    _encode(path, new, name)
    textfiles.save(path, _encode(path, file.as_saved(after), name, "surrogateescape"))
    _tell("edited", path, file.text, after, (f"; {count} matches" if count > 1 else "") + remark)


@_one_at_a_time
def write(path: PathLike, text: str, *, encoding: str | None = None) -> None:
    """Make `text` the whole of the file, atomically, and make its folders.

    An existing file keeps its encoding, line ends, mode and symlinks. It prints one line, as `edit` does.
    """
    if not isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"write() takes the text as a str, not {type(text).__name__}")
    try:
        file, twin = textfiles.load(path), ""
    except FileNotFoundError:
        file, twin = TextFile("", "utf-8"), mismatches.similar_name(path)
    given = text
    if line_ends := file.text.count("\n"):
        text = file.as_loaded(text)
        text = NEWLINE.sub("\r\n" if 2 * file.text.count("\r\n") > line_ends else "\n", text)
    declared = textfiles.declared_encoding(path, text)
    if encoding is None and file.text.startswith(BOM):
        text = BOM + text.removeprefix(BOM)
    elif declared and declared != textfiles.declared_encoding(path, file.text):
        file = file._replace(encoding=declared)
    textfiles.save(path, _encode(path, file.as_saved(text), encoding or file.encoding))
    remark = ("" if encoding else file.remark()) + (twin and f"; {twin}")
    if text == file.text and text.removeprefix(BOM) != given.removeprefix(BOM):
        remark += f"; nothing changed: {_KEEPS_LINE_ENDS}"
    _tell("wrote", path, file.text, text, remark)


def _encode(path: PathLike, text: str, encoding: str, errors: str = "strict") -> bytes:
    try:
        return text.encode(encoding, errors)
    except UnicodeEncodeError as error:
        raise EditError(
            f"{path} is taken to be in {encoding}, which cannot hold {text[error.start]!a}; nothing changed."
            " Write an escape for it, or give encoding="
        ) from None


def _tell(verb: str, path: PathLike, before: str, after: str, remark: str) -> None:
    old, new = split_lines(before), split_lines(after)
    same_start = _count_same(old, new)
    same_end = _count_same(old[same_start:][::-1], new[same_start:][::-1])
    first, below = max(0, same_start - _CONTEXT), max(0, same_end - _CONTEXT)
    added, removed, body = _compare(old[first : len(old) - below], new[first : len(new) - below], first)
    line = min(same_start + 1, max(1, len(new)))
    whole_path = os.path.abspath(os.path.expanduser(path))
    report.add_edit(whole_path, line, added, removed, "\n".join([f"--- {path}", f"+++ {path}", *body]))
    print(f"{verb} {path}:{line} +{added} -{removed}{remark}{syntax.remark(whole_path, before, after)}")


def _count_same(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _compare(old: list[str], new: list[str], offset: int) -> tuple[int, int, list[str]]:
    """The counts of added and removed lines, and the start of the diff."""
    added, removed = (Counter(new) - Counter(old)).total(), (Counter(old) - Counter(new)).total()
    # difflib's time grows with the lines times the changes.
    if min(len(old), len(new)) * max(min(added, removed), 200) > 2_000_000:
        return added, removed, ["[the change is too large for a diff]"]
    body = [
        re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + offset), line) if line[0] == "@" else line[:200]
        for line in itertools.islice(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""), 2, None)
    ]
    marks = Counter(line[0] for line in body)
    if len(body) > _DIFF_LINES:
        body[_DIFF_LINES:] = [f"[{len(body) - _DIFF_LINES} more lines of diff]"]
    return marks["+"], marks["-"], body
