"""Turns events into rows: finished ones for the scrollback, and live ones that are redrawn."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lazarus import commands, events
from lazarus.data.masking import mask
from lazarus.data.results import Edit
from lazarus.data.text import plain
from lazarus.frontends.terminal import cells, diffs, rows, typed
from lazarus.frontends.terminal.rows import ACCENT, duration, styled
from lazarus.frontends.wording import count, file_lines

if TYPE_CHECKING:
    from lazarus.frontends.terminal.markdown import MarkdownStream

_LONG_TURN = 10
"""Seconds after which the user may be looking elsewhere."""
_THINKING_ROWS = 4
_MESSAGE_LINES = 12
_OUTPUT_HELD = 4000
_RECENT_TURNS = 3
_RECENT_EVENTS = 12
_RESETS = {
    "handoff": "The model handed off to a fresh context.",
    "forced": "The context was full, and was reset.",
    "plateau": "There was no progress, so the model starts from a fresh context.",
    "overflow": "The context overflowed, and was shrunk.",
}


class Frame(NamedTuple):
    finished: list[str]
    live: list[str]
    bell: bool


class View:
    """Any thread may use it."""

    def __init__(
        self, width: int, *, verbose: bool = False, approving: Callable[[], bool] = lambda: False
    ) -> None:
        """While the user is `approving` cells, each one is shown whole."""
        self.width = width
        self.root = Path()
        self.call: events.CallStarted | None = None
        """The call that is on the screen and has not finished."""
        self.since = time.monotonic()
        self._activity = self._progress = ""
        self._progress_until = 0.0
        self._verbose = verbose
        self._approving = approving
        self._lock = threading.RLock()
        self._finished: list[str] = []
        self._bell = False
        self._turn_began = self.since
        self._stream: MarkdownStream | None = None
        self._thinking = self._streamed = False
        self._streamed_rows = 0
        self._latest_thinking: list[str] = []
        """Long thinking scrolls through these rows, which are shown live and never printed."""
        self._output = ""
        self._edits: list[Edit] = []
        """Those of the calls whose changes have not been shown yet."""

    def frame(self) -> Frame:
        """Take what has been finished since the last frame."""
        with self._lock:
            live = cells.live(self._output, self.width)
            if self._stream:
                live = self._latest_thinking + self._stream.tail()
                live = live[-_THINKING_ROWS:] if self._thinking else live
                if live and not self._streamed_rows:
                    live = ["", *live]
            frame = Frame(self._finished, live, self._bell)
            self._finished, self._bell = [], False
            return frame

    @property
    def activity(self) -> str:
        return self._progress if time.monotonic() < self._progress_until else self._activity

    def doing(self, activity: str) -> None:
        self._activity, self._progress_until, self.since = activity, 0, time.monotonic()

    def block(self, block: Sequence[str]) -> None:
        with self._lock:
            self._finished += ["", *block]

    def say(self, text: str, style: str = "") -> None:
        lines = plain(mask(text)).split("\n")
        self.block([row for line in lines for row in rows.wrap(styled(line, style), self.width)])

    def message(self, text: str) -> None:
        """What the user said."""
        lines = mask(text).strip().split("\n")
        texts = [styled(line, "bold") for line in (lines if self._verbose else lines[:_MESSAGE_LINES])]
        texts = texts if self._verbose else [rows.cut(text, 1000) for text in texts]
        if hidden := len(lines) - len(texts):
            texts.append(rows.more_lines(hidden))
        marks = [styled("› ", f"bold {ACCENT}"), *["  "] * len(texts)]
        self.block([row for n, text in enumerate(texts) for row in rows.wrap(text, self.width, marks[n])])

    def show(self, event: events.Event, patch: str | None = "") -> None:
        """`patch` goes with a `CallFinished`, and is what `Agent.cell_diff` gave."""
        with self._lock:
            match event:
                case events.CallFinished():
                    self._end_stream()
                    self._end_call(event, patch)
                case events.TextDelta() | events.ThinkingDelta():
                    self._feed(event.text, thinking=isinstance(event, events.ThinkingDelta))
                case events.Output():
                    self._output = (self._output + event.text)[-_OUTPUT_HELD:]
                case events.Progress():
                    # No event says that a cell has stopped waiting to start, so its progress expires.
                    lasts = 0.5 if self.call else math.inf
                    self._progress, self._progress_until = plain(event.text), time.monotonic() + lasts
                case _:
                    self._end_stream()
                    self._show(event)

    def show_recent(self, history: Iterable[events.Event]) -> None:
        """Show how a resumed session ended: the last events of its last turns."""
        turns: deque[tuple[str, deque[events.Event]]] = deque(maxlen=_RECENT_TURNS)
        total = 0
        for event in history:
            total += 1
            if isinstance(event, events.TurnStarted):
                turns.append((event.task, deque(maxlen=_RECENT_EVENTS)))
                continue
            if not turns:
                turns.append(("", deque(maxlen=_RECENT_EVENTS)))
            turns[-1][1].append(event)
        if total > sum(len(steps) + bool(task) for task, steps in turns):
            self.say("… only the latest steps are shown", "dim italic")
        for task, steps in turns:
            if task:
                self.message(task)
            while steps and isinstance(steps[0], events.CallFinished):
                steps.popleft()  # Its call has been left out.
            for event in steps:
                self.show(event)
        self.call, self._bell = None, False
        self.say("Resumed, with a fresh interpreter. revive() brings back its variables.", "dim")

    def _show(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted():
                self._turn_began = time.monotonic()
                self.message(event.task)
                self.doing("Working")
            case events.Steered():
                self.message(event.text)
            case events.RequestStarted():
                self._streamed = False
                self.doing("Waiting for the model")
            case events.Retrying():
                if event.attempt == 1 or self._streamed:
                    again = "The reply starts again." if self._streamed else "Retrying."
                    self.say(f"{event.reason.rstrip('.')}. {again}", "yellow")
                self._streamed = False
                self.doing(f"Retry {event.attempt}, with a pause of {duration(event.delay)}")
            case events.Replied():
                if not self._streamed:
                    self._feed(event.text, thinking=False)
                    self._end_stream()
                self._streamed = False
            case events.CallStarted():
                if event.tool == "user":
                    self.message(typed.from_work(commands.Cell(event.code)))
                else:
                    self.block(cells.call(event, self.width, whole=self._verbose or self._approving()))
                self.call = event
                self.doing("Running")
            case events.ApprovalRequested():
                self._bell |= time.monotonic() - self._turn_began >= _LONG_TURN
            case events.Answered():
                self.doing("Running")
            case events.ContextReset():
                self.say(f"{_RESETS[event.reason]} The interpreter is as it was.", "dim")
            case events.Notice():
                self.say(event.text, "yellow" if event.level == "warning" else "dim")
            case events.TurnFinished():
                self._end_turn(event)
            case _:
                pass

    def _end_call(self, event: events.CallFinished, patch: str | None) -> None:
        whole = self._verbose or bool(self.call and self.call.tool == "user")
        self._finished += cells.result(event, self.width, whole=whole)
        self._edits += event.report.edits if event.report else ()
        if patch is not None:
            changed, self._edits = diffs.read(patch, self._edits, self.root), []
            self._finished += diffs.draw(changed, self.width, whole=self._verbose, opener=cells.opener(event))
        self.call, self._output = None, ""
        self.doing("Working")

    def _feed(self, text: str, *, thinking: bool) -> None:
        from lazarus.frontends.terminal.markdown import MarkdownStream

        if self._stream is None or thinking != self._thinking:
            self._end_stream()
            self._stream = MarkdownStream(self.width, "dim italic" if thinking else "")
            self._activity = "Thinking" if thinking else "Writing"
            self._thinking, self._progress_until = thinking, 0
        self._streamed, self._stream.width = True, self.width
        self._add(self._stream.feed(text))

    def _add(self, done: list[str]) -> None:
        for row in done:
            if self._thinking and not self._verbose and not row:
                continue
            if not self._streamed_rows:
                self._finished.append("")
            self._streamed_rows += 1
            if self._thinking and not self._verbose and self._streamed_rows > _THINKING_ROWS:
                self._latest_thinking = [*self._latest_thinking, row][-_THINKING_ROWS:]
            else:
                self._finished.append(row)

    def _end_stream(self) -> None:
        if self._stream is None:
            return
        self._add(self._stream.finish())
        if len(self._latest_thinking) > 1:
            hidden = count(self._streamed_rows - _THINKING_ROWS, "more line")
            self._latest_thinking = [rows.paint(styled(f"… {hidden} of thinking", "dim italic"))]
        self._finished += self._latest_thinking
        self._stream, self._latest_thinking, self._streamed_rows = None, [], 0

    def _end_turn(self, event: events.TurnFinished) -> None:
        self.call, self._output, self._streamed = None, "", False
        if event.error:
            self.say(event.error, "yellow" if event.outcome in ("interrupted", "budget") else "red")
        long = event.seconds >= _LONG_TURN
        facts = [f"Worked for {duration(event.seconds)}"] if long else []
        if event.files:
            facts += [f"{count(len(event.files), 'file')} changed", "/diff", "/undo"]
        if facts:
            self.say(" · ".join(facts), "dim")
            self._finished += diffs.files(file_lines(event.files), self.width)
        self._bell |= long and event.outcome != "interrupted"
