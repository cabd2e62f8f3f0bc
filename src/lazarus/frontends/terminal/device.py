"""The terminal itself: prompt_toolkit's input and output, fitted to rows that scroll by above the prompt."""

import base64
import bisect
import contextlib
import os
import re
import select
import sys
import time
from collections.abc import Sequence

from prompt_toolkit.application import get_app
from prompt_toolkit.data_structures import Point, Size
from prompt_toolkit.filters import Filter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import AnyContainer, HSplit, VerticalAlign, processors
from prompt_toolkit.layout.mouse_handlers import MouseHandlers
from prompt_toolkit.layout.screen import Char, Screen, WritePosition
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import get_cwidth, is_dumb_terminal

from lazarus.data.text import one_line, plain

# Shift-Enter, on the terminals that tell it from Enter.
ANSI_SEQUENCES["\x1b[13;2u"] = ANSI_SEQUENCES["\x1b[27;2;13~"] = Keys.ControlJ
MARGIN = "  "
_STYLE = re.compile(r"\x1b\[([\d;]*)m")
_CONTROL_KEY = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_BURST = 256
"""So many characters at once were pasted, not typed."""
_BURST_PAUSE = 0.02


class Keyboard(Vt100Input):
    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self._last_key = 0.0

    def read_keys(self) -> list[KeyPress]:
        """A burst is read as one, so that a paste is parsed once and its line ends can be told from Enter."""
        chunks = [self.stdin_reader.read(1 << 16)]
        timeout = _BURST_PAUSE if len(chunks[0]) >= _BURST else 0
        while not self.closed and self._has_input(timeout):
            timeout = _BURST_PAUSE
            chunks.append(self.stdin_reader.read(1 << 16))
            if not chunks[-1]:
                break
        self._last_key = time.monotonic()
        text = "".join(chunks)
        in_paste = self.vt100_parser._in_bracketed_paste  # pyright: ignore[reportPrivateUsage]
        if len(text) >= _BURST and not in_paste and not _CONTROL_KEY.search(text):
            pasted = text[:-1] if text[-1] in "\r\n" else text  # Add the marks of a bracketed paste.
            text = f"\x1b[200~{pasted}\x1b[201~{text[len(pasted) :]}"
        self.vt100_parser.feed(text)
        return super().read_keys()

    def quiet_for(self, seconds: float) -> bool:
        return time.monotonic() - self._last_key >= seconds and not self._has_input(0)

    def _has_input(self, timeout: float) -> bool:
        return bool(select.select([self.fileno()], [], [], timeout)[0])


class Display(Vt100_Output):
    """On a dumb terminal, prompt_toolkit's drawing is dropped, and `draw_line` stands in for it."""

    def __init__(self) -> None:
        self.dumb = is_dumb_terminal()
        self.rows_above_cursor: list[int] = []
        """The width of each row of the prompt, down to the cursor."""
        self._coloured = not os.environ.get("NO_COLOR")
        self._in_frame = False
        self._line = self._title = ""
        depth = ColorDepth.DEPTH_4_BIT if self._coloured else ColorDepth.DEPTH_1_BIT
        super().__init__(sys.stdout, _size, os.environ.get("TERM"), depth, enable_cpr=False)

    def begin_frame(self) -> None:
        """Until `end_frame` nothing is sent, and then it is shown at once, with no flicker."""
        self._in_frame = True
        self.write_raw("\x1b[?2026h")

    def end_frame(self) -> None:
        self._in_frame = False
        self.write_raw("\x1b[?2026l")
        self.flush()

    def print_rows(self, rows: Sequence[str]) -> None:
        text = "".join(f"{row}\n" for row in rows)
        if self.dumb:
            self.draw_line("")
            super().write_raw(plain(text))
        else:
            self.write_raw(text if self._coloured else _STYLE.sub(_without_colour, text))

    def show_title(self, title: str) -> None:
        """With an empty title, the window gets back the one that it had."""
        if title == self._title:
            return
        if not self._title:
            self.write_raw("\x1b[22;2t")
        self.write_raw(f"\x1b]2;{one_line(title, 100)}\a")
        if not title:
            self.write_raw("\x1b[23;2t")
        self._title = title

    def copy(self, text: str) -> None:
        self.write_raw(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a")

    def draw_line(self, line: str) -> None:
        if line.startswith(self._line):
            super().write_raw(line[len(self._line) :])
        else:
            super().write_raw(f"\r{' ' * get_cwidth(self._line)}\r{line}")
        self._line = line

    def allow_for_reflow(self) -> None:
        """After a resize: go up by the rows that the terminal has added in rewrapping a draft."""
        widths, self.rows_above_cursor = self.rows_above_cursor, []
        if "XTERM_VERSION" not in os.environ:  # Of the terminals in common use, xterm alone does not rewrap.
            self.cursor_up(sum(max(0, width - 1) // self.get_size().columns for width in widths))

    def write(self, data: str) -> None:
        if not self.dumb:
            super().write(data)

    def write_raw(self, data: str) -> None:
        if not self.dumb:
            super().write_raw(data)

    def bell(self) -> None:
        super().write_raw("\a")

    def erase_down(self) -> None:
        # Asked to erase from its top left corner, tmux first copies the screen to the scrollback.
        self.write_raw("\r\x1b[K\x1b[C\x1b[J\r")

    def disable_bracketed_paste(self) -> None:
        if not self._in_frame:  # A paste that came during a redraw would arrive unmarked.
            super().disable_bracketed_paste()

    def flush(self) -> None:
        if self._in_frame:
            return
        try:
            super().flush()
        except OSError:  # The terminal is gone. Python's own last flush must not fail too.
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class Region(HSplit):
    """All that is drawn below the scrollback.

    A resize rewraps its rows, so the distance from the cursor to its top is lost. While it is `changing`,
    the real cursor is therefore hidden in its first row, and the cursor that the user sees is painted.
    """

    def __init__(self, children: Sequence[AnyContainer], display: Display, changing: Filter) -> None:
        super().__init__(children, align=VerticalAlign.TOP)
        self._display = display
        self._changing = changing

    def write_to_screen(
        self,
        screen: Screen,
        mouse_handlers: MouseHandlers,
        write_position: WritePosition,
        parent_style: str,
        erase_bg: bool,
        z_index: int | None,
    ) -> None:
        super().write_to_screen(screen, mouse_handlers, write_position, parent_style, erase_bg, z_index)
        window = get_app().layout.current_window
        x, y = screen.get_cursor_position(window)
        if self._changing():
            screen.data_buffer[y][x] = Char(screen.data_buffer[y][x].char, "reverse")
            screen.set_cursor_position(window, Point(0, 0))
            screen.show_cursor = False
            x = y = 0
        filled = (
            [at for at, cell in screen.data_buffer[row].items() if cell.char != " "] for row in range(y)
        )
        self._display.rows_above_cursor = [*(max(row, default=0) + 1 for row in filled), x + 1]


class WordWrap(processors.Processor):
    """prompt_toolkit breaks a line at any character. This pads a row whose last word would be broken."""

    def apply_transformation(
        self, transformation_input: processors.TransformationInput
    ) -> processors.Transformation:
        room = max(transformation_input.width - len(MARGIN), 2)
        source = explode_text_fragments(transformation_input.fragments)
        shown: StyleAndTextTuples = []
        places: list[int] = []
        column = 0
        for word in re.finditer(r"[!-~¡-ӿ]+ ?|.", "".join(part[1] for part in source), re.DOTALL):
            if len(word[0]) > 1 and room - column < get_cwidth(word[0]) <= room:
                shown += [("", " ")] * (room - column)
                column = 0
            for part in source[word.start() : word.end()]:
                places.append(len(shown))
                shown.append(part)
                width = get_cwidth(part[1])
                column = width if column + width > room else column + width
        places.append(len(shown))
        return processors.Transformation(
            shown, lambda at: places[min(at, len(source))], lambda at: bisect.bisect_left(places, at)
        )


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        columns = rows = 0
    return Size(rows or 24, columns or 80)


def _without_colour(style: re.Match[str]) -> str:
    kept = [code for code in style[1].split(";") if len(code) < 2]
    return f"\x1b[{';'.join(kept)}m" if kept else ""
