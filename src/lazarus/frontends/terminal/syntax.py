"""Colouring code, a line at a time."""

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name  # pyright: ignore[reportUnknownVariableType]
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound
from rich.text import Text

from lazarus.frontends.terminal.rows import styled

_LONGEST_LINE = 1000
"""Some lexers take quadratic time, so a longer line stays plain."""
_STYLES = (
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
            style = next((style for family, style in _STYLES if kind in family), None)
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
