"""One task, around the loop: its budgets, and the check or the goal that decides when it is done."""

import contextlib
import functools
from typing import TYPE_CHECKING

from msgspec import structs
from msgspec.structs import replace

from lazarus import commands, config
from lazarus.agent import results
from lazarus.agent.budget import Budget
from lazarus.agent.checkpoints import TurnCheckpoints
from lazarus.agent.context import Context
from lazarus.agent.goal import choosing
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Model
from lazarus.agent.turn import Loop
from lazarus.data.errors import InterruptError, LazarusError, StopError
from lazarus.data.goal import Goal, GoalStatus
from lazarus.data.messages import UserMessage
from lazarus.data.settings import Settings
from lazarus.events import Emit
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session
from lazarus.machine.interface import CellRequest, CellResponse, Machine

if TYPE_CHECKING:
    from lazarus.agent.goal.pursuit import Pursuit

_CHECK_RETRIES = 3
_DAY = 86400


class Tasks:
    def __init__(
        self,
        settings: Settings,
        session: Session,
        machine: Machine,
        model: Model,
        loop: Loop,
        jobs: Jobs,
        context: Context,
        checkpoints: TurnCheckpoints,
        inbox: Inbox,
        emit: Emit,
    ) -> None:
        self.on_record = False
        """Whether the present command has begun a turn in the journal, which must then be ended."""
        self.waits_by_default = False
        """Whether a task with no goal waits out an outage too, as that of a detached session does."""
        self._settings = settings
        self._goal_settings = settings
        """The settings that the next task's goal comes from. `set_goal` changes them for one request."""
        self._session = session
        self._machine = machine
        self._model = model
        self._loop = loop
        self._jobs = jobs
        self._context = context
        self._checkpoints = checkpoints
        self._inbox = inbox
        self._emit = emit
        jobs.serve = self._serve_cell
        context.reminder = lambda: self._pursuit.reminder() if session.state.goal else ""

    def run(self, task: UserMessage, queued: str, *, goes_on: bool = False) -> None:
        """Return when the task is done. With `goes_on`, it keeps the limits of the request before it."""
        goal_settings, goal = self._goal_settings, self._next_goal()
        limits = goal or choosing.limits(self._settings, self._session.state.limits if goes_on else Goal())
        same_budget = self._has_same_budget(goal, goes_on=goes_on)
        self._begin(records.Turn(task, new_id(), queued, Goal() if goal else limits, same_budget))
        budget = Budget(limits, self._session)
        self._inbox.deadline = budget.deadline
        usual_wait = (limits.max_time or _DAY) if goal or self.waits_by_default else 0
        self._loop.waiter.allowance = usual_wait if limits.wait is None else limits.wait
        self._model.provider.caller_waits = self._loop.waiter.allowance > 0
        try:
            if goal:
                self._pursuit.run(
                    replace(goal, task=goal.task or task.text), budget, self._prepare_to_measure
                )
            else:
                self._loop.waiter.call(self._model.prepare)
                self._work_until_check_passes(limits.check, budget)
        except InterruptError:
            if self._inbox.cancelled:
                raise
            raise budget.out_of_time() from None
        if goal and self._goal_settings is goal_settings:
            self._goal_settings = self._settings

    def set_goal(self, command: commands.SetGoal) -> None:
        given = structs.asdict(command)
        config.load(given)  # This refuses a wrong value, as it would in a flag.
        settings = replace(self._settings, **given, no_goal=True)
        choosing.choose(settings, None)  # This refuses settings that make no sense together.
        self._goal_settings = settings

    def drop_stored_goal(self) -> None:
        if self._session.state.goal:
            self._session.record(records.GoalSet(None))
            self._session.note(results.GOAL_DROPPED)

    def goal_status(self) -> GoalStatus | None:
        goal, attempts = self._next_goal(), self._session.state.goal
        if goal and attempts and goal.measures_like(attempts.goal):
            return GoalStatus(goal, len(attempts.measurements), attempts.latest_score, attempts.best_score)
        return goal and GoalStatus(goal)

    def _next_goal(self) -> Goal | None:
        stored = self._session.state.goal
        return choosing.choose(self._goal_settings, stored.goal if stored else None)

    def _has_same_budget(self, goal: Goal | None, *, goes_on: bool) -> bool:
        """Spending carries over a crash.

        A goal's also carries over a failure or a cancel, until it is used up.
        """
        end, stored = self._session.state.end, self._session.state.goal
        if goal and stored and goal.measures_like(stored.goal):
            return end is None or end.outcome != "budget"
        return goes_on and end is None

    def _begin(self, turn: records.Turn) -> None:
        if not self._model.provider.model:  # An account's default, which the turn's first event should name.
            with contextlib.suppress(LazarusError):  # It is tried again once the turn is on record.
                self._model.prepare()
        self._session.record(turn)
        self.on_record = True
        self._model.provider.load()  # This comes first, or the checkpoint's thread would slow it.
        self._checkpoints.begin()
        self._context.begin_turn()

    def _prepare_to_measure(self) -> None:
        self._loop.waiter.call(self._model.prepare)
        self._checkpoints.wait_until_taken()

    def _work_until_check_passes(self, check: str | None, budget: Budget) -> None:
        self.drop_stored_goal()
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
        report = self._jobs.run_check(command, self._context.output_limit)
        self._inbox.raise_if_stopped()
        if report.is_error:
            self._session.note(results.check_failed(command, report, may_go_on=may_go_on))
        return not report.is_error

    def _serve_cell(self, request: CellRequest) -> CellResponse:
        if self._session.state.goal is None:
            return CellResponse(f"{request.name}() needs a goal, and the user has set none", failed=True)
        return self._pursuit.serve(request)

    @functools.cached_property
    def _pursuit(self) -> "Pursuit":
        from lazarus.agent.goal.pursuit import Pursuit

        return Pursuit(
            self._session, self._machine, self._loop, self._jobs, self._context, self._inbox, self._emit
        )
