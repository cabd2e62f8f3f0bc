"""A job: one cell or command, its log, and how much of it has been read."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace

from lazarus.data.messages import Image
from lazarus.data.results import CommandResult, Edit, JobState, Report
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import page, sample, shape
from lazarus.worker.environment import TIMED_OUT, describe_exit
from lazarus.worker.programs import AwakeClock
from lazarus.worker.protocol import Message

_LIVE_BYTES = 8 << 10
_LATE_REPORTS = 3
"""How often late output is reported. A server that was started with `&` would otherwise add to every step."""

Kind = Literal["cell", "background", "check"]


class Effects(msgspec.Struct):
    commands: tuple[CommandResult, ...] = ()
    edits: tuple[Edit, ...] = ()


class Job:
    def __init__(
        self,
        number: int,
        kind: Kind,
        code: str,
        log: Log,
        timeout: float,
        wake_poll: threading.Event,
        before_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.kind = kind
        self._before_end = before_end
        self._wake_poll = wake_poll
        self.id = number
        self.title = next((line.strip()[:80] for line in code.splitlines() if line.strip()), "")
        self.log = log
        self.state: JobState = "running"
        self.detail = ""
        self.last_line = ""
        self.images: list[Image] = []
        self.finished = threading.Event()
        self._end_reported = False
        self.waiting_for_agent = threading.Lock()
        """Held while the cell waits for work that the agent does for it. Its timeout does not run then."""
        self.started_in_background: list[Job] = []
        self.release_wanted = False
        """Whether the cell's last command should go on without the interpreter."""
        self.may_be_released = True
        self.released = False
        self.exited = threading.Event()
        """For a command that runs without the interpreter: set when the worker has reported its exit."""
        self._exit: CommandResult | None = None
        self.timeout = timeout
        self._clock = AwakeClock()
        self._time_left = timeout
        self._pauses: dict[int, float] = {}
        """For each wait with a longer timeout of its own, when that is up, on `_clock`."""
        self._paused_for = 0.0
        """The seconds of pause since the latest one began."""
        self._started = time.monotonic()
        self._ended: float | None = None
        self._stop: tuple[JobState, str] | None = None
        self._read = 0
        self._shown = 0
        self._late_reports = 0
        self._is_known = kind == "check"
        self._last_summary: Report | None = None
        self.effects = Effects()
        log.supervised = kind != "background"  # At the limit, a background command finds its pipe closed.

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    @property
    def has_news(self) -> bool:
        late = self._read < self.log.size and self._late_reports < _LATE_REPORTS
        return (late or not self._end_reported) and not self._is_known and self.finished.is_set()

    @property
    def is_settled(self) -> bool:
        """Whether it has ended, nothing can write to its log, and all of it has been reported."""
        return self.finished.is_set() and not (self.log.open or self.has_news or self.has_live_output)

    @property
    def has_live_output(self) -> bool:
        return self._shown < self.log.size

    @property
    def is_stopping(self) -> bool:
        return self._stop is not None and not self.finished.is_set()

    def cancel(self) -> None:
        self._stop = self._stop or ("cancelled", "")

    def stop_background(self) -> None:
        """The cell is being stopped with all that it started. Its own result names those commands."""
        for job in self.started_in_background:
            if not job.exited.is_set():
                job.cancel()
                job.mark_read()

    def pause_timeout(self, key: int, seconds: float | None) -> None:
        """Stop the timeout's clock for `seconds` at most. None ends the pause.

        A pause that is followed by another counts after all, up to a tenth of the timeout. Otherwise an
        endless loop of them would never time out.
        """
        if seconds is not None:
            self._time_left -= min(self._paused_for, self.timeout / 10)
            self._paused_for = 0
        others = {other: end for other, end in self._pauses.items() if other != key}
        self._pauses = others if seconds is None else others | {key: self._clock.seconds + seconds}

    def reason_to_stop(self, *, is_paused: bool = False) -> tuple[JobState, str] | None:
        """For the supervisor: the state and detail that the job ends with, if it is to be stopped.

        With `is_paused`, the time since the last call does not count towards the timeout.
        """
        step = self._clock.tick()
        if self._pause_left() is not None:
            self._paused_for += step
        elif not (is_paused or self.waiting_for_agent.locked()):
            self._time_left -= step
        if self._stop is None and self.log.problem and self.kind != "background":
            self._stop = "failed", f"stopped because {self.log.problem}"
        elif self._stop is None and self._time_left < 0:
            self._stop = "timed out", f"its timeout was {self.timeout:g}s"
        return self._stop

    def _pause_left(self) -> float | None:
        end = max(self._pauses.values(), default=-math.inf)
        return end - self._clock.seconds if end > self._clock.seconds else None

    def command_exited(self, command: str, status: int, *, timed_out: bool) -> None:
        self._exit = CommandResult(command, TIMED_OUT if timed_out else status, timed_out)
        self.exited.set()

    def finish_command(self) -> None:
        """End a job whose command ran without the interpreter."""
        if self._exit:
            self.effects.commands += (self._exit,)
        if self._stop:
            self.finish(*self._stop)
        elif self._exit is None:
            self.finish("lost", "it was ended with the interpreter")
        elif self._exit.timed_out:
            self.finish("timed out", "the command reached its timeout")
        else:
            details = describe_exit(self._exit.status), self.log.problem
            self.finish("failed" if self._exit.status else "done", "; ".join(filter(None, details)))

    def mark_read(self) -> None:
        """A cell has seen the end of this background command, so neither that nor its output is news."""
        self._is_known = True

    def finish(self, state: JobState, detail: str = "") -> None:
        self.log.drain()
        if state == "done" and self.log.problem:
            state, detail = "failed", self.log.problem
        self.log.supervised = False
        self._ended = time.monotonic()
        self._before_end()
        self.state, self.detail = state, detail
        self.finished.set()
        self._wake_poll.set()

    def keep_effects(self, done: Message) -> None:
        """Note the commands and edits in the worker's `done` message, which a cell could have garbled."""
        with contextlib.suppress(msgspec.ValidationError):
            self.effects = msgspec.convert(done, Effects)

    def summary(self) -> Report:
        """Every view has the latest jobs, so the summary of one that has ended is made only once."""
        summary = self._last_summary
        if summary is None or summary.state == "running" or summary.late != self._end_reported:
            summary = self._last_summary = self._summarise()
        return summary

    def _summarise(self) -> Report:
        ended = self.finished.is_set()
        time_left = math.inf if ended else self._pause_left() or self._time_left
        return Report(
            self.id,
            self.state if ended else "running",
            round(self.seconds, 3),
            self.detail,
            stopping=self._stop is not None and not ended,
            title=self.title,
            late=self._end_reported,
            last_line=self.last_line,
            background=self.kind == "background",
            check=self.kind == "check",
            released=self.released,
            time_left=round(max(0, time_left), 1) if time_left < math.inf else None,
        )

    def read(self, limit: int) -> Report:
        """The state, and the output that is new since the last read."""
        summary = self.summary()  # This comes first: once the job has ended, the log has all of its output.
        ended = summary.state != "running"
        output = shape(self.log.path, self._read, self.log.size, limit, growing=not ended)
        late = self._end_reported and bool(output.text)
        self._late_reports += late
        self._read = self._shown = output.end
        report = replace(
            summary,
            output=output.text,
            cut=output.cut,
            log=str(self.log.path),
            late=late,
            last=late and self._late_reports == _LATE_REPORTS,
        )
        if not ended or self._end_reported:
            return report
        self._end_reported = True
        images, self.images = tuple(self.images), []
        return replace(report, commands=self.effects.commands, edits=self.effects.edits, images=images)

    def result(self, limit: int) -> Report:
        """The state and the whole output, without counting as a read."""
        summary = self.summary()
        output = shape(self.log.path, 0, self.log.size, limit, growing=summary.state == "running")
        log, commands = str(self.log.path), self.effects.commands
        return replace(summary, output=output.text, cut=output.cut, log=log, late=False, commands=commands)

    def reread(self, start: int, limit: int) -> Report:
        summary, size = self.summary(), self.log.size
        start = min(start, size)
        output = page(self.log.path, start, size, limit)
        if summary.state != "running" and start <= self._read and output.end == size and not self.images:
            self._read, self._end_reported = size, True  # Otherwise the same output would be reported again.
        span = start, output.end, size
        return replace(summary, output=output.text, log=str(self.log.path), late=False, span=span)

    def live(self) -> str:
        """The output since the last look, or the end of it, for a person to watch."""
        size = self.log.size
        if size == self._shown:
            return ""
        start = max(self._shown, size - _LIVE_BYTES)
        text, self._shown = sample(self.log.path, start, size)
        return text
