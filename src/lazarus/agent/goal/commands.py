"""One run of a goal's commands on the files that are in place, and the reading that it gives."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lazarus.agent import jobs
from lazarus.agent.context import Context
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, UsageError
from lazarus.data.junit import Case
from lazarus.data.results import Report
from lazarus.data.text import one_line
from lazarus.goal import scores
from lazarus.goal.rules import Attempts, Reading
from lazarus.providers.base import Cancelled

_CANNOT_RUN = (126, 127)
_COUNTING_GREP = r"(grep|rg)( [^|;&]*)? (-[A-Za-z]*c[A-Za-z]*|--count)( |$)"


class NotMeasuredError(LazarusError):
    """There is no measurement, through no fault of the files."""


class Evidence(NamedTuple):
    """What the model is shown of a measurement, besides its record."""

    reports: list[tuple[str, Report]]
    """Each command that was run, and its result."""
    cases: Sequence[Case] = ()


class GoalCommands:
    """With `cancelled`, the run is part of a cell's call. A run that is not `shown` has no events."""

    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        *,
        cwd: str = "",
        timeout: float | None = None,
        cancelled: Cancelled | None = None,
        shown: bool = True,
    ) -> None:
        self._context = context
        self._attempts = attempts
        self._goal = attempts.goal
        self._cwd = cwd or context.session.header.cwd
        self._timeout = timeout or attempts.goal.measure_timeout
        self._cancelled = cancelled
        self._shown = shown

    def run(self, *, with_checks: bool) -> tuple[Reading, Evidence]:
        goal, machine, cwd = self._goal, self._context.machine, self._cwd
        began, reports = clock.monotonic(), list[tuple[str, Report]]()

        def run(command: str, pattern: str | None = None) -> Report:
            reports.append((command, self._run_command(command, pattern)))
            return reports[-1][1]

        earlier_reports = machine.checks.list_junit(goal.junit, cwd) if goal.junit and with_checks else None
        is_first = not self._attempts.measurements and not goal.is_only_a_check
        check_fails = bool(with_checks and goal.check and run(goal.check).is_error)
        # At the start every command is run, to learn at once whether it can be.
        goes_on = is_first or not check_fails
        until_fails = bool(with_checks and goal.until and goes_on and run(goal.until).is_error)
        problem = "the check fails" if check_fails else "the command fails" if until_fails else ""
        reading, score_began = Reading(not problem, problem=problem), clock.monotonic()
        scored = run(goal.score, goal.score_pattern) if goal.score and goes_on else None
        ended = clock.monotonic()
        if is_first:
            self._refuse_commands_that_cannot_work(reports)
        if scored and not check_fails:
            reading = self._with_score(reading, scored)
        cases: tuple[Case, ...] = ()
        if goal.junit and earlier_reports is not None and (goes_on or not goal.until):
            found = machine.checks.read_junit(goal.junit, cwd, earlier_reports)
            reading, cases = self._attempts.with_tests(reading, found), found.tests
        seconds = round(ended - began, 3)
        score_seconds = round(ended - score_began, 3) if goal.score else seconds
        return replace(reading, seconds=seconds, score_seconds=score_seconds), Evidence(reports, cases)

    def _run_command(self, command: str, pattern: str | None = None, *, shown: bool = True) -> Report:
        context = self._context
        limit = context.output_limit // (1 if self._goal.is_only_a_check else 8)
        shown = shown and self._shown
        report = jobs.run_command(
            context,
            command,
            self._timeout,
            limit,
            self._cancelled,
            pattern=pattern,
            cwd=self._cwd,
            shown=shown,
        )
        if (self._cancelled or context.should_stop)():
            raise InterruptError
        if report.state == "cancelled":
            raise NotMeasuredError("The measurement was cancelled, so it has no score.")
        return report

    def _with_score(self, reading: Reading, report: Report) -> Reading:
        figure, status = self._figure_in(report), report.commands[-1].status if report.commands else -1
        is_no_match = status == 1 and figure.value == 0 and self._counts_with_grep()
        status = 0 if is_no_match else status
        problem = figure.problem
        if report.state not in ("done", "failed") or status < 0:
            problem = f"the score command did not run to its end ({report.detail or report.state})"
        elif not self._attempts.tolerates(status):
            problem = f"the score command failed with exit status {status}"
        elif figure.value is not None and self._attempts.label not in ("", figure.label):
            problem = f"the score's line is not worded as before: {one_line(report.last_line, 120)}"
        if not problem:
            return replace(reading, score=figure.value, label=figure.label, status=status)
        passed = reading.passed and self._goal.until is not None
        return replace(
            reading, passed=passed, problem=reading.problem or problem, crashed=True, status=status
        )

    def _figure_in(self, report: Report) -> scores.Figure:
        if self._goal.score_pattern and not report.last_line:
            return scores.Figure(None, problem="--score-pattern matches nothing", is_ambiguous=True)
        return scores.figure_in(report.last_line)

    def _counts_with_grep(self) -> bool:
        """`grep -c` exits with 1 when it prints 0, and so does a crash. Only the command tells which."""
        command = self._goal.score or ""
        if re.search(_COUNTING_GREP, command):
            return True
        scripts = shlex.join(command.split()[:4])
        search = f"grep -qsIE -e {shlex.quote(_COUNTING_GREP)} -- {scripts} </dev/null"
        return not self._run_command(search, shown=False).is_error

    def _refuse_commands_that_cannot_work(self, reports: list[tuple[str, Report]]) -> None:
        for command, report in reports:
            status = report.commands[-1].status if report.commands else 0
            # Bash gives 2 for a syntax error, but so do many programs that ran.
            if status == 2 and self._run_command(f"bash -n -c {shlex.quote(command)}", shown=False).is_error:
                status = _CANNOT_RUN[0]
            said = one_line(report.cut.tail[-300:] if report.cut else report.output[-300:], 300)
            if status in _CANNOT_RUN:
                raise UsageError(f"The goal's command `{command}` cannot be run: {said}", "usage")
            if command != self._goal.score or not self._figure_in(report).is_ambiguous:
                continue
            if self._goal.score_pattern and status == 0:
                raise UsageError(
                    f"--score-pattern finds no single number in what `{command}` prints: {said}", "usage"
                )
            if not self._goal.score_pattern and status in (0, 1):
                raise UsageError(
                    f"It is not clear which number is the score in the last line of `{command}`:"
                    f" {one_line(report.last_line, 200)}\nPrint one number last, or say which with"
                    " --score-pattern REGEX, whose first group is the score.",
                    "usage",
                )
