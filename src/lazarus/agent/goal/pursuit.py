"""Working on a goal for one turn: run the loop, measure, answer the model, and end on the best files."""

import math

from msgspec import Struct

from lazarus.agent import budget, checkpoints, jobs, loop, model, resets
from lazarus.agent.context import Context
from lazarus.agent.goal import wording
from lazarus.agent.goal.measuring import TIMEOUT, Measurer
from lazarus.agent.goal.settling import Settler
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, StopError, UsageError
from lazarus.data.goal import Goal
from lazarus.events import Notice
from lazarus.journal import records
from lazarus.journal.attempts import Attempts
from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.providers.base import Cancelled

_STALLS_BEFORE_FRESH_START = 3
_SHORTEST_TIMEOUT = 5


class _ScoreArguments(Struct):
    note: str
    withdraw: int | None


class Pursuit:
    def __init__(self, context: Context) -> None:
        self._measurer = Measurer(context)
        self._settler = Settler(context, self._measurer)
        self._context = context

    @property
    def _attempts(self) -> Attempts:
        assert self._context.session.state.goal is not None
        return self._context.session.state.goal

    def run(self, goal: Goal) -> None:
        """Return if the goal has ended well. Raise `StopError` at a budget or a plateau."""
        earlier, self._context.turn.goal_service = self._context.state.goal, self.serve
        self._set(goal)  # This comes before anything that may wait or fail, so that a resume finds the goal.
        if not budget.left(self._context):
            notice = "This goal has no budget. --max-time, --max-cost and --max-steps set one."
            self._context.emit(Notice(notice, "warning"))
        try:
            model.prepare(self._context)
            checkpoints.wait_for_first(self._context)
            self._settler.finish_cut_off_restore()
            self._measure_start(earlier)
            ended_well = self._work()
        except LazarusError as error:
            if isinstance(error, InterruptError) and not self._context.inbox.cancelled:
                error = budget.out_of_time(self._context)
            elif error.kind == "no_progress":
                error = StopError("check_failed", str(error))
            if not isinstance(error, StopError):
                self._say_how_to_restore()
                raise
            self._stop_early(error)
            return
        if not ended_well:
            raise StopError("check_failed", wording.plateau(goal))

    def serve(self, _: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
        """Answer a cell's `score()` or `restore_best()`."""
        try:
            if request.name == "score":
                given = request.parse(_ScoreArguments)
                measured = self._measurer.measure(
                    self._attempts, "cell", given.note, withdraw=given.withdraw, cancelled=cancelled
                )
                return CellResponse(wording.measured(measured, self._attempts), measured.record.score)
            if (best := self._attempts.best) is None:
                raise LazarusError("nothing has been measured yet")
            return CellResponse(wording.restored(best, self._settler.restore(best)))
        except LazarusError as error:
            return CellResponse(str(error) or "the turn was stopped", failed=True)

    def _set(self, goal: Goal) -> None:
        known, cwd = self._context.session.state.goal, self._context.session.header.cwd
        if known and known.measurements:  # Before that the model has done nothing, so nothing need be kept.
            if known.goal.measures_like(goal):
                self._context.session.record(records.GoalSet(goal, known.protected, continues=True))
                return
            if set(known.goal.protect) & set(goal.protect):  # The new copy must not hold the model's edits.
                self._measurer.put_back_and_warn(known)
        protected = self._context.machine.save_protected(goal.protect, cwd) if goal.protect else ""
        self._context.session.record(records.GoalSet(goal, protected))

    def _measure_start(self, earlier: Attempts | None) -> None:
        """A goal whose commands cannot be run gives way to the `earlier` one, so a typo loses no attempts.

        With no earlier one it stays, as a resume must not go on with the task and no goal.
        """
        attempts = self._attempts
        note = "the files when the work went on" if attempts.measurements else "the files at the start"
        try:
            measured = self._measurer.measure(attempts, "start", note)
        except UsageError:
            if earlier and earlier.measurements:
                self._context.session.record(records.GoalSet(earlier.goal, earlier.protected, continues=True))
            raise
        self._context.session.note(f"{wording.goal(attempts.goal)}\n{wording.measured(measured, attempts)}")
        if attempts.goal.max_time:  # The last two measurements should fit in the budget too.
            self._context.turn.deadline -= min(2 * self._measurer.usual_seconds, attempts.goal.max_time / 4)

    def _work(self) -> bool:
        """Go on until the goal is met or progress stalls. Returns whether the run has ended well."""
        attempts = self._attempts
        while True:
            loop.run_until_model_stops(self._context)
            measured = self._measurer.measure(attempts, "done", self._context.session.state.last_text)
            told = wording.measured(measured, attempts)
            if self._context.inbox.has_follow_ups:
                self._context.session.note(told)
                continue
            stalled = attempts.stalls >= attempts.goal.patience
            if stalled or attempts.is_met_by(attempts.best or measured.record):
                self._context.session.note(told)
                told, final = "", self._settler.settle_on_best(attempts)
                has_no_end = attempts.goal.until is None and attempts.goal.target is None
                ended_well = attempts.is_met_by(final) or (has_no_end and final.passed)
                if (ended_well or stalled) and self._context.inbox.close_to_follow_ups():
                    return ended_well
            self._context.session.note(
                f"{told}\n{wording.go_on(attempts, budget.left(self._context))}".strip()
            )
            if attempts.stalls and attempts.stalls % _STALLS_BEFORE_FRESH_START == 0:
                resets.start_fresh(self._context, f"{wording.FRESH_START}\n{told}")

    def _stop_early(self, stop: StopError) -> None:
        """A budget is spent. Work that was never measured may be the best, so measure it before choosing."""
        attempts = self._attempts
        if not attempts.measurements:
            raise stop
        deadline, self._context.turn.deadline = self._context.turn.deadline, math.inf
        if running := self._context.monitor.view.running:
            jobs.stop(self._context, running.job)
        jobs.wait_for_stopping_job(self._context)
        jobs.wait_for_service(self._context)
        # Work that was cut off may well hang, and must not keep the run going long past --max-time.
        enough = max(deadline - clock.monotonic(), 2 * self._measurer.usual_seconds, _SHORTEST_TIMEOUT)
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
        if advice := wording.how_to_restore(
            self._context.session.state.goal, self._context.session.folder.path
        ):
            self._context.emit(Notice(advice))
