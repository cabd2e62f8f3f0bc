"""Where the definitions and blocks of a file begin and end.

`read` must print a definition whole and name the one that holds a line, in any language. The common languages
are parsed by tree-sitter, in `machine/parsers.py`, because a project's Python may not have it. Documents are
divided at their headings, and SQL into its statements. Every other file, and whatever a parser could not
understand, is divided by indentation.

Lines count from 0, and an end is the line after the last.
"""

import bisect
import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import host

_LARGEST_PARSED = 4 << 20
"""Characters, for one file and for one request to the parser."""


class Definition(NamedTuple):
    start: int
    """Its first line, which may be a comment or a decorator."""
    line: int
    """The line that has its name."""
    end: int
    name: str
    title: str
    """Its name with the words before it, such as `def parse`."""
    has_errors: bool = False
    """Whether the parser failed to understand some of it."""


class Outline:
    def __init__(self, path: str, lines: list[str], parsed: dict[str, Any] | None) -> None:
        self._indentation = _Indentation(lines)
        self._blocks: dict[int, int] | None = None
        suffix = os.path.splitext(path)[1].lower()
        if parsed is not None:
            found = [Definition(**fields) for fields in parsed["definitions"]]
            found = self._indentation.mend(found) if parsed["has_errors"] else found
            self._blocks = dict(parsed["blocks"])
        elif suffix in _HEADINGS:
            found, self._blocks = list(_sections(_HEADINGS[suffix], lines)), {}
        elif suffix == ".sql":
            found = list(_sql_definitions(lines))
        else:
            found = list(self._indentation.definitions())
        self.definitions = sorted(found, key=lambda definition: (definition.start, -definition.end))
        self._starts = [definition.start for definition in self.definitions]
        self._chains: list[tuple[Definition, ...]] = []
        """For each definition, those that hold it, and then itself."""
        for definition in self.definitions:
            earlier = self._chains[-1] if self._chains else ()
            self._chains.append((*(outer for outer in earlier if outer.end > definition.line), definition))

    def holding(self, line: int) -> list[Definition]:
        """The definitions that hold `line`, the outermost first."""
        index = bisect.bisect_right(self._starts, line)
        return (
            [definition for definition in self._chains[index - 1] if line < definition.end] if index else []
        )

    def block_end(self, line: int) -> int:
        """The end of the statement, call or other block that begins at `line`."""
        return self._indentation.end(line) if self._blocks is None else self._blocks.get(line, line + 1)


def outlines_of(files: Sequence[tuple[str, list[str]]]) -> Iterator[Outline]:
    """The outline of each file, given as its path and its lines. Many files go to the parser together."""
    texts = ["\n".join(lines) + "\n" for _, lines in files]
    done = 0
    while done < len(files):
        end, size = done + 1, len(texts[done])
        while end < len(files) and (size := size + len(texts[end])) <= _LARGEST_PARSED:
            end += 1
        requests = [{"kind": _kind(files[n][0], texts[n]), "text": texts[n]} for n in range(done, end)]
        answers: list[Any] = [None] * len(requests)
        if len(texts[done]) <= _LARGEST_PARSED:
            with contextlib.suppress(host.HostError):  # A forked process cannot ask.
                answers = host.call("outlines", files=requests)["result"]
        for (path, lines), parsed in zip(files[done:end], answers, strict=True):
            yield Outline(path, lines, parsed)
        done = end


def _kind(path: str, text: str) -> str:
    """What tells a file's language: its suffix, the program in its `#!` line, or its name."""
    program = re.match(r"#!\S*/(?:env +(?:-\S+ +)*)?([a-z]+)", text[:200])
    return os.path.splitext(path)[1].lower() or (program[1] if program else os.path.basename(path))


_CONTINUES = re.compile(r"[)\]}{]|</|(end\w*|fi|done|esac|else|elsif|elseif|catch|rescue|begin)\b(?! *[=:])")
_LEADS = re.compile(r"#|//|/\*|\*|--|;|@|\[\w.*\]$")
_LABEL = re.compile(r"(case .*|[\w ]+):(?!:)")
_DECLARES = re.compile(
    r"([a-z]+ +)*?(class|struct|enum|interface|trait|object|module|defmodule|namespace|protocol|extension"
    r"|def|defp|function|fn|fun|func|sub|proc|public|private|protected|internal|static|override) +[\w(<]"
    r"|(?!(else|return|new|await|throw|if|while|for|match)\b)[\w<>\[\]?]+ +\w+\(.*\{$"
)


class _Indentation:
    """The fallback. A block is a line, the lines below it that are indented further, and its closing line."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines

    def end(self, line: int) -> int:
        first = self._lines[line].strip()
        if not first or _CONTINUES.match(first) or _LEADS.match(first):
            continued = (n for n in range(line, len(self._lines)) if not self._lines[n].endswith("\\"))
            return next(continued, line) + 1
        depth, last = _depth(self._lines[line]), line
        in_braces, is_closed = first.endswith("{"), False
        for number in range(line + 1, len(self._lines)):
            if not (code := self._lines[number].strip()):
                continue
            if (other := _depth(self._lines[number])) <= depth:
                if code.startswith("#") or (in_braces and (_LEADS.match(code) or _LABEL.match(code))):
                    continue  # A comment, a directive or a label may stand at any depth.
                is_item = first.endswith(":") and code.startswith("- ") and not first.startswith("- ")
                if other < depth or not (_CONTINUES.match(code) or is_item):
                    break
                in_braces, is_closed = False, code in ("}", "};")
            elif is_closed:
                break
            in_braces = in_braces or code.endswith("{")
            last = number
        return last + 1

    def definitions(self) -> Iterator[Definition]:
        """The blocks at the margin, and the lines that begin with a word that commonly declares something."""
        for line, text in enumerate(self._lines):
            declares = _DECLARES.match(text.lstrip()[:200])
            if not (declares or text[:1].strip()):
                continue
            if (end := self.end(line)) > line + 1 or declares:
                start = line
                while start and _LEADS.match(self._lines[start - 1].strip()):
                    start -= 1
                title = re.sub(r"(?<=\w)\(.*|\s*[{:]$", "", text.strip()[:100])
                yield Definition(start, line, end, title, title)

    def mend(self, parsed: list[Definition]) -> list[Definition]:
        """Macros and new syntax can make a parser end a definition in the wrong place, or miss it."""
        mended: list[Definition] = []
        for found in parsed:
            end = self.end(found.line)
            is_closed = end > found.line + 1 and self._lines[end - 1].strip() in ("}", "};")
            mended.append(found._replace(end=end if found.has_errors and is_closed else max(end, found.end)))
        known: set[int] = set()
        for found in mended:
            known.update(range(found.start, found.line + 1 if found.has_errors else found.end))
        missed = (found for found in self.definitions() if found.line not in known)
        return mended + [found for found in missed if self._lines[found.end - 1].lstrip().startswith("}")]


def _depth(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs())


_MARKDOWN = re.compile(r"(?ms)^ *(```|~~~).*?^ *\1|^(?P<level>#+) ")
_TABLES = re.compile(r"(?m)^(?P<level>\[)")
_HEADINGS = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _MARKDOWN),
    **dict.fromkeys((".toml", ".ini", ".cfg"), _TABLES),
    ".rst": re.compile(r"(?m)^\S.*\n(?P<level>[-=~^*#])(?P=level){2,}$"),
}


def _sections(heading: re.Pattern[str], lines: list[str]) -> Iterator[Definition]:
    """A section goes on until the next heading of its own level or a higher one."""
    text = "\n".join(lines)
    marks: dict[str, int] = {}
    unfinished: list[tuple[int, int]] = []
    line = position = 0

    def finish(level: int, end: int) -> Iterator[Definition]:
        while unfinished and unfinished[-1][0] >= level:
            first = unfinished.pop()[1]
            title = lines[first].strip()[:100]
            yield Definition(first, first, end, title.lstrip("# "), title)

    for match in heading.finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        if mark := match["level"]:
            level = len(mark) if mark[0] == "#" else marks.setdefault(mark, len(marks) + 1)
            yield from finish(level, line)
            unfinished.append((level, line))
    yield from finish(0, len(lines))


_SQL_QUOTED = re.compile(
    r"(?is)--[^\n]*|/\*.*?\*/|(?P<body>\b(?:AS|DO)\s*(?:(?P<tag>\$\w*\$).*?(?P=tag)|'(?:[^']|'')*'))|'[^'\n]*'"
)
_SQL_CREATE = re.compile(
    r"(?im)^[ \t]*(?:CREATE|ALTER)\s[^;(]{0,200}?"
    r"\b(?:(?P<routine>FUNCTION|PROC|PROCEDURE|TRIGGER|EVENT|PACKAGE)"
    r"|TABLE|VIEW|INDEX|TYPE|DOMAIN|SEQUENCE|SCHEMA|AGGREGATE|RULE|POLICY)"
    r"\s+(?:(?:IF|NOT|EXISTS|ONLY|BODY|CONCURRENTLY)\s+)*(?P<name>[^\s(;]+)"
)
_SQL_MEMBER = re.compile(r"(?i)\s*(FUNCTION|PROCEDURE) +(\w+)")
_SQL_BATCH_END = r"^(?:GO|/)[ \t]*$|^DELIMITER\b|^(?:CREATE|ALTER) +(?!TEMP|TABLE +#)|\Z"


def _sql_definitions(lines: list[str]) -> Iterator[Definition]:
    """No grammar covers the dialects of SQL, but they agree on how a statement begins and ends."""
    # In `code`, comments and strings are spaces, and a routine's quoted body is NULs.
    code = _SQL_QUOTED.sub(
        lambda quoted: re.sub(".", "\0" if quoted["body"] else " ", quoted[0]), "\n".join(lines)
    )
    batch_end = re.compile(_SQL_BATCH_END, re.IGNORECASE | re.MULTILINE)
    line = position = end = 0
    while created := _SQL_CREATE.search(code, end):
        boundary = batch_end.search(code, created.end())
        assert boundary is not None
        batch = code[created.start() : boundary.start()].rstrip()
        statement = batch.partition(";")[0]
        if created["routine"] and "\0" not in statement:  # Its body may have semicolons of its own.
            ends = [match.end() for match in re.finditer(r"(?i)\bEND\b.*", batch)]
            if boundary[0].upper().startswith(("GO", "/", "DELIMITER")):
                statement = batch
            elif ends and re.search(r"(?i)\b(BEGIN|IS|AS)\b", statement):
                statement = batch[: ends[-1]]
        line, position = line + code.count("\n", position, created.start()), created.start()
        start, end = line, max(created.end(), position + len(statement))
        while start and lines[start - 1].startswith("--"):
            start -= 1
        title = " ".join(created[0].split())
        yield Definition(start, line, line + statement.count("\n") + 1, created["name"], title)
        if (created["routine"] or "").upper() == "PACKAGE":
            yield from _package_members(statement.split("\n"), line)


def _package_members(lines: list[str], offset: int) -> Iterator[Definition]:
    """A function or procedure of a PL/SQL package goes on until the next one, or the package's last line."""
    members = {n: found for n, text in enumerate(lines) if (found := _SQL_MEMBER.match(text))}
    for first, end in itertools.pairwise([*members, len(lines) - 1]):
        line, member = offset + first, members[first]
        yield Definition(line, line, max(offset + end, line + 1), member[2], member[0].strip())
