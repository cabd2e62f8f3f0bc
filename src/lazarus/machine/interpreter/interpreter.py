"""The interpreter as the agent sees it: one cell at a time, on a worker that is replaced if it is lost."""

import base64
import os
import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from lazarus.data.errors import LazarusError
from lazarus.data.messages import Image
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import shape
from lazarus.machine.interpreter.supervisor import Services, WithDescriptor, Worker
from lazarus.machine.services import SERVICES
from lazarus.worker.protocol import IMAGE_BYTES, IMAGE_SIDE, MOST_IMAGES

_REMEMBERED_JOBS = 100
_LISTED_JOBS = 20
_PNG = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"

Snapshots = tuple[Sequence[str], Sequence[str]]
"""The names of earlier interpreters' snapshots, and of this one's."""


class Interpreter:
    def __init__(self, launcher: Launcher, cwd: str, services: Services) -> None:
        self.jobs: dict[int, Job] = {}
        self.folder = launcher.session / "jobs"
        self._launcher = launcher
        self._cwd = cwd
        self._services = {
            **SERVICES,
            **services,
            "show_image": self._keep_image,
            "open_log": self._open_log,
            "drain_logs": self._drain_logs,
        }
        self._worker: Worker | None = None
        self._current: Job | None = None
        self._logs: list[Log] = []
        self._lock = threading.Lock()
        numbers = (name.partition(".")[0] for name in os.listdir(self.folder))
        self._last_id = max((int(number) for number in numbers if number.isdecimal()), default=0)

    @property
    def cwd(self) -> str:
        """As the worker reports it. The host only passes it on, and never opens it."""
        return self._worker.cwd if self._worker else self._cwd

    @property
    def running(self) -> Job | None:
        return self._current if self._current and not self._current.finished.is_set() else None

    @property
    def untouched(self) -> bool:
        """Whether the namespace is sure to be empty."""
        return self._worker is None or not self._worker.has_run or bool(self._worker.death)

    def boot(self) -> Worker:
        if self._worker is None:
            self._worker = Worker(self._launcher, self._cwd, self._services)
        return self._worker

    def take_loss(self) -> str | None:
        """How the worker ended, if it has since this was last asked. The next cell gets a fresh one."""
        worker = self._worker
        if self.running or worker is None or worker.check_alive():
            return None
        self._worker, self._cwd = None, worker.cwd
        return worker.death

    def start(self, code: str, timeout: float, snapshots: Snapshots) -> Job:
        log = self._log(f"{self._last_id + 1}.log")
        self._last_id += 1
        job = self.jobs[self._last_id] = Job(self._last_id, code, log, timeout)
        for old in list(self.jobs.values())[:-_REMEMBERED_JOBS]:
            if not old.log.open:
                del self.jobs[old.id]
        return self._run(job, snapshots, action="cell", code=code)

    def perform(
        self,
        action: Literal["inventory", "save", "rewind"],
        snapshots: Snapshots,
        timeout: float,
        **details: str,
    ) -> str:
        """Do some of the host's own work in the worker, and return what it prints."""
        job = self._run(Job(0, "", self._log("host.log"), timeout), snapshots, action=action, **details)
        job.finished.wait()
        output = shape(job.log.path, 0, job.log.size, 16 << 10).text.strip()
        job.log.path.unlink(missing_ok=True)  # The worker may write to this one still.
        return output if job.state == "done" else f"[the {action} {job.state}] {output}"

    def listing(self) -> list[str]:
        return [f"{job.status()} {job.title}" for job in list(self.jobs.values())[-_LISTED_JOBS:]]

    def subprocesses(self) -> list[str]:
        return self._worker.subprocesses() if self._worker else []

    def close(self) -> None:
        if job := self.running:
            job.cancel()
            job.finished.wait()
        if self._worker is not None:
            self._worker.kill("was closed")
        for log in self._logs:
            log.release()
        self._launcher.close()

    def _run(self, job: Job, snapshots: Snapshots, **details: str) -> Job:
        assert self.running is None
        order = {**details, "earlier_snapshots": snapshots[0], "own_snapshots": snapshots[1]}
        worker = self.boot()
        self._current = job
        threading.Thread(target=worker.run, args=(job, order), name=f"job {job.id}", daemon=True).start()
        return job

    def _log(self, name: str) -> Log:
        log = Log(self.folder / name)
        self._logs = [*(old for old in self._logs if old.open), log]
        return log

    def _open_log(self) -> WithDescriptor:
        with self._lock:
            log = self._log(self._unused(f"{self._last_id}.{{}}.log").name)
        return WithDescriptor(str(log.path), log.sink)

    def _drain_logs(self) -> None:
        for log in self._logs:
            log.drain()

    def _keep_image(self, png: str) -> str:
        """The worker has done the converting. Its result is checked, never decoded, by the host."""
        data = base64.b64decode(png)
        with self._lock:
            if (job := self.running) is None:
                raise LazarusError("show_image works only while a cell runs")
            if len(job.images) >= MOST_IMAGES:
                raise LazarusError(f"show_image takes {MOST_IMAGES} images per cell at most")
            if (
                not data.startswith(_PNG)
                or len(data) > IMAGE_BYTES
                or max(struct.unpack(">II", data[16:24])) > IMAGE_SIDE
            ):
                raise LazarusError("this is not a PNG within the limits")
            path = self._unused(f"{job.id}.images/{{}}.png")
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(data)
            job.images.append(Image(data, path=str(path)))
        return str(path)

    def _unused(self, pattern: str) -> Path:
        number = 1
        while (path := self.folder / pattern.format(number)).exists():
            number += 1
        return path
