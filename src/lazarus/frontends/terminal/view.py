"""Turns events into rows: finished ones for the scrollback, and live ones that are redrawn."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lazarus import commands, events
from lazarus.data.clock import duration
from lazarus.data.diff import Diff
from lazarus.data.masking import mask
from lazarus.data.text import count, one_line, plain
from lazarus.frontends import attachments
from lazarus.frontends.terminal import call_rows, diff_rows, goals, rows, typed
from lazarus.frontends.terminal.rows import styled
from lazarus.frontends.wording import file_lines

if TYPE_CHECKING:
    from lazarus.frontends.terminal.markdown import ReplyStream

_LONG_TURN = 10
"""Seconds after which the user may be looking elsewhere."""
_REMEMBERED = 50
_OUTPUT_HELD = 4000
_RECENT_TURNS = 3
_RECENT_EVENTS = 12
_RESETS = {
    "handoff": "The model handed off to a fresh context.",
    "forced": "The context was full, and was reset.",
    "plateau": "There was no progress, so the model starts from a fresh context.",
    "review": "The model reviews its work in a fresh context.",
    "overflow": "The context overflowed, and was shrunk.",
}
_NO_DIFF = Diff()
_Draw = Callable[[], list[str]]


class Frame(NamedTuple):
    finished: list[str]
    live: list[str]
    bell: bool
    to_copy: str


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
        self.changes: deque[tuple[int, list[diff_rows.FileDiff]]] = deque(maxlen=_REMEMBERED)
        """What the latest jobs changed."""
        self.last_reply = self.to_copy = self.outcome = ""
        self.waiting_until = 0.0
        """The Unix time at which the provider is tried again."""
        self.since = time.monotonic()
        self._activity = self._progress = ""
        self._progress_until = 0.0
        self._verbose = verbose
        self._approving = approving
        self._lock = threading.RLock()
        self._finished: list[str] = []
        self._bell = False
        self._turn_began = self.since
        self._reply: ReplyStream | None = None
        self._streamed = False
        self._draft = ""
        """The end of the cell that the model is writing."""
        self._waited_for = ""
        self._shortened: deque[_Draw] = deque(maxlen=_REMEMBERED)
        self._whole_call: _Draw = list
        self._output = ""
        self._unshown: list[events.CallFinished] = []
        """The calls whose changes have not been shown yet."""
        self._measured: list[str] = []
        """The running cell's measurements, which are printed after its output."""

    def begin(self, root: Path) -> None:
        """Forget what belonged to another session."""
        self.root, self.last_reply, self.outcome = root, "", ""
        self.changes.clear()

    def frame(self) -> Frame:
        """Take what has been finished since the last frame."""
        with self._lock:
            live = call_rows.live(self._output, self.width) + self._measured[-3:]
            live += self._reply.live() if self._reply else call_rows.draft(self._draft, self.width)
            frame = Frame(self._finished, live, self._bell, self.to_copy)
            self._finished, self._bell, self.to_copy = [], False, ""
            return frame

    @property
    def activity(self) -> str:
        return self._progress if time.monotonic() < self._progress_until else self._activity

    def doing(self, activity: str) -> None:
        self._activity, self._progress_until, self.since = activity, 0, time.monotonic()
        self.waiting_until = 0

    def block(self, block: Sequence[str]) -> None:
        with self._lock:
            self._finished += ["", *block]

    def block_apart(self, block: Sequence[str]) -> None:
        """A block that may come in the middle of a call or a reply, and must not look like a part of it."""
        self.block([*block, ""] if self.call or self._reply else block)

    def say(self, text: str, style: str = "dim") -> None:
        lines = plain(mask(text)).split("\n")
        self.block([row for line in lines for row in rows.wrap(styled(line, style), self.width)])

    def table(self, items: Sequence[tuple[str, str]]) -> None:
        self.block(rows.table(items, self.width))

    def message(self, text: str) -> None:
        """What the user said."""
        text = mask(text)
        short = rows.message(
            text if self._verbose else attachments.folded(text), self.width, whole=self._verbose
        )
        with self._lock:
            self._add(["", *short], lambda: rows.message(text, self.width, whole=True))

    def aside(self, question: str, answer: str) -> None:
        """The answer to a /btw. It repeats the question, as much may have been printed since."""
        from lazarus.frontends.terminal.markdown import MarkdownStream

        stream, gutter = MarkdownStream(self.width - 2), rows.paint(styled("┆ ", "magenta"))
        heading = rows.cut(styled(f"btw: {one_line(mask(question), self.width)}", "magenta"), self.width - 2)
        drawn = [rows.paint(heading), *stream.feed(answer), *stream.finish()]
        self.block_apart([gutter + row for row in drawn])

    def show(self, event: events.Event, diff: Diff | None = _NO_DIFF) -> None:
        """`diff` goes with a `CallFinished`, and is what `Agent.cell_changes` gave."""
        with self._lock:
            match event:
                case events.CallFinished():
                    self._end_stream()
                    self._end_call(event, diff)
                case events.TextDelta() | events.ThinkingDelta():
                    self._feed(event.text, thinking=isinstance(event, events.ThinkingDelta))
                case events.CallDelta():
                    code = self._draft + event.code
                    self._end_stream()
                    self._draft, self._activity = code[-_OUTPUT_HELD:], "Writing a cell"
                case events.Output():
                    self._output = (self._output + event.text)[-_OUTPUT_HELD:]
                case events.Progress():
                    # No event says that a cell has stopped waiting to start, so its progress expires.
                    lasts = 0.5 if self.call else math.inf
                    self._progress, self._progress_until = plain(event.text), time.monotonic() + lasts
                case _:
                    self._end_stream()
                    self._show(event)

    def open_shortened(self) -> None:
        """Show whole the latest thing that was shortened, and the next time the one before it."""
        with self._lock:
            if self._shortened:
                self.block(self._shortened.pop()())
            else:
                self.say("Nothing more was shortened. /show N shows any job.")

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
                self.doing(f"Retry {event.attempt}, with a pause of {duration(math.ceil(event.delay))}")
            case events.Replied():
                if not self._streamed:
                    self._feed(event.text, thinking=False)
                    self._end_stream()
                self._streamed, self._waited_for = False, ""
                self.last_reply = event.text if event.text.strip() else self.last_reply
            case events.CallStarted():
                self._start_call(event)
            case events.Waiting():
                if event.reason != self._waited_for:
                    self.say(f"Waiting. {event.reason}", "yellow")
                self.waiting_until, self._waited_for, self._streamed = event.until, event.reason, False
            case events.Measured():
                drawn = ["", *goals.measurement(event, self.last_reply, self.width)]
                (self._measured if self.call else self._finished).extend(drawn)
            case events.ApprovalRequested():
                self._bell |= time.monotonic() - self._turn_began >= _LONG_TURN
            case events.Asked():
                self.say(f"The model asks: {event.text}", "bold yellow")
                self.say(
                    f"Your next message is the answer. After {duration(event.seconds)} it decides alone."
                )
                self._bell = True
                self.doing("Waiting for your answer")
            case events.Answered():
                self.doing("Running")
            case events.ContextReset():
                self.say(f"{_RESETS[event.reason]} The interpreter is as it was.")
            case events.Notice():
                self.say(event.text, "yellow" if event.level == "warning" else "dim")
            case events.TurnFinished():
                self._end_turn(event)
            case _:
                pass

    def _add(self, short: list[str], whole: _Draw) -> None:
        """Print rows. All that is shortened shows an ellipsis, and can be drawn `whole` later."""
        self._finished += short
        if any("…" in row for row in short):
            self._shortened.append(whole)

    def _start_call(self, event: events.CallStarted) -> None:
        self.call, self._whole_call = event, lambda: call_rows.call(event, self.width, whole=True)
        if event.tool == "user":
            self.message(typed.from_work(commands.Cell(event.code)))
        else:
            short = call_rows.call(event, self.width, whole=self._verbose or self._approving())
            self._add(["", *short], self._whole_call)
        self.doing("Running")

    def _end_call(self, event: events.CallFinished, diff: Diff | None) -> None:
        self._unshown.append(event)
        changed, calls = list[diff_rows.FileDiff](), len(self._unshown)
        if diff is not None:
            edits = [edit for each in self._unshown if each.report for edit in each.report.edits]
            changed, self._unshown = diff_rows.read(diff, edits, self.root), []
        if event.job and changed:
            self.changes.append((event.job, changed))

        def draw(whole: bool) -> list[str]:
            done = call_rows.result(event, self.width, whole=whole)
            if changed and calls > 1:
                done += rows.wrap(styled(f"The last {calls} calls changed:", "dim"), self.width, "  ")
            return done + diff_rows.draw(changed, self.width, whole=whole, opener=call_rows.opener(event))

        def draw_with_code(code: _Draw = self._whole_call) -> list[str]:
            return code() + draw(True)

        short = draw(self._verbose or bool(self.call and self.call.tool == "user"))
        if self._whole_call in self._shortened:
            self._shortened[self._shortened.index(self._whole_call)] = draw_with_code
            self._finished += short
        else:
            self._add(short, draw_with_code)
        self._finished += self._measured
        self.call, self._output, self._measured = None, "", []
        self.doing("Working")

    def _feed(self, text: str, *, thinking: bool) -> None:
        from lazarus.frontends.terminal.markdown import ReplyStream

        if self._reply is None or thinking != self._reply.thinking:
            self._end_stream()
            self._reply = ReplyStream(self.width, thinking=thinking, verbose=self._verbose)
            self._activity, self._progress_until = "Thinking" if thinking else "Writing", 0
        self._streamed = True
        self._finished += self._reply.feed(text, self.width)

    def _end_stream(self) -> None:
        reply, self._reply, self._draft = self._reply, None, ""
        if reply and reply.thinking:
            self._add(reply.finish(), lambda: reply.rows)
        elif reply:
            self._finished += reply.finish()

    def _end_turn(self, event: events.TurnFinished) -> None:
        self.call, self._output, self._streamed = None, "", False
        self.outcome, self._waited_for = event.outcome, ""
        if event.error:
            self.say(event.error, "yellow" if event.outcome in ("interrupted", "budget") else "red")
        long = event.seconds >= _LONG_TURN
        facts = [f"Worked for {duration(event.seconds)}"] if long else []
        if event.files:
            facts += [f"{count(len(event.files), 'file')} changed", "/diff", "/undo"]
        if facts:
            self.say(" · ".join(facts))
            self._finished += diff_rows.files(file_lines(event.files), self.width)
        self._bell |= long and event.outcome != "interrupted"
