"""Runs the hidden check, whose text and output must not reach the model.

It is no job of the session's, so it has no number, and its log lies in Lazarus's cache until it has ended.
It runs the model's code, which could copy hidden tests to where a cell would find them. So under a sandbox
it gets one of its own, in which the project is a copy that is thrown away.
"""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.paths import cache_dir
from lazarus.machine.checking import HoldoutProgress
from lazarus.machine.checks.command import start_check
from lazarus.machine.checks.scratch import ScratchFolder
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log

_OUTPUT_LIMIT = 256 << 10
"""The bytes of output that are kept for the user."""


class Holdout:
    def __init__(
        self, launcher: Launcher, command: str, cwd: Path, timeout: float, before_end: Callable[[], None]
    ) -> None:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                cache_dir().mkdir(0o700, parents=True, exist_ok=True)
            scratch = ScratchFolder(cache_dir())
            stack.callback(scratch.remove)
            own_launcher = stack.enter_context(launcher.for_holdout(scratch.path))
            log = Log(scratch.path / "log", lambda: None)
            stack.callback(log.release)
            self._job = Job(0, "check", "", log, timeout, threading.Event(), before_end)
            start_check(own_launcher, self._job, command, cwd)
            self._cleanup = stack.pop_all()

    def wait(self, seconds: float) -> HoldoutProgress:
        has_ended = self._job.finished.wait(seconds)
        report = replace(self._job.result(_OUTPUT_LIMIT), log="") if has_ended else None
        return HoldoutProgress(self._job.live(), report)

    def cancel(self) -> None:
        self._job.cancel()

    def close(self) -> None:
        self._job.cancel()
        self._job.finished.wait()
        self._cleanup.close()
