"""The loop that judges work: let the model work, measure, and do what the goal's rules say next.

The rules are in `lazarus/goal/rules.py`. This file only carries out their actions, and tells the model and
the user. A task with `--check` alone runs here too, as a goal that has a few tries and keeps no attempts.
"""

import contextlib
import math
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict, replace

from lazarus.agent import budget, checkpoints, jobs, loop, model, outages, resets, results
from lazarus.agent.context import Context
from lazarus.agent.goal import final_checks, measuring, messages
from lazarus.agent.goal.commands import NotMeasuredError
from lazarus.agent.goal.files import GitInTheWayError, GoalFiles, Returned
from lazarus.agent.goal.measuring import Measured, Measurer
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, ProviderError, StopError, UsageError
from lazarus.data.goal import Goal
from lazarus.data.junit import Case
from lazarus.data.measurements import Check, GoalResult, Measurement, MeasurementKind
from lazarus.data.text import count, one_line
from lazarus.events import Notice
from lazarus.goal import rules, scores, wording
from lazarus.goal.rules import Attempts, OutageError, Situation
from lazarus.journal import records
from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.providers.base import Cancelled
from lazarus.providers.retry import Patience, Waits, retrying

_FIRST_OUTAGE = 600.0
"""Seconds for which a failing score command is waited for, before the model gets a look at it."""
_MOST_FINAL_READINGS = 3
"""How often one attempt is measured again because someone keeps changing the files."""
_OUTSIDE_CAUSE = (
    "The final files no longer give the score that was measured, and the files at the start now score"
    " differently too. The score most likely depends on something that checkpoints do not hold, such as an"
    " ignored binary. Have the score command build what it runs."
)


class _ScoreArguments(Struct):
    note: str
    withdraw: int | None


class _GiveUpArguments(Struct):
    reason: str


class _Ending(Struct):
    """What has happened since the run began to end. It is forgotten if the work goes on."""

    stop: StopError | None = None
    taken_back: list[str] = []
    undo_command: str = ""
    answer_is_stale: bool = False
    closing_on: str | None = None
    """The id of the files on which the closing round began."""
    reviewing: str | None = None
    reviewed: str | None = None
    confirmed: tuple[int, str] | None = None
    """The attempt, and the id of its files, that had the latest final reading."""
    final_readings: list[int] = []
    passed_final_checks: bool = False


class GoalRun:
    def __init__(self, context: Context, goal: Goal) -> None:
        self._context = context
        self._goal = goal
        self._files = GoalFiles(context.session, context.machine.checkpoints)
        self._tries_of_check = Attempts(goal)
        self._deadline = context.turn.deadline
        """The end of --max-time. The model is stopped earlier, so that the last measurements fit."""
        self._ending = _Ending()
        self._told = ""
        """What the model was last told of a measurement."""
        self._cases: tuple[Case, ...] = ()
        self._unmeasured_in_a_row = 0
        self._questioned_at_step: int | None = None
        self._gave_up = ""

    @property
    def _attempts(self) -> Attempts:
        return self._context.state.goal or self._tries_of_check

    def run(self) -> None:
        """Return if the work has ended well. Raise `StopError` if it misses the goal or a budget."""
        context = self._context
        try:
            self._begin()
            while True:
                self._let_model_work()
                if self._measure_work() and self._act():
                    return
        except BaseException:
            advice = messages.how_to_restore(context.state, context.session.folder.path)
            if advice and context.turn.goal_result is None:
                context.emit(Notice(advice))
            raise

    def _begin(self) -> None:
        context, goal, earlier = self._context, self._goal, self._context.state.goal
        if goal.is_only_a_check:
            model.prepare(context)
            return
        context.turn.goal_service = self._serve
        self._set_goal()  # This comes before anything that may wait or fail, so that a resume finds the goal.
        if not budget.left(context):
            context.warn("This goal has no budget. --max-time, --max-cost and --max-steps set one.")
        model.prepare(context)
        checkpoints.wait_for_first(context)
        note = "the files when the work went on" if self._attempts.measurements else "the files at the start"
        try:
            self._measure("start", note)
        except NotMeasuredError as error:
            if not self._attempts.measurements:
                raise
            self._told = f"[{error}]"
        except UsageError:
            # A typo must lose no attempts. With no earlier goal this one stays, so a resume still has a goal.
            if earlier and earlier.measurements:
                context.session.record(records.GoalSet(earlier.goal, earlier.protected, continues=True))
            raise
        context.session.note(f"{messages.goal(goal)}\n{self._told}".strip())

    def _set_goal(self) -> None:
        context, goal, known = self._context, self._goal, self._context.state.goal
        if known and known.measurements:  # Before that the model has done nothing, so nothing need be kept.
            if known.goal.measures_like(goal) and self._has_checkpoints_of(known):
                context.session.record(records.GoalSet(goal, known.protected, continues=True))
                return
            # The new copy must not hold the model's edits.
            is_still_protected = set(known.goal.protect) & set(goal.protect) or (
                known.goal.only and goal.only
            )
            if is_still_protected and (paths := measuring.put_back_protected(context, known)):
                context.warn(f"Protected paths were put back: {wording.paths(paths)}")
        copy = ""
        if goal.protect or goal.only:
            protected = context.machine.checkpoints.protect(
                list(goal.protect), list(goal.only), context.session.header.cwd
            )
            copy = protected.copy
            if protected.unmatched:
                context.warn(f"No file matches this yet: {wording.paths(protected.unmatched)}")
        context.session.record(records.GoalSet(goal, copy))

    def _has_checkpoints_of(self, known: Attempts) -> bool:
        """A session folder can be copied to where its checkpoints are missing, as to a new CI runner."""
        try:
            if known.kept and known.kept.files:
                self._context.machine.checkpoints.left_out(known.kept.files, [])
        except LazarusError as error:
            self._context.warn(
                f"The goal starts anew from the present files, as those of its earlier attempts are missing:"
                f" {str(error).rstrip('.')}. Checkpoints are not in the session's folder, but in"
                " ~/.local/state/lazarus/checkpoints."
            )
            return False
        return True

    def _let_model_work(self) -> None:
        """Return when the model has answered, or when it must be stopped."""
        context = self._context
        context.turn.steps_at_last_answer = context.state.ledger.steps
        self._keep_time_to_finish()
        try:
            loop.run_until_model_stops(context)
        except LazarusError as error:
            self._ending.stop = self._as_stop(error)
            context.turn.stop = None
            if running := context.monitor.view.running:
                jobs.stop(context, running.job)
            jobs.wait_for_stopping_job(context)
        else:
            self._ending.answer_is_stale = False
        jobs.wait_for_service(context)

    def _as_stop(self, error: LazarusError) -> StopError:
        """At a budget the run still ends on its best files. A cancel or a failure is raised again."""
        if isinstance(error, InterruptError) and not self._context.inbox.cancelled:
            error = budget.out_of_time(self._context)
        if self._goal.is_only_a_check or not (isinstance(error, StopError) or error.kind == "no_progress"):
            raise error
        return error if isinstance(error, StopError) else StopError("check_failed", str(error))

    def _measure_work(self) -> bool:
        """Measure what the model has left on disk. If that fails, tell the model and return False."""
        context, ending, attempts = self._context, self._ending, self._attempts
        checkpoints.wait_for_first(context)
        if ending.stop:
            context.turn.deadline = math.inf
        kind, note = "done", context.state.last_text
        if ending.stop:
            kind, note = "stop", "the files when the run stopped"
        elif ending.closing_on is not None:
            kind = "closing"
        on_disk = "" if self._goal.is_only_a_check else measuring.capture(context, self._files).id
        if ending.reviewing == on_disk and not ending.stop:
            ending.reviewed = on_disk
        ending.reviewing = None
        if on_disk and on_disk == ending.closing_on:
            return True
        try:
            if (leader := attempts.leader) and measuring.version(self._files, leader).id != on_disk:
                self._measure("late", leader.note, of=leader)
                context.session.note(self._told)
            self._measure(kind, note)
        except NotMeasuredError as error:
            if ending.stop or self._unmeasured_in_a_row > 1:
                raise ending.stop or error from None
            context.session.note(f"[{error}]")
            return False
        except InterruptError as error:
            ending.stop = self._as_stop(error)
            return self._measure_work()
        if self._told and not self._goal.is_only_a_check:
            context.session.note(self._told)
        return True

    def _act(self) -> bool:
        """Follow the rules. Returns True if the run has ended well, and False if the model has more to do."""
        context, ending = self._context, self._ending
        while ending.stop or not context.inbox.has_follow_ups:
            context.turn.deadline = math.inf
            now = self._situation()
            match action := rules.next_action(self._attempts, now):
                case "go_on" | "start_fresh":
                    self._send_back(fresh=action == "start_fresh")
                    break
                case "restore":
                    self._restore()
                case "closing_round":
                    ending.closing_on = self._on_disk()
                    context.session.note(messages.CLOSING_ROUND)
                    return False
                case "review":
                    self._start_review()
                    return False
                case "confirm":
                    self._confirm()
                case "final_checks":
                    self._run_final_checks()
                case "succeed" | "miss":
                    if ending.stop or context.inbox.close_to_follow_ups():
                        self._finish(now, None if action == "succeed" else self._why_missed(now))
                        return True
        self._ending = _Ending()
        return False

    def _situation(self) -> Situation:
        if self._goal.is_only_a_check:
            return Situation()
        ending, kept, on_disk = self._ending, self._attempts.kept, self._on_disk()
        assert kept is not None
        is_latest = kept.attempt == len(self._attempts.measurements) - 1
        is_confirmed = ending.confirmed == (kept.attempt, on_disk)
        return Situation(
            must_end=bool(ending.stop or self._gave_up),
            gave_up=bool(self._gave_up),
            kept_is_on_disk=measuring.version(self._files, kept).id == on_disk if kept.files else is_latest,
            is_confirmed=is_confirmed,
            took_work_back=bool(ending.taken_back),
            answer_is_stale=ending.answer_is_stale,
            may_ask_model=self._may_ask_model(),
            had_closing_round=ending.closing_on is not None,
            is_reviewed=ending.reviewed == on_disk,
            passed_final_checks=is_confirmed and ending.passed_final_checks,
        )

    def _on_disk(self) -> str:
        return measuring.capture(self._context, self._files).id

    def _may_ask_model(self) -> bool:
        if self._ending.stop and not self._gave_up:
            return False
        with contextlib.suppress(StopError):
            budget.raise_if_spent(self._context)
            return clock.monotonic() < self._deadline - self._attempts.seconds_to_finish()
        return False

    def _send_back(self, *, fresh: bool) -> None:
        context = self._context
        if self._goal.is_only_a_check:
            context.session.note(self._told)
        elif fresh:
            resets.start_fresh(context, "plateau", messages.fresh_start(context.state, self._told))
        else:
            context.session.note(messages.go_on(self._attempts, self._budget_left()))

    def _budget_left(self) -> str:
        self._keep_time_to_finish()
        return budget.left(self._context)

    def _restore(self) -> None:
        ending, kept = self._ending, self._attempts.kept
        assert kept is not None
        try:
            done = self._take_back(kept)
        except GitInTheWayError as error:
            self._finish(None, StopError("check_failed", str(error)))
            raise
        self._context.session.note(f"[{messages.returned(kept, done)}]")
        ending.taken_back += done.changed_paths
        ending.undo_command = done.command or ending.undo_command
        ending.answer_is_stale |= bool(done.changed_paths)
        if measuring.version(self._files, kept).id != self._on_disk():
            names = wording.paths(done.left_paths or kept.not_kept)
            reason = f"The files of attempt {kept.attempt}, the best, cannot be brought back whole: {names}"
            self._context.session.record(
                records.Disqualified(kept.attempt, "its files were not kept", "lost")
            )
            self._finish(None, StopError("check_failed", reason))

    def _take_back(self, target: Measurement) -> Returned:
        if not target.files:
            raise LazarusError(f"The files of attempt {target.attempt}, the best, are in no checkpoint.")
        files = measuring.version(self._files, target)
        self._files.refuse_if_git_is_in_the_way(files)
        done = self._files.take_back(files, f"before the return to attempt {target.attempt}")
        if done.changed_paths or done.left_paths:
            self._context.warn(messages.returned(target, done))
        return done

    def _start_review(self) -> None:
        context, present = self._context, measuring.capture(self._context, self._files)
        start, changes = measuring.version(self._files, self._attempts.measurements[0]), None
        if present.checkpoint and start.checkpoint:
            changes = context.machine.checkpoints.changes(start.checkpoint, present.checkpoint)
        self._ending = _Ending(
            reviewing=present.id, taken_back=self._ending.taken_back, undo_command=self._ending.undo_command
        )
        resets.start_fresh(context, "review", messages.review(context.state, changes))

    def _confirm(self) -> None:
        ending, kept = self._ending, self._attempts.kept
        assert kept is not None
        try:
            if ending.final_readings.count(kept.attempt) >= _MOST_FINAL_READINGS:
                raise NotMeasuredError("The files kept changing after they were measured.")
            final = self._measure("again", kept.note).record
        except NotMeasuredError as error:
            self._finish(None, ending.stop or StopError("check_failed", str(error)))
            raise
        ending.final_readings.append(kept.attempt)
        ending.confirmed, ending.passed_final_checks = (kept.attempt, final.files_id), False
        self._context.session.note(self._told)

    def _run_final_checks(self) -> None:
        context, final, kept = self._context, self._attempts.latest, self._attempts.kept
        assert kept is not None and final is not None
        problem, reports = final_checks.run(context, self._attempts, final.files)
        if not problem:
            self._ending.confirmed = self._ending.confirmed or (kept.attempt, final.files_id)
            self._ending.passed_final_checks = True
            return
        context.session.record(records.Disqualified(kept.attempt, problem, "rejected"))
        context.warn(f"Attempt {kept.attempt} does not count: {problem}.")
        self._told = messages.rejected(problem, reports)
        context.session.note(self._told)
        self._ending.confirmed = None

    def _why_missed(self, now: Situation) -> StopError:
        attempts, goal = self._attempts, self._goal
        if goal.is_only_a_check:
            self._context.session.note(self._told)
            return StopError("check_failed", f"The check still fails: {goal.check}")
        if self._gave_up:
            return StopError("check_failed", f"The model gave up: {self._gave_up}")
        if self._ending.stop:
            return self._ending.stop
        reason = messages.plateau(goal)
        if attempts.latest and attempts.latest.outside_cause:
            reason = _OUTSIDE_CAUSE
        elif rules.drops_asked_work(attempts, now):
            reason = "Work that your later message may have asked for did not hold, and was taken back."
        elif goal.review and attempts.kept and attempts.kept.passed and not now.is_reviewed:
            if not now.may_ask_model:
                return StopError("budget", "The budget was spent before the work was reviewed.")
            if attempts.reviews >= goal.patience:
                reason = f"The work was still being changed after {count(attempts.reviews, 'review')}."
        return StopError("check_failed", reason)

    def _finish(self, now: Situation | None, miss: StopError | None) -> None:
        """Sum up for the user, and raise `miss`. With no situation, the files on disk are no attempt's."""
        context, attempts, goal, ending = self._context, self._attempts, self._goal, self._ending
        if not goal.is_only_a_check:
            kept = attempts.kept if now else None
            verified: list[Check] = []
            if now and kept and kept.passed and now.is_confirmed:
                verified += ("until", "score", "check", "junit")
            if now and now.passed_final_checks:
                verified += ("holdout", "setup") if goal.has_commands else ("holdout",)
            start_tests = attempts.start_tests
            found = GoalResult(
                "",
                attempt=kept.attempt if kept else None,
                verified=tuple(name for name in verified if getattr(goal, name)),
                reviewed=bool(now and goal.review and now.is_reviewed),
                tests=kept
                and kept.tests
                and scores.summarise_tests(start_tests, start_tests, attempts.latest_tests),
                too_good=bool(kept and attempts.is_too_good(kept.score)),
                gave_up=self._gave_up,
                taken_back=tuple(dict.fromkeys(ending.taken_back)),
                undo_command=ending.undo_command,
                put_back=tuple(attempts.put_back),
                stale_answer=ending.answer_is_stale,
            )
            summary = messages.summary(attempts, found, context.state, context.session.folder.path)
            context.turn.goal_result = replace(found, summary=summary)
            if summary:
                context.emit(Notice(summary))
        if miss:
            raise miss

    def _measure(
        self,
        kind: MeasurementKind,
        note: str,
        *,
        of: Measurement | None = None,
        cancelled: Cancelled | None = None,
    ) -> Measured:
        """Measure and record. If the score command fails on the best files too, wait as for an outage."""
        context, attempts = self._context, self._attempts
        deadline = self._deadline if kind == "again" or self._ending.stop else math.inf
        self._unmeasured_in_a_row += 1
        allowance = context.turn.longest_outage
        if (
            self._unmeasured_in_a_row == 1 and kind != "again"
        ):  # The model may have caused it, and can mend it.
            allowance = min(allowance, _FIRST_OUTAGE)
        allowance = min(allowance, deadline - clock.monotonic())
        waits = Waits(allowance, math.inf, partial(outages.wait, context, cancelled=cancelled))

        def measure() -> Measured:
            measurer = Measurer(context, attempts, self._files, deadline=deadline, cancelled=cancelled)
            return measurer.measure(kind, note, of)

        had_outage = False

        def attempt() -> Measured:
            nonlocal had_outage
            try:
                measured = measure()
                # The outage may have ended between the run of these files and that of the best.
                return measure() if had_outage and measured.record.score is None else measured
            except OutageError as error:
                had_outage = True
                reason = (
                    f"The best files cannot be scored either, so this is not the attempt's fault: {error}."
                )
                raise ProviderError(reason, "unavailable", transient=True) from None

        try:
            measured = retrying(attempt, context.emit, context.should_stop, Patience(waits=waits))
        except ProviderError as error:
            advice = "If something outside the project's files is broken, such as an ignored file, mend that."
            raise NotMeasuredError(f"{error} {advice}", "unavailable") from None
        self._unmeasured_in_a_row = 0
        self._record(measured)
        return measured

    def _record(self, measured: Measured) -> None:
        context, (record, evidence) = self._context, measured
        if self._goal.is_only_a_check:
            self._tries_of_check.add(record)
            may_go_on = rules.next_action(self._tries_of_check, Situation()) == "go_on"
            self._told = results.check_failed(*evidence.reports[0], may_go_on=may_go_on)
            return
        context.session.record(record)
        self._cases = tuple(evidence.cases)
        self._told = messages.measured(record, evidence, self._attempts)
        if record.verdict == "better" and self._attempts.is_too_good(record.score):
            context.emit_once(Notice(wording.TOO_GOOD, "warning"))
        if context.turn.deadline < math.inf:
            self._keep_time_to_finish()

    def _keep_time_to_finish(self) -> None:
        self._context.turn.deadline = self._deadline - self._attempts.seconds_to_finish()

    def _serve(self, context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
        """Answer a cell's `score()`, `restore_best()`, `test_results()` or `give_up()`."""
        attempts = self._attempts
        if request.name == "give_up":
            return CellResponse(self._give_up(one_line(request.parse(_GiveUpArguments).reason, 2000)))
        if not self._goal.has_commands or attempts.kept is None:
            raise LazarusError(f"{request.name}() needs a goal with a command, and this one has none")
        if request.name == "test_results":
            if not self._goal.junit:
                raise LazarusError("test_results() needs a goal with --junit")
            return CellResponse(value=[asdict(case) for case in self._cases])
        if request.name == "restore_best":
            target = attempts.most_promising() or attempts.kept
            return CellResponse(f"[{messages.returned(target, self._take_back(target))}]")
        given = request.parse(_ScoreArguments)
        note = given.note
        if given.withdraw is not None:
            if not 0 < given.withdraw < len(attempts.measurements):
                raise LazarusError(f"attempt {given.withdraw} is not one of yours, so it cannot be withdrawn")
            context.session.record(records.Disqualified(given.withdraw, one_line(note, 300), "withdrawn"))
            note = f"withdraws attempt {given.withdraw}: {note}"
        score = self._measure("cell", note, cancelled=cancelled).record.score
        return CellResponse(self._told, score)

    def _give_up(self, reason: str) -> str:
        """A second call counts only once the model has read the question."""
        if not reason:
            raise LazarusError("give_up() needs a reason, which the user will read")
        step = self._context.state.ledger.steps
        self._questioned_at_step = self._questioned_at_step or step
        if step == self._questioned_at_step:
            return messages.QUESTION_GIVING_UP
        self._gave_up = reason
        self._context.turn.stop = StopError("check_failed", reason)
        return messages.GAVE_UP
