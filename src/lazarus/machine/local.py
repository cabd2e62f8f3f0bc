"""The `Machine` that is this computer. Cells run one at a time, on a worker that is replaced if it dies.

Any thread may call it, while one waits in `poll`. What a poll waits for is either signalled by `_wake_poll`,
such as a job's end, or found at the next tick, such as new output and the death of an idle worker.
"""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from lazarus.data.errors import LazarusError
from lazarus.data.paths import state_dir
from lazarus.data.results import Report
from lazarus.journal.folder import SessionFolder
from lazarus.machine.interface import (
    CellRequest,
    CellResponse,
    Project,
    Revivable,
    Setup,
    Snapshots,
    Unsaved,
    Update,
    View,
)
from lazarus.machine.interpreter.job_table import JobTable
from lazarus.machine.interpreter.jobs import Job, Kind
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.output import excerpt
from lazarus.machine.interpreter.requests import Requests
from lazarus.machine.interpreter.supervisor import Worker
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.overview import overview
from lazarus.machine.project.skills import find_skills
from lazarus.machine.services import SERVICES

if TYPE_CHECKING:
    from lazarus.machine.checkpoints import Checkpoints
    from lazarus.machine.checks import LocalChecks
    from lazarus.machine.project.browser import LocalBrowser

_TICK = 0.05
_IDLE_TICK = 0.5


class LocalMachine:
    """`Machine` documents the methods. Making one starts nothing and writes nothing."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._root = Path(setup.root)
        self._folder = SessionFolder(Path(setup.folder)) if setup.folder else own_folder(setup.session_id)
        self.personal_skills = None if setup.folder else self._folder.jobs / "skills"
        """Where the user's own skills are copied to, if the user is at another computer."""
        self._cwd = setup.cwd
        self._started_launcher: Launcher | None = None
        self._checkpoints: Checkpoints | None = None
        self._checks: LocalChecks | None = None
        self._browser: LocalBrowser | None = None
        self._worker: Worker | None = None
        self._inherited_death = ""
        self._wake_poll = threading.Event()
        self._jobs = JobTable(self._folder, self._wake_poll)
        self._own_work: Job | None = None
        """The latest job in which the interpreter did something for the host, such as saving."""
        self._requests = Requests(self._wake_poll)
        self._polled: object = None
        """What the last poll reported, to tell when there is news."""
        self._lock = threading.RLock()
        """Held to make a view and to give the interpreter work, so that no two threads find it dead."""
        self._views = 0
        self._own_snapshots: list[str] = []
        self._unsaved = Unsaved({})
        self._closed = False

    @property
    def checkpoints(self) -> "Checkpoints":
        from lazarus.machine.checkpoints import Checkpoints

        with self._lock:
            self._checkpoints = self._checkpoints or Checkpoints(
                self._root, self._setup.session_id, self._folder, lambda: bool(self.subprocesses())
            )
            return self._checkpoints

    @property
    def checks(self) -> "LocalChecks":
        from lazarus.machine.checks import LocalChecks

        with self._lock:
            self._checks = self._checks or LocalChecks(self._launcher, self.checkpoints)
            return self._checks

    @property
    def browser(self) -> "LocalBrowser":
        from lazarus.machine.project.browser import LocalBrowser

        self._browser = self._browser or LocalBrowser(self._root, self._folder, self.personal_skills)
        return self._browser

    @property
    def is_unused(self) -> bool:
        return self._checkpoints is None

    @property
    def _launcher(self) -> Launcher:
        with self._lock:
            if self._started_launcher is None:
                self._folder.repair()
                setup, folder = self._setup, self._folder.path
                self._started_launcher = Launcher(setup.settings, self._root, folder, setup.session_id)
            return self._started_launcher

    def prepare(self) -> list[str]:
        return self._launcher.start_warnings()

    def adopt(self, session_id: str, folder: str) -> None:
        source = SessionFolder(Path(folder)) if self._setup.folder else own_folder(session_id)
        for old, new in zip(source.subfolders, self._folder.subfolders, strict=True):
            with contextlib.suppress(OSError):
                shutil.copytree(old, new, symlinks=True, copy_function=_share, dirs_exist_ok=True)
        with contextlib.suppress(LazarusError):  # Undo then says that the files cannot come back.
            self.checkpoints.adopt(session_id)

    def describe(self, cwd: str) -> Project:
        place, hides, copies = Path(cwd), self._launcher.hides, self.personal_skills
        skills, skill_warnings = find_skills(place, hides, personal=copies)
        instructions, warnings = read_instructions(place, hides, personal=copies is None)
        about = overview(place, hides, own_python=bool(self._setup.settings.python))
        return Project(
            instructions, skills, skill_warnings + warnings + self._launcher.warnings(place), about
        )

    def limits(self) -> str:
        return self._launcher.limits()

    def boot(self) -> None:
        with self._lock:
            if self._worker is None:
                self._worker = Worker(
                    self._launcher, self._cwd, self._jobs.new_log("worker"), self._services()
                )

    def inherit(self, earlier: View, death: str) -> None:
        """Go on from the last view of a machine whose process has died, and its interpreter with it."""
        self._views, self._inherited_death = earlier.number, death
        for job in earlier.jobs:
            if job.state == "running" or job.job in earlier.unread:
                self._jobs.inherit(job, f"the interpreter {death}")

    def record_lost_job(self, code: str, *, is_check: bool) -> tuple[int, View]:
        job = self._new_job("check" if is_check else "cell", code, 0)
        os.close(job.log.sink)
        job.finish("lost", "the interpreter died as it was sent, so it may or may not have run")
        return job.id, self._view()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._wake_poll.set()
        with contextlib.ExitStack() as stack:  # These run last first, whatever the others raise.
            for part in filter(None, (self._started_launcher, self._jobs, self._checkpoints, self._checks)):
                stack.callback(part.close)
            stack.callback(self._requests.withdraw_all)
            for job in self._jobs.all:
                if job is self._jobs.cell or job.kind == "check":
                    job.cancel()
                    job.finished.wait()
            if self._worker is not None:
                self._worker.kill("was closed")
            for job in self._jobs.all:
                job.finished.wait(2)  # A command on a terminal is ended by its supervisor.

    def poll(self, seconds: float) -> Update:
        deadline = time.monotonic() + seconds
        while True:
            self._wake_poll.clear()
            running = [job for job in self._jobs.unsettled if not job.finished.is_set()]
            state, left = self._state(), deadline - time.monotonic()
            # A quick cell's output comes with its end, and a server's output when the time is up.
            output = any(j.has_live_output and j.kind != "background" and j.seconds > _TICK for j in running)
            if state != self._polled or self._requests.new or left <= 0 or self._closed:
                break
            if not self._wake_poll.wait(min(left, _TICK if running else _IDLE_TICK)) and output:
                break
        self._polled = self._state()
        requests = self._requests.take_new()
        view = self._view()  # Output is taken after this, so a job that has ended in the view has no more.
        texts = {job.id: job.live() for job in self._jobs.unsettled if job.has_live_output}
        return Update(view, texts, requests)

    def stop_waiting(self) -> None:
        """This machine has no outages."""

    def view(self, wait_for_save: float = 0) -> View:
        if self._worker and self._worker.has_run and not self._jobs.running_cell:
            from lazarus.machine import variables

            self._unsaved = variables.unsaved(self._folder, self._own_snapshots, wait_for_save)
        return self._view()

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> tuple[int | None, View]:
        with self._lock:
            if self._death():
                return None, self._view()
            self.boot()  # This comes first: if it fails, there must be no job that never ends.
            job = self._new_job("cell", code, timeout)
            self._send(job, snapshots, action="cell", code=code)
            self._wake_poll.set()
            return job.id, self._view()

    def start_command(self, command: str, cwd: str, timeout: float, pattern: str | None) -> tuple[int, View]:
        job = self._new_job("check", command, timeout)
        try:
            self.checks.start(job, command, cwd, pattern)
        except BaseException:
            job.finish("failed")
            raise
        self._wake_poll.set()
        return job.id, self._view()

    def read(self, job: int, limit: int, cursor: int | None = None) -> tuple[Report, View]:
        found = self._jobs[job]
        return found.read(limit) if cursor is None else found.reread(cursor, limit), self._view()

    def result(self, job: int, limit: int) -> Report:
        return self._jobs[job].result(limit)

    def job(self, number: int) -> Report:
        return self._jobs[number].summary()

    def respond(self, request: int, response: CellResponse) -> None:
        self._requests.respond(request, response)

    def cancel(self, job: int) -> View:
        self._jobs[job].cancel()
        return self._view()

    def release(self, job: int, seconds: float) -> View:
        cell, deadline = self._jobs[job], time.monotonic() + seconds
        cell.release_wanted = True
        while cell.may_be_released and cell is self._jobs.running_cell and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._view()

    def subprocesses(self) -> list[str]:
        return self._worker.subprocesses() if self._worker else []

    def restart(self, snapshots: Snapshots) -> Revivable:
        from lazarus.machine import variables

        with self._lock:
            if self._death():
                self._cwd = self._worker.cwd if self._worker else self._cwd
                self._worker, self._inherited_death, self._unsaved = None, "", Unsaved({})
                self._requests.withdraw_all()
        return variables.revivable(self._folder, snapshots.earlier)

    def list_variables(self, snapshots: Snapshots) -> str:
        return self._perform("inventory", snapshots, 10)

    def save_variables(self, snapshots: Snapshots) -> View:
        if self._worker and self._worker.has_run and not self._worker.death:
            self._perform("save", snapshots, 40)
        return self._view()

    def rewind_variables(self, snapshots: Snapshots, cwd: str) -> list[str]:
        return self._perform("rewind", snapshots, 60, cwd=cwd).splitlines()

    def not_rewindable(self, now: list[str], target: list[str]) -> dict[str, str]:
        from lazarus.machine import variables

        return variables.not_rewindable(self._folder, now, target)

    def _view(self) -> View:
        with self._lock:
            self._views += 1
            jobs, unread = self._jobs.summaries()
            cwd = self._worker.cwd if self._worker else self._cwd
            return View(self._views, cwd, jobs, unread, self._requests.open, self._death(), self._unsaved)

    def _state(self) -> object:
        """All that ends a poll when it changes. A cell's start does not, as its caller gets a view."""
        return self._jobs.progress, self._requests.open, self._death()

    def _death(self) -> str:
        with self._lock:
            if self._inherited_death:
                return self._inherited_death
            at_work = self._jobs.running_cell or (self._own_work and not self._own_work.finished.is_set())
            if at_work or self._closed or self._worker is None or self._worker.check_alive():
                return ""
            return self._worker.death

    def _new_job(self, kind: Kind, code: str, timeout: float) -> Job:
        checkpoints, worker = self.checkpoints, "cell" if kind == "cell" else "host"
        job = self._jobs.add(kind, code, timeout, before_end=lambda: checkpoints.work_ended(worker))
        checkpoints.work_started(worker)
        return job

    def _services(self) -> dict[str, Callable[..., object]]:
        """What the helpers in a cell can ask of the host."""
        return {
            **SERVICES,
            "ask_agent": self._ask_agent,
            "withdraw_request": self._requests.withdraw,
            "show_image": self._jobs.keep_image,
            "open_job": self._jobs.open_job,
            "start_job": self._start_job,
            "end_job": self._jobs.end_job,
            "mark_read": self._jobs.mark_read,
            "pause_timeout": self._jobs.pause_timeout,
            "open_log": self._jobs.open_extra_log,
            "drain_logs": self._jobs.drain,
        }

    def _ask_agent(self, ticket: int, name: str, arguments: dict[str, Any], for_cell: bool) -> object:
        request = msgspec.convert({"id": ticket, "name": name, "arguments": arguments}, CellRequest)
        if not for_cell:
            return msgspec.to_builtins(self._requests.ask(request, None))
        if (cell := self._jobs.running_cell) is None:
            raise LazarusError(f"{name}() works only while a cell runs")
        with cell.waiting_for_agent:  # A cell's threads take turns.
            return msgspec.to_builtins(self._requests.ask(request, cell))

    def _start_job(self, job: int, command: str, pid: int, timeout: float | None) -> None:
        assert self._worker is not None
        self._jobs.start_job(self._worker, job, command, pid, timeout)

    def _perform(
        self,
        action: Literal["inventory", "save", "rewind"],
        snapshots: Snapshots,
        timeout: float,
        **details: str,
    ) -> str:
        """Do some of the host's own work in the worker, and return what it prints."""
        with self._lock:
            self.boot()
            log = self._jobs.new_log("interpreter")
            job = self._own_work = Job(0, "cell", "", log, timeout, self._wake_poll)
            self._send(job, snapshots, action=action, **details)
        job.finished.wait()
        output = excerpt(job.log.path, job.log.size, 16 << 10)
        job.log.path.unlink(missing_ok=True)  # The worker still has it open, and may write more.
        return output if job.state == "done" else f"[the {action} {job.state}] {output}"

    def _send(self, job: Job, snapshots: Snapshots, **details: str) -> None:
        assert self._worker is not None
        self._own_snapshots = snapshots.own
        order = {**details, "earlier_snapshots": snapshots.earlier, "own_snapshots": snapshots.own}
        threading.Thread(
            target=self._worker.run, args=(job, order), name=f"job {job.id}", daemon=True
        ).start()


def own_folder(session_id: str) -> SessionFolder:
    """Where a machine keeps the logs and variables of a session whose journal is on another computer."""
    if not session_id.isalnum():
        raise LazarusError(f"{session_id!r:.80} is not the id of a session.")
    return SessionFolder(state_dir() / "machines" / session_id)


_NOT_SHARED = (".tmp", "worker.log", "interpreter.log", "check.log", "host.log")


def _share(source: str, target: str) -> None:
    """A job's log only grows and a snapshot is only replaced, so a hard link is as good as a copy."""
    if not source.endswith(_NOT_SHARED) and os.path.isfile(source):
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, target, follow_symlinks=False)
