"""Carries out one command from start to finish: all that surrounds the loop."""

import contextlib
import math
import traceback
from typing import TYPE_CHECKING

from msgspec import structs
from msgspec.structs import replace

from lazarus import commands
from lazarus.agent import prompt, results
from lazarus.agent.budget import Budget
from lazarus.agent.checkpoints import TurnCheckpoints
from lazarus.agent.context import Context
from lazarus.agent.goal import choosing
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Model
from lazarus.agent.tools import Tools
from lazarus.agent.turn import Loop
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, ProviderError, StopError, UsageError
from lazarus.data.goal import Goal
from lazarus.data.messages import ToolResult, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import Emit
from lazarus.journal import records, transcript
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session
from lazarus.journal.state import UNKNOWN_OUTCOME
from lazarus.machine.interface import CellRequest, CellResponse, Machine

_CHECK_RETRIES = 3
_DAY = 86400

if TYPE_CHECKING:
    from lazarus.agent.goal.pursuit import Pursuit


class Runner:
    def __init__(
        self, settings: Settings, session: Session, machine: Machine, model: Model, inbox: Inbox, emit: Emit
    ) -> None:
        self.jobs = Jobs(session, machine, inbox, emit)
        self.context = Context(session, machine, model, self.jobs, settings, emit)
        self.resume_untold = False
        """Whether the session was resumed, and the model has not been told yet."""
        self._checkpoints = TurnCheckpoints(session, machine, inbox, emit)
        tools = Tools(session, machine, self.jobs, self._checkpoints, inbox)
        self._loop = Loop(session, model, tools, self.jobs, self.context, inbox, emit)
        self._settings = settings
        self._session = session
        self._machine = machine
        self._model = model
        self._inbox = inbox
        self._emit = emit
        self._in_turn = False
        self._goal_settings = settings
        """The settings that the next task's goal comes from. `set_goal` changes them."""
        self.jobs.serve = self._serve_cell
        self._steps_before = 0

    def run(self, command: commands.Work, queued: str) -> records.End:
        """Do the work, and whatever is raised, leave the session ready to go on. Then call `announce`."""
        started = clock.monotonic()
        self._in_turn, self._steps_before = False, self._session.state.ledger.steps
        try:
            self.recover()
            self._perform(command, queued)
            end = records.End("done")
        except BaseException as error:
            end = self._ending(error)
        try:
            end = self._clean_up(end) if self._in_turn else end
            self._session.sync()
        except BaseException as error:
            end = _after_failure(end, self._ending(error))
        self._inbox.deadline = math.inf
        seconds = round(clock.monotonic() - started, 3)
        cost = self._session.state.ledger.cost or None
        return replace(end, totals=self._model.totals, seconds=seconds, session_cost=cost, time=records.now())

    def announce(self, end: records.End) -> None:
        """Publish the command's `TurnFinished`, even if the journal cannot be written."""
        if self._in_turn:
            try:
                self._session.record(end)
                return
            except LazarusError as error:
                end = _after_failure(end, self._ending(error))
        state = self._session.state
        text = state.last_text if state.ledger.steps > self._steps_before else ""
        self._emit(transcript.turn_finished(end, text))

    def next_goal(self) -> Goal | None:
        """The goal that the next task would have. Raises `UsageError` if the settings make no sense."""
        stored = self._session.state.goal
        return choosing.choose(self._goal_settings, stored.goal if stored else None)

    def set_goal(self, command: commands.SetGoal) -> None:
        given = structs.asdict(command)
        settings = replace(self._settings, **given, no_goal=True)
        choosing.choose(settings, None)
        self._goal_settings = settings

    def recover(self) -> None:
        """Close the calls that a crash left open, and tell the model about the restart.

        This waits for the first command, so that opening a session only to look at it changes nothing.
        """
        self.close_open_calls()
        self._inbox.deliver_abandoned()
        if self.resume_untold:
            told = f"[{self.jobs.record_restart(results.RESUMED)}]"
            now = prompt.surroundings(self._settings, self._machine.limits())
            self._session.note(told if now in self._session.header.system else f"{told}\n{now}")
            self.resume_untold = False

    def close_open_calls(self) -> None:
        """Give a result to the calls that a crash or a full disk left open. They are never run again."""
        for call in list(self._session.state.pending):
            self._session.record(records.Result(ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True)))

    def refuse_if_a_job_runs(self) -> None:
        if running := self.jobs.wait_for_stopping_cell():
            raise UsageError(
                f"Job {running.job} is still running. Ask the agent to wait for it or cancel it."
            )

    def _perform(self, command: commands.Work, queued: str) -> None:
        match command:
            case commands.Task() | commands.Steer():
                self._run_task(UserMessage(command.text, command.images), queued)
            case commands.Continue():
                self._run_task(UserMessage(results.CONTINUE), queued, goes_on=True)
            case commands.Cell():
                self._inbox.remove(queued)
                self._run_cell(command.code)
            case commands.HandOff():
                self._inbox.remove(queued)
                self._hand_off()

    def _run_task(self, task: UserMessage, queued: str, *, goes_on: bool = False) -> None:
        goal, state = self.next_goal(), self._session.state
        limits = goal or choosing.limits(self._settings, state.limits if goes_on else Goal())
        wait = limits.wait if limits.wait is not None or not goal else goal.max_time or _DAY
        self._loop.waiter.allowance = wait or 0
        self._model.provider.caller_waits = bool(wait)
        # A goal keeps its account through crashes and interruptions. Once a budget is spent, a new one
        # begins.
        same_goal = bool(goal and state.goal and goal.measures_like(state.goal.goal))
        same_budget = (goes_on and state.end is None) or (
            same_goal and not (state.end and state.end.outcome == "budget")
        )
        self._begin_turn(records.Turn(task, new_id(), queued, Goal() if goal else limits, same_budget))
        budget = Budget(limits, self._session)
        self._inbox.deadline = budget.deadline
        try:
            self._loop.waiter.call(self._model.prepare)
            if goal:
                self._checkpoints.wait_until_taken()
                self._pursuit().run(replace(goal, task=goal.task or task.text), budget)
                self._goal_settings = self._settings
            else:
                self._work_until_check_passes(limits.check, budget)
        except InterruptError:
            if self._inbox.cancelled:
                raise
            raise budget.out_of_time() from None

    def _begin_turn(self, turn: records.Turn) -> None:
        if not self._model.provider.model:  # An account's default, which the turn's first event should name.
            with contextlib.suppress(LazarusError):  # It is tried again once the turn is on record.
                self._model.prepare()
        self._session.record(turn)
        self._in_turn = True
        self._checkpoints.begin()
        self.context.begin_turn()

    def _pursuit(self) -> "Pursuit":
        from lazarus.agent.goal.pursuit import Pursuit

        return Pursuit(
            self._session, self._machine, self._loop, self.jobs, self.context, self._inbox, self._emit
        )

    def _serve_cell(self, request: CellRequest) -> CellResponse:
        if self._session.state.goal is None:
            return CellResponse(f"{request.name}() needs a goal, and the user has set none", failed=True)
        return self._pursuit().serve(request)

    def _work_until_check_passes(self, check: str | None, budget: Budget) -> None:
        if self._session.state.goal:
            self._session.record(records.GoalSet(None))
            self._session.note(results.GOAL_DROPPED)
        failed_checks = 0
        while True:
            self._loop.run_until_model_stops(budget)
            passed = not check or self._run_check(check, may_go_on=failed_checks < _CHECK_RETRIES)
            failed_checks += not passed
            if failed_checks > _CHECK_RETRIES:
                raise StopError("check_failed", f"The check still fails: {check}")
            if passed and self._inbox.close_to_follow_ups():
                return

    def _run_check(self, command: str, *, may_go_on: bool) -> bool:
        self._checkpoints.wait_until_taken()
        report = self.jobs.run_check(command, self.context.output_limit)
        self._inbox.raise_if_stopped()
        if report.is_error:
            self._session.note(results.check_failed(command, report, may_go_on=may_go_on))
        return not report.is_error

    def _run_cell(self, code: str) -> None:
        self.refuse_if_a_job_runs()
        self.jobs.report_news(self.context.output_limit)
        self.jobs.run_users_cell(code, self.context.output_limit)
        self.jobs.report_news(self.context.output_limit)
        self._inbox.raise_if_stopped()

    def _hand_off(self) -> None:
        self._model.prepare()
        self.context.begin_turn(hand_off=True)
        self._loop.run_until_reset()

    def _ending(self, error: BaseException) -> records.End:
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

    def _clean_up(self, end: records.End) -> records.End:
        """Stop what must not outlast the turn, and add the files' state to its ending."""
        with self._inbox.lock:
            self._inbox.steerable = False
        running = self._machine.running()
        if end.outcome in ("interrupted", "budget") and running and not running.stopping:
            self.jobs.stop(running.job)
        settled = self._machine.running() is None  # A job that still runs may write more files.
        files, changes = self._checkpoints.end()
        self.close_open_calls()
        if end.outcome == "interrupted":
            self._session.note(results.INTERRUPTED)
        if end.outcome != "done":
            self._inbox.deliver_follow_ups()
        if attempts := self._session.state.goal:
            end = replace(end, score=attempts.latest_score, best_score=attempts.best_score)
        return replace(end, files=files if settled else "", changes=changes)


def _after_failure(end: records.End, failure: records.End) -> records.End:
    """The work's ending, once a later step has failed too. The first error is the one that explains most."""
    return replace(
        end,
        outcome="failed",
        error=end.error or failure.error,
        error_kind=end.error_kind or failure.error_kind,
    )
