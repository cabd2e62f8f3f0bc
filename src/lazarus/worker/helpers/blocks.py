"""Where the definitions and blocks of a file begin and end, in any language that is indented as usual."""
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

import contextlib
import os
import re
from typing import Any

_INSIDE_A_STRING = 1_000_000
"""The indentation given to the later lines of a string, which belong to the block wherever they begin."""
_LONGEST_LEXED = 1 << 20
_NEIGHBOURS = 3
_SHORT_BLOCK = 16
_CLOSES = re.compile(r"[)\]}]|</|/?>|(end\w*|fi|done|esac)\b(?!\s*[=(.:])")
_GOES_ON = re.compile(r"\{$|(else|elif|elsif|elseif|except|finally|catch|rescue|ensure|when|where|then|do)\b")
_DECORATOR = re.compile(r"(\s*)(@|#\[|\[[A-Z].*\]$|template ?<)")
_LABEL = re.compile(r"(\w+|case .*):$")
_NAMED = re.compile(
    r"([\w()]+ +)*?(def|defp|class|function\*?|fn|func|fun|sub|struct|enum|union|trait|impl|interface|module"
    r"|defmodule|mod|namespace|object|record|protocol|extension|type)( +[\w(]|<)"
)
_STATEMENT = re.compile(r"@|(if|for|foreach|while|switch|try|match|return|with|from|import)\b")
_HEADINGS = {
    (".md", ".markdown", ".mdx"): re.compile(r"(?ms)^ *(```|~~~).*?^ *\1|^(?P<level>#+) "),
    (".rst",): re.compile(r"(?m)^\S.*\n(?P<level>[-=~^*#])(?P=level){2,}$"),
    (".toml", ".ini", ".cfg"): re.compile(r"(?m)^(?P<level>\[)"),
}


class Blocks:
    """Lines are counted from 0, and a block's end is the line after its last."""

    def __init__(self, path: str, lines: list[str]) -> None:
        self._lines = lines
        self._headings = _headings(path, "\n".join(lines))
        self._code: list[str] = []
        self._indents: list[int | None] = []
        for line in lines if self._headings else _without_comments_and_strings(path, lines):
            self._code.append(line.strip())
            indent = len(line.expandtabs()) - len(line.expandtabs().lstrip())
            self._indents.append(_INSIDE_A_STRING if line[:1] == "\0" else indent if line.strip() else None)

    def around(self, line: int) -> tuple[int, int]:
        """The block that begins at `line`, with the comments and decorators above it."""
        if line in self._headings:
            later = (n for n, level in self._headings.items() if n > line and level <= self._headings[line])
            return line, next(later, len(self._lines))
        start, indent = line, self._indents[line]
        for above in range(line - 1, -1, -1):
            code, other = self._code[above], self._indents[above]
            if indent is None or not self._lines[above].strip():
                break
            decorator = _DECORATOR.match(self._lines[above].expandtabs())
            if (other is None and above == start - 1) or (decorator and len(decorator[1]) == indent):
                start = above
            elif other is not None and other <= indent and not _CLOSES.match(code):
                break
        return start, self._end(line)

    def neighbourhood(self, line: int) -> tuple[int, int]:
        """A plain line with a few on each side. A short call or block that would be cut is kept whole."""
        indent = self._indents[line] or 0
        for above in reversed(range(max(0, line - _SHORT_BLOCK), line)):
            if (other := self._indents[above]) is not None and other < indent:
                if self._code[above].endswith(("(", "[")) and self._end(above) - above <= _SHORT_BLOCK:
                    return above, self._end(above)
                break
        ends = map(self._end, range(line, min(line + _NEIGHBOURS + 1, len(self._lines))))
        return line - _NEIGHBOURS, max(end for end in ends if end - line <= _SHORT_BLOCK)

    def _end(self, line: int) -> int:
        if (indent := self._indents[line]) is None or indent == _INSIDE_A_STRING:
            return line + 1
        last = head = line  # `head` is the latest line of the block that is not indented further.
        for number in range(line + 1, len(self._code)):
            code, other = self._code[number], self._indents[number]
            if other is None:
                continue
            if other <= indent:
                opened = self._code[head]
                if opened.endswith("{") and _LABEL.match(code):
                    continue
                is_item = self._code[line].endswith(":") and code.startswith("- ")
                is_decorated = opened.startswith("@") or (self._code[line][0] == "@" and opened == ")")
                if other < indent or not (
                    _CLOSES.match(code) or _GOES_ON.match(code) or is_item or is_decorated
                ):
                    break
                head = number
            elif code.endswith("{") and self._code[head].endswith((",", "(")):
                head = number  # The end of a signature of several lines.
            last = number
        return last + 1

    def is_definition(self, line: int) -> bool:
        if self._headings:
            return line in self._headings
        code, indent = self._code[line][:200], self._indents[line]
        if indent in (None, _INSIDE_A_STRING) or any(p.match(code) for p in (_CLOSES, _GOES_ON, _STATEMENT)):
            return False
        if _NAMED.match(code):
            return True
        end = self._end(line)
        has_body = "(" in code and any(head.endswith("{") for head in self._code[line : min(end, line + 4)])
        return end > line + 1 and (indent == 0 or has_body)

    def depth(self, line: int) -> int:
        return self._headings.get(line, self._indents[line] or 0)

    def enclosing(self, line: int) -> int | None:
        """The first line of the innermost definition or section that holds `line`."""
        if self._headings:
            above = (n for n in reversed(self._headings) if n < line)
            return next((n for n in above if self.around(n)[1] > line), None)
        depth = self._indents[line]
        depth = len(self._lines[line]) - len(self._lines[line].lstrip()) if depth is None else depth
        while depth > 0 and (line := line - 1) >= 0:
            indent, code = self._indents[line], self._code[line]
            if indent is not None and indent < depth and not _CLOSES.match(code) and code != "{":
                if self.is_definition(line):
                    return line
                depth = indent
        return None


def _headings(path: str, text: str) -> dict[int, int]:
    """The level of each heading of a document, by its line."""
    pattern = next((p for suffixes, p in _HEADINGS.items() if path.lower().endswith(suffixes)), None)
    headings: dict[int, int] = {}
    marks: dict[str, int] = {}
    line = position = 0
    for match in pattern.finditer(text) if pattern else ():
        line, position = line + text.count("\n", position, match.start()), match.start()
        if mark := match["level"]:
            headings[line] = len(mark) if mark[0] == "#" else marks.setdefault(mark, len(marks) + 1)
    return headings


def _without_comments_and_strings(path: str, lines: list[str]) -> list[str]:
    """Comments become spaces, and strings quotes. A line that begins inside a string begins with a NUL."""
    from pygments import lexers, token, util  # IPython depends on it, so every worker has it.

    text = "\n".join(lines).replace("\r", " ") + "\n"
    if path.endswith((".js", ".jsx", ".tsx")):  # In JSX, the apostrophe of "don't" opens no string.
        text = re.sub(r"(?<=\w)'(?=\w)", " ", text)
    with contextlib.suppress(util.ClassNotFound):
        lexer: Any = lexers.get_lexer_for_filename(os.path.basename(path), stripnl=False)
        parts: list[str] = []
        for kind, value in lexer.get_tokens(text) if len(text) < _LONGEST_LEXED else ():
            if kind in token.Comment:
                value = re.sub(r".", " ", value)
            elif kind in token.String:
                value = re.sub(r"\S", '"', value).replace("\n", "\n\0")
            parts.append(value)
        if len(masked := "".join(parts).split("\n")[:-1]) == len(lines):
            return masked
    return lines
