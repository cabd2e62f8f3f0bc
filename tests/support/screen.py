"""The real program on a pseudo-terminal, and what a person would see of it."""

import contextlib
import os
import signal
import termios
import time

import pexpect
import pyte

from tests.support.driving import LAZARUS

ENTER, UP, DOWN, TAB, ESCAPE = "\r", "\x1b[A", "\x1b[B", "\t", "\x1b"


def ctrl(letter):
    return chr(ord(letter.upper()) - 64)


class _Screen(pyte.Screen):
    """With a scrollback. pyte knows no faint text, so that is kept as `blink`."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrollback, self.scrollback_text = [], []
        self.bells = 0

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
            self.scrollback_text.append(self.text(0))
        super().index()

    def select_graphic_rendition(self, *codes, **_):
        super().select_graphic_rendition(*(5 if code == 2 else code for code in codes))

    def bell(self, *_):
        self.bells += 1

    def row(self, y):
        return [self.buffer[y][x] for x in range(self.columns)]

    def text(self, y):
        line = self.buffer[y]
        used = min(max(line, default=-1) + 1, self.columns)
        return "".join(line[x].data for x in range(used)).rstrip()


class Terminal:
    def __init__(self, *arguments, columns=80, lines=24, command=LAZARUS, **environment):
        self.screen = _Screen(columns, lines)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "VISUAL")}
        self.process = pexpect.spawn(
            command[0],
            [*command[1:], *map(str, arguments)],
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | environment,
            dimensions=(lines, columns),
        )
        os.set_blocking(self.process.child_fd, False)

    @property
    def cells(self):
        """Every row, those that have scrolled off too."""
        return [*self.screen.scrollback, *(self.screen.row(y) for y in range(self.screen.lines))]

    @property
    def rows(self):
        return [*self.screen.scrollback_text, *map(self.screen.text, range(self.screen.lines))]

    @property
    def text(self):
        return "\n".join(self.rows).rstrip()

    @property
    def idle(self):
        """The real cursor is shown, in the input, only when nothing is running."""
        below = range(self.screen.cursor.y, self.screen.lines)
        return not self.screen.cursor.hidden and any("context " in self.screen.text(y) for y in below)

    @property
    def draft(self):
        """The first row of the input."""
        return [row for row in self.rows if row.startswith("›")][-1][2:]

    @property
    def is_sane(self):
        modes = termios.tcgetattr(self.process.child_fd)[3]
        pastes_marked = self.raw.rfind(b"\x1b[?2004h") > self.raw.rfind(b"\x1b[?2004l")
        cooked = modes & termios.ECHO and modes & termios.ICANON
        return bool(cooked) and not (pastes_marked or self.screen.cursor.hidden)

    def style_of(self, text):
        """The first cell of the last place where `text` is."""
        y = max(y for y, row in enumerate(self.rows) if text in row)
        return self.cells[y][self.rows[y].index(text)]

    def type(self, keys):
        data = keys.encode()
        while data:
            try:
                data = data[os.write(self.process.child_fd, data) :]
            except BlockingIOError:
                self._read(0.001)

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def enter(self, line, *expected):
        """Send a line. With `expected`, wait until those texts follow it and the work is over."""
        start = len(self.screen.scrollback) + self.screen.cursor.y
        self.type(line + ENTER)
        if expected:
            self.until(lambda: self.idle and all(text in "\n".join(self.rows[start:]) for text in expected))

    def see(self, *texts):
        self.until(lambda: all(text in self.text for text in texts))

    def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        # Only whole frames are judged.
        while self.raw.rfind(b"\x1b[?2026h") > self.raw.rfind(b"\x1b[?2026l") or not condition():
            assert time.monotonic() < deadline, f"timed out, with this on the screen:\n{self.text}"
            self._read(0.1)

    def resize(self, columns):
        self.screen.resize(self.screen.lines, columns)
        self.process.setwinsize(self.screen.lines, columns)

    def wait(self):
        """The exit status."""
        self.until(lambda: self.process.flag_eof)
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.isalive():
            self.process.kill(signal.SIGTERM)
            with contextlib.suppress(AssertionError, ValueError):
                self.until(lambda: not self.process.isalive(), 20)
        self.process.ptyproc.delayafterclose = 0
        self.process.close(force=True)

    def _read(self, timeout):
        try:
            data = self.process.read_nonblocking(1 << 20, timeout)
        except (pexpect.TIMEOUT, BlockingIOError):
            return
        except pexpect.EOF:
            time.sleep(0.01)
            return
        self.raw += data
        self._stream.feed(data)
