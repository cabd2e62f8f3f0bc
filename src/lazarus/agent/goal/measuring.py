"""Measuring the project's files against a goal."""

import math
import shlex
from typing import NamedTuple

from lazarus.agent import conflicts, jobs
from lazarus.agent.context import Context
from lazarus.data import clock
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.results import Report
from lazarus.data.text import one_line
from lazarus.events import Notice
from lazarus.journal import records
from lazarus.journal.attempts import Attempts
from lazarus.providers.base import Cancelled

TIMEOUT = 3600.0
"""Seconds that each of a goal's commands may take."""
_CANNOT_RUN = (126, 127)
_NOTE_WIDTH = 300


class Measured(NamedTuple):
    """A measurement, with what the model is shown of it."""

    record: records.Measurement
    reports: list[tuple[str, Report]]
    """Each command that was run, and its result."""
    put_back: list[str]
    """The protected paths that had been changed."""


class Measurer:
    def __init__(self, context: Context) -> None:
        self._cancelled: Cancelled | None = None
        self.usual_seconds = 0.0
        """How long it took to measure the best files, or those at the start."""
        self._context = context
        self._files_at_last_answer = self._files_after_measuring = ""
        self._models_paths: set[str] = set()
        """The paths that have changed since the last answer, other than during a measurement."""
        self._steps_at_last_answer = 0
        self._warned = False

    def measure(
        self,
        attempts: Attempts,
        kind: records.MeasurementKind,
        note: str,
        timeout: float = TIMEOUT,
        withdraw: int | None = None,
        cancelled: Cancelled | None = None,
    ) -> Measured:
        self._cancelled = cancelled
        if withdraw is not None:
            if not 0 < withdraw < len(attempts.measurements):
                raise LazarusError(f"attempt {withdraw} is not one of yours, so it cannot be withdrawn")
            note = f"withdraws attempt {withdraw}: {note}"
        began = clock.monotonic()
        goal, put_back = attempts.goal, self.put_back_and_warn(attempts)
        files = self._checkpoint()
        reports: list[tuple[str, Report]] = []
        passed, score, problem = self._run_commands(attempts, timeout, reports)
        self._put_back(attempts)  # What the commands themselves left there is no doing of the model's.
        if not attempts.measurements:
            self._refuse_commands_that_cannot_run(reports)
        if goal.until and files and self._files_after_measuring:
            self._models_paths |= self._changed_paths(self._files_after_measuring, files)
        changed = kind == "done" and goal.until is not None and self._has_changed(files)
        best = attempts.best
        number = best.attempt if best and kind == "again" else len(attempts.measurements)
        note = one_line(note, _NOTE_WIDTH)
        record = records.Measurement(number, kind, note, files, passed, score, problem, changed, withdraw)
        self._context.session.record(record)
        if kind == "start" or (attempts.best and attempts.best.attempt == number):
            self.usual_seconds = clock.monotonic() - began
        self._files_after_measuring = self._checkpoint() if goal.until else ""
        if kind in ("start", "done"):
            self._files_at_last_answer, self._models_paths = self._files_after_measuring, set()
            self._steps_at_last_answer = self._context.session.state.ledger.steps
        return Measured(record, reports, put_back)

    def put_back_and_warn(self, attempts: Attempts) -> list[str]:
        if put_back := self._put_back(attempts):
            self._context.emit(
                Notice(f"Protected paths were put back: {', '.join(put_back[:10])}", "warning")
            )
        return put_back

    def _run_commands(
        self, attempts: Attempts, timeout: float, reports: list[tuple[str, Report]]
    ) -> tuple[bool, float | None, str]:
        """Whether the check and the `until` command pass, the score, and what is wrong. Fills `reports`."""

        def run(command: str) -> Report:
            report = jobs.run_command(
                self._context, command, timeout, self._context.output_limit // 4, self._cancelled
            )
            self._context.raise_if_stopped()
            reports.append((command, report))
            return report

        goal = attempts.goal
        if goal.check and run(goal.check).is_error:
            if not attempts.measurements:
                for command in filter(None, (goal.until, goal.score)):
                    run(command)  # Only to learn now whether it can be run.
            return False, None, "the check fails"
        passed = goal.until is None or not run(goal.until).is_error
        problem = "" if passed else "the command fails"
        if goal.score is None:
            return passed, None, problem
        score, no_score = _score_in(run(goal.score))
        return passed and (score is not None or goal.until is not None), score, problem or no_score

    def _refuse_commands_that_cannot_run(self, reports: list[tuple[str, Report]]) -> None:
        for command, report in reports:
            status = report.commands[-1].status if report.commands else 0
            if status == 2:  # Bash gives this for a syntax error, but so do many programs that ran.
                syntax = jobs.run_command(self._context, f"bash -n -c {shlex.quote(command)}", TIMEOUT, 2000)
                status = _CANNOT_RUN[0] if syntax.is_error else status
            if status in _CANNOT_RUN:
                said = one_line(report.cut.tail[-300:] if report.cut else report.output[-300:], 300)
                raise UsageError(f"The goal's command `{command}` cannot be run: {said}", "usage")

    def _put_back(self, attempts: Attempts) -> list[str]:
        if not attempts.protected:
            return []
        return self._context.machine.put_back_protected(attempts.protected, self._context.session.header.cwd)

    def _checkpoint(self) -> str:
        try:
            return self._context.machine.checkpoints.take()
        except LazarusError as error:
            if not self._warned:
                warning = (
                    f"The measured files cannot be kept, so the best of them cannot be restored: {error}"
                )
                self._context.emit(Notice(warning, "warning"))
            self._warned = True
            return ""

    def _has_changed(self, files: str) -> bool:
        """Whether the model has changed files since its last answer."""
        if not (files and self._files_at_last_answer):  # With no checkpoints, any call may have.
            return self._context.session.state.ledger.steps > self._steps_at_last_answer + 1
        return bool(self._models_paths & self._changed_paths(self._files_at_last_answer, files))

    def _changed_paths(self, before: str, after: str) -> set[str]:
        return conflicts.changed(self._context.machine.checkpoints, before, after)


def _score_in(report: Report) -> tuple[float | None, str]:
    """The score, or why there is none."""
    status = report.commands[-1].status if report.commands else -1
    if report.state not in ("done", "failed") or status < 0:
        return None, f"the score command did not run to its end ({report.detail or report.state})"
    if not report.last_line:
        return None, "the score command printed nothing on stdout"
    try:
        score = float(report.last_line)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        return None, f"the last line on stdout is not a finite number: {one_line(report.last_line, 80)}"
    return score, ""
