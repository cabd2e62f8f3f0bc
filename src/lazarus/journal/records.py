"""The journal's records, one on each line. docs/reference/formats.md describes them: only add to them."""

from typing import Any, Literal

from msgspec import Struct, field

from lazarus.commands import Work
from lazarus.data import clock
from lazarus.data.errors import ErrorKind
from lazarus.data.goal import Goal
from lazarus.data.measurements import Gain, GoalResult
from lazarus.data.measurements import Measurement as Measurement
from lazarus.data.messages import Reply, ToolResult, Usage, UserMessage
from lazarus.data.results import FileChange, JobState, Outcome, Report, Totals
from lazarus.events import ResetReason

VERSION = 3


def now() -> float:
    return round(clock.now(), 3)


class _Record(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    time: float = field(default_factory=now)


class Header(_Record, frozen=True, tag="session"):
    version: int
    id: str
    root: str
    cwd: str
    system: str
    settings: dict[str, Any]


class Configured(_Record, frozen=True, tag="settings"):
    """Replaces the settings that the session remembers."""

    settings: dict[str, Any]


class Moved(_Record, frozen=True, tag="moved"):
    """The project is in a new place. `start` replaces the header's `cwd`, and `cwd` is the interpreter's."""

    root: str
    start: str
    cwd: str
    system: str


class Queued(_Record, frozen=True, tag="queued"):
    """A command was accepted. It waits until a `Turn`, a `Steer` or a `Dequeued` names its id."""

    id: str
    command: Work


class Dequeued(_Record, frozen=True, tag="dequeued"):
    ids: tuple[str, ...]


class Turn(_Record, frozen=True, tag="turn"):
    """A request of the user's. From here on the namespace is saved under the name `snapshot`."""

    message: UserMessage
    snapshot: str
    queued: str = ""
    limits: Goal = Goal()
    """Its check and budgets, for a later `Continue`."""
    same_budget: bool = False
    """Whether what the turn before it spent counts against its budgets too."""
    clock_offset: float = 0.0
    """How far `time` is ahead of the monotonic clock, by which budgets are counted."""


class Steer(_Record, frozen=True, tag="steer"):
    """A follow-up during a turn."""

    message: UserMessage
    queued: str = ""


class Note(_Record, frozen=True, tag="note"):
    """The host tells the model something, such as a job's `report`, or that the user is running `code`."""

    message: UserMessage
    job: int | None = None
    state: JobState | None = None
    cwd: str = ""
    code: str = ""
    report: Report | None = None


class Answer(_Record, frozen=True, tag="reply"):
    """A whole reply. `cost` is its own, in USD, and `totals` are those of the process that asked for it."""

    reply: Reply
    model: str
    cost: float | None = None
    totals: Totals = Totals()


class Call(_Record, frozen=True, tag="call"):
    """A call begins: the model's next one, or with a `tool`, one that the host makes itself."""

    tool: str = ""
    code: str = ""
    arguments: str = ""


class Result(_Record, frozen=True, tag="result"):
    """The result of a call of the model's. It has a `report` if it is about a job."""

    result: ToolResult
    job: int | None = None
    state: JobState | None = None
    cwd: str = ""
    report: Report | None = None
    refusal: str = ""


class Checked(_Record, frozen=True, tag="checked"):
    """A command that judges the work has ended. The model learns of it only if a `Note` follows."""

    text: str
    report: Report


class GoalSet(_Record, frozen=True, tag="goal"):
    """Sets the goal, or with None drops it.

    Attempts are kept if it `continues`. A turn that is done ends it.
    """

    goal: Goal | None
    protected: str = ""
    continues: bool = False


class Disqualified(_Record, frozen=True, tag="disqualified"):
    """An attempt no longer counts: it was withdrawn, a final check rejected it, or its files are lost."""

    attempt: int
    reason: str
    cause: Literal["withdrawn", "rejected", "lost"]


class Wait(_Record, frozen=True, tag="wait"):
    reason: str
    kind: ErrorKind
    seconds: float
    until: float


class Slept(_Record, frozen=True, tag="slept"):
    """The wall clock has gained on the monotonic one in a turn: the computer slept, or the time was set."""

    seconds: float


class Warned(_Record, frozen=True, tag="warning"):
    """The user was warned. It is kept for those who look later, and the model does not see it."""

    text: str


class Asked(_Record, frozen=True, tag="question"):
    """A cell has put a question to the user, and waits `seconds` at most. The answer is a `Steer`."""

    text: str
    seconds: float


class Spend(_Record, frozen=True, tag="spend"):
    """A request that was paid for and is no step, such as one that keeps the prompt cache alive."""

    usage: Usage
    cost: float | None = None


class Reset(_Record, frozen=True, tag="reset"):
    """The history becomes this one message. `handoff` is the part of it that the model wrote."""

    message: UserMessage
    reason: ResetReason
    handoff: str = ""
    files: str = ""
    """The checkpoint of the project's files at this moment."""


class Trim(_Record, frozen=True, tag="trim"):
    """All but the last `keep` images give way to their paths, and opaque reasoning is dropped.

    With `unseen_only`, this is done only to the messages after the last reply.
    """

    keep: int
    unseen_only: bool = False


class Restart(_Record, frozen=True, tag="restart"):
    """The interpreter is a fresh one, after a resume or a lost worker."""

    snapshot: str


class Died(_Record, frozen=True, tag="died"):
    """The host has just died in a turn and been restarted, so the time up to here was spent on the turn."""


class Checkpoint(_Record, frozen=True, tag="checkpoint"):
    """The project's files before the turn's first cell, or the `problem` that kept them from being saved.

    `neighbours` are the ids of the other sessions that were open in the same project.
    """

    files: str
    problem: str = ""
    neighbours: tuple[str, ...] = ()
    started: float = 0.0
    """When the turn began, by the machine's clock."""


class Doubted(_Record, frozen=True, tag="doubted"):
    """The files that changed in the turn and may hold someone else's work, under the reason."""

    paths: dict[str, list[str]]


class Captured(_Record, frozen=True, tag="captured"):
    """A goal has saved the files. The other fields say what is new, as in the machine's `Capture`."""

    files: str
    theirs: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    former_outputs: tuple[str, ...] = ()


class Rebased(_Record, frozen=True, tag="rebased"):
    """The checkpoint `files` is `base` with all that others have changed up to now."""

    files: str
    base: str


class Swap(_Record, frozen=True, tag="swap"):
    """The checkpoint `files` is about to take the place of the latest capture, for a comparison."""

    files: str


class Swapped(_Record, frozen=True, tag="swapped"):
    """The latest capture is back, as the checkpoint `files`."""

    files: str


class Written(_Record, frozen=True, tag="written"):
    """When each file that the turn added or modified was last changed or moved, as the turn ends."""

    times: dict[str, list[float]]


class Restore(_Record, frozen=True, tag="restore"):
    """The files are about to go from `before` to `after`. `Undo`, `Redo` or `Restored` follows."""

    action: Literal["undo", "redo", "restore", "return"]
    """A `restore` is the user's, and a `return` is a goal's."""
    before: str
    after: str
    note: str = ""
    target: str = ""
    """The checkpoint that the user aimed at. It differs from `after` where files were left as they are."""


class Restored(_Record, frozen=True, tag="restored"):
    """A `Restore` that is neither an undo nor a redo is finished."""


class End(_Record, frozen=True, tag="end"):
    """The turn is over. `files` names the checkpoint after it, and the rest is as in `TurnFinished`."""

    outcome: Outcome
    files: str = ""
    error: str = ""
    error_kind: ErrorKind | None = None
    retry_at: float | None = None
    changes: tuple[FileChange, ...] = ()
    totals: Totals = Totals()
    seconds: float = 0.0
    score: float | None = None
    best_score: float | None = None
    session_cost: float | None = None
    """In USD, of the whole session so far. A list of sessions reads back only as far as this."""
    gain: Gain | None = None
    goal: GoalResult | None = None


class Undo(_Record, frozen=True, tag="undo"):
    """The latest turn, and all since, no longer counts. The files went from `before` to `after`."""

    snapshot: str
    before: str = ""
    after: str = ""
    stayed: tuple[str, ...] = ()
    """A sentence for each change to the files that was not taken back."""


class Redo(_Record, frozen=True, tag="redo"):
    """The latest undo no longer counts."""

    snapshot: str
    before: str = ""


Record = (
    Header
    | Configured
    | Moved
    | Queued
    | Dequeued
    | Turn
    | Steer
    | Note
    | Answer
    | Call
    | Result
    | Checked
    | GoalSet
    | Measurement
    | Disqualified
    | Wait
    | Slept
    | Warned
    | Asked
    | Spend
    | Reset
    | Trim
    | Restart
    | Died
    | Checkpoint
    | Doubted
    | Captured
    | Rebased
    | Swap
    | Swapped
    | Written
    | Restore
    | Restored
    | End
    | Undo
    | Redo
)
