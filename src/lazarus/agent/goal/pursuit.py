"""Working on a goal for one turn: run the loop, measure, answer the model, and end on the best files."""

import math
from collections.abc import Callable

from lazarus.agent.budget import Budget
from lazarus.agent.context import Context
from lazarus.agent.goal import wording
from lazarus.agent.goal.measuring import TIMEOUT, Measurer
from lazarus.agent.goal.settling import Settler
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.turn import Loop
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, StopError, UsageError
from lazarus.data.goal import Goal
from lazarus.events import Emit, Notice
from lazarus.journal import records
from lazarus.journal.attempts import Attempts
from lazarus.journal.session import Session
from lazarus.machine.interface import CellRequest, CellResponse, Machine

_STALLS_BEFORE_FRESH_START = 3
_SHORTEST_TIMEOUT = 5


class Pursuit:
    def __init__(
        self,
        session: Session,
        machine: Machine,
        loop: Loop,
        jobs: Jobs,
        context: Context,
        inbox: Inbox,
        emit: Emit,
    ) -> None:
        self._measurer = Measurer(session, machine, jobs, context, inbox, emit)
        self._settler = Settler(session, machine, self._measurer, emit)
        self._session = session
        self._machine = machine
        self._loop = loop
        self._jobs = jobs
        self._context = context
        self._inbox = inbox
        self._emit = emit

    @property
    def _attempts(self) -> Attempts:
        assert self._session.state.goal is not None
        return self._session.state.goal

    def run(self, goal: Goal, budget: Budget, prepare: Callable[[], None]) -> None:
        """Return if the goal has ended well. Raise `StopError` at a budget or a plateau."""
        earlier = self._session.state.goal
        self._set(goal)  # This comes before anything that may wait or fail, so that a resume finds the goal.
        if not budget.left():
            notice = "This goal has no budget. --max-time, --max-cost and --max-steps set one."
            self._emit(Notice(notice, "warning"))
        try:
            prepare()
            self._settler.finish_cut_off_restore()
            self._measure_start(budget, earlier)
            ended_well = self._work(budget)
        except LazarusError as error:
            if isinstance(error, InterruptError) and not self._inbox.cancelled:
                error = budget.out_of_time()
            elif error.kind == "no_progress":
                error = StopError("check_failed", str(error))
            if not isinstance(error, StopError):
                self._say_how_to_restore()
                raise
            self._stop_early(error, budget)
            return
        if not ended_well:
            raise StopError("check_failed", wording.plateau(goal))

    def serve(self, request: CellRequest) -> CellResponse:
        """Answer a cell's `score()` or `restore_best()`."""
        try:
            if request.name == "score":
                measured = self._measurer.measure(
                    self._attempts, "cell", request.note, withdraw=request.withdraw
                )
                return CellResponse(wording.measured(measured, self._attempts), measured.record.score)
            if (best := self._attempts.best) is None:
                raise LazarusError("nothing has been measured yet")
            return CellResponse(wording.restored(best, self._settler.restore(best)))
        except LazarusError as error:
            return CellResponse(str(error) or "the turn was stopped", failed=True)

    def reminder(self) -> str:
        """The goal and the attempts, for a reset.

        It repeats the goal's task, unless the reset has that already.
        """
        state, goal = self._session.state, self._attempts.goal
        parts = [wording.goal(goal), wording.attempts(self._attempts)]
        if all(request[0].text != goal.task for request in (*state.cut_short, state.request) if request):
            parts.insert(0, f"# The task that the goal was set for\n{goal.task}")
        return "\n\n".join(parts)

    def _set(self, goal: Goal) -> None:
        known, cwd = self._session.state.goal, self._session.header.cwd
        if known and known.measurements:  # Before that the model has done nothing, so nothing need be kept.
            if known.goal.measures_like(goal):
                self._session.record(records.GoalSet(goal, known.protected, continues=True))
                return
            if set(known.goal.protect) & set(goal.protect):  # The new copy must not hold the model's edits.
                self._measurer.put_back_and_warn(known)
        protected = self._machine.save_protected(goal.protect, cwd) if goal.protect else ""
        self._session.record(records.GoalSet(goal, protected))

    def _measure_start(self, budget: Budget, earlier: Attempts | None) -> None:
        """A goal whose commands cannot be run gives way to the `earlier` one, so a typo loses no attempts.

        With no earlier one it stays, as a resume must not go on with the task and no goal.
        """
        attempts = self._attempts
        note = "the files when the work went on" if attempts.measurements else "the files at the start"
        try:
            measured = self._measurer.measure(attempts, "start", note)
        except UsageError:
            if earlier and earlier.measurements:
                self._session.record(records.GoalSet(earlier.goal, earlier.protected, continues=True))
            raise
        self._session.note(f"{wording.goal(attempts.goal)}\n{wording.measured(measured, attempts)}")
        if attempts.goal.max_time:  # The last two measurements should fit in the budget too.
            budget.deadline -= min(2 * self._measurer.usual_seconds, attempts.goal.max_time / 4)
            self._inbox.deadline = budget.deadline

    def _work(self, budget: Budget) -> bool:
        """Go on until the goal is met or progress stalls. Returns whether the run has ended well."""
        attempts = self._attempts
        while True:
            self._loop.run_until_model_stops(budget)
            measured = self._measurer.measure(attempts, "done", self._session.state.last_text)
            told = wording.measured(measured, attempts)
            if self._inbox.has_follow_ups:
                self._session.note(told)
                continue
            stalled = attempts.stalls >= attempts.goal.patience
            if stalled or attempts.is_met_by(attempts.best or measured.record):
                self._session.note(told)
                told, final = "", self._settler.settle_on_best(attempts)
                has_no_end = attempts.goal.until is None and attempts.goal.target is None
                ended_well = attempts.is_met_by(final) or (has_no_end and final.passed)
                if (ended_well or stalled) and self._inbox.close_to_follow_ups():
                    return ended_well
            self._session.note(f"{told}\n{wording.go_on(attempts, budget.left())}".strip())
            if attempts.stalls and attempts.stalls % _STALLS_BEFORE_FRESH_START == 0:
                self._context.start_fresh(f"{wording.FRESH_START}\n{told}")

    def _stop_early(self, stop: StopError, budget: Budget) -> None:
        """A budget is spent. Work that was never measured may be the best, so measure it before choosing."""
        attempts = self._attempts
        if not attempts.measurements:
            raise stop
        self._inbox.deadline = math.inf
        if running := self._machine.running():
            self._jobs.stop(running.job)
        self._jobs.wait_for_stopping_job()
        # Work that was cut off may well hang, and must not keep the run going long past --max-time.
        enough = max(budget.deadline - clock.monotonic(), 2 * self._measurer.usual_seconds, _SHORTEST_TIMEOUT)
        timeout = min(enough, TIMEOUT)
        try:
            self._measurer.measure(attempts, "stop", "the files when the run stopped", timeout)
            final = self._settler.settle_on_best(attempts, timeout)
        except LazarusError:
            self._say_how_to_restore()
            raise
        if not attempts.reaches_goal(final) or attempts.reaches_goal(attempts.measurements[0]):
            raise stop

    def _say_how_to_restore(self) -> None:
        if advice := wording.how_to_restore(self._session.state.goal, self._session.folder.path):
            self._emit(Notice(advice))
