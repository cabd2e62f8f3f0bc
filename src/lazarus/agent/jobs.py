"""Watches jobs on the machine, records what they report, and tells the model when the interpreter dies."""

import math
import threading
import time

from msgspec.structs import replace

from lazarus.agent import caching, results
from lazarus.agent.context import Context
from lazarus.agent.inbox import TICK
from lazarus.data.errors import LazarusError
from lazarus.data.messages import UserMessage
from lazarus.data.results import Report
from lazarus.data.text import plain
from lazarus.events import Notice, Output
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.machine.interface import CellRequest, CellResponse, Snapshots
from lazarus.providers import mask_stored_secrets
from lazarus.providers.base import Cancelled

_LATE_OUTPUT = 2000
_AFTER_CANCEL = 0.7
"""Seconds that a cancelled turn waits for its cell. The machine deals with a slower one in the background."""
_STILL_STOPPING = (
    "The cell has not stopped yet. Unless it does in a moment, it is killed with the interpreter."
)


def start(context: Context, code: str, timeout: float) -> int:
    wait_for_service(context)
    mask_stored_secrets()  # Another process may have renewed them.
    context.session.sync()  # A crash must never leave an effect that the journal doesn't explain.
    with context.interpreter_lock:
        return context.machine.start_cell(code, timeout, _snapshots(context))


def watch(
    context: Context, job: int, seconds: float = math.inf, *, steerable_after: float = math.inf
) -> None:
    """Show a job's output until it ends, `seconds` pass, or the user has something to say."""
    start = time.monotonic()
    while True:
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
    servers = {report.job for report in context.machine.jobs() if report.background}
    stopped = sorted({job, *(report.job for report in foreground(context))} - servers)
    for each in stopped:
        context.machine.cancel(each)
    ended = [_show_output(context, each, _AFTER_CANCEL) for each in stopped]
    if not all(ended):
        context.warn(_STILL_STOPPING)


def foreground(context: Context) -> list[Report]:
    """The running cell, and the commands that go on as their cells' jobs."""
    return [job for job in context.machine.jobs() if job.state == "running" and not job.background]


def warn_about_running_processes(context: Context) -> None:
    if commands := context.machine.subprocesses():
        names = "".join(f"\n  {plain(command)}" for command in commands[:20])
        context.emit(Notice(f"Stopping what was still running:{names}"))


def wait_for_stopping_job(context: Context) -> Report | None:
    """Let a job that is being stopped end. Returns a job that still runs in the foreground, if any."""
    while (running := context.machine.running()) and running.stopping:
        context.machine.wait(running.job, TICK)
    return running


def wait_for_stopping_cell(context: Context) -> Report | None:
    """The same, but only a cell that has the interpreter is returned."""
    running = wait_for_stopping_job(context)
    return None if running and running.released else running


def report_news(context: Context) -> None:
    """Tell the model of jobs that ended unread, late output, and a worker that died between cells."""
    for summary in context.machine.unread():
        report = context.machine.read(
            summary.job, _LATE_OUTPUT if summary.late or summary.background else context.output_limit
        )
        _note(context, results.job(report), report)
    report_loss(context)
    report_unsaved(context)


def report_unsaved(context: Context, seconds: float = 0) -> None:
    """Tell model and user of a save that failed or left a value out, once for as long as that lasts."""
    told, context.told_unsaved = context.told_unsaved, context.machine.unsaved(_snapshots(context), seconds)
    failure, names = context.told_unsaved.failure, context.told_unsaved.names
    lines = [results.save_failed(failure)] if failure and not told.failure else []
    if new := {name: reason for name, reason in names.items() if told.names.get(name) != reason}:
        lines.append(results.not_saved(new))
    for line in lines:
        context.session.note(f"[{line}]")
        context.warn(line)


def unfinished(context: Context) -> Report | None:
    """A job in the foreground whose end the model has not seen."""
    running = context.machine.running()  # This comes first, or a job could end between the two looks.
    unread = (job for job in context.machine.unread() if not (job.late or job.background))
    return next(unread, running)


def wait_and_report(context: Context, job: int) -> None:
    """The model has stopped while a job runs, so wait for it and hand over the result."""
    context.session.record(records.Call("wait", arguments=f'{{"id": {job}}}'))
    watch(context, job, steerable_after=0)
    report = context.machine.read(job, context.output_limit)
    _note(context, results.job(report), report)


def run_users_cell(context: Context, code: str) -> None:
    """The model is told of it, because they share the namespace."""
    context.session.record(records.Note(UserMessage(results.users_cell(code)), code=code))
    job = start(context, code, math.inf)
    watch(context, job)
    report = context.machine.read(job, context.output_limit)
    _note(context, results.cell(report), report)


def run_cells_between_steps(context: Context) -> None:
    for key, cell in context.inbox.cells_between_steps.items():
        if _interpreter_is_free(context):
            context.inbox.remove(key)
            run_users_cell(context, cell.code)
            report_loss(context)
            context.raise_if_stopped()


def run_command(
    context: Context, command: str, timeout: float, limit: int, cancelled: Cancelled | None = None
) -> Report:
    """Run a command that judges the work, and wait for it.

    With `cancelled`, the caller is answering a cell's request, so the command is part of that cell's call.
    """
    if cancelled is None:
        context.session.record(records.Call("check", command))
    context.session.sync()
    job = context.machine.start_command(command, context.session.header.cwd, timeout)
    while not _show_output(context, job, TICK):
        if (cancelled or context.should_stop)():
            context.machine.cancel(job)
        elif cancelled is None:
            caching.keep_warm(context)
    report = context.machine.read(job, limit)
    if cancelled is None:
        context.session.record(records.Checked(results.job(report), report))
    return report


def is_serving(context: Context) -> bool:
    return context.serving is not None and context.serving.is_alive()


def wait_for_service(context: Context) -> None:
    """A request of a cell that was stopped may still be putting files back, so let it finish."""
    if context.serving:
        context.serving.join()


def pop_worker_crash(context: Context) -> str:
    """If the worker has died, record that, and return what the model must know."""
    if (death := context.machine.take_loss()) is None:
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
    return results.fresh_interpreter(why, context.machine.cwd, context.machine.revivable(_snapshots(context)))


def inventory(context: Context) -> str:
    with context.interpreter_lock:
        if running := wait_for_stopping_cell(context):
            variables = f"job {running.job} is still running: {running.title}"
        else:
            variables = context.machine.list_variables(_snapshots(context))
    jobs = [
        job for job in context.machine.jobs() if job.state == "running" and (job.background or job.released)
    ]
    return results.inventory(variables, jobs, context.machine.subprocesses())


def save_variables(context: Context) -> None:
    with context.interpreter_lock:
        if not wait_for_stopping_cell(context):
            context.machine.save_variables(_snapshots(context))


def rewind_variables(context: Context) -> list[str]:
    """After an undo, make the namespace match the journal. Returns what could not be taken back."""
    for summary in context.machine.unread():
        context.machine.read(summary.job, _LATE_OUTPUT)  # This news belongs to the turn that is gone.
    remarks = context.machine.rewind_variables(_snapshots(context), context.state.cwd)
    remarks += [f"Still running: {plain(command)}" for command in context.machine.subprocesses()]
    return list(filter(None, [*remarks, pop_worker_crash(context)]))


def _user_is_waiting(context: Context) -> bool:
    has_cell = bool(context.inbox.cells_between_steps) and _interpreter_is_free(context)
    return has_cell or context.inbox.has_follow_ups


def _interpreter_is_free(context: Context) -> bool:
    running = context.machine.running()
    return running is None or running.released


def _show_output(context: Context, job: int, seconds: float) -> bool:
    """Wait briefly, publish any new output, serve any request, and return whether the job has ended."""
    progress = context.machine.wait(job, seconds)
    if progress.output and (call_id := context.state.ledger.open_call):
        context.emit(Output(call_id, progress.output))
    if progress.request and not (progress.ended or is_serving(context) or context.should_stop()):
        # The request gets a thread, so that its cell can still yield, and be read and cancelled.
        arguments = (context, job, progress.request)
        context.serving = threading.Thread(target=_serve, args=arguments, name="service", daemon=True)
        context.serving.start()
    return progress.ended


def _serve(context: Context, job: int, request: CellRequest) -> None:
    def cancelled() -> bool:
        is_waiting = any(each.job == job and not each.stopping for each in foreground(context))
        return context.should_stop() or not is_waiting

    response = CellResponse(f"{request.name}() hit a bug in Lazarus", failed=True)
    try:
        response = context.services[request.name](context, request, cancelled)
    except LazarusError as error:
        response = CellResponse(str(error) or "it was cancelled", failed=True)
    finally:
        context.machine.respond(job, response)


def _note(context: Context, text: str, report: Report) -> None:
    message, stored = UserMessage(text, report.images), replace(report, images=())
    context.session.record(
        records.Note(message, report.job, report.state, context.machine.cwd, report=stored)
    )


def _snapshots(context: Context) -> Snapshots:
    state = context.state
    return Snapshots(state.earlier_snapshots, state.own_snapshots)
