"""A job: one cell or command, its log, and how much of it has been read."""

import threading
import time
from typing import NamedTuple

from lazarus.data.messages import Image
from lazarus.events import JobState
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import page, sample, shape

_LIVE_BYTES = 8 << 10
_LATE_REPORTS = 3
"""A server that was started with `&` would otherwise add to every step."""


class Report(NamedTuple):
    """What the model is told of a job."""

    text: str
    job: int
    state: JobState
    seconds: float
    images: tuple[Image, ...] = ()


class Job:
    def __init__(self, number: int, code: str, log: Log, timeout: float) -> None:
        self.id = number
        self.title = next((line.strip()[:80] for line in code.splitlines() if line.strip()), "")
        self.log = log
        self.state: JobState = "running"
        self.detail = ""
        self.images: list[Image] = []
        self.finished = threading.Event()
        self.end_reported = False
        self._timeout = timeout
        self._started = time.monotonic()
        self._ended: float | None = None
        self._stop: tuple[JobState, str] | None = None
        self._read = 0
        self._shown = 0
        self._late_reports = 0
        log.supervised = True

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    @property
    def has_news(self) -> bool:
        late = self._read < self.log.size and self._late_reports < _LATE_REPORTS
        return self.finished.is_set() and (not self.end_reported or late)

    @property
    def stopping(self) -> bool:
        return self._stop is not None and not self.finished.is_set()

    def cancel(self) -> None:
        self._stop = self._stop or ("cancelled", "")

    def reason_to_stop(self) -> tuple[JobState, str] | None:
        """For the supervisor: the state and detail that the job ends with, if it is to be stopped."""
        if self._stop is None and self.log.problem:
            self._stop = "failed", f"stopped because {self.log.problem}"
        elif self._stop is None and self.seconds > self._timeout:
            self._stop = "timed out", f"its timeout was {self._timeout:g}s"
        return self._stop

    def finish(self, state: JobState, detail: str = "") -> None:
        self.log.drain()
        if state == "done" and self.log.problem:
            state, detail = "failed", self.log.problem
        self.log.supervised = False
        self.state, self.detail, self._ended = state, detail, time.monotonic()
        self.finished.set()

    def status(self, state: JobState | None = None, remark: str = "") -> str:
        state = state or self.state
        stopping = "being interrupted" if self.stopping else ""
        details = "; ".join(filter(None, (stopping, self.detail, remark)))
        line = f"job {self.id} {state} {'for' if state == 'running' else 'after'} {self.seconds:.1f}s"
        return f"[{line}: {details}]" if details else f"[{line}]"

    def report(self, limit: int, *, bare_success: bool = False) -> Report:
        """The status and the output that is new since the last report."""
        ended = self.finished.is_set()  # First: after this, the log holds all that the cell wrote.
        state = self.state if ended else "running"
        output = shape(self.log.path, self._read, self.log.size, limit, growing=not ended)
        remark = "late output, written after its cell ended" if self.end_reported and output.text else ""
        self._late_reports += bool(remark)
        if remark and self._late_reports == _LATE_REPORTS:
            remark += f"; any more is only in {self.log.path}"
        self._read = self._shown = output.end
        self.end_reported = ended
        images = tuple(self.images) if ended else ()
        del self.images[: len(images)]
        if bare_success and state == "done" and not output.left_out:
            text = output.text if output.text.strip() else "(no output)"
        else:
            text = f"{self.status(state, remark)}\n{output.text}"
        return Report(text.rstrip("\n"), self.id, state, self.seconds, images)

    def reread(self, start: int, limit: int) -> Report:
        ended, size = self.finished.is_set(), self.log.size
        output = page(self.log.path, min(start, size), size, limit)
        if ended and start <= self._read and output.end == size and not self.images:
            self._read, self.end_reported = size, True  # Or the same would come again, as news.
        status = self.status(remark=f"bytes {min(start, size)} to {output.end} of {size}")
        return Report(f"{status}\n{output.text}".rstrip("\n"), self.id, self.state, self.seconds)

    def live(self) -> str:
        """The output since the last look, or the end of it, for a person to watch."""
        size = self.log.size
        if size == self._shown:
            return ""
        start = max(self._shown, size - _LIVE_BYTES)
        text, self._shown = sample(self.log.path, start, size)
        return text
