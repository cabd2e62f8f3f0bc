"""`read`: print just the part of a file that is needed."""

import itertools
import os
import re
from collections.abc import Sequence

from . import searching, textfiles
from .outlines import outlines_of
from .sources import Source, sources
from .textfiles import PathLike

_SHORT_LINES = 250
_SHORT_CHARACTERS = 16_000
_NOTABLE_BLOCK = 10
"""A block of this many lines is in the outline even if it is no definition, such as a script's main part."""


def read(
    path: PathLike,
    start: int | None = None,
    end: int | None = None,
    match: str | re.Pattern[str] | None = None,
    *,
    at: int | Sequence[int] | None = None,
    encoding: str | None = None,
) -> None:
    """Print lines `start` to `end` of a file as they are, under a header. The first line is 1, the last -1.

    `match=REGEX` prints only the definitions, blocks or sections that begin at matching lines. A matching
    line in the middle of a block comes with its neighbours. Many matches give an index instead: each line,
    under the name and range of its definition. `at=LINE`, or a list of lines, prints the definition around
    it. With none of these, a long file gives its outline.

    `path` may be a glob, such as "src/**/*.{ts,tsx}", or a folder to search. It may be a URL, and a web page
    is then read as Markdown.
    """
    path = os.fspath(path)
    if isinstance(start, str) or isinstance(end, str):
        raise TypeError("start and end are line numbers; give a pattern as match=")
    if at is not None and (start, end, match) != (None, None, None):
        raise TypeError("at= cannot be combined with a range or match=")
    if match is not None:
        _print_matches(path, match, start, end, encoding)
    elif os.path.isdir(textfiles.expand(path)):
        raise IsADirectoryError(
            f"{path} is a folder; give match= to search it, or a glob such as {path}/*.py"
        )
    elif start and start > 0 and _is_huge(path):
        _print_range_of_huge_file(path, start, end or start + _SHORT_LINES, encoding)
    else:
        for source in sources(path, encoding):
            if at is None:
                _print_range(source, start, end)
            else:
                _print_at(source, at)


def _print_matches(
    path: str, match: str | re.Pattern[str], start: int | None, end: int | None, encoding: str | None
) -> None:
    pattern = _pattern(match)
    found = [
        (source, lines)
        for source in sources(path, encoding)
        if (lines := [n for n in _span(source, start, end) if pattern.search(source.lines[n])])
    ]
    if found:
        searching.print_matches(found, pattern)
    else:
        print(f"[no line of {path} matches {match!r}]")


def _pattern(match: str | re.Pattern[str]) -> re.Pattern[str]:
    """Code such as "def parse(" or "items[0]" may be meant literally, so a line that has it matches too."""
    if not isinstance(match, str):
        return match
    try:
        return re.compile(f"{re.compile(match).pattern}|{re.escape(match)}")
    except re.error:
        # In "def load(|def save(", each alternative is literal text.
        alternatives = [part for part in match.split("|") if part.strip()]
        return re.compile("|".join(map(re.escape, alternatives if "||" not in match else [match])))


def _print_at(source: Source, at: int | Sequence[int]) -> None:
    lines = [at] if isinstance(at, int) else list(at)
    if not all(isinstance(line, int) for line in lines):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError("at= is a line number, or a list of them; give a pattern as match=")
    if absent := [line for line in lines if not 1 <= line <= len(source.lines)]:
        print(f"[{source.path} has {len(source.lines)} lines, and no line {absent[0]}]")
    searching.print_definitions_at(source, [line - 1 for line in lines if line not in absent])


def _print_range(source: Source, start: int | None, end: int | None) -> None:
    is_long = len(source.lines) > _SHORT_LINES or sum(map(len, source.lines)) > _SHORT_CHARACTERS
    if not source.lines:
        print(f"[{source.path} is empty]")
    elif start is None and end is None and is_long:
        _print_outline(source)
    elif span := _span(source, start, end):
        source.print_lines(span.start, span.stop)
    else:
        print(f"[{source.path} has {len(source.lines)} lines, and none in that range]")


def _span(source: Source, start: int | None, end: int | None) -> range:
    first = start - 1 if start and start > 0 else start
    last = (end + 1 or None) if end and end < 0 else end
    return range(len(source.lines))[first:last]


def _print_outline(source: Source) -> None:
    [outline] = outlines_of([(source.name, source.lines)])
    entries = {
        found.line: " " * sum(outer.line < found.line for outer in outline.holding(found.line)) + found.title
        for found in outline.definitions
    }
    for line, text in enumerate(source.lines):
        if (
            re.match(r"(?!import|from|use )\w", text)
            and not outline.holding(line)
            and outline.block_end(line) - line >= _NOTABLE_BLOCK
        ):
            entries[line] = text[:60]
    print(
        f"[{source.path} has {len(source.lines)} lines{source.remark}."
        f" Its {'outline' if entries else 'start'} follows; get text with at=LINE, match=REGEX or a range]"
    )
    if entries:
        print("\n".join(f"{line + 1} {entries[line]}" for line in sorted(entries)))
    else:
        print("\n".join(line if len(line) <= 200 else f"{line[:200]}..." for line in source.lines[:20]))


def _is_huge(path: str) -> bool:
    path = textfiles.expand(path)
    return os.path.isfile(path) and os.path.getsize(path) > textfiles.LARGEST


def _print_range_of_huge_file(path: str, start: int, end: int, encoding: str | None) -> None:
    """A job's log can be too large to load."""
    if end < -1:
        raise ValueError(f"{path} is too large to count its lines from the end; give a line number, or -1")
    print(f"[{path} {start}-{end if end > 0 else 'end'}]")
    with open(textfiles.expand(path), encoding=encoding or "utf-8", errors="replace", newline="\n") as file:
        for line in itertools.islice(file, start - 1, end if end > 0 else None):
            print(line.rstrip("\r\n"))
