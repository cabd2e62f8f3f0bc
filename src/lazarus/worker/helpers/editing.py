"""`edit` and `write`: change a file, tell the model one line about it, and give the user the diff."""

import difflib
import functools
import itertools
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, ParamSpec

from .. import report, streams
from . import mismatches, syntax_errors, textfiles
from .textfiles import BOM, NEWLINE, EditError, PathLike, TextFile, split_lines

_DIFF_LINES = 200
_CONTEXT = 2
_MOST_LINE_NUMBERS = 6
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
def edit(
    path: PathLike,
    old: str,
    new: str,
    *,
    through: str | None = None,
    all: bool = False,
    encoding: str | None = None,
) -> None:
    """Replace the one occurrence of `old` in the file with `new`. `all=True` replaces every one.

    With `through`, it replaces all from the start of `old` to the end of the next `through` after it, so a
    long block need not be typed out.

    The write is atomic and keeps the file's encoding, line ends (write "\\n" whatever it uses), mode and
    symlinks. With no match or several, it changes nothing and raises an error that shows the nearest lines.
    It prints the first changed line's number, the lines added and removed, and any new syntax error.
    """
    if not old or (old == new and through is None):
        raise EditError("`old` must be neither empty nor the same as `new`")
    if through == "":
        raise EditError("`through` must not be empty")
    file = textfiles.load(path, encoding, holding=old)
    old, new = file.as_loaded(old), file.as_loaded(new)
    remark = "" if encoding else file.remark()
    pattern = re.compile(_with_any_line_ends(old))
    if not (first := pattern.search(file.text)):
        raise EditError(f"no match in {path}; nothing changed{remark}. {mismatches.nearest(file.text, old)}")
    if not all and pattern.search(file.text, first.start() + 1):
        raise EditError(mismatches.ambiguous(path, file.text, pattern))
    if through is not None:
        pattern = _extend(pattern, file.as_loaded(through), path, file.text)
    last_end = file.text.rfind("\n")

    def replacement(match: re.Match[str]) -> str:
        """`new`, with the line ends of the place where it goes."""
        end = file.text.find("\n", match.start()) if match.start() <= last_end else last_end
        return NEWLINE.sub("\r\n" if end > 0 and file.text[end - 1] == "\r" else "\n", new)

    after, count = pattern.subn(replacement if "\n" in new else lambda _: new, file.text)
    if after == file.text:
        why = _KEEPS_LINE_ENDS if through is None else "`new` is the same as the text that it replaces"
        raise EditError(f"nothing changed in {path}: {why}")
    name = file.encoding
    if encoding is None and textfiles.declared_encoding(path, file.text) == name:
        name = textfiles.declared_encoding(path, after) or name  # The bytes follow a changed declaration.
    if name != file.encoding:
        remark = f"; converted from {file.encoding} to {name}"
    _encode(path, new, name)
    textfiles.save(path, _encode(path, file.as_saved(after), name, "surrogateescape"))
    _tell("edited", path, file.text, after, (f"; {count} matches" if count > 1 else "") + remark)


def _with_any_line_ends(text: str) -> str:
    return r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, NEWLINE.split(text)))


def _extend(old: re.Pattern[str], through: str, path: PathLike, text: str) -> re.Pattern[str]:
    """A pattern for `old` and all up to the next `through`. Every `old` must have one below it."""
    end = re.compile(_with_any_line_ends(through))
    position = 0
    while start := old.search(text, position):
        if not (found := end.search(text, start.end())):
            line = text.count("\n", 0, start.start()) + 1
            raise EditError(
                f"`old` is at {path}:{line}, but `through` does not come after it; nothing changed."
                f" {mismatches.nearest(text, through, '`through`')}"
            )
        position = found.end()
    return re.compile(f"{old.pattern}(?s:.*?){end.pattern}")


@_one_at_a_time
def write(path: PathLike, text: str, *, append: bool = False, encoding: str | None = None) -> None:
    """Make `text` the whole of the file, atomically, and make its folders. `append=True` adds it at the end.

    An existing file keeps its encoding, line ends, mode and symlinks. It prints one line, as `edit` does.
    """
    if not isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"write() takes the text as a str, not {type(text).__name__}")
    try:
        file, twin = textfiles.load(path, encoding if append else None), ""
    except FileNotFoundError:
        file, twin = TextFile("", "utf-8"), mismatches.similar_name(path)
    given = text
    if line_ends := file.text.count("\n"):
        text = file.as_loaded(text)
        text = NEWLINE.sub("\r\n" if 2 * file.text.count("\r\n") > line_ends else "\n", text)
    if append and file.text:
        _append(path, file, text, "" if encoding else file.remark())
        return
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


def _append(path: PathLike, file: TextFile, text: str, remark: str) -> None:
    byte_order_mark = _encode(path, "", file.encoding)
    data = _encode(path, file.as_saved(text), file.encoding).removeprefix(byte_order_mark)
    textfiles.save(path, data, append=True)
    if file.text.removeprefix(BOM)[-1:] not in ("", "\n") and text[:1] not in ("", "\r", "\n"):
        remark += "; the last line had no line end, so the text goes on in that line"
    _tell("appended to", path, file.text, file.text + text, remark)


def _encode(path: PathLike, text: str, encoding: str, errors: str = "strict") -> bytes:
    try:
        return text.encode(encoding, errors)
    except UnicodeEncodeError as error:
        raise EditError(
            f"{path} is taken to be in {encoding}, which cannot hold {text[error.start]!a}; nothing changed."
            " Write an escape for it, or give encoding="
        ) from None


class _Confirmation(NamedTuple):
    """The line that tells the model of one change to a file, or of several in a row."""

    verb: str
    path: str
    lines: list[int]
    added: int
    removed: int
    remarks: list[str]
    syntax: str

    def followed_by(self, later: "_Confirmation") -> "_Confirmation":
        is_mended_unseen = self.syntax and later.syntax == syntax_errors.MENDED
        return self._replace(
            lines=self.lines + later.lines,
            added=self.added + later.added,
            removed=self.removed + later.removed,
            remarks=self.remarks + [remark for remark in later.remarks if remark not in self.remarks],
            syntax="" if is_mended_unseen else later.syntax or self.syntax,
        )

    def __str__(self) -> str:
        is_many = len(self.lines) > _MOST_LINE_NUMBERS
        where = f" {len(self.lines)} times" if is_many else f":{','.join(map(str, self.lines))}"
        counts = f"+{self.added} -{self.removed}"
        return f"{self.verb} {self.path}{where} {counts}{''.join(self.remarks)}{self.syntax}"


def _tell(verb: str, path: PathLike, before: str, after: str, remark: str) -> None:
    old, new = split_lines(before), split_lines(after)
    same_start = _count_same(old, new)
    same_end = _count_same(old[same_start:][::-1], new[same_start:][::-1])
    first, below = max(0, same_start - _CONTEXT), max(0, same_end - _CONTEXT)
    added, removed, body = _compare(old[first : len(old) - below], new[first : len(new) - below], first)
    line = min(same_start + 1, max(1, len(new)))
    whole_path = os.path.abspath(textfiles.expand(path))
    report.add_edit(whole_path, line, added, removed, "\n".join([f"--- {path}", f"+++ {path}", *body]))
    syntax = syntax_errors.remark(whole_path, before, after)
    confirmation = _Confirmation(verb, os.fspath(path), [line], added, removed, [remark], syntax)
    if isinstance(earlier := streams.held_lines.get(whole_path), _Confirmation):
        confirmation = earlier.followed_by(confirmation)
    streams.print_later(whole_path, confirmation)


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
