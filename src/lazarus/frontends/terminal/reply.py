"""The model's reply or its thinking, while it streams."""

from lazarus.data.text import count
from lazarus.frontends.terminal import rows
from lazarus.frontends.terminal.markdown import MarkdownStream

_THINKING_ROWS = 4


class Reply:
    """Long thinking scrolls through a few live rows, and only its start is printed."""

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
