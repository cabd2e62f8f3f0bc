"""The journal's records, one JSON object per line. docs/sessions.md describes them: only add to them."""

import time
from typing import Any, Literal

from msgspec import Struct, field

from lazarus.data.messages import Reply, ToolResult, UserMessage
from lazarus.events import JobState, Outcome

VERSION = 1


def _now() -> float:
    return round(time.time(), 3)


class _Record(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    time: float = field(default_factory=_now)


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


class Turn(_Record, frozen=True, tag="turn"):
    """A request of the user's. From here on the namespace is saved under the name `snapshot`."""

    message: UserMessage
    snapshot: str


class Steer(_Record, frozen=True, tag="steer"):
    """A follow-up during a turn."""

    message: UserMessage


class Note(_Record, frozen=True, tag="note"):
    """The host speaks to the model. `code` is set when it tells of a cell that the user is running."""

    message: UserMessage
    job: int | None = None
    state: JobState | None = None
    cwd: str = ""
    code: str = ""


class Answer(_Record, frozen=True, tag="reply"):
    reply: Reply
    model: str


class Result(_Record, frozen=True, tag="result"):
    result: ToolResult
    job: int | None = None
    state: JobState | None = None
    cwd: str = ""


class Reset(_Record, frozen=True, tag="reset"):
    """The history becomes this one message. `handoff` is the part of it that the model wrote."""

    message: UserMessage
    reason: Literal["handoff", "forced", "overflow"]
    handoff: str = ""


class Trim(_Record, frozen=True, tag="trim"):
    """All but the last `keep` images give way to their paths, and opaque reasoning is dropped."""

    keep: int


class Restart(_Record, frozen=True, tag="restart"):
    """The interpreter is a fresh one, after a resume or a lost worker."""

    snapshot: str


class Checkpoint(_Record, frozen=True, tag="checkpoint"):
    """The project's files before the turn's first cell."""

    files: str


class End(_Record, frozen=True, tag="end"):
    outcome: Outcome
    files: str = ""


class Undo(_Record, frozen=True, tag="undo"):
    """The latest turn, and all since, no longer counts. The files went from `before` to `after`."""

    snapshot: str
    before: str = ""
    after: str = ""


class Redo(_Record, frozen=True, tag="redo"):
    """The latest undo no longer counts."""

    snapshot: str
    before: str = ""


Record = (
    Header
    | Configured
    | Turn
    | Steer
    | Note
    | Answer
    | Result
    | Reset
    | Trim
    | Restart
    | Checkpoint
    | End
    | Undo
    | Redo
)
