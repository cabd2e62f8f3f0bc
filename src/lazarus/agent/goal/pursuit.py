"""Working on a goal for one turn: run the loop, measure, answer the model, and end on the best files."""

import math
import shlex

from lazarus.agent import undo
from lazarus.agent.budget import Budget
from lazarus.agent.context import Context
from lazarus.agent.goal import wording
from lazarus.agent.goal.measuring import Measurer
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

    def run(self, goal: Goal, budget: Budget) -> None:
        """Return if the goal has ended well. Raise `StopError` at a budget or a plateau."""
        try:
            self._begin(goal, budget)
            self._work(budget)
        except LazarusError as error:
            if isinstance(error, InterruptError) and not self._inbox.cancelled:
                error = budget.out_of_time()
            elif error.kind == "no_progress":
                error = StopError("check_failed", str(error))
            if not isinstance(error, StopError):
                self._say_how_to_restore()
                raise
            self._stop_early(error)

    def serve(self, request: CellRequest) -> CellResponse:
        """Answer a cell's `score()` or `restore_best()`."""
        try:
            if request.name == "score":
                measured = self._measurer.measure(self._attempts, "cell", request.note)
                return CellResponse(wording.measured(measured, self._attempts), measured.record.score)
            if (best := self._attempts.best) is None:
                raise LazarusError("nothing has been measured yet")
            return CellResponse(wording.restored(best, self._restore(best)))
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

    def _begin(self, goal: Goal, budget: Budget) -> None:
        known = self._session.state.goal
        if not budget.left():
            notice = "This goal has no budget. --max-time, --max-cost and --max-steps set one."
            self._emit(Notice(notice, "warning"))
        began = clock.monotonic()
        try:
            if known and known.goal.measures_like(goal):
                self._session.record(records.GoalSet(goal, known.protected, continues=True))
            else:
                protected = (
                    self._machine.save_protected(goal.protect, self._session.header.cwd)
                    if goal.protect
                    else ""
                )
                self._session.record(records.GoalSet(goal, protected))
            note = (
                "the files when the work went on" if self._attempts.measurements else "the files at the start"
            )
            measured = self._measurer.measure(self._attempts, "start", note)
        except UsageError:
            self._session.record(records.GoalSet(None))
            raise
        self._session.note(f"{wording.goal(goal)}\n{wording.measured(measured, self._attempts)}")
        if goal.max_time:  # The last two measurements should fit in the budget too.
            self._inbox.deadline -= min(2 * (clock.monotonic() - began), goal.max_time / 4)

    def _work(self, budget: Budget) -> None:
        attempts = self._attempts
        while True:
            self._loop.run_until_model_stops(budget)
            measured = self._measurer.measure(attempts, "done", self._session.state.last_text)
            told = wording.measured(measured, attempts)
            if self._inbox.has_follow_ups:
                self._session.note(told)
                continue
            stalled = attempts.stalls >= attempts.goal.patience
            if stalled or attempts.reaches_goal(attempts.best or measured.record):
                self._session.note(told)
                told = ""
                if self._end_on_best(stalled=stalled) and self._inbox.close_to_follow_ups():
                    return
            self._session.note(f"{told}\n{wording.go_on(attempts, budget.left())}".strip())
            if attempts.stalls and attempts.stalls % _STALLS_BEFORE_FRESH_START == 0:
                self._context.start_fresh(f"{wording.fresh_start()}\n{told}")

    def _end_on_best(self, *, stalled: bool) -> bool:
        """Whether the run may end well. At a plateau where it may not, this raises."""
        goal, final = self._attempts.goal, self._settle_on_best()
        open_ended = goal.until is None and goal.target is None
        if self._attempts.reaches_goal(final) or (stalled and open_ended and final.passed):
            return True
        if stalled:
            message = f"The goal is not met, and the model's last {goal.patience} answers made no progress."
            raise _Plateau("check_failed", message)
        return False

    def _stop_early(self, stop: StopError) -> None:
        """A budget is spent. Work that was never measured may be the best, so measure it before choosing."""
        attempts = self._session.state.goal
        if isinstance(stop, _Plateau) or attempts is None or not attempts.measurements:
            raise stop
        self._inbox.deadline = math.inf
        if running := self._machine.running():
            self._jobs.stop(running.job)
        self._jobs.wait_for_stopping_job()
        try:
            self._measurer.measure(attempts, "stop", "the files when the run stopped")
            final = self._settle_on_best()
        except LazarusError:
            self._say_how_to_restore()
            raise
        if not attempts.reaches_goal(final) or attempts.reaches_goal(attempts.measurements[0]):
            raise stop

    def _settle_on_best(self) -> records.Measurement:
        """Return the files to the best attempt, and measure them again. The result is what holds now."""
        attempts = self._attempts
        best, latest = attempts.best, attempts.measurements[-1]
        assert best is not None
        restored = best is not latest and (best.files != latest.files or not best.files)
        if restored:
            remarks = self._restore(best)
            self._session.note(wording.restored(best, remarks))
            for remark in remarks:
                self._emit(Notice(remark, "warning"))
        again = None
        if best is not latest or attempts.goal.score:
            again = self._measurer.measure(attempts, "again", best.note).record
            self._session.note(f"[Attempt {best.attempt} was measured again: {wording.result(again)}.]")
        self._emit(Notice(wording.ending(attempts, best, again, restored=restored)))
        return again or best

    def _restore(self, best: records.Measurement) -> list[str]:
        if not best.files:
            raise LazarusError(f"The files of attempt {best.attempt}, the best, are in no checkpoint.")
        note = f"before the return to attempt {best.attempt}"
        return undo.restore_files(self._session, self._machine.checkpoints, best.files, note)

    def _say_how_to_restore(self) -> None:
        best = self._session.state.goal.best if self._session.state.goal else None
        if best and best.files and best.passed:
            self._emit(
                Notice(
                    f"The files were left as they are. The best so far is attempt {best.attempt}"
                    f" ({wording.result(best)}). To return to it: lazarus restore"
                    f" {shlex.quote(str(self._session.folder.path))} {best.attempt}"
                )
            )


class _Plateau(StopError):
    """The run has stopped with the best files already in place."""
