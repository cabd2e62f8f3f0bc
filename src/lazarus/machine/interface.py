"""`Machine`: where code runs and files live.

Every call takes and returns plain data, so that a machine behind ssh or in a container can implement it too.
A machine sits above the worker's supervisor, because only a process beside a stuck cell can stop it.
"""

from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.machine.checking import Checks
from lazarus.machine.checkpointing import Checkpoints

T = TypeVar("T")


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
    """Something that a cell asks of the agent, such as `recall`. The cell waits for `Machine.respond`."""

    id: int
    name: str
    arguments: dict[str, Any]
    """JSON values, which nothing has checked yet."""

    def parse(self, arguments: type[T]) -> T:
        try:
            return msgspec.convert(self.arguments, arguments)
        except msgspec.ValidationError as error:
            raise LazarusError(f"{self.name}() has a wrong argument: {error}") from None


class CellResponse(Struct, frozen=True):
    """`text` is printed in the cell, or raised there if the request `failed`. The cell gets `value`."""

    text: str = ""
    value: Any = None
    failed: bool = False


class View(Struct, frozen=True):
    """A machine's state at one moment. Of two views, the one with the higher `number` is the newer."""

    number: int
    cwd: str
    """The interpreter's working directory."""
    jobs: tuple[Report, ...] = ()
    """The latest jobs, and all that run or are unread, oldest first. They have no output."""
    unread: tuple[int, ...] = ()
    """The jobs that have ended and have something that the model has not read."""
    requests: tuple[int, ...] = ()
    """The ids of the requests that a cell is still waiting on."""
    death: str = ""
    """How the interpreter died, if it has. It runs no cell until `Machine.restart` is called."""
    unsaved: Unsaved = Unsaved({})

    @property
    def foreground(self) -> list[Report]:
        """The running cell, and the commands that go on as their cells' jobs."""
        return [job for job in self.jobs if job.state == "running" and not (job.background or job.check)]

    @property
    def running(self) -> Report | None:
        """The running cell, or else a released command. A cell is newer than any of those."""
        return self.foreground[-1] if self.foreground else None

    def is_running(self, job: int) -> bool:
        return any(each.job == job and each.state == "running" for each in self.jobs)


class Update(Struct, frozen=True):
    """What is new since the last `Machine.poll`."""

    view: View
    output: dict[int, str]
    """What each job has written, or a sample of that, for a person to watch."""
    requests: list[CellRequest]


class Machine(Protocol):
    """The calls that each step makes return a `View` too, which saves a round trip to ask for one."""

    @property
    def checkpoints(self) -> Checkpoints: ...

    @property
    def checks(self) -> Checks: ...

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

    # Jobs

    def poll(self, seconds: float) -> Update:
        """Wait until something happens, or for `seconds`. Only one thread may poll."""
        ...

    def view(self, wait_for_save: float = 0) -> View:
        """The state now. A save of the variables that is under way is given some seconds to end."""
        ...

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> tuple[int | None, View]:
        """Start a cell, and return its job, or None if the interpreter is dead. No other may be running."""
        ...

    def start_command(self, command: str, cwd: str, timeout: float, pattern: str | None) -> tuple[int, View]:
        """Start a check: a shell command outside the interpreter, where no cell can change how it is run.

        With a `pattern`, its report's `last_line` is the first group of the last match in its output.
        """
        ...

    def read(self, job: int, limit: int, cursor: int | None = None) -> tuple[Report, View]:
        """The job's state and at most `limit` bytes of its output: what is new, or else from `cursor` on."""
        ...

    def result(self, job: int, limit: int) -> Report:
        """All that a job has done, whatever was read before. This does not count as reading it."""
        ...

    def running(self) -> Report | None: ...

    def job(self, number: int) -> Report:
        """A job's state. Raises `LazarusError` for an unknown job, and names its log if there is one."""
        ...

    def respond(self, request: int, response: CellResponse) -> None: ...

    def cancel(self, job: int) -> View: ...

    def release(self, job: int, seconds: float) -> View:
        """If the cell's last statement is a command, let that go on as the job, and free the interpreter.

        This takes effect once the cell reaches the command, and waits `seconds` at most for that.
        """
        ...

    def subprocesses(self) -> list[str]:
        """The commands that cells have started and that are still running."""
        ...

    # Variables

    def restart(self, snapshots: Snapshots) -> Revivable:
        """Give the next cell a fresh interpreter if this one is dead, and say what `revive()` will find."""
        ...

    def list_variables(self, snapshots: Snapshots) -> str: ...

    def save_variables(self, snapshots: Snapshots) -> View: ...

    def rewind_variables(self, snapshots: Snapshots, cwd: str) -> list[str]:
        """Return the namespace to its latest snapshot. Returns a sentence for each thing that stayed."""
        ...
