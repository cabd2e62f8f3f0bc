"""The checks that work must also pass before a run ends well: the hidden one, and a clean copy's."""

import contextlib
from collections.abc import Generator, Sequence

from lazarus.agent import caching, jobs, results
from lazarus.agent.context import Context
from lazarus.agent.inbox import TICK
from lazarus.data.results import Report
from lazarus.events import Output, Progress
from lazarus.journal import records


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


def run_in_clean_copy(
    context: Context, checkpoint: str, setup: str, commands: Sequence[str], timeout: float
) -> list[tuple[str, Report]]:
    """Each command with its result, beginning with `setup` and ending with the first that fails."""
    with clean_copy(context, checkpoint) as cwd:
        reports = [(setup, set_up(context, cwd, setup, timeout))]
        for command in commands:
            if reports[-1][1].is_error:
                break
            reports.append((command, _run(context, command, timeout, cwd)))
        return reports


def _run(context: Context, command: str, timeout: float, cwd: str) -> Report:
    report = jobs.run_command(context, command, timeout, context.output_limit // 4, cwd=cwd)
    context.raise_if_stopped()
    return report
