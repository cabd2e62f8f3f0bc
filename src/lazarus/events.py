"""What an agent reports as it works. Every front end draws this one stream; `--json` prints it.

Later releases add events and fields, so ignore those that you don't know. Text from models and
programs is passed on as text: make it harmless before it reaches a terminal.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from lazarus.commands import Work
from lazarus.data.errors import ErrorKind
from lazarus.data.measurements import Gain as Gain
from lazarus.data.measurements import GoalResult as GoalResult
from lazarus.data.measurements import TestSummary as TestSummary
from lazarus.data.measurements import Verdict as Verdict
from lazarus.data.messages import Usage
from lazarus.data.results import FileChange as FileChange
from lazarus.data.results import JobState as JobState
from lazarus.data.results import Outcome as Outcome
from lazarus.data.results import Report as Report
from lazarus.data.results import Totals as Totals

ResetReason = Literal["handoff", "forced", "overflow", "plateau", "review"]


class Event(Struct, frozen=True, tag_field="type"):
    """The base of every event."""


class TurnStarted(Event, frozen=True, tag="turn"):
    task: str
    session_id: str
    directory: str
    provider: str
    model: str


class Steered(Event, frozen=True, tag="steered"):
    """A message sent during the turn has entered the conversation."""

    text: str


class RequestStarted(Event, frozen=True, tag="request"):
    """The model has been asked."""


class ThinkingDelta(Event, frozen=True, tag="thinking"):
    text: str


class TextDelta(Event, frozen=True, tag="text"):
    text: str


class CallDelta(Event, frozen=True, tag="call_delta"):
    """The next piece of a cell's code, while the model is still writing its call to `tool`."""

    tool: str
    code: str


class Retrying(Event, frozen=True, tag="retry"):
    """The request is sent again after `delay` seconds. The deltas since it was last sent are void."""

    reason: str
    attempt: int
    delay: float


class Waiting(Event, frozen=True, tag="waiting"):
    """The provider cannot be used. It is tried again in `seconds`, at the Unix time `until`."""

    reason: str
    kind: ErrorKind
    seconds: float
    until: float


class Replied(Event, frozen=True, tag="reply"):
    """A whole reply is in the journal. `context` is its input plus output tokens."""

    text: str
    thinking: str
    usage: Usage
    context: int
    totals: Totals
    stop: Literal["end", "length", "refusal"] = "end"


class CallStarted(Event, frozen=True, tag="call"):
    """`id` is unique within the session. `code` is empty for a call that runs no cell.

    `tool` is what the model called, "user" for the user's own cell, "check" for a goal's command,
    "holdout" for the hidden check, or "wait" when the host waits for a job that the model left running.
    """

    id: str
    tool: str
    code: str
    arguments: str


class ApprovalRequested(Event, frozen=True, tag="approval"):
    """The call waits for `Agent.answer`."""

    id: str
    code: str


class Answered(Event, frozen=True, tag="answered"):
    """Someone has answered the `ApprovalRequested` with this `id`."""

    id: str
    allow: bool


class Asked(Event, frozen=True, tag="question"):
    """A cell waits `seconds` at most for the user's answer, which is the next follow-up."""

    text: str
    seconds: float


class Output(Event, frozen=True, tag="output"):
    """Live output of a call, for display. A flood is sampled: the whole of it is in the job's log."""

    id: str
    text: str


class CallFinished(Event, frozen=True, tag="call_result"):
    """`text` is what the model is told, and `report` is the same as data. `images` are paths.

    `state` and `report` are None if no job was involved. `refusal` says why the call was not run.
    """

    id: str
    text: str
    is_error: bool = False
    job: int | None = None
    state: JobState | None = None
    seconds: float = 0.0
    images: tuple[str, ...] = ()
    report: Report | None = None
    refusal: str = ""


class ContextReset(Event, frozen=True, tag="reset"):
    """The history was replaced by the model, or by the host at the limit, overflow, plateau or review."""

    reason: ResetReason


class Measured(Event, frozen=True, tag="score"):
    """The host has measured the files in `checkpoint` against the goal.

    `passed` says whether the work counts, and `problem` why not. `best` is the best score so far. When the
    best files are measured `again` at the end, `attempt` repeats their number.

    `verdict` compares the files with the best before them, unless a slow benchmark has `put_off` that.
    `noise` is the standard deviation of one run, or None for an exact score. `tests` needs `--junit`.
    """

    attempt: int
    note: str
    score: float | None
    best: float | None
    passed: bool
    problem: str
    checkpoint: str
    again: bool = False
    verdict: Verdict = "same"
    noise: float | None = None
    put_off: bool = False
    tests: TestSummary | None = None


class Notice(Event, frozen=True, tag="notice"):
    text: str
    level: Literal["info", "warning"] = "info"


class Progress(Event, frozen=True, tag="progress"):
    """What a slow step is doing now. Each one replaces the last."""

    text: str


class Unsent(Event, frozen=True, tag="unsent"):
    """These commands were waiting behind work that did not end well, so they will not run."""

    commands: tuple[Work, ...]


class TurnFinished(Event, frozen=True, tag="result"):
    """The last event of a task, a cell or a handoff.

    `text` is the last reply, and `error` explains any outcome but "done". A failure has an `error_kind`, and
    `retry_at` is the Unix time at which the provider said that it would pass.

    With a goal, `score` is the last that was measured. It is that of the final files, unless the turn failed
    or was interrupted. `gain` is the improvement over the start, if one was shown, and `goal` has the rest.
    """

    outcome: Outcome
    text: str
    error: str
    files: tuple[FileChange, ...]
    totals: Totals
    seconds: float
    error_kind: ErrorKind | None = None
    retry_at: float | None = None
    score: float | None = None
    best_score: float | None = None
    gain: Gain | None = None
    goal: GoalResult | None = None


AnyEvent = (
    TurnStarted
    | Steered
    | RequestStarted
    | ThinkingDelta
    | TextDelta
    | CallDelta
    | Retrying
    | Waiting
    | Replied
    | CallStarted
    | ApprovalRequested
    | Answered
    | Asked
    | Output
    | CallFinished
    | ContextReset
    | Measured
    | Notice
    | Progress
    | Unsent
    | TurnFinished
)
Emit = Callable[[Event], None]
