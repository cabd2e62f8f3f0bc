"""The files in a session's `jobs` folder: logs and images."""

import base64
import os
import struct
import threading
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.messages import Image
from lazarus.journal.folder import SessionFolder
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.supervisor import WithDescriptor
from lazarus.worker.protocol import IMAGE_BYTES, IMAGE_SIDE, MOST_IMAGES

_PNG = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"


class JobFiles:
    def __init__(self, folder: SessionFolder) -> None:
        self._folder = folder
        self._logs: list[Log] = []
        self._lock = threading.RLock()
        numbers = (name.partition(".")[0] for name in os.listdir(folder.jobs))
        self._last_id = max((int(number) for number in numbers if number.isdecimal()), default=0)

    def next_job(self) -> tuple[int, Log]:
        """An id that no job of this session has had, and its log."""
        with self._lock:
            log = self.new_log(str(self._last_id + 1))
            self._last_id += 1
            return self._last_id, log

    def new_log(self, name: str) -> Log:
        with self._lock:
            log = Log(self._folder.jobs / f"{name}.log", self._folder.repair)
            self._logs = [*(old for old in self._logs if old.open), log]
        return log

    def existing_log(self, job: int) -> str | None:
        path = self._folder.jobs / f"{job}.log"
        return str(path) if os.path.exists(path) else None

    def open_extra_log(self) -> WithDescriptor:
        """A log that belongs to no job, for output that a cell chose not to print."""
        with self._lock:
            log = self.new_log(self._unused(f"{self._last_id}.{{}}.log").stem)
        return WithDescriptor(str(log.path), log.sink)

    def drain(self) -> None:
        for log in self._logs:
            log.drain()

    def keep_image(self, job: Job | None, png: str) -> str:
        """Attach an image to the running job. The worker has converted it, and the host never decodes it."""
        data = base64.b64decode(png)
        with self._lock:
            if job is None or job.finished.is_set():
                raise LazarusError("show_image works only while a cell runs")
            if len(job.images) >= MOST_IMAGES:
                raise LazarusError(f"show_image takes {MOST_IMAGES} images per cell at most")
            is_png = data.startswith(_PNG) and len(data) <= IMAGE_BYTES
            if not is_png or max(struct.unpack(">II", data[16:24])) > IMAGE_SIDE:
                raise LazarusError("this is not a PNG within the limits")
            self._folder.repair()
            path = self._unused(f"{job.id}.images/{{}}.png")
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(data)
            job.images.append(Image(data, path=str(path)))
        return str(path)

    def close(self) -> None:
        for log in self._logs:
            log.release()

    def _unused(self, pattern: str) -> Path:
        number = 1
        while (path := self._folder.jobs / pattern.format(number)).exists():
            number += 1
        return path
