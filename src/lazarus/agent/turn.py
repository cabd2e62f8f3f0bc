"""Carrying out one command, and giving it a result however it ends.

For a task that means a turn: its record in the journal, its checkpoints and its budgets, around the work that
`goal/run.py` judges.
"""

import contextlib
import traceback

from msgspec.structs import replace

from lazarus import commands
from lazarus.agent import budget, checkpoints, jobs, loop, model, prompt, results
from lazarus.agent.context import Context, TurnState
from lazarus.agent.goal import choosing
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, ProviderError, StopError, UsageError
from lazarus.data.goal import CONTINUE, Goal
from lazarus.data.messages import ToolResult, UserMessage
from lazarus.journal import records, transcript
from lazarus.journal.folder import new_id
from lazarus.journal.state import UNKNOWN_OUTCOME

_DAY = 86400


def run(context: Context, command: commands.Work, queued: str) -> records.End:
    """Do the work, and whatever is raised, leave the session ready to go on. Then call `announce`."""
    started = clock.monotonic()
    context.turn = TurnState(steps_before=context.state.ledger.steps)
    try:
        recover(context)
        _perform(context, command, queued)
        end = records.End("done")
    except BaseException as error:
        # A cancel ends a wait for the machine by making its calls fail.
        is_cancel = (
            context.inbox.cancelled and isinstance(error, LazarusError) and error.kind == "unavailable"
        )
        end = ending_of(InterruptError() if is_cancel else error)
    try:
        end = _clean_up(context, end) if context.turn.on_record else end
        context.session.sync()
    except BaseException as error:
        end = _after_failure(end, ending_of(error))
    seconds = round(clock.monotonic() - started, 3)
    cost = context.state.ledger.cost or None
    return replace(end, totals=context.totals, seconds=seconds, session_cost=cost, time=records.now())


def announce(context: Context, end: records.End) -> None:
    """Publish the command's `TurnFinished`, even if the journal cannot be written."""
    turn, context.turn = context.turn, TurnState()
    if turn.on_record:
        try:
            context.session.record(end)
            return
        except LazarusError as error:
            end = _after_failure(end, ending_of(error))
    text = context.state.last_text if context.state.ledger.steps > turn.steps_before else ""
    context.emit(transcript.turn_finished(end, text))


def recover(context: Context) -> None:
    """Finish or close what a crash left half done, and tell the model about the restart.

    This waits for the first command, so that opening a session only to look at it changes nothing.
    """
    captures = context.state.ledger.files.captures
    if captures.swapped_in or captures.unfinished_return:
        from lazarus.agent.goal.files import GoalFiles

        GoalFiles(context.session, context.machine.checkpoints).recover()
    close_open_calls(context)
    context.inbox.deliver_abandoned()
    if context.resume_untold:
        told = f"[{jobs.record_restart(context, results.RESUMED)}]"
        now = prompt.surroundings(context.settings, context.machine.limits())
        context.session.note(told if now in context.session.header.system else f"{told}\n{now}")
        context.resume_untold = False


def close_open_calls(context: Context) -> None:
    """Give a result to the calls that a crash or a full disk left open. They are never run again."""
    for call in list(context.state.pending):
        context.session.record(records.Result(ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True)))


def refuse_if_a_job_runs(context: Context, *, only_cells: bool = False) -> None:
    running = jobs.wait_for_stopping_cell(context) if only_cells else jobs.wait_for_stopping_job(context)
    if running:
        raise UsageError(f"Job {running.job} is still running. Ask the agent to wait for it or cancel it.")


def drop_stored_goal(context: Context) -> None:
    if context.state.goal:
        context.session.record(records.GoalSet(None))
        context.session.note(results.GOAL_DROPPED)


def ending_of(error: BaseException) -> records.End:
    match error:
        case InterruptError():
            return records.End("interrupted", error="Interrupted.")
        case StopError():
            kind = None if error.kind == "other" else error.kind
            return records.End(error.outcome, error=str(error), error_kind=kind)
        case ProviderError():
            return records.End("failed", error=str(error), error_kind=error.kind, retry_at=error.retry_at)
        case LazarusError():
            return records.End("failed", error=str(error), error_kind=error.kind)
        case _:
            trace = "".join(traceback.format_exception(error, limit=-3)).strip()
            message = f"Lazarus hit a bug of its own. The session can go on. Please report this:\n{trace}"
            return records.End("failed", error=message, error_kind="internal")


def _perform(context: Context, command: commands.Work, queued: str) -> None:
    match command:
        case commands.Task() | commands.Steer():
            _run_task(context, UserMessage(command.text, command.images), queued)
        case commands.Continue():
            _run_task(context, UserMessage(CONTINUE), queued, goes_on=True)
        case commands.Cell():
            context.inbox.remove(queued)
            refuse_if_a_job_runs(context, only_cells=True)
            jobs.report_news(context)
            jobs.run_users_cell(context, command.code)
            jobs.report_news(context)
            context.raise_if_stopped()
        case commands.HandOff():
            context.inbox.remove(queued)
            model.prepare(context)
            loop.run_until_reset(context)


def _run_task(context: Context, task: UserMessage, queued: str, *, goes_on: bool = False) -> None:
    """Return when the task is done. With `goes_on`, it keeps the limits of the request before it."""
    set_goal, goal = context.next_goal, choosing.next_goal(context)
    limits = goal or choosing.limits(context.settings, context.state.limits if goes_on else Goal())
    same_budget = _has_same_budget(context, goal, goes_on=goes_on)
    _begin(context, records.Turn(task, new_id(), queued, Goal() if goal else limits, same_budget))
    budget.begin(context, limits)
    usual_wait = (limits.max_time or _DAY) if goal or context.unattended else 0
    context.turn.longest_outage = usual_wait if limits.wait is None else limits.wait
    try:
        if not goal:
            drop_stored_goal(context)
        if goal or limits.check:
            from lazarus.agent.goal.run import GoalRun

            GoalRun(context, replace(limits, task=limits.task or task.text)).run()
        else:
            model.prepare(context)
            loop.run_until_model_stops(context)
            while not context.inbox.close_to_follow_ups():
                loop.run_until_model_stops(context)
    except InterruptError:
        if context.inbox.cancelled:
            raise
        raise budget.out_of_time(context) from None
    if goal and context.next_goal is set_goal:
        context.next_goal = None


def _has_same_budget(context: Context, goal: Goal | None, *, goes_on: bool) -> bool:
    """Spending carries over a crash. A goal's also carries over a failure or a cancel."""
    end, stored = context.state.end, context.state.goal
    if goal and stored and goal.measures_like(stored.goal):
        return end is None or end.outcome != "budget"
    return goes_on and end is None


def _begin(context: Context, turn: records.Turn) -> None:
    if not context.provider.model:  # An account's default, which the turn's first event should name.
        with contextlib.suppress(LazarusError):  # It is tried again once the turn is on record.
            model.prepare(context)
    context.session.record(replace(turn, clock_offset=clock.offset()))
    context.turn.on_record = True
    context.provider.load()  # This comes first, or the checkpoint's thread would slow it.
    checkpoints.begin(context)


def _clean_up(context: Context, end: records.End) -> records.End:
    """Stop what must not outlast the turn, and add the files' state to its ending."""
    context.inbox.take_follow_ups(False)
    if end.outcome != "done" and context.monitor.outage:
        return _end_in_outage(context, end)
    running = context.monitor.refresh().running
    if (
        running
        and not running.stopping
        and (end.outcome in ("interrupted", "budget") or jobs.is_serving(context))
    ):
        jobs.stop(context, running.job)
    jobs.wait_for_service(context)
    settled = context.monitor.refresh().running is None  # A job that still runs may write more files.
    files, changes = checkpoints.end(context)
    close_open_calls(context)
    if end.outcome == "done":  # The last cell's save may have ended only after the model was asked.
        jobs.report_unsaved(context, 1)
    if end.outcome == "interrupted":
        context.session.note(results.INTERRUPTED)
    if end.outcome != "done":
        context.inbox.deliver_follow_ups()
    if attempts := context.state.goal:
        found = context.turn.goal_result
        end = replace(end, score=attempts.latest_score, best_score=attempts.best_score, goal=found)
        if found and found.attempt is not None and attempts.latest:
            end = replace(end, gain=attempts.latest.gain)
    return replace(end, files=files if settled else "", changes=changes)


def _end_in_outage(context: Context, end: records.End) -> records.End:
    """The machine cannot be reached. A cancel is delivered when it can be, and the files are not listed."""
    if end.outcome != "failed" and (running := context.monitor.view.running):
        context.monitor.cancel(running.job)
    close_open_calls(context)
    context.inbox.deliver_follow_ups()
    return end


def _after_failure(end: records.End, failure: records.End) -> records.End:
    """The work's ending, once a later step has failed too. The first error is the one that explains most."""
    return replace(
        end,
        outcome="failed",
        error=end.error or failure.error,
        error_kind=end.error_kind or failure.error_kind,
    )
