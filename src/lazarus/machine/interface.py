"""`Machine`: where one session's code runs and its files live. A `Computer` opens one.

Every call takes and returns plain data, so that `remote/` can carry it to another computer. A path in that
data is one of the machine's, and so is a time. A machine sits above the worker's supervisor, because only a
process beside a stuck cell can stop it.
"""

from typing import Annotated, Any, Protocol, TypeVar

import msgspec
from msgspec import Meta, Struct

from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.data.settings import Settings
from lazarus.machine.checking import Checks
from lazarus.machine.checkpointing import Checkpoints

T = TypeVar("T")

# A far side is not trusted, so what reaches the model or the journal from there has a bound.
AbsolutePath = Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z", max_length=4096)]
Remark = Annotated[str, Meta(max_length=20_000)]


class Place(Struct, frozen=True):
    cwd: AbsolutePath
    root: AbsolutePath
    """The top of the project that holds `cwd`."""


class Worktree(Struct, frozen=True):
    """`place.cwd` corresponds to the folder where the user started."""

    place: Place
    warnings: list[Remark]


class Setup(Struct, frozen=True):
    """What a machine is opened with. Only one on this computer keeps its files in the `folder` given."""

    session_id: str
    root: str
    cwd: str
    folder: str
    settings: Settings


class Skill(Struct, frozen=True):
    name: Remark
    description: Remark
    path: AbsolutePath
    hidden: bool = False
    """Whether the model is not told of it. The user can still invoke it."""


class Project(Struct, frozen=True):
    """What a project tells the model. `warnings` are for the user, about what had to be left out."""

    instructions: Annotated[str, Meta(max_length=100_000)]
    skills: Annotated[list[Skill], Meta(max_length=2000)]
    warnings: list[Remark]
    overview: Remark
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
    cwd: AbsolutePath
    """The interpreter's working directory."""
    jobs: tuple[Report, ...] = ()
    """The latest jobs, and all that run or are unread, oldest first. They have no output."""
    unread: tuple[int, ...] = ()
    """The jobs that have ended and have something that the model has not read."""
    requests: tuple[int, ...] = ()
    """The ids of the requests that a cell is still waiting on."""
    death: Remark = ""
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


class Outage(Struct, frozen=True):
    """The machine cannot be reached, and calls are waiting for it."""

    reason: str
    seconds: float


class Update(Struct, frozen=True):
    """What is new since the last `Machine.poll`."""

    view: View
    output: dict[int, str]
    """What each job has written, or a sample of that, for a person to watch."""
    requests: list[CellRequest]
    outage: Outage | None = None


class LogEnd(Struct, frozen=True):
    path: str
    text: str
    is_cut: bool


class Browser(Protocol):
    """What a front end shows of a machine. Any thread may ask, even while work runs."""

    def paths(self, typed: str, cwd: str) -> list[str]:
        """Those that start with `typed`, and then the project's files that have it in their path."""
        ...

    def skills(self, cwd: str) -> tuple[list[Skill], list[str]]:
        """All skills, the hidden ones too, and warnings."""
        ...

    def read_skill(self, path: str) -> str: ...

    def log_end(self, job: int) -> LogEnd | None:
        """The end of a job's log, even if the job is of an earlier process."""
        ...


class Machine(Protocol):
    """The calls that each step makes return a `View` too, which saves a round trip to ask for one."""

    @property
    def checkpoints(self) -> Checkpoints: ...

    @property
    def checks(self) -> Checks: ...

    @property
    def browser(self) -> Browser: ...

    def prepare(self) -> list[str]:
        """Set up the sandbox and the Python of the settings, or raise `UsageError`. Returns warnings.

        A machine that is opened only for its checkpoints needs neither.
        """
        ...

    def adopt(self, session_id: str, folder: str) -> None:
        """Start from the logs, variables and checkpoints of another session, as a fork does."""
        ...

    def describe(self, cwd: str) -> Project: ...

    def limits(self) -> Remark:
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

    def stop_waiting(self) -> None:
        """Have the calls that are waiting out an outage fail now."""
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

    def list_variables(self, snapshots: Snapshots) -> Remark: ...

    def save_variables(self, snapshots: Snapshots) -> View: ...

    def rewind_variables(self, snapshots: Snapshots, cwd: str) -> list[str]:
        """Return the namespace to its latest snapshot. Returns a sentence for each thing that stayed."""
        ...

    def not_rewindable(self, now: list[str], target: list[str]) -> dict[str, str]:
        """The reason for each variable that may have changed and that an undo cannot take back.

        `now` and `target` are the interpreter's own snapshots before the undo and after it.
        """
        ...


class Computer(Protocol):
    """This computer or another, and what can be done there without a session."""

    def locate(self, folder: str) -> Place:
        """Raises `UsageError` if there is no such folder. An empty name means the current one."""
        ...

    def resolve_paths(self, settings: dict[str, Any], cwd: str) -> dict[str, Any]:
        """The settings that name paths, with those made absolute."""
        ...

    def open_worktree(self, cwd: str, name: str) -> Worktree:
        """The worktree `name` of the repository around `cwd`. It is made if it is new."""
        ...

    def fork_worktree(self, cwd: str, name: str, checkpoint: str, session_id: str) -> Worktree:
        """Make a worktree with the files of a `checkpoint`, and give it the project's checkpoints."""
        ...

    def set_up_worktree(self, root: str, settings: Settings) -> None:
        """Run `settings.setup` there, unless it has already succeeded. Raises `UsageError`."""
        ...

    def open(self, setup: Setup) -> Machine:
        """Closing the machine closes the computer too."""
        ...

    def close(self) -> None: ...

    def has_moved(self, root: str) -> bool:
        """Whether a project's folder is gone, or is now only a link to another."""
        ...

    def follow_move(self, root: str, here: str, checkpoint: str, session_id: str) -> AbsolutePath:
        """Take a session's checkpoints to its project's new place, and return that.

        Unless the place is known, it is the project at `here`, if that resembles the `checkpoint`.
        """
        ...

    def forget(self, root: str, session_ids: list[str]) -> None:
        """Delete all that is kept here for these sessions of one project."""
        ...

    def abandoned(self, root: str, idle_seconds: float) -> dict[str, list[str]]:
        """For each store of checkpoints, the idle sessions that were deleted by hand. `root` may be empty."""
        ...

    def free(self, store: str, session_ids: list[str]) -> None:
        """Delete the checkpoints of sessions that `abandoned` has found."""
        ...

    # For `lazarus doctor`

    def git_version(self, root: str) -> str | None: ...

    def project_warnings(self, cwd: str) -> list[str]:
        """What is wrong with the instructions and the skills there."""
        ...

    def try_cell(self, settings: Settings) -> str:
        """Run a cell in an empty folder, and return its Python's version. Raises `LazarusError`."""
        ...
