"""How changes to files look."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.text import Text

from lazarus.data.diff import Diff
from lazarus.data.results import Edit
from lazarus.data.text import count
from lazarus.frontends.terminal import rows, status_rows
from lazarus.frontends.terminal.rows import styled
from lazarus.frontends.wording import file_line

_FILE_LINES, _ALL_LINES, _MOST_FILES = 24, 100, 20
"""Below a cell: the lines of one file and of all together, and how many files are named."""
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass
class FileDiff:
    """Each of the `lines` has its number in the file, or 0 if it is a remark."""

    path: str
    kind: str = "M"
    added: int = 0
    removed: int = 0
    lines: list[tuple[int, str]] = field(default_factory=list[tuple[int, str]])


def read(diff: Diff, edits: Sequence[Edit], root: Path) -> list[FileDiff]:
    """The files in a diff, and then the edits that it lacks, such as those of ignored files."""
    found = [_parse(file.path, file.text) for file in diff.files]
    if remarks := diff.remarks:  # They come first, so that a long list of files never hides them.
        found.insert(0, FileDiff("", lines=[(0, remark) for remark in remarks]))
    known = {root / file.path for file in found}
    for edit in edits:
        if (path := Path(edit.path)) not in known:
            name = str(path.relative_to(root)) if path.is_relative_to(root) else status_rows.short_path(path)
            found.append(_parse(name, edit.diff))
            found[-1].added, found[-1].removed = edit.added, edit.removed  # Its diff may have been cut.
    return found


def draw(changed: Sequence[FileDiff], width: int, *, whole: bool, opener: str = "") -> list[str]:
    """Unless `whole`, each file gets a share of the lines, so that a long diff hides no other."""
    shown = changed if whole else changed[:_MOST_FILES]
    share = rows.MOST if whole else min(_FILE_LINES, _ALL_LINES // max(len(shown), 1))
    done: list[str] = []
    for file in shown:
        if file.path:
            done += files([file_line(file.kind, file.path, file.added, file.removed)], width)
        lines = file.lines if len(file.lines) <= share + 1 else file.lines[:share]
        digits = len(str(max((number for number, _ in lines), default=0)))
        for number, line in lines:
            gutter = styled(f"    {number or '':>{digits}} ", "dim")
            done += rows.beside(gutter, [diff_line(line, "dim")], width, whole=whole)
        if hidden := len(file.lines) - len(lines):
            done += rows.wrap(rows.more_lines(hidden, opener), width, " " * (digits + 5))
    if hidden := len(changed) - len(shown):
        done += rows.wrap(rows.left_out(count(hidden, "more file"), opener), width, "  ")
    return done


def diff_line(line: str, usual: str = "") -> Text:
    """A line of a diff, once the headers are gone."""
    return styled(line, _COLOURS.get(line[:1], usual))


def patch_line(line: str, usual: str = "") -> Text:
    is_header = line.startswith(("diff --git", "+++ ", "--- "))
    return styled(line, usual or "bold") if is_header else diff_line(line, usual)


def files(lines: Sequence[str], width: int) -> list[str]:
    """Colour the lines of `wording.file_lines`."""
    done: list[str] = []
    for line in lines:
        text = styled(line.strip())
        text.highlight_regex(r"(?<=^[AMD] ).+?(?=  |$)", "bold")
        text.highlight_regex(r"^[AMD] ", "dim")
        text.highlight_regex(r"(?<=  )\+\d+(?= -\d+)", "green")
        text.highlight_regex(r"(?<=\d )-\d+(?=$|  \()", "red")
        text.highlight_regex(r"\(conflict\)$", "yellow")
        done += rows.wrap(text, width, "  ")
    return done


def _parse(path: str, body: str) -> FileDiff:
    file, old, new, in_hunks = FileDiff(path), 0, 0, False
    for line in body.replace("\r\n", "\n").split("\n"):
        mark = line[:1]
        if hunk := _HUNK.match(line):
            if in_hunks:
                file.lines.append((0, "⋮"))
            old, new, in_hunks = int(hunk[1]), int(hunk[2]), True
        elif in_hunks and mark in ("+", "-", " "):
            file.lines.append((old if mark == "-" else new, line))
            old, new = old + (mark != "+"), new + (mark != "-")
            file.added += mark == "+"
            file.removed += mark == "-"
        elif line.startswith(("new file", "deleted file")):
            file.kind = "A" if mark == "n" else "D"
        elif line.startswith("Binary files"):
            file.lines.append((0, "a binary file"))
        elif line and not line.startswith(("diff --git ", "index ", "--- ", "+++ ", "\\")):
            file.lines.append((0, line))
    return file
