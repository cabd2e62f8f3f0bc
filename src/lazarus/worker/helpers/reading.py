"""`read`: print just the part of a file that is needed."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator

from . import textfiles
from .blocks import Blocks
from .textfiles import EditError, PathLike

_SHORT_LINES = 250
_SHORT_CHARACTERS = 16_000
_MOST_OUTLINED = 300
_MOST_MATCHED_LINES = 400
_MOST_LISTED = 40


def read(
    path: PathLike,
    start: int | None = None,
    end: int | None = None,
    match: str | re.Pattern[str] | None = None,
    *,
    encoding: str | None = None,
) -> None:
    """Print lines `start` to `end` of a file as they are, under a header. The first line is 1, the last -1.

    `match=REGEX` prints only the definitions, blocks or sections that begin at matching lines. A matching
    line in the middle of a block comes with its neighbours. With no range and no match, a long file gives
    its outline. `path` may be a glob, such as "src/**/*.js".
    """
    if isinstance(start, str) or isinstance(end, str):
        raise TypeError("start and end are line numbers; give a pattern as match=")
    if start and start > 0 and match is None and _is_huge(path):
        _print_range_of_huge_file(path, start, end or start + _SHORT_LINES, encoding)
        return
    files = _files(os.fspath(path), encoding)
    if match is None:
        for file in files:
            file.print_range(start, end)
        return
    pattern = _pattern(match)
    printed = listed = 0
    for file in files:
        for first, last, remark in file.matches(pattern, start, end):
            if printed < _MOST_MATCHED_LINES:
                file.print_lines(first, last, remark)
                printed += last - first
            elif (listed := listed + 1) <= _MOST_LISTED:
                print(f"[not shown: {file.path} {first + 1}-{last}{remark}]")
            else:
                print("[and more: narrow the match]")
                return
    if not printed:
        print(f"[no line of {path} matches {match!r}]")


def _pattern(match: str | re.Pattern[str]) -> re.Pattern[str]:
    """Code such as "def parse(" or "items[0]" may be meant literally, so a line that has it matches too."""
    if not isinstance(match, str):
        return match
    try:
        return re.compile(f"{re.compile(match).pattern}|{re.escape(match)}")
    except re.error:
        return re.compile(re.escape(match))


def _is_huge(path: PathLike) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > textfiles.LARGEST


def _print_range_of_huge_file(path: PathLike, start: int, end: int, encoding: str | None) -> None:
    """A job's log can be too large to load."""
    print(f"[{path} {start}-{end}]")
    with open(path, encoding=encoding or "utf-8", errors="replace", newline="\n") as file:
        for line in itertools.islice(file, start - 1, end):
            print(line.rstrip("\r\n"))


def _files(path: str, encoding: str | None) -> Iterator["_File"]:
    expanded = os.path.expanduser(path)
    if os.path.isdir(expanded):
        raise IsADirectoryError(f"{path} is a folder; give a file, or a glob such as {path}/**/*.py")
    if os.path.lexists(expanded) or not re.search(r"[*?[]", path):
        yield _File(path, encoding)
        return
    # Brackets may be a part of a name, as in app/[id]/*.tsx.
    names = glob.glob(expanded.replace("[", "[[]"), recursive=True) or glob.glob(expanded, recursive=True)
    names = [
        name
        for name in sorted(names)
        if not any(d in name and d not in path for d in ("node_modules", "site-packages"))
    ]
    if not names:
        raise FileNotFoundError(f"no file matches {path}")
    for name in names:
        with contextlib.suppress(OSError, EditError):  # A folder, or a file that is not text.
            yield _File(name, encoding)


class _File:
    def __init__(self, path: str, encoding: str | None) -> None:
        file = textfiles.load(path, encoding)
        if "\0" in file.text[:8000].rstrip("\0"):
            raise EditError(f"{path} is not text. If it is an image, use show_image()")
        self.path = path
        self._lines = textfiles.split_lines(file.text)
        self._is_short = len(self._lines) <= _SHORT_LINES and len(file.text) <= _SHORT_CHARACTERS
        self._remark = "" if encoding else file.remark()

    def print_lines(self, first: int, last: int, remark: str = "") -> None:
        header = f"[{self.path} {first + 1}-{last} of {len(self._lines)}{remark}{self._remark}]"
        print("\n".join([header, *self._lines[first:last]]))

    def print_range(self, start: int | None, end: int | None) -> None:
        if not self._lines:
            print(f"[{self.path} is empty]")
        elif start is None and end is None and not self._is_short:
            self._print_outline()
        elif span := self._span(start, end):
            self.print_lines(span.start, span.stop)
        else:
            print(f"[{self.path} has {len(self._lines)} lines, and none in that range]")

    def _span(self, start: int | None, end: int | None) -> range:
        first = start - 1 if start and start > 0 else start
        last = (end + 1 or None) if end and end < 0 else end
        return range(len(self._lines))[first:last]

    def matches(
        self, pattern: re.Pattern[str], start: int | None, end: int | None
    ) -> list[tuple[int, int, str]]:
        """The start and end of each piece to print, and where it lies. Pieces that touch are joined."""
        if not (matching := [n for n in self._span(start, end) if pattern.search(self._lines[n])]):
            return []
        blocks = Blocks(self.path, self._lines)
        pieces: list[tuple[int, int, str]] = []
        for line in matching:
            if pieces and line < pieces[-1][1] and blocks.around(line)[1] <= pieces[-1][1]:
                continue
            if len(pieces) > _MOST_MATCHED_LINES + _MOST_LISTED:
                break
            (first, last), remark = blocks.around(line), ""
            if (outer := blocks.enclosing(line)) is not None:
                outer_end = blocks.around(outer)[1]
                remark = f", in {outer + 1}-{outer_end} {self._title(outer)}"
                if last == line + 1 and not blocks.is_definition(line):
                    first, last = blocks.neighbourhood(line)
                    first, last = max(outer, first), min(outer_end, last)
            if pieces and not "".join(self._lines[pieces[-1][1] : first]).strip():
                first, earlier_last, remark = pieces.pop()
                last = max(last, earlier_last)
            pieces.append((first, last, remark))
        return pieces

    def _print_outline(self) -> None:
        blocks = Blocks(self.path, self._lines)
        starts = [line for line in range(len(self._lines)) if blocks.is_definition(line)]
        depths = sorted({blocks.depth(line) for line in starts})
        while len(starts) > _MOST_OUTLINED and len(depths) > 1:
            deepest = depths.pop()
            starts = [line for line in starts if blocks.depth(line) < deepest]
        print(
            f"[{self.path} has {len(self._lines)} lines{self._remark}. Its {'outline' if starts else 'start'}"
            " follows; get the text with read(path, start, end) or read(path, match=REGEX)]"
        )
        for line in starts[:_MOST_OUTLINED]:
            print(f"{line + 1} {' ' * depths.index(blocks.depth(line))}{self._title(line)}")
        if len(starts) > _MOST_OUTLINED:
            print(f"[and {len(starts) - _MOST_OUTLINED} more, from line {starts[_MOST_OUTLINED] + 1}]")
        if not starts:
            print("\n".join(line if len(line) <= 200 else f"{line[:200]}..." for line in self._lines[:20]))

    def _title(self, line: int) -> str:
        """The line without its parameters. A quoted first argument stays, as it often names a test."""
        text = self._lines[line].strip()[:100]
        return re.sub(r"(?<=\w)\((?![\"'`]).*|(?<=[\"'`]), .*|\s*[{:]$", "", text)
