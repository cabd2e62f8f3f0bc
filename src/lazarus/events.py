"""What an agent reports as it works. Every front end draws this one stream; `--json` prints it.

Later releases add events and fields, so ignore those that you don't know. Text from models and
programs is passed on as text: make it harmless before it reaches a terminal.
"""

from typing import Literal

from msgspec import Struct

from lazarus.data.messages import Usage

JobState = Literal["running", "done", "failed", "cancelled", "timed out", "lost"]
Outcome = Literal["done", "failed", "budget", "check_failed", "interrupted"]


class Totals(Struct, frozen=True):
    """Running totals since the agent was opened. `cost` is in USD, and None while any price is unknown."""

    usage: Usage = Usage()
    cost: float | None = None
    steps: int = 0
    loops_started: int = 0


class FileChange(Struct, frozen=True):
    """`path` is relative to the project's root. Line counts are None for a binary file."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    added: int | None = None
    removed: int | None = None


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


class Retrying(Event, frozen=True, tag="retry"):
    """The request is sent again after `delay` seconds. The deltas since it was last sent are void."""

    reason: str
    attempt: int
    delay: float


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

    `tool` is what the model called, "user" for the user's own cell, "check" for the check command,
    or "wait" when the host waits for a job that the model left running.
    """

    id: str
    tool: str
    code: str
    arguments: str


class ApprovalRequested(Event, frozen=True, tag="approval"):
    """The call waits for `Agent.answer`."""

    id: str
    code: str


class Output(Event, frozen=True, tag="output"):
    """Live output of a call, for display. A flood is sampled: the whole of it is in the job's log."""

    id: str
    text: str


class CallFinished(Event, frozen=True, tag="call_result"):
    """`text` is what the model is told. `state` is None if no job was involved; `images` are paths."""

    id: str
    text: str
    is_error: bool = False
    job: int | None = None
    state: JobState | None = None
    seconds: float = 0.0
    images: tuple[str, ...] = ()


class ContextReset(Event, frozen=True, tag="reset"):
    """The history was replaced: by the model's handoff, for it at the limit, or after an overflow."""

    reason: Literal["handoff", "forced", "overflow"]


class Notice(Event, frozen=True, tag="notice"):
    text: str
    level: Literal["info", "warning"] = "info"


class Progress(Event, frozen=True, tag="progress"):
    """What a slow step is doing now. Each one replaces the last."""

    text: str


class TurnFinished(Event, frozen=True, tag="result"):
    """Always the last event. `text` is the last reply; `error` explains any outcome but "done"."""

    outcome: Outcome
    text: str
    error: str
    files: tuple[FileChange, ...]
    totals: Totals
    seconds: float
