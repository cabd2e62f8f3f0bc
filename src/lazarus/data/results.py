"""What jobs and turns come to, as data. These types are stored in journals, so only add to them."""

from typing import Literal

from msgspec import Struct

from lazarus.data.messages import Image, Usage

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


class CommandResult(Struct, frozen=True, omit_defaults=True):
    """A shell command that a cell ran. A negative `status` is the signal that killed it."""

    command: str
    status: int
    timed_out: bool = False


class Edit(Struct, frozen=True):
    """A change that a cell made with a file helper. `added` and `removed` count lines."""

    path: str
    line: int
    added: int
    removed: int
    diff: str


class Cut(Struct, frozen=True):
    """The `size` bytes of a log, from byte `start`, that were left out. `tail` is the output after them."""

    start: int
    size: int
    tail: str
    lines: tuple[int, int] | None = None
    """The first and the last line of the log that are missing, wholly or in part."""


class Report(Struct, frozen=True, omit_defaults=True):
    """The state of a job, and what it has done since it was last read."""

    job: int
    state: JobState
    seconds: float = 0.0
    detail: str = ""
    """Why the job ended as it did, as a clause."""
    stopping: bool = False
    """Whether it has been told to stop, and has not yet."""
    title: str = ""
    """The first line of its code."""
    output: str = ""
    """All the new output, or the part before `cut`."""
    cut: Cut | None = None
    log: str = ""
    """The path of the file that holds the whole output."""
    late: bool = False
    """Whether the job's end was reported before, so that this output was written after its cell ended."""
    last: bool = False
    """Whether this is the last report of late output. Any more is only in the log."""
    span: tuple[int, int, int] | None = None
    """For output that was read again: its first byte, its end, and the size of the log."""
    commands: tuple[CommandResult, ...] = ()
    edits: tuple[Edit, ...] = ()
    images: tuple[Image, ...] = ()
    """Empty in events and in the journal, where the message for the model holds them."""
    last_line: str = ""
    """For a check: the last line of its stdout that is not blank, or a pattern's group, in 200 characters."""
    background: bool = False
    """Whether it is a command that a cell started in the background. No turn waits for one."""
    check: bool = False
    """Whether it is a command that judges the work. The agent waits for it, and the model need not."""
    released: bool = False
    """Whether the cell's last command went on without the interpreter."""
    time_left: float | None = None
    """For a running job, the seconds until its timeout."""

    @property
    def is_error(self) -> bool:
        return self.state not in ("done", "running")
