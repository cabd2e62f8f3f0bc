"""Judging the work on this computer: the user's commands, and what they leave behind."""

from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.junit import JUnitResults
from lazarus.machine.checking import HoldoutProgress
from lazarus.machine.checkpoints import Checkpoints
from lazarus.machine.checks import junit
from lazarus.machine.checks.clean_copy import CleanCopy
from lazarus.machine.checks.command import start_check
from lazarus.machine.checks.holdout import Holdout
from lazarus.machine.checks.measuring_turn import MeasuringTurn
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher


class LocalChecks:
    """`Checks` documents the methods."""

    def __init__(self, launcher: Launcher, checkpoints: Checkpoints) -> None:
        self._launcher = launcher
        self._checkpoints = checkpoints
        self._turn = MeasuringTurn()
        self._holdout: Holdout | None = None
        self._copy: CleanCopy | None = None

    def start(self, job: Job, command: str, cwd: str, pattern: str | None) -> None:
        launcher, command = self._where(cwd, command)
        start_check(launcher, job, command, Path(cwd), pattern)

    def close(self) -> None:
        self._turn.release()
        self._close_holdout()
        self.remove_copy()

    def take_turn(self, seconds: float) -> bool:
        return self._turn.take(seconds)

    def end_turn(self) -> None:
        self._turn.release()

    def list_junit(self, pattern: str, cwd: str) -> dict[str, str]:
        launcher, pattern = self._where(cwd, pattern)
        return junit.list_files(pattern, Path(cwd), launcher.locate)

    def read_junit(self, pattern: str, cwd: str, before: dict[str, str]) -> JUnitResults:
        return junit.read(pattern, Path(cwd), before, self.list_junit(pattern, cwd))

    def start_holdout(self, command: str, cwd: str, timeout: float) -> None:
        self._close_holdout()
        self._checkpoints.work_started("host")
        try:
            command = self._launcher.redirected(command)
            self._holdout = Holdout(self._launcher, command, Path(cwd), timeout, self._end_work)
        except BaseException:
            self._end_work()
            raise

    def wait_for_holdout(self, seconds: float) -> HoldoutProgress:
        if self._holdout is None:
            raise LazarusError("The hidden check is not running.")
        if (progress := self._holdout.wait(seconds)).report:
            self._close_holdout()
        return progress

    def cancel_holdout(self) -> None:
        if self._holdout:
            self._holdout.cancel()

    def make_copy(self, checkpoint: str, cwd: str) -> str:
        self.remove_copy()
        self._copy = CleanCopy(self._launcher, checkpoint, self._checkpoints.protected_paths())
        folder = self._copy.root / Path(cwd).relative_to(self._launcher.root)
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    def root_of_copy(self) -> str:
        return str(self._open_copy().root)

    def refuse_imports_from_original(self, cwd: str) -> None:
        self._open_copy().refuse_imports_from_original(Path(cwd))

    def remove_copy(self) -> None:
        copy, self._copy = self._copy, None
        if copy:
            copy.remove()

    def _where(self, cwd: str, text: str) -> tuple[Launcher, str]:
        """The launcher for `cwd`, and a command or glob as it must be written there."""
        if self._copy and Path(cwd).is_relative_to(self._copy.root):
            return self._copy.launcher, self._copy.redirected(text)
        return self._launcher, self._launcher.redirected(text)

    def _open_copy(self) -> CleanCopy:
        if self._copy is None:
            raise LazarusError("There is no clean copy.")
        return self._copy

    def _end_work(self) -> None:
        self._checkpoints.work_ended("host")

    def _close_holdout(self) -> None:
        holdout, self._holdout = self._holdout, None
        if holdout:
            holdout.close()
