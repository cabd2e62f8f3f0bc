"""A session's jobs: their numbers, logs and images, and what the helpers in a cell ask about them."""

import base64
import math
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.messages import Image
from lazarus.data.results import Report
from lazarus.data.text import scrub
from lazarus.journal.folder import SessionFolder
from lazarus.machine.interpreter.jobs import Job, Kind
from lazarus.machine.interpreter.logs import Log, OldLog
from lazarus.machine.interpreter.supervisor import WithDescriptor, Worker
from lazarus.worker.protocol import IMAGE_BYTES, IMAGE_SIDE, MOST_IMAGES, PNG_START

_REMEMBERED = 100
_VIEWED = 20


class JobTable:
    def __init__(self, folder: SessionFolder, wake_poll: threading.Event) -> None:
        self.cell: Job | None = None
        """The latest cell."""
        self._folder = folder
        self._wake_poll = wake_poll
        self._jobs: dict[int, Job] = {}
        self._unsettled: dict[int, Job] = {}
        """The jobs that run, or may yet have news. Only these need a look at every step."""
        self._added = 0
        self._logs: list[Log] = []
        self._opened: dict[int, Log] = {}
        """The logs of background commands that are about to start."""
        self._lock = threading.RLock()
        self._last_id: int | None = None

    @property
    def all(self) -> list[Job]:
        """Those that are still remembered, oldest first."""
        return list(self._jobs.values())

    @property
    def unsettled(self) -> list[Job]:
        return list(self._unsettled.values())

    @property
    def progress(self) -> tuple[int, list[tuple[int, bool]]]:
        """A value that changes when a job ends or is released, or a command starts. A new cell leaves it."""
        with self._lock:
            running = [job for job in self.unsettled if not job.finished.is_set()]
            commands = [(job.id, job.released) for job in running if job.released or job is not self.cell]
            return self._added - len(running), commands

    @property
    def running_cell(self) -> Job | None:
        cell = self.cell
        return cell if cell and not (cell.released or cell.finished.is_set()) else None

    def __getitem__(self, number: int) -> Job:
        if found := self._jobs.get(number):
            return found
        if os.path.exists(log := self._folder.log(number)):
            raise LazarusError(f"job {number} is gone; its log is {log}")
        raise LazarusError(f"there is no job {number}")

    def summaries(self) -> tuple[tuple[Report, ...], tuple[int, ...]]:
        """The `jobs` and the `unread` of a `View`."""
        with self._lock:
            latest, unsettled = self.all[-_VIEWED:], self.unsettled
        older = [
            job for job in unsettled if job not in latest and (job.has_news or not job.finished.is_set())
        ]
        summaries = {job: job.summary() for job in (*older, *latest)}
        ended = (job for job in unsettled if job in summaries and summaries[job].state != "running")
        return tuple(summaries.values()), tuple(job.id for job in ended if job.has_news)

    def add(self, kind: Kind, code: str, timeout: float, before_end: Callable[[], None]) -> Job:
        number, log = self._next_job()
        job = Job(number, kind, code, log, timeout, self._wake_poll, before_end)
        with self._lock:
            self._remember(job)
            self.cell = job if kind == "cell" else self.cell
        return job

    def inherit(self, report: Report, detail: str) -> None:
        """Take on a job of a process that has died. If it was still running, it is lost."""
        kind = "check" if report.check else "background" if report.background else "cell"
        log = OldLog(self._folder.log(report.job))
        self._remember(job := Job(report.job, kind, report.title, log, 0, self._wake_poll))
        job.finish(*(("lost", detail) if report.state == "running" else (report.state, report.detail)))
        self._last_id = max(self._latest_id(), report.job)

    def new_log(self, name: str) -> Log:
        with self._lock:
            log = Log(self._folder.log(name), self._folder.repair)
            self._logs = [*(old for old in self._logs if old.open), log]
        return log

    def close(self) -> None:
        for log in self._logs:
            log.release()

    # What the helpers in a cell ask for.

    def open_job(self) -> WithDescriptor:
        number, log = self._next_job()
        self._opened[number] = log
        return WithDescriptor({"job": number, "log": str(log.path)}, log.sink)

    def start_job(self, worker: Worker, job: int, command: str, pid: int, timeout: float | None) -> None:
        limit = math.inf if timeout is None else float(timeout)
        started = Job(job, "background", scrub(command), self._opened.pop(job), limit, self._wake_poll)
        worker.adopt(started, int(pid))
        self._remember(started)
        if cell := self.running_cell:
            cell.started_in_background.append(started)

    def end_job(self, job: int, command: str, status: int, timed_out: bool = False) -> str:
        """Returns the state in which the job ended."""
        if (found := self._jobs.get(job)) is None:
            return ""
        found.command_exited(scrub(command), int(status), timed_out=bool(timed_out))
        found.finished.wait()
        return found.state

    def mark_read(self, job: int) -> None:
        if found := self._jobs.get(job):
            found.mark_read()

    def pause_timeout(self, job: int, key: int, seconds: float | None) -> None:
        if found := self._jobs.get(job):
            found.pause_timeout(key, None if seconds is None else float(seconds))

    def open_extra_log(self) -> WithDescriptor:
        """A log that belongs to no job, for output that a cell chose not to print."""
        with self._lock:
            log = self.new_log(self._unused(f"{self._latest_id()}.{{}}.log").stem)
        return WithDescriptor(str(log.path), log.sink)

    def drain(self) -> None:
        for log in self._logs:
            log.drain()

    def keep_image(self, png: str) -> str:
        """Attach an image to the running job. The worker has converted it, and the host never decodes it."""
        job, data = self.cell, base64.b64decode(png)
        with self._lock:
            if job is None or job.finished.is_set():
                raise LazarusError("show_image works only while a cell runs")
            if len(job.images) >= MOST_IMAGES:
                raise LazarusError(f"show_image takes {MOST_IMAGES} images per cell at most")
            is_png = data.startswith(PNG_START) and len(data) <= IMAGE_BYTES
            if not is_png or max(struct.unpack(">II", data[16:24])) > IMAGE_SIDE:
                raise LazarusError("this is not a PNG within the limits")
            self._folder.repair()
            path = self._unused(f"{job.id}.images/{{}}.png")
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(data)
            job.images.append(Image(data, path=str(path)))
        return str(path)

    def _remember(self, job: Job) -> None:
        with self._lock:
            self._unsettled = {old.id: old for old in self.unsettled if not old.is_settled} | {job.id: job}
            for old in self.all[:-_REMEMBERED]:
                if old.id not in self._unsettled:
                    del self._jobs[old.id]
            self._jobs[job.id] = job
            self._added += 1

    def _next_job(self) -> tuple[int, Log]:
        """An id that no job of this session has had, and its log."""
        with self._lock:
            number = self._latest_id() + 1
            log = self.new_log(str(number))
            self._last_id = number
            return number, log

    def _latest_id(self) -> int:
        if self._last_id is None:
            self._folder.repair()
            numbers = (name.partition(".")[0] for name in os.listdir(self._folder.jobs))
            self._last_id = max((int(number) for number in numbers if number.isdecimal()), default=0)
        return self._last_id

    def _unused(self, pattern: str) -> Path:
        number = 1
        while (path := self._folder.jobs / pattern.format(number)).exists():
            number += 1
        return path
