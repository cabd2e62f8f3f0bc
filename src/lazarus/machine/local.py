"""The `Machine` that is this computer. Cells run one at a time, on a worker that is replaced if it dies."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.data.settings import Settings
from lazarus.data.text import scrub
from lazarus.journal.folder import SessionFolder
from lazarus.machine.interface import (
    CellRequest,
    CellResponse,
    Project,
    Revivable,
    Skill,
    Snapshots,
    Unsaved,
    Update,
    View,
)
from lazarus.machine.interpreter.job_files import JobFiles
from lazarus.machine.interpreter.jobs import Job, Kind
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import excerpt
from lazarus.machine.interpreter.requests import Requests
from lazarus.machine.interpreter.supervisor import WithDescriptor, Worker
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.overview import overview
from lazarus.machine.project.skills import find_skills
from lazarus.machine.services import SERVICES
from lazarus.worker.variables.lock import wait_for_saves

if TYPE_CHECKING:
    from lazarus.machine.checkpoints import Checkpoints
    from lazarus.machine.checks import LocalChecks

_REMEMBERED_JOBS = 100
_VIEWED_JOBS = 20
_TICK = 0.05
_IDLE_TICK = 0.5


class LocalMachine:
    """`Machine` documents the methods. Making one raises `UsageError` if the settings cannot be met."""

    def __init__(self, settings: Settings, root: Path, cwd: str, folder: SessionFolder, session_id: str):
        self._launcher = Launcher(settings, root, folder.path, session_id)
        self._files = JobFiles(folder)
        self._folder = folder
        self._session_id = session_id
        self._own_python = bool(settings.python)
        self._cwd = cwd
        self._checkpoints: Checkpoints | None = None
        self._checks: LocalChecks | None = None
        self._worker: Worker | None = None
        self._jobs: dict[int, Job] = {}
        self._opened: dict[int, Log] = {}
        """The logs of background commands that are about to start."""
        self._cell: Job | None = None
        self._own_work: Job | None = None
        """The latest job in which the interpreter did something for the host, such as saving."""
        self._wake_poll = threading.Event()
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
                self._launcher.root, self._session_id, self._folder
            )
            return self._checkpoints

    @property
    def checks(self) -> "LocalChecks":
        from lazarus.machine.checks import LocalChecks

        with self._lock:
            self._checks = self._checks or LocalChecks(self._launcher, self.checkpoints)
            return self._checks

    def describe(self, cwd: str) -> Project:
        found, skill_warnings = find_skills(Path(cwd), self._launcher.hides)
        instructions, warnings = read_instructions(Path(cwd), self._launcher.hides)
        skills = [Skill(skill.name, skill.description, str(skill.path)) for skill in found]
        about = overview(Path(cwd), self._launcher.hides, own_python=self._own_python)
        return Project(
            instructions, skills, skill_warnings + warnings + self._launcher.warnings(Path(cwd)), about
        )

    def limits(self) -> str:
        return self._launcher.limits()

    def boot(self) -> None:
        if self._worker is None:
            log = self._files.new_log("worker")
            self._worker = Worker(self._launcher, self._cwd, log, self._services())

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._wake_poll.set()
        with contextlib.ExitStack() as stack:  # These run last first, whatever the others raise.
            stack.callback(self._launcher.close)
            stack.callback(self._files.close)
            if self._checkpoints:
                stack.callback(self._checkpoints.close)
            if self._checks:
                stack.callback(self._checks.close)
            stack.callback(self._requests.withdraw_all)
            for job in [job for job in list(self._jobs.values()) if job is self._cell or job.kind == "check"]:
                job.cancel()
                job.finished.wait()
            if self._worker is not None:
                self._worker.kill("was closed")
            for job in list(self._jobs.values()):
                job.finished.wait(2)  # A command on a terminal is ended by its supervisor.

    def poll(self, seconds: float) -> Update:
        deadline = time.monotonic() + seconds
        while True:
            self._wake_poll.clear()
            running = [job for job in list(self._jobs.values()) if not job.finished.is_set()]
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
        texts = {job.id: job.live() for job in list(self._jobs.values()) if job.has_live_output}
        return Update(view, texts, requests)

    def view(self, wait_for_save: float = 0) -> View:
        if self._worker and self._worker.has_run and not self._running_cell():
            from lazarus.machine import variables

            wait_for_saves(self._folder.path, wait_for_save)
            self._unsaved = variables.unsaved(self._folder, self._own_snapshots)
        return self._view()

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> tuple[int | None, View]:
        with self._lock:
            if self._death():
                return None, self._view()
            self.boot()  # This comes first: if it fails, there must be no job that never ends.
            job = self._cell = self._new_job("cell", code, timeout)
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
        found = self._job(job)
        return found.read(limit) if cursor is None else found.reread(cursor, limit), self.view()

    def result(self, job: int, limit: int) -> Report:
        return self._job(job).result(limit)

    def running(self) -> Report | None:
        return self._view().running

    def job(self, number: int) -> Report:
        return self._job(number).summary()

    def respond(self, request: int, response: CellResponse) -> None:
        self._requests.respond(request, response)

    def cancel(self, job: int) -> View:
        self._job(job).cancel()
        return self._view()

    def release(self, job: int, seconds: float) -> View:
        cell, deadline = self._job(job), time.monotonic() + seconds
        cell.release_wanted = True
        while cell.may_be_released and cell is self._running_cell() and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._view()

    def subprocesses(self) -> list[str]:
        return self._worker.subprocesses() if self._worker else []

    def restart(self, snapshots: Snapshots) -> Revivable:
        from lazarus.machine import variables

        with self._lock:
            if self._worker and self._death():
                self._worker, self._cwd, self._unsaved = None, self._worker.cwd, Unsaved({})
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

    def _view(self) -> View:
        with self._lock:
            self._views += 1
            jobs = [(job.summary(), job) for job in list(self._jobs.values())]
            unread = tuple(job.id for summary, job in jobs if summary.state != "running" and job.has_news)
            older = [s for s, _ in jobs[:-_VIEWED_JOBS] if s.state == "running" or s.job in unread]
            listed = (*older, *(summary for summary, _ in jobs[-_VIEWED_JOBS:]))
            cwd = self._worker.cwd if self._worker else self._cwd
            return View(self._views, cwd, listed, unread, self._requests.open, self._death(), self._unsaved)

    def _state(self) -> object:
        """All that ends a poll when it changes. A cell's start does not, as its caller gets a view."""
        jobs = [(job.id, job.finished.is_set(), job.released) for job in list(self._jobs.values())]
        just_started = self._cell and (self._cell.id, False, False)
        return [job for job in jobs if job != just_started], self._requests.open, self._death()

    def _death(self) -> str:
        with self._lock:
            at_work = self._running_cell() or (self._own_work and not self._own_work.finished.is_set())
            if at_work or self._closed or self._worker is None or self._worker.check_alive():
                return ""
            return self._worker.death

    def _new_job(self, kind: Kind, code: str, timeout: float) -> Job:
        for old in list(self._jobs.values())[:-_REMEMBERED_JOBS]:
            if old.finished.is_set() and not old.log.open:
                self._jobs.pop(old.id, None)
        number, log = self._files.next_job()
        checkpoints, worker = self.checkpoints, "cell" if kind == "cell" else "host"
        checkpoints.work_started(worker)
        job = Job(number, kind, code, log, timeout, self._wake_poll, lambda: checkpoints.work_ended(worker))
        self._jobs[number] = job
        return job

    def _job(self, number: int) -> Job:
        if found := self._jobs.get(number):
            return found
        log = self._files.existing_log(number)
        raise LazarusError(f"job {number} is gone; its log is {log}" if log else f"there is no job {number}")

    def _running_cell(self) -> Job | None:
        cell = self._cell
        return cell if cell and not (cell.released or cell.finished.is_set()) else None

    def _services(self) -> dict[str, Callable[..., object]]:
        """What the helpers in a cell can ask of the host."""
        return {
            **SERVICES,
            "ask_agent": self._ask_agent,
            "withdraw_request": self._requests.withdraw,
            "show_image": self._show_image,
            "open_job": self._open_job,
            "start_job": self._start_job,
            "end_job": self._end_job,
            "mark_read": self._mark_read,
            "pause_timeout": self._pause_timeout,
            "open_log": self._files.open_extra_log,
            "drain_logs": self._files.drain,
        }

    def _ask_agent(self, ticket: int, name: str, arguments: dict[str, Any], for_cell: bool) -> object:
        request = msgspec.convert({"id": ticket, "name": name, "arguments": arguments}, CellRequest)
        if not for_cell:
            return msgspec.to_builtins(self._requests.ask(request, None))
        if (cell := self._running_cell()) is None:
            raise LazarusError(f"{name}() works only while a cell runs")
        with cell.waiting_for_agent:  # A cell's threads take turns.
            return msgspec.to_builtins(self._requests.ask(request, cell))

    def _open_job(self) -> WithDescriptor:
        number, log = self._files.next_job()
        self._opened[number] = log
        return WithDescriptor({"job": number, "log": str(log.path)}, log.sink)

    def _start_job(self, job: int, command: str, pid: int, timeout: float | None) -> None:
        assert self._worker is not None
        limit = math.inf if timeout is None else float(timeout)
        started = Job(job, "background", scrub(command), self._opened.pop(job), limit, self._wake_poll)
        self._worker.adopt(started, int(pid))
        self._jobs[started.id] = started
        if cell := self._running_cell():
            cell.started_in_background.append(started)

    def _end_job(self, job: int, command: str, status: int, timed_out: bool = False) -> str:
        """Returns the state in which the job ended."""
        if (found := self._jobs.get(job)) is None:
            return ""
        found.command_exited(scrub(command), int(status), timed_out=bool(timed_out))
        found.finished.wait()
        return found.state

    def _mark_read(self, job: int) -> None:
        if found := self._jobs.get(job):
            found.mark_read()

    def _pause_timeout(self, job: int, key: int, seconds: float | None) -> None:
        if found := self._jobs.get(job):
            found.pause_timeout(key, None if seconds is None else float(seconds))

    def _show_image(self, png: str) -> str:
        return self._files.keep_image(self._cell, png)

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
            log = self._files.new_log("interpreter")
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
