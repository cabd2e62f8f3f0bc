"""The model's text on the screen: Markdown that arrives in pieces, and the colours of code.

Drawing a reply again for each piece would take quadratic time. So blocks are recognised a line at a time, and
a row that has been given out is never drawn again. What is held back is bounded: the end of one line, or one
page of a table. The libraries here are slow to import, so other files import this one late.
"""

import functools
import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name  # pyright: ignore[reportUnknownVariableType]
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound
from rich import box
from rich.table import Table
from rich.text import Text

from lazarus.data.text import count
from lazarus.frontends.terminal import rows
from lazarus.frontends.terminal.rows import ACCENT, styled

_PROSE_HELD = 300
_CODE_HELD = 4000
_TABLE_PAGE = 100
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable(["entity", "image"])
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_RULE = re.compile(r" {0,3}([-*_=])( *\1){2,} *")
_OPENING = re.compile(r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?:(?P<mark>#{1,6}|[-*+]|\d{1,9}[.)]) +)?")
_TABLE_RULE = re.compile(r":?-+:?")
_OPERAND = r"[0-9A-Za-zÀ-ӿ)\]]"
"""This leaves out scripts that are written without spaces, where all emphasis starts inside a word."""
_PRODUCT = re.compile(rf"(?<={_OPERAND})\*(?:\*|(?P<single>[\w(]))?")
_STRONG = re.compile(rf"(?<!{_OPERAND})\*\*(?:.*?\*\*|(?P<open>))")
_THINKING_ROWS = 4
_LONGEST_LINE = 1000
"""Some lexers take quadratic time, so a longer line stays plain."""
_TOKEN_STYLES = (
    (Comment, "dim"),
    (Keyword, "magenta"),
    (Operator.Word, "magenta"),
    (String, "green"),
    (Number, "cyan"),
    (Name.Function, "blue"),
    (Name.Class, "blue"),
    (Name.Decorator, "blue"),
    (Name.Tag, "blue"),
    (Name.Builtin, "cyan"),
    (Generic.Inserted, "green"),
    (Generic.Deleted, "red"),
    (Generic.Subheading, "cyan"),
    (Generic.Heading, "bold"),
)


class MarkdownStream:
    """`feed` and `finish` return finished rows; `tail` is how the rest looks so far. `width` may change."""

    def __init__(self, width: int, style: str = "") -> None:
        self.width = width
        self._style = style
        self._line = ""
        self._begun: _Paragraph | None = None
        """The start of a line that is too long to hold."""
        self._fence: tuple[str, int, Highlighter] | None = None
        self._table: list[str] = []
        self._started = self._gap = False

    def feed(self, text: str) -> list[str]:
        done: list[str] = []
        for piece in re.findall(rf"\n|[^\n]{{1,{_PROSE_HELD}}}", text.replace("\r", "")):
            if piece == "\n":
                done += self._end_line()
                continue
            self._line += piece
            while len(self._line) > self._most_held():
                done += self._release()
        return done

    def tail(self) -> list[str]:
        if self._fence:
            code = self._code(self._line[-_PROSE_HELD:], whole=False)
            return rows.wrap(code, self.width) if self._line else []
        if self._table or self._in_table_row():
            lines = [*self._table[-4:], *filter(None, [self._line])]
            shown = [rows.paint(rows.cut(styled(line, "dim"), self.width)) for line in lines]
        elif self._begun or (self._line.strip() and not _FENCE.match(self._line)):
            paragraph, rest = (self._begun, self._line) if self._begun else self._open(self._line)
            shown = paragraph.peek(_closed(rest), self.width)
        else:
            return []
        return ["", *shown] if self._gap else shown

    def finish(self) -> list[str]:
        return (self._end_line() if self._line or self._begun else []) + self._end_table()

    def _in_table_row(self) -> bool:
        return not self._begun and self._line.lstrip(" ").startswith("|")

    def _most_held(self) -> int:
        return _CODE_HELD if self._fence or self._in_table_row() else _PROSE_HELD

    def _release(self) -> list[str]:
        """Give out the start of a long line."""
        if self._fence:
            start, self._line = self._line[:_CODE_HELD], self._line[_CODE_HELD:]
            return [rows.paint(self._code(start))]
        done = self._end_table()
        at = _break_in(self._line[:_PROSE_HELD])
        start, self._line = self._line[:at], self._line[at:]
        if not self._begun:
            self._begun, start = self._open(start)
        return done + self._spaced(self._begun.add(start, self.width, last=False))

    def _end_line(self) -> list[str]:
        in_table, line, begun = self._in_table_row(), self._line, self._begun
        self._line, self._begun = "", None
        if begun:
            return self._spaced(begun.add(line, self.width, last=True))
        if self._fence:
            marks, indent, _ = self._fence
            if re.fullmatch(f"{marks}+", line.strip()) and _indent(line) < indent + 4:
                self._fence = None
                return rows.wrap(styled(marks, "dim"), self.width)
            return [rows.paint(self._code(line))]  # Neither indented nor wrapped, so that it can be copied.
        if in_table:
            self._table.append(line)
            return self._end_table() if len(self._table) >= _TABLE_PAGE else []
        return self._end_table() + self._block(line)

    def _block(self, line: str) -> list[str]:
        if not line.strip():
            self._gap = self._started
            return []
        if fence := _FENCE.match(line):
            self._fence = fence[2], len(fence[1]), Highlighter(fence[3])
            return self._spaced(rows.wrap(styled(line.strip(), "dim"), self.width))
        if _RULE.fullmatch(line):
            return self._spaced([rows.paint(styled("─" * min(self.width, 40), "dim"))])
        paragraph, rest = self._open(line)
        return self._spaced(paragraph.add(rest, self.width, last=True))

    def _open(self, line: str) -> "tuple[_Paragraph, str]":
        line = line.expandtabs(4)
        opening = _OPENING.match(line)
        assert opening  # Each part of it is optional.
        mark, style = opening["mark"] or "", self._style
        if mark.startswith("#"):
            style += " bold underline" if mark == "#" else " bold"
            mark = ""
        elif mark:
            mark = "• " if mark in "-*+" else f"{mark} "
        margin = ("│ " * opening["quote"].count(">") + opening["indent"])[: self.width // 2]
        first = styled(margin, "dim") + styled(mark, self._style or ACCENT)
        return _Paragraph(first, styled(margin + " " * len(mark), "dim"), style), line[opening.end() :]

    def _code(self, line: str, *, whole: bool = True) -> Text:
        assert self._fence
        _, indent, highlighter = self._fence
        line = line[min(indent, _indent(line)) :]
        return styled(line, self._style) if self._style else highlighter.line(line, whole=whole)

    def _end_table(self) -> list[str]:
        lines, self._table = self._table, []
        return self._spaced(_table(lines, self.width, self._style)) if lines else []

    def _spaced(self, done: list[str]) -> list[str]:
        """A blank line is held until a row follows it, so that none comes first, last or twice."""
        if not done:
            return []
        gap, self._gap, self._started = self._gap, False, True
        return ["", *done] if gap else done


class _Paragraph:
    """One line of prose, of any length. It holds only its last row, which more words may yet join."""

    def __init__(self, first: Text, rest: Text, style: str) -> None:
        self._first, self._rest, self._style = first, rest, style
        self._held = Text()

    def peek(self, source: str, width: int) -> list[str]:
        return rows.wrap(self._held + _inline(source, self._style), width, self._first, self._rest)

    def add(self, source: str, width: int, *, last: bool) -> list[str]:
        parts = rows.split(self._held + _inline(source, self._style), width - len(self._first))
        self._held = Text() if last else parts.pop()
        done = [rows.paint(self._rest if n else self._first, part) for n, part in enumerate(parts)]
        self._first = self._rest if done else self._first
        return done


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark's rule, except that an asterisk inside a word, as in 2*3*4, starts no emphasis."""
    product, known = _PRODUCT.match(state.src, state.pos), len(state.delimiters)
    found = emphasis.tokenize(state, silent)
    if product:
        for delimiter in state.delimiters[known:]:
            delimiter.open = False
            delimiter.close &= not (product["single"] and product["single"].isascii())
    return found


_PARSER.inline.ruler.at("emphasis", _emphasis)


def _inline(source: str, style: str) -> Text:
    text, styles, link, link_start = Text(), [style], "", 0
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # Far more often a Python name than emphasis.
            text += styled("__", " ".join(styles))
        elif token.nesting == 1:
            styles.append(_INLINE_STYLES.get(token.tag, ""))
            if token.tag == "a":
                link, link_start = str(token.attrs["href"]), len(text)
        elif token.nesting == -1:
            styles.pop()
            if token.tag == "a" and text.plain[link_start:] != link:
                text.append(styled(f" ({link})", "dim"))
        else:
            colour = ACCENT if token.type == "code_inline" and "dim" not in style else ""
            text.append(styled(token.content, " ".join([*styles, colour]).strip()))
    return text


def _break_in(source: str) -> int:
    """The last space that is outside every span, or else the last space."""
    spaces = [match.start() for match in re.finditer(r"(?<=\S) ", source)][::-1]
    for at in spaces[:30]:
        start = source[:at]
        paired = start.count("[") == start.count("]") and not start.count("~~") % 2
        if paired and _closed(start) == start and not re.sub(r"`[^`]*`|\*\*", "", start).count("*") % 2:
            return at
    return spaces[0] if spaces else len(source)


def _closed(source: str) -> str:
    """Close the spans that are still open, so that they have their style while they arrive."""
    if source.count("`") % 2:
        source = source[:-1] if source.endswith("`") else source + "`"
    if any(span["open"] is not None for span in _STRONG.finditer(re.sub("`[^`]*`", "`", source))):
        source = source[:-2] if source.endswith("**") else source.rstrip(" *") + "**"
    return source


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _table(lines: list[str], width: int, style: str) -> list[str]:
    split = [re.split(r"(?<!\\)\|", re.sub(r"^\||(?<!\\)\|$", "", line.strip())) for line in lines]
    cells = [[cell.strip().replace("\\|", "|") for cell in row] for row in split]
    headed = len(cells) > 1 and all(_TABLE_RULE.fullmatch(cell) for cell in cells[1])
    columns = max(map(len, cells))
    if not (headed or len(lines) > 1) or columns * 8 > width:  # No table after all, or no room for one.
        return [row for line in lines for row in rows.wrap(_inline(line, style), width)]
    head, rule, *body = cells if headed else [[], [], *cells]
    table = Table(
        box=box.SIMPLE_HEAD, show_header=headed, show_edge=False, pad_edge=False, border_style="dim"
    )
    table.padding = (0, 1, 0, 0)
    for n in range(columns):
        title = head[n] if n < len(head) else ""
        right = n < len(rule) and re.fullmatch("-+:", rule[n])
        table.add_column(_inline(title, style), justify="right" if right else "left", overflow="fold")
    for row in body:
        table.add_row(*(_inline(cell, style) for cell in row))
    return rows.draw(table, width)


class ReplyStream:
    """A reply or its thinking. Long thinking scrolls through a few live rows, and only its start is kept."""

    def __init__(self, width: int, *, thinking: bool, verbose: bool) -> None:
        self.thinking = thinking
        self.rows: list[str] = []
        """All that is finished, printed or not."""
        self._stream = MarkdownStream(width, "dim italic" if thinking else "")
        self._short = thinking and not verbose

    def live(self) -> list[str]:
        live = (self.rows[_THINKING_ROWS:][-_THINKING_ROWS:] if self._short else []) + self._stream.tail()
        live = live[-_THINKING_ROWS:] if self.thinking else live
        return ["", *live] if live and not self.rows else live

    def feed(self, text: str, width: int) -> list[str]:
        """The rows to print."""
        self._stream.width = width
        return self._add(self._stream.feed(text))

    def finish(self) -> list[str]:
        done = self._add(self._stream.finish())
        hidden = self.rows[_THINKING_ROWS:] if self._short else []
        if len(hidden) > 1:
            hidden = [rows.paint(rows.left_out(f"{count(len(hidden), 'more line')} of thinking", "Ctrl-O"))]
        return done + hidden

    def _add(self, new: list[str]) -> list[str]:
        before = len(self.rows)
        self.rows += filter(None, new) if self._short else new
        shown = self.rows[before:_THINKING_ROWS] if self._short else new
        return ["", *shown] if shown and not before else shown


class Highlighter:
    """To colour a string or comment of many lines, it remembers only the line that opened it."""

    def __init__(self, language: str) -> None:
        self._lexer = _lexer(language.lower())
        self._opener = ""

    def line(self, line: str, *, whole: bool = True) -> Text:
        text = styled(line)
        if self._lexer is None or len(text) > _LONGEST_LINE:
            return text
        skip, still_open = len(self._opener), False
        for start, kind, value in self._lexer.get_tokens_unprocessed(f"{self._opener}{text.plain}\n"):
            style = next((style for family, style in _TOKEN_STYLES if kind in family), None)
            if style and start + len(value) > skip:
                text.stylize(style, max(0, start - skip), start + len(value) - skip)
            still_open = kind in String or kind in Comment.Multiline
        if whole:
            self._opener = (self._opener or f"{text.plain}\n") if still_open else ""
        return text


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None
