"""`read(match=)` and `read(at=)`: print what was asked for whole, or an index if that would be too much.

One call serves two needs. A model that names a few definitions wants their text. A model that searches for a
word wants to know where it is used, and would pay for every line around each use. So a few matches are
printed whole, and many are listed under the names of the definitions that hold them. No match is left out.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .outlines import Definition, Outline, outlines_of
from .sources import Source

_FEW_PLACES = 6
_FEW_DEFINITIONS = 12
_MOST_LINES = 400
_NEIGHBOURS = 3
_SHORT_BLOCK = 16
_CLIPPED_WIDTH = 100
_LONGEST_PRINTED_LINE = 2000
_LONGEST_INDEX = 40_000
"""Characters. A longer index would lose its middle to the output limit, so it omits the lines' text."""


class _Match(NamedTuple):
    source: Source
    line: int
    holders: list[Definition]
    """The definitions that hold the line, the outermost first."""
    start: int
    end: int
    """`start` and `end` are the lines to print, if this match is printed."""

    @property
    def is_definition(self) -> bool:
        return bool(self.holders) and self.line == self.holders[-1].line


def print_definitions_at(source: Source, lines: Sequence[int]) -> None:
    [outline] = outlines_of([(source.name, source.lines)])
    _print_whole(sorted((_around(source, outline, line) for line in lines), key=lambda place: place.start))


def _around(source: Source, outline: Outline, line: int) -> _Match:
    holders = outline.holding(line)
    if not holders:  # The outermost block that holds the line stands in for a definition.
        start = next(above for above in range(line + 1) if outline.block_end(above) > line)
        end = max(outline.block_end(start), min(line + _NEIGHBOURS + 1, len(source.lines)))
        return _Match(source, line, holders, max(0, min(start, line - _NEIGHBOURS)), end)
    holder = holders[-1]
    has_members = any(holder.line < other.line < holder.end for other in outline.definitions)
    if has_members and holder.end - holder.start > _MOST_LINES:
        return _place(source, outline, line)  # A line between a large class's methods does not need them all.
    return _Match(source, holder.line, holders, holder.start, holder.end)


def print_matches(found: Sequence[tuple[Source, list[int]]], pattern: re.Pattern[str]) -> None:
    """`found` has each file with the numbers of its matching lines."""
    outlines = outlines_of([(source.name, source.lines) for source, _ in found])
    matches = [
        _place(source, outline, line)
        for (source, lines), outline in zip(found, outlines, strict=True)
        for line in lines
    ]
    definitions = _joined([match for match in matches if match.is_definition], gaps=False)
    if _are_few(definitions, _FEW_DEFINITIONS):
        uses = _joined(_outside(definitions, matches), gaps=False)
        if _are_few(uses, _FEW_PLACES):
            _print_whole(matches)
            return
    # This is a search. A definition whose name merely contains the word is not what it is for.
    named = _joined([match for match in matches if _covers_name(match, pattern)], gaps=False)
    named = named if _are_few(named, _FEW_DEFINITIONS) else []
    _print_whole(named)
    if others := _outside(named, matches):
        _print_index(others, pattern, more=bool(named))


def _covers_name(match: _Match, pattern: re.Pattern[str]) -> bool:
    if not match.is_definition:
        return False
    name = re.findall(r"\w+", match.holders[-1].name)[-1:]
    texts = pattern.finditer(match.source.lines[match.line])
    return any(word in name for text in texts for word in re.findall(r"\w+", text[0]))


def _place(source: Source, outline: Outline, line: int) -> _Match:
    """A match with its definition, with the block that it begins, or else with its neighbours."""
    holders, end = outline.holding(line), outline.block_end(line)
    if not holders:
        return _Match(source, line, holders, line, end)
    holder = holders[-1]
    if line <= holder.line and (line == holder.line or end >= holder.end):
        return _Match(source, line, holders, holder.start, holder.end)
    if end > line + 1:
        return _Match(source, line, holders, line, end)
    start, end = _neighbourhood(source, outline, line)
    return _Match(source, line, holders, max(holder.start, start), min(holder.end, end))


def _neighbourhood(source: Source, outline: Outline, line: int) -> tuple[int, int]:
    """A few lines on each side of `line`. A short call or block that would be cut is kept whole."""
    for above in reversed(range(max(0, line - _SHORT_BLOCK), line)):
        end = outline.block_end(above)
        if line < end <= above + _SHORT_BLOCK and source.lines[above].rstrip().endswith(("(", "[")):
            return above, end
    below = range(line, min(line + _NEIGHBOURS + 1, len(source.lines)))
    return line - _NEIGHBOURS, max(end for end in map(outline.block_end, below) if end - line <= _SHORT_BLOCK)


def _joined(matches: Sequence[_Match], *, gaps: bool) -> list[_Match]:
    """Join the matches that overlap, and with `gaps` also those that have only blank lines between them."""
    joined: list[_Match] = []
    for match in matches:
        last = joined[-1] if joined and joined[-1].source is match.source else None
        if last and (
            match.start < last.end
            or (gaps and not "".join(last.source.lines[last.end : match.start]).strip())
        ):
            joined[-1] = last._replace(start=min(last.start, match.start), end=max(last.end, match.end))
        else:
            joined.append(match)
    return joined


def _are_few(places: Sequence[_Match], most: int) -> bool:
    """One place is few whatever its number of lines, but a line of minified code is always too much."""
    if len(places) > most:
        return False
    lines = [line for place in places for line in place.source.lines[place.start : place.end]]
    is_minified = any(len(place.source.lines[place.line]) > _LONGEST_PRINTED_LINE for place in places)
    return not is_minified and (len(places) == 1 or len(lines) <= _MOST_LINES)


def _outside(places: Sequence[_Match], matches: Sequence[_Match]) -> list[_Match]:
    return [
        match
        for match in matches
        if not any(place.source is match.source and place.start <= match.line < place.end for place in places)
    ]


def _print_whole(matches: Sequence[_Match]) -> None:
    for place in _joined(matches, gaps=True):
        holders = place.holders[:-1] if place.is_definition else place.holders
        outer = [held for held in holders if held.start <= place.start and place.end <= held.end]
        remark = f", in {_range(outer[-1])} {outer[-1].title}" if outer else ""
        place.source.print_lines(place.start, place.end, remark)


def _print_index(matches: Sequence[_Match], pattern: re.Pattern[str], *, more: bool) -> None:
    index = "\n".join(_index(matches, pattern))
    if len(index) > _LONGEST_INDEX:
        index = "\n".join(_index(matches, None))
    count = f"{len(matches)} {'more ' if more else ''}{'match' if len(matches) == 1 else 'matches'}"
    print(f"[{count}; read(path, at=LINE) prints a definition]\n{index}")


def _index(matches: Sequence[_Match], pattern: re.Pattern[str] | None) -> Iterator[str]:
    """Each file, its definitions that have matches, and their lines. With no `pattern`, only the numbers."""
    for source, in_file in itertools.groupby(matches, lambda match: match.source):
        yield source.path
        for holders, group in itertools.groupby(in_file, lambda match: match.holders[-2:]):
            lines = [match.line for match in group]
            name = ".".join(holder.name for holder in holders)
            heading = f" {_range(holders[-1])} {name}" if holders else ""
            if pattern is None:
                yield f"{heading}: {' '.join(str(line + 1) for line in lines)}"
            elif holders and lines == [holders[-1].line]:
                owner = f"{holders[0].name}: " if len(holders) > 1 else ""
                yield f" {_range(holders[-1])} {owner}{_clip(source.lines[lines[0]], pattern)}"
            else:
                if heading:
                    yield heading
                for line in lines:
                    yield f"{'  ' if holders else ' '}{line + 1}: {_clip(source.lines[line], pattern)}"


def _range(definition: Definition) -> str:
    return f"{definition.start + 1}-{definition.end}"


def _clip(line: str, pattern: re.Pattern[str]) -> str:
    """As much of the line as fits, with the match in it."""
    match, text = pattern.search(line), line.strip()
    at = match.start() - (len(line) - len(line.lstrip())) if match else 0
    start = max(0, min(at - _CLIPPED_WIDTH // 2, len(text) - _CLIPPED_WIDTH))
    end = start + _CLIPPED_WIDTH
    return f"{'...' if start else ''}{text[start:end]}{'...' if end < len(text) else ''}"
