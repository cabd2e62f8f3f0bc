"""Styled text as rows for the screen: strings whose only escape sequences are our own styles.

Styles name the terminal's basic colours and no background, so they suit any theme.
"""

import io
from collections.abc import Sequence

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text

from lazarus.data.text import count, visible

ACCENT = "cyan"
MOST = 5000
"""The most lines that are shown of anything, even whole."""
_MESSAGE_LINES = 12
_CONSOLE = Console(file=io.StringIO(), markup=False, emoji=False, highlight=False, legacy_windows=False)


def styled(text: str, style: str = "") -> Text:
    """Text from any source, with its control characters spelled out so that they do nothing."""
    return Text.assemble((visible(text).expandtabs(4), style))


def paint(*parts: Text | str) -> str:
    return _join(list(Text.assemble(*parts).render(_CONSOLE)))


def split(text: Text, width: int) -> list[Text]:
    rows = list(text.wrap(_CONSOLE, max(width, 4), overflow="fold"))
    for row in rows:
        row.rstrip()
    return rows


def wrap(text: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> list[str]:
    """`first` opens the first row and `rest`, which is as wide, opens the others."""
    rest = " " * len(first) if rest is None else rest
    return [paint(rest if n else first, row) for n, row in enumerate(split(text, width - len(first)))]


def cut(text: Text, width: int) -> Text:
    text = text[: 2 * width] if len(text) > 2 * width else text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def beside(gutter: Text, texts: Sequence[Text], width: int, *, whole: bool) -> list[str]:
    """A row that continues a line is marked, so that it cannot pass for a line of its own."""
    done: list[str] = []
    room, blank = width - len(gutter), styled(" " * len(gutter)) if gutter.plain[0] == " " else gutter
    for text in texts:
        text = text if whole else cut(text, max(room, 110))
        first, *rest = [text] if text.cell_len <= room else split(text, room - 2)
        done += [paint(gutter, first), *(paint(blank, styled("↪ ", "dim"), row) for row in rest)]
    return done


def draw(renderable: RenderableType, width: int) -> list[str]:
    lines = _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(width), pad=False)
    return [_join(line).rstrip() for line in lines]


def left_out(what: str, opener: str = "") -> Text:
    """`opener` is the key or command that shows it."""
    return styled(f"… {what} · {opener}" if opener else f"… {what}", "dim italic")


def more_lines(hidden: int, opener: str = "") -> Text:
    return left_out(count(hidden, "more line"), opener)


def table(items: Sequence[tuple[str, str]], width: int) -> list[str]:
    """Names, each with its text beside it, or below it where the name is too long for that."""
    column = min(max(len(name) for name, _ in items) + 2, width // 3)
    done: list[str] = []
    for name, text in items:
        fits = len(name) < column
        if not fits:
            done += wrap(styled(name, ACCENT), width)
        done += wrap(styled(text), width, styled((name if fits else "").ljust(column), ACCENT))
    return done


def message(text: str, width: int, *, whole: bool) -> list[str]:
    """What the user said."""
    lines = text.strip().split("\n")
    texts = [styled(line, "bold") for line in lines[: MOST if whole else _MESSAGE_LINES]]
    texts = texts if whole else [cut(line, 1000) for line in texts]
    if hidden := len(lines) - len(texts):
        texts.append(more_lines(hidden, "" if whole else "Ctrl-O"))
    marks = [styled("› ", f"bold {ACCENT}"), *["  "] * len(texts)]
    return [row for n, line in enumerate(texts) for row in wrap(line, width, marks[n])]


def _join(segments: list[Segment]) -> str:
    return "".join(
        style.render(text, color_system=ColorSystem.STANDARD) if style else text
        for text, style, _ in Segment.simplify(segments)
    )
