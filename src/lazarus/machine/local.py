"""The `Machine` that is this computer. Cells run one at a time, on a worker that is replaced if it dies."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

import msgspec

from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.data.settings import Settings
from lazarus.data.text import scrub
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpointing import Checkpoints, local_checkpoints
from lazarus.machine.interface import (
    CellRequest,
    CellResponse,
    JobProgress,
    Project,
    Revivable,
    Skill,
    Snapshots,
    Unsaved,
)
from lazarus.machine.interpreter.job_files import JobFiles
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import excerpt
from lazarus.machine.interpreter.supervisor import WithDescriptor, Worker
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.overview import overview
from lazarus.machine.project.skills import find_skills
from lazarus.machine.services import SERVICES
from lazarus.mcp import McpServices

_REMEMBERED_JOBS = 100


class LocalMachine:
    """`Machine` documents the methods. Making one raises `UsageError` if the settings cannot be met."""

    def __init__(self, settings: Settings, root: Path, cwd: str, folder: SessionFolder, session_id: str):
        self._launcher = Launcher(settings, root, folder.path, session_id)
        self._mcp = McpServices(settings.mcp, root, self._launcher.environment())
        self._files = JobFiles(folder)
        self._folder = folder
        self._session_id = session_id
        self._own_python = bool(settings.python)
        self._cwd = cwd
        self._checkpoints: Checkpoints | None = None
        self._worker: Worker | None = None
        self._jobs: dict[int, Job] = {}
        self._opened: dict[int, Log] = {}
        """The logs of background commands that are about to start."""
        self._cell: Job | None = None
        self._command: Job | None = None

    @property
    def checkpoints(self) -> Checkpoints:
        self._checkpoints = self._checkpoints or local_checkpoints(
            self._launcher.root, self._folder, self._session_id
        )
        return self._checkpoints

    @property
    def cwd(self) -> str:
        return self._worker.cwd if self._worker else self._cwd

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
            self._worker = Worker(self._launcher, self._cwd, self._files.new_log("worker"), self._services())

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # These run last first, whatever the others raise.
            stack.callback(self._mcp.close)
            stack.callback(self._launcher.close)
            stack.callback(self._files.close)
            for job in filter(None, (self._cell, self._command)):
                job.cancel()
                job.finished.wait()
            if self._worker is not None:
                self._worker.kill("was closed")
            for job in list(self._jobs.values()):
                job.finished.wait(2)  # A command on a terminal is ended by its supervisor.

    def save_protected(self, paths: Collection[str], cwd: str) -> str:
        from lazarus.machine import protection

        return protection.save(paths, cwd, self._launcher.root, self._folder.jobs / "protected")

    def put_back_protected(self, copy: str, cwd: str) -> list[str]:
        from lazarus.machine import protection

        return protection.put_back(copy, cwd, self._launcher.root, self._folder.jobs / "protected")

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> int:
        self.boot()  # This comes first: if it fails, there must be no job that never ends.
        number, log = self._files.next_job()
        job = self._cell = self._jobs[number] = Job(number, code, log, timeout)
        for old in list(self._jobs.values())[:-_REMEMBERED_JOBS]:
            if old.finished.is_set() and not old.log.open:
                del self._jobs[old.id]
        self._send(job, snapshots, action="cell", code=code)
        return number

    def start_command(self, command: str, cwd: str, timeout: float = 3600) -> int:
        from lazarus.machine.interpreter.check import start_check

        self._command = start_check(self._launcher, command, Path(cwd), self._files.new_log("check"), timeout)
        return self._command.id

    def wait(self, job: int, seconds: float) -> JobProgress:
        found = self._job(job)
        return JobProgress(found.finished.wait(seconds), found.live(), found.request)

    def read(self, job: int, limit: int, cursor: int | None = None) -> Report:
        return self._job(job).read(limit) if cursor is None else self._job(job).reread(cursor, limit)

    def respond(self, job: int, response: CellResponse) -> None:
        self._job(job).respond(response)

    def cancel(self, job: int) -> None:
        self._job(job).cancel()

    def release(self, job: int, seconds: float) -> None:
        cell, deadline = self._job(job), time.monotonic() + seconds
        cell.release_wanted = True
        while cell.may_be_released and cell is self._running_cell() and time.monotonic() < deadline:
            time.sleep(0.01)

    def running(self) -> Report | None:
        jobs = reversed(list(self._jobs.values()))  # A cell that is running is newer than any released one.
        return next((job.summary() for job in jobs if not (job.background or job.finished.is_set())), None)

    def jobs(self) -> list[Report]:
        return [job.summary() for job in list(self._jobs.values())]

    def unread(self) -> list[Report]:
        return [job.summary() for job in list(self._jobs.values()) if job.has_news]

    def log_of(self, job: int) -> str | None:
        return self._files.existing_log(job)

    def subprocesses(self) -> list[str]:
        return self._worker.subprocesses() if self._worker else []

    def take_loss(self) -> str | None:
        worker = self._worker
        if self._running_cell() or worker is None or worker.check_alive():
            return None
        self._worker, self._cwd = None, worker.cwd
        return worker.death

    def list_variables(self, snapshots: Snapshots) -> str:
        return self._perform("inventory", snapshots, 10)

    def save_variables(self, snapshots: Snapshots) -> None:
        if self._worker and self._worker.has_run and not self._worker.death:
            self._perform("save", snapshots, 40)

    def rewind_variables(self, snapshots: Snapshots, cwd: str) -> list[str]:
        return self._perform("rewind", snapshots, 60, cwd=cwd).splitlines()

    def unsaved(self, snapshots: Snapshots, seconds: float) -> Unsaved:
        if not (self._worker and self._worker.has_run):
            return Unsaved({})
        from lazarus.machine import variables

        return variables.unsaved(self._folder, snapshots.own, seconds)

    def revivable(self, snapshots: Snapshots) -> Revivable:
        from lazarus.machine import variables

        return variables.revivable(self._folder, snapshots.earlier)

    def _job(self, number: int) -> Job:
        return self._command if self._command and number == self._command.id else self._jobs[number]

    def _running_cell(self) -> Job | None:
        cell = self._cell
        return cell if cell and not (cell.released or cell.finished.is_set()) else None

    def _services(self) -> dict[str, Callable[..., object]]:
        """What the helpers in a cell can ask of the host."""
        return {
            **SERVICES,
            **self._mcp.services(),
            "ask_agent": self._ask_agent,
            "show_image": self._show_image,
            "open_job": self._open_job,
            "start_job": self._start_job,
            "end_job": self._end_job,
            "mark_read": self._mark_read,
            "pause_timeout": self._pause_timeout,
            "open_log": self._files.open_extra_log,
            "drain_logs": self._files.drain,
        }

    def _ask_agent(self, name: str, note: str, withdraw: int | None) -> object:
        if (cell := self._running_cell()) is None:
            raise LazarusError(f"{name}() works only while a cell runs")
        request = CellRequest(str(name), str(note), None if withdraw is None else int(withdraw))
        return msgspec.to_builtins(cell.ask(request))

    def _open_job(self) -> WithDescriptor:
        number, log = self._files.next_job()
        self._opened[number] = log
        return WithDescriptor({"job": number, "log": str(log.path)}, log.sink)

    def _start_job(self, job: int, command: str, pid: int, timeout: float | None) -> None:
        assert self._worker is not None
        limit = math.inf if timeout is None else float(timeout)
        started = Job(job, scrub(command), self._opened.pop(job), limit, background=True)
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
        self.boot()
        job = Job(0, "", self._files.new_log("host"), timeout)
        self._send(job, snapshots, action=action, **details)
        job.finished.wait()
        output = excerpt(job.log.path, job.log.size, 16 << 10)
        job.log.path.unlink(missing_ok=True)  # The worker still has it open, and may write more.
        return output if job.state == "done" else f"[the {action} {job.state}] {output}"

    def _send(self, job: Job, snapshots: Snapshots, **details: str) -> None:
        assert self._worker is not None
        order = {**details, "earlier_snapshots": snapshots.earlier, "own_snapshots": snapshots.own}
        threading.Thread(
            target=self._worker.run, args=(job, order), name=f"job {job.id}", daemon=True
        ).start()
