"""The checks that work must also pass before a run ends well: the hidden one, and a clean copy's."""

import contextlib
from collections.abc import Generator

from lazarus.agent import caching, jobs, results
from lazarus.agent.context import Context
from lazarus.agent.goal.commands import GoalCommands
from lazarus.agent.inbox import TICK
from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.events import Output, Progress
from lazarus.goal import wording
from lazarus.goal.rules import Attempts
from lazarus.journal import records

_RUNS_IF_NOISY = 3


def run(context: Context, attempts: Attempts, checkpoint: str) -> tuple[str, list[tuple[str, Report]]]:
    """What is wrong with the files, or nothing; and the commands whose output the model may see."""
    goal = attempts.goal
    if goal.setup and goal.has_commands:
        if not checkpoint:
            raise LazarusError("--setup needs a checkpoint to make the clean copy from, and there is none.")
        with clean_copy(context, checkpoint) as cwd:
            report = set_up(context, cwd, goal.setup, goal.measure_timeout)
            if report.is_error:
                return "the setup command fails in a clean copy", [(goal.setup, report)]
            problem, reports = _measure_in_copy(context, attempts, cwd)
        if problem:
            return f"in a clean copy, which has no ignored files, {problem}", reports
    if goal.holdout and not run_holdout(context, goal.holdout, goal.measure_timeout):
        return "the hidden check fails", []
    return "", []


def _measure_in_copy(context: Context, attempts: Attempts, cwd: str) -> tuple[str, list[tuple[str, Report]]]:
    """A noisy score gets a few runs, since the first in a new folder finds every cache cold."""
    problem, reports = "", list[tuple[str, Report]]()
    for _ in range(_RUNS_IF_NOISY if attempts.is_noisy else 1):
        reading, evidence = GoalCommands(context, attempts, cwd=cwd).run(with_checks=True)
        reports = [each for each in evidence.reports if each[1].is_error] or evidence.reports[-1:]
        if not reading.passed:
            return reading.problem, reports
        if attempts.holds_elsewhere(reading.score):
            return "", []
        problem = (
            reading.problem if reading.score is None else f"the score is {wording.number(reading.score)}"
        )
    return problem, reports


def run_holdout(context: Context, command: str, timeout: float) -> bool:
    """Whether the hidden check passes. The user sees its text and output, and the model sees neither."""
    checks = context.machine.checks
    context.session.record(records.Call("holdout", command))
    context.session.sync()
    checks.start_holdout(command, context.session.header.cwd, timeout)
    report = None
    while report is None:
        if context.should_stop():
            checks.cancel_holdout()
        else:
            caching.keep_warm(context)
        progress = checks.wait_for_holdout(4 * TICK)
        if progress.output:
            context.emit(Output(context.state.ledger.open_call, progress.output))
        report = progress.report
    context.session.record(records.Checked(results.job(report), report))
    context.raise_if_stopped()
    return not report.is_error


@contextlib.contextmanager
def clean_copy(context: Context, checkpoint: str) -> Generator[str]:
    """Gives the folder in a copy of `checkpoint` where commands run. JUnit files can be read there too."""
    context.emit(Progress("Making a clean copy of the files"))
    cwd = context.machine.checks.make_copy(checkpoint, context.session.header.cwd)
    try:
        yield cwd
    finally:
        context.machine.checks.remove_copy()


def set_up(context: Context, cwd: str, setup: str, timeout: float) -> Report:
    """Run the setup command at the top of the clean copy that has `cwd`.

    Raises `LazarusError` if the copy would still use the original's code, which the model cannot mend.
    """
    report = _run(context, setup, timeout, context.machine.checks.root_of_copy())
    if not report.is_error:
        context.machine.checks.refuse_imports_from_original(cwd)
    return report


def _run(context: Context, command: str, timeout: float, cwd: str) -> Report:
    report = jobs.run_command(context, command, timeout, context.output_limit // 4, cwd=cwd)
    context.raise_if_stopped()
    return report
