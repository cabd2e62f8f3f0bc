"""Running the user's check command. The host does it, so no cell can tamper with how it is run."""

import contextlib
import os
import re
import select
import threading
from collections import deque
from pathlib import Path

from lazarus.data.masking import mask
from lazarus.data.results import CommandResult
from lazarus.data.text import plain
from lazarus.machine.checks.pipelines import with_true_status
from lazarus.machine.interpreter.jobs import Effects, Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.processes import ProcessSession
from lazarus.worker.environment import TIMED_OUT, describe_exit, keep_copying

_CHUNK = 1 << 16
_LONGEST_LINE = 200
_WINDOW = 4 << 20
_LONGEST_MATCH = 64 << 10
_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
"""A number as pytest-benchmark and Cargo write it."""


def start_check(launcher: Launcher, job: Job, command: str, cwd: Path, pattern: str | None = None) -> None:
    script = with_true_status(command)
    streams = _Streams(job.log.sink)
    try:
        with open(streams.stdout, "wb", 0), open(streams.stderr, "wb", 0):
            processes = launcher.shell(command, cwd, streams.stdout, streams.stderr, script)
    except BaseException:
        streams.close()
        raise
    threading.Thread(target=_supervise, args=(job, command, processes, streams, pattern), daemon=True).start()


def last_match(log: Path, pattern: str) -> str:
    """The first group of the last match in a log, or nothing. The log is searched in parts, from its end."""
    with contextlib.suppress(OSError, re.error), open(log, "rb") as file:
        expression, end = re.compile(pattern, re.MULTILINE), file.seek(0, os.SEEK_END)
        while True:
            start = file.seek(max(0, end - _WINDOW))
            if start:
                file.readline(_LONGEST_MATCH)  # A part of a line could match where the whole would not.
            text = plain(file.read(end - file.tell()).decode("utf-8-sig", "replace"))
            if found := deque(expression.finditer(text), maxlen=1):
                group = (found[0][1 if expression.groups else 0] or "").strip()
                return group.replace(",", "") if _IN_THOUSANDS.fullmatch(group) else group
            if not start:
                break
            file.seek(start + 2 * _LONGEST_MATCH)
            end = file.tell() + len(file.readline(_LONGEST_MATCH))
    return ""


def _supervise(
    job: Job, command: str, processes: ProcessSession, streams: "_Streams", pattern: str | None
) -> None:
    while processes.leader.poll() is None and not job.reason_to_stop():
        streams.copy(0.02)
    stop = job.reason_to_stop() if processes.leader.returncode is None else None
    processes.end()
    streams.close()
    timed_out = stop is not None and stop[0] == "timed out"
    status = TIMED_OUT if timed_out else processes.leader.wait()
    job.effects = Effects((CommandResult(command[:_LONGEST_LINE], status, timed_out),))
    job.log.drain()
    line = streams.last_line() if pattern is None else last_match(job.log.path, pattern)
    job.last_line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
    job.finish(*(stop or ("failed" if status else "done", describe_exit(status))))


class _Streams:
    """Copies a command's stdout and stderr to one log, and remembers how stdout ended."""

    def __init__(self, log: int) -> None:
        self._log = open(log, "wb")  # noqa: SIM115
        (self._from_stdout, self.stdout), (self._from_stderr, self.stderr) = os.pipe(), os.pipe()
        self._end_of_stdout = b""
        self._open = {self._from_stdout, self._from_stderr}
        self._poller = select.poll()
        self._poller.register(self._from_stdout, select.POLLIN)
        self._poller.register(self._from_stderr, select.POLLIN)

    def copy(self, seconds: float) -> None:
        for source, _ in self._poller.poll(seconds * 1000):
            if not (chunk := os.read(source, _CHUNK)):
                self._poller.unregister(source)
                self._open.remove(source)
            self._log.write(chunk)
            self._log.flush()
            if source == self._from_stdout:
                text = self._end_of_stdout + chunk
                words = text.rstrip()  # However many blank lines follow, the last words are kept.
                self._end_of_stdout = words[-_CHUNK:] + text[len(words) :][-_CHUNK:]

    def last_line(self) -> str:
        text = plain(self._end_of_stdout.decode("utf-8-sig", "replace")).strip()
        return mask(text.rpartition("\n")[2].strip())

    def close(self) -> None:
        for _ in range(16):  # Read one pipeful at most, since a detached child could write for ever.
            self.copy(0)
        for source in self._open:
            keep_copying(source, self._log.fileno())
        os.close(self._from_stdout)
        os.close(self._from_stderr)
        self._log.close()
