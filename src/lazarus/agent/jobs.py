"""Watches jobs on the machine, records what they report, and tells the model when the interpreter dies."""

import math
import time

from msgspec.structs import replace

from lazarus.agent import caching, results
from lazarus.agent.context import Context
from lazarus.agent.inbox import TICK
from lazarus.data.messages import UserMessage
from lazarus.data.results import Report
from lazarus.data.text import plain
from lazarus.events import Notice, Output
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.machine.interface import Snapshots
from lazarus.providers import mask_stored_secrets
from lazarus.providers.base import Cancelled

_LATE_OUTPUT = 2000
_AFTER_CANCEL = 0.7
"""Seconds that a cancelled turn waits for its cell. The machine deals with a slower one in the background."""
_STILL_STOPPING = (
    "The cell has not stopped yet. Unless it does in a moment, it is killed with the interpreter."
)


def start(context: Context, code: str, timeout: float) -> int | None:
    """Start a cell, and return its job. None means that it did not run, as the interpreter has died."""
    wait_for_service(context)
    mask_stored_secrets()  # Another process may have renewed them.
    context.session.sync()  # A crash must never leave an effect that the journal doesn't explain.
    with context.interpreter_lock:
        job, view = context.machine.start_cell(code, timeout, _snapshots(context))
        context.monitor.keep(view)
    return job


def watch(
    context: Context, job: int, seconds: float = math.inf, *, steerable_after: float = math.inf
) -> None:
    """Show a job's output until it ends, `seconds` pass, or the user has something to say."""
    start = time.monotonic()
    while True:
        if context.inbox.open_question:  # Yielding would only have the model pay to wait.
            start = time.monotonic()
        waited = time.monotonic() - start
        if _show_output(context, job, max(0, min(TICK, seconds - waited))):
            return
        if context.should_stop():
            stop(context, job)
            return
        caching.keep_warm(context)
        if waited + TICK >= seconds or (waited >= steerable_after and _user_is_waiting(context)):
            return


def stop(context: Context, job: int) -> None:
    """The turn is stopping: cancel `job` and every other in the foreground. Servers are left running."""
    view = context.monitor.view
    others = {report.job for report in view.jobs if report.background or report.check}
    stopped = sorted({job, *(report.job for report in view.foreground)} - others)
    for each in stopped:
        context.monitor.cancel(each)
    ended = [_show_output(context, each, _AFTER_CANCEL) for each in stopped]
    if not all(ended):
        context.warn(_STILL_STOPPING)


def release(context: Context, job: int, seconds: float) -> None:
    """Let a cell's last command go on without the interpreter, if the cell gets there within `seconds`."""
    if context.monitor.view.is_running(job):
        context.monitor.keep(context.machine.release(job, seconds))


def warn_about_running_processes(context: Context) -> None:
    if commands := context.machine.subprocesses():
        names = "".join(f"\n  {plain(command)}" for command in commands[:20])
        context.emit(Notice(f"Stopping what was still running:{names}"))


def wait_for_stopping_job(context: Context) -> Report | None:
    """Let a job that is being stopped end. Returns a job that still runs in the foreground, if any."""
    while (running := context.monitor.view.running) and running.stopping:
        context.monitor.wait(running.job, TICK)
    return running


def wait_for_stopping_cell(context: Context) -> Report | None:
    """The same, but only a cell that has the interpreter is returned."""
    running = wait_for_stopping_job(context)
    return None if running and running.released else running


def report_news(context: Context) -> None:
    """Tell the model of jobs that ended unread, late output, and a worker that died between cells."""
    context.monitor.refresh()
    for summary in _unread(context):
        report = context.monitor.read(
            summary.job, _LATE_OUTPUT if summary.late or summary.background else context.output_limit
        )
        _note(context, results.job(report), report)
    report_loss(context)
    report_unsaved(context)


def report_unsaved(context: Context, seconds: float = 0) -> None:
    """Tell model and user of a save that failed or left a value out, once for as long as that lasts."""
    view = context.monitor.refresh(seconds) if seconds else context.monitor.view
    told, context.told_unsaved = context.told_unsaved, view.unsaved
    failure, names = context.told_unsaved.failure, context.told_unsaved.names
    lines = [results.save_failed(failure)] if failure and not told.failure else []
    if new := {name: reason for name, reason in names.items() if told.names.get(name) != reason}:
        lines.append(results.not_saved(new))
    for line in lines:
        context.session.note(f"[{line}]")
        context.warn(line)


def unfinished(context: Context) -> Report | None:
    """A job in the foreground whose end the model has not seen."""
    view = context.monitor.refresh()
    unread = (job for job in view.jobs if job.job in view.unread and not (job.late or job.background))
    return next(unread, view.running)


def wait_and_report(context: Context, job: int) -> None:
    """The model has stopped while a job runs, so wait for it and hand over the result."""
    context.session.record(records.Call("wait", arguments=f'{{"id": {job}}}'))
    watch(context, job, steerable_after=0)
    report = context.monitor.read(job, context.output_limit)
    _note(context, results.job(report), report)


def run_users_cell(context: Context, code: str) -> None:
    """The model is told of it, because they share the namespace."""
    context.session.record(records.Note(UserMessage(results.users_cell(code)), code=code))
    while (job := start(context, code, math.inf)) is None:
        report_loss(context)
    watch(context, job)
    report = context.monitor.read(job, context.output_limit)
    _note(context, results.cell(report), report)


def run_cells_between_steps(context: Context) -> None:
    for key, cell in context.inbox.cells_between_steps.items():
        if _interpreter_is_free(context):
            context.inbox.remove(key)
            run_users_cell(context, cell.code)
            report_loss(context)
            context.raise_if_stopped()


def run_command(
    context: Context,
    command: str,
    timeout: float,
    limit: int,
    cancelled: Cancelled | None = None,
    *,
    pattern: str | None = None,
    cwd: str = "",
    shown: bool = True,
) -> Report:
    """Run a command that judges the work, and wait for it.

    With `cancelled`, the caller is answering a cell's request, so the command is part of that cell's call.
    With `pattern`, the report's `last_line` is the first group of the last match in the output.
    A command that is not `shown`, such as one more run of a benchmark, has a log and no events.
    """
    is_own_call = shown and cancelled is None
    if is_own_call:
        context.session.record(records.Call("check", command))
    context.session.sync()
    job, view = context.machine.start_command(command, cwd or context.session.header.cwd, timeout, pattern)
    context.monitor.keep(view)
    while not (_show_output(context, job, TICK) if shown else context.monitor.wait(job, TICK)[1]):
        if (cancelled or context.should_stop)():
            context.monitor.cancel(job)
        elif cancelled is None:
            caching.keep_warm(context)
    report = context.machine.result(job, limit)
    if is_own_call:
        context.session.record(records.Checked(results.job(report), report))
    return report


def is_serving(context: Context) -> bool:
    return context.serving_goal.locked()


def wait_for_service(context: Context) -> None:
    """A request of a cell that was stopped may still be putting files back, so let it finish."""
    with context.serving_goal:
        pass


def pop_worker_crash(context: Context) -> str:
    """If the worker has died, record that, and return what the model must know."""
    if not (death := context.monitor.view.death):
        return ""
    fresh = "The next cell gets a fresh one, where revive() brings back the saved variables."
    context.warn(f"The interpreter {plain(death)}. {fresh}")
    return record_restart(context, results.died(death))


def report_loss(context: Context) -> None:
    if lost := pop_worker_crash(context):
        context.session.note(f"[{lost}]")


def record_restart(context: Context, why: str) -> str:
    """Record that the interpreter is a fresh one, and return what the model must know."""
    context.session.record(records.Restart(new_id()))
    revivable = context.machine.restart(_snapshots(context))
    return results.fresh_interpreter(why, context.monitor.refresh().cwd, revivable)


def inventory(context: Context) -> str:
    with context.interpreter_lock:
        if cell := wait_for_stopping_cell(context):
            variables = f"job {cell.job} is still running: {cell.title}"
        else:
            variables = context.machine.list_variables(_snapshots(context))
    running = [job for job in context.monitor.refresh().jobs if job.state == "running"]
    jobs = [job for job in running if job.background or job.released]
    return results.inventory(variables, jobs, context.machine.subprocesses())


def save_variables(context: Context) -> None:
    with context.interpreter_lock:
        if not wait_for_stopping_cell(context):
            context.monitor.keep(context.machine.save_variables(_snapshots(context)))


def rewind_variables(context: Context) -> list[str]:
    """After an undo, make the namespace match the journal. Returns what could not be taken back."""
    for job in context.monitor.refresh().unread:
        context.monitor.read(job, _LATE_OUTPUT)  # This news belongs to the turn that is gone.
    remarks = context.machine.rewind_variables(_snapshots(context), context.state.cwd)
    remarks += [f"Still running: {plain(command)}" for command in context.machine.subprocesses()]
    context.monitor.refresh()
    return list(filter(None, [*remarks, pop_worker_crash(context)]))


def _user_is_waiting(context: Context) -> bool:
    has_cell = bool(context.inbox.cells_between_steps) and _interpreter_is_free(context)
    return has_cell or context.inbox.has_urgent_follow_ups


def _interpreter_is_free(context: Context) -> bool:
    running = context.monitor.view.running
    return running is None or running.released


def _unread(context: Context) -> list[Report]:
    view = context.monitor.view
    return [job for job in view.jobs if job.job in view.unread]


def _show_output(context: Context, job: int, seconds: float) -> bool:
    """Wait briefly, publish any new output, and return whether the job has ended."""
    output, ended = context.monitor.wait(job, seconds)
    if output and (call_id := context.state.ledger.open_call):
        context.emit(Output(call_id, output))
    return ended


def _note(context: Context, text: str, report: Report) -> None:
    message, stored = UserMessage(text, report.images), replace(report, images=())
    context.session.record(
        records.Note(message, report.job, report.state, context.monitor.view.cwd, report=stored)
    )


def _snapshots(context: Context) -> Snapshots:
    state = context.state
    return Snapshots(state.earlier_snapshots, state.own_snapshots)
