"""`Machine`: where code runs and files live.

Every call takes and returns plain data, so that a machine behind ssh or in a container can implement it too.
A machine sits above the worker's supervisor, because only a process beside a stuck cell can stop it.
"""

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

from lazarus.data.results import Report
from lazarus.machine.checkpointing import Checkpoints


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: str


class Project(Struct, frozen=True):
    """What a project tells the model. `warnings` are for the user, about what had to be left out."""

    instructions: str
    skills: list[Skill]
    warnings: list[str]
    overview: str
    """The system, the branch, the environment of commands and the top-level names."""


class Snapshots(Struct, frozen=True):
    """The names of the snapshots of earlier interpreters, and of this one. Each list is oldest first."""

    earlier: list[str]
    own: list[str]


class Revivable(Struct, frozen=True):
    """The names that `revive()` can bring back, with descriptions, and those that it cannot, with reasons."""

    saved: dict[str, str]
    lost: dict[str, str]
    problems: list[str]
    stale: dict[str, str]
    """The saved names whose values may be older than the interpreter's last ones, with reasons."""


class Unsaved(Struct, frozen=True):
    """The names that the last save left out, with reasons, and the error if it failed as a whole."""

    names: dict[str, str]
    failure: str = ""


class CellRequest(Struct, frozen=True):
    """Something that a cell asks of the agent. The cell waits for `Machine.respond`."""

    name: str
    note: str
    withdraw: int | None = None


class CellResponse(Struct, frozen=True):
    """`text` is printed in the cell, or raised there if the request `failed`."""

    text: str
    score: float | None = None
    failed: bool = False


class JobProgress(Struct, frozen=True):
    """`output` is what the job wrote since the last wait, or a sample of that, for a person to watch."""

    ended: bool
    output: str
    request: CellRequest | None = None


class Machine(Protocol):
    @property
    def checkpoints(self) -> Checkpoints: ...

    @property
    def cwd(self) -> str:
        """The interpreter's working directory."""
        ...

    def describe(self, cwd: str) -> Project: ...

    def limits(self) -> str:
        """What the model must know of where its cells run, if that is unusual."""
        ...

    def boot(self) -> None:
        """Begin to start the interpreter, so that it is ready for the first cell."""
        ...

    def close(self) -> None:
        """End the interpreter and all that it started."""
        ...

    def save_protected(self, paths: Collection[str], cwd: str) -> str:
        """Keep a copy of files and folders, and return its id."""
        ...

    def put_back_protected(self, copy: str, cwd: str) -> list[str]:
        """Make those paths as they are in the copy, and return the ones that were not."""
        ...

    # Jobs

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> int:
        """Start a cell, and return its job's id. No other cell may be running."""
        ...

    def start_command(self, command: str, cwd: str, timeout: float = 3600) -> int:
        """Start a shell command outside the interpreter, where no cell can change how it is run."""
        ...

    def wait(self, job: int, seconds: float) -> JobProgress:
        """Return when the job ends, or after `seconds`."""
        ...

    def read(self, job: int, limit: int, cursor: int | None = None) -> Report:
        """The job's state and at most `limit` bytes of its output: what is new, or else from `cursor` on."""
        ...

    def respond(self, job: int, response: CellResponse) -> None:
        """Answer the request that `wait` gave. Until then, the cell's timeout does not run."""
        ...

    def cancel(self, job: int) -> None: ...

    def release(self, job: int, seconds: float) -> None:
        """If the cell's last statement is a command, let that go on as the job, and free the interpreter.

        This takes effect once the cell reaches the command, and waits `seconds` at most for that.
        """
        ...

    def running(self) -> Report | None:
        """The running cell, or else a released command. This, `jobs` and `unread` give no output."""
        ...

    def jobs(self) -> list[Report]:
        """The recent jobs and all that still run, oldest first."""
        ...

    def unread(self) -> list[Report]:
        """The jobs that have ended and have something that was not read yet."""
        ...

    def log_of(self, job: int) -> str | None:
        """The path of a job's log, even for a job of an earlier process."""
        ...

    def subprocesses(self) -> list[str]:
        """The commands that cells have started and that are still running."""
        ...

    # Variables

    def take_loss(self) -> str | None:
        """How the interpreter died, if it has since the last call. The next cell gets a fresh one."""
        ...

    def list_variables(self, snapshots: Snapshots) -> str: ...

    def save_variables(self, snapshots: Snapshots) -> None: ...

    def rewind_variables(self, snapshots: Snapshots, cwd: str) -> list[str]:
        """Return the namespace to its latest snapshot. Returns a sentence for each thing that stayed."""
        ...

    def unsaved(self, snapshots: Snapshots, seconds: float) -> Unsaved:
        """A save that is under way is given `seconds` to end."""
        ...

    def revivable(self, snapshots: Snapshots) -> Revivable: ...
