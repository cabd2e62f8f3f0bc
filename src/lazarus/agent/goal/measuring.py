"""Carrying out the runs that a goal's rules ask for.

Versions are compared in the project's own folder, since only there do its environment and build work. So the
files are swapped between runs, while the user may be editing them. A reading counts only if the files stayed
as they were, and otherwise the whole trial begins again.
"""

import contextlib
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

from msgspec.structs import replace

from lazarus.agent.context import Context
from lazarus.agent.goal.commands import Evidence, GoalCommands, NotMeasuredError
from lazarus.agent.goal.files import Files, GitInTheWayError, GoalFiles
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError
from lazarus.data.junit import CaseStatus
from lazarus.data.measurements import Measurement, MeasurementKind
from lazarus.data.text import one_line
from lazarus.events import Notice, Progress
from lazarus.goal import rules, scores, wording
from lazarus.goal.rules import Attempts, Reading, Run, Side
from lazarus.providers.base import Cancelled

NO_FILES = Files("", "")
"""Stands for the files where there are no checkpoints."""
_NOTE_WIDTH = 300
_TRIES_WHILE_FILES_CHANGE = 4
_SHORTEST_TIMEOUT = 5
_SIDES = {"new": "these files", "best": "the best files", "start": "the files at the start"}


class _FilesChangedError(Exception):
    """Files changed during a run. The argument is their paths."""


class Measured(NamedTuple):
    record: Measurement
    evidence: Evidence


def capture(context: Context, files: GoalFiles) -> Files:
    try:
        return files.capture()
    except LazarusError as error:
        warning = f"The measured files cannot be kept, so they cannot be compared or restored: {error}"
        context.emit_once(Notice(warning, "warning"))
        return NO_FILES


def version(files: GoalFiles, attempt: Measurement | None) -> Files:
    """An attempt's files with all that others have changed since, unless those are another branch's."""
    if attempt is None or not attempt.files:
        return NO_FILES
    as_measured = Files(attempt.files, attempt.identity)
    with contextlib.suppress(LazarusError):
        if (today := files.rebased(attempt.files)).id != as_measured.id:
            files.refuse_if_git_is_in_the_way(today)
        return today
    return as_measured


def put_back_protected(context: Context, attempts: Attempts) -> tuple[str, ...]:
    """Returns the paths that had been changed."""
    if not attempts.protected:
        return ()
    done = context.machine.checkpoints.put_back_protected(attempts.protected, context.session.header.cwd)
    if done.kept:
        context.warn(f"These protected paths stay as you changed them: {wording.paths(done.kept)}")
    return tuple(done.paths)


class Measurer:
    """Makes one measurement. With `cancelled`, it is for a cell, and its commands are part of that call."""

    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        files: GoalFiles,
        *,
        deadline: float = math.inf,
        cancelled: Cancelled | None = None,
    ) -> None:
        self._context = context
        self._attempts = attempts
        self._goal = attempts.goal
        self._files = files
        self._deadline = deadline
        self._cancelled = cancelled
        self._timeout = attempts.goal.measure_timeout
        self._runs = 0
        self._evidence = Evidence([])
        self._is_in_line = False

    def measure(self, kind: MeasurementKind, note: str, of: Measurement | None = None) -> Measured:
        """Judge the files on disk, or those `of` an earlier attempt. The caller records the result.

        Raises `OutageError` and `NotMeasuredError`.
        """
        if best := self._attempts.best:
            # Work that was cut off may well hang, and must not keep the run going long past --max-time.
            enough = max(self._deadline - clock.monotonic(), 3 * best.seconds, _SHORTEST_TIMEOUT)
            self._timeout = min(self._timeout, enough)
        if put_back := put_back_protected(self._context, self._attempts):
            self._context.warn(f"Protected paths were put back: {wording.paths(put_back)}")
        changed: list[str] = []
        try:
            for _ in range(_TRIES_WHILE_FILES_CHANGE):
                try:
                    record = self._judge(kind, one_line(note, _NOTE_WIDTH), of)
                except _FilesChangedError as error:
                    changed = error.args[0]
                else:
                    return Measured(self._with_tests(replace(record, put_back=put_back)), self._evidence)
        finally:
            if self._is_in_line:
                self._context.machine.checks.end_turn()
        running = wording.paths(self._context.machine.subprocesses())
        cause = f" This is still running: {running}" if running else ""
        raise NotMeasuredError(
            f"Files kept changing while they were measured: {wording.paths(changed)}.{cause}"
        )

    def _judge(self, kind: MeasurementKind, note: str, of: Measurement | None) -> Measurement:
        attempts = self._attempts
        present = NO_FILES if self._goal.is_only_a_check else capture(self._context, self._files)
        start = attempts.measurements[0] if attempts.measurements else None
        versions: dict[Side, Files] = {
            "new": version(self._files, of) if of else present,
            "best": version(self._files, attempts.best),
            "start": version(self._files, start) if kind == "again" else NO_FILES,
        }
        new = versions["new"]
        if new.not_kept and self._goal.is_scored:
            names = wording.paths(new.not_kept)
            warning = f"These files are too large for a checkpoint, so no return can bring them back: {names}"
            self._context.emit_once(Notice(warning, "warning"))
        number = attempts.kept.attempt if attempts.kept and kind == "again" else len(attempts.measurements)
        changed = kind in ("done", "closing") and self._has_changed(present)
        draft = Measurement(number, kind, note, new.checkpoint, False, changed=changed, files_id=new.id)
        steps = rules.Trial(attempts, draft, {side: each.id for side, each in versions.items()}).steps()
        self._runs, self._evidence, reading = 0, Evidence([]), None
        with self._switching(present, versions) as put_in_place:
            while True:
                try:
                    run = steps.send(reading)
                except StopIteration as finished:
                    return replace(finished.value, not_kept=new.not_kept, time=round(clock.now(), 3))
                reading = self._read(run, present) if put_in_place(run.side) else None

    def _has_changed(self, present: Files) -> bool:
        """Whether the model has changed files since its last answer. With no checkpoints, a call counts."""
        before = version(self._files, self._attempts.last_answer)
        if present.id and before.id:
            return present.id != before.id
        return self._context.state.ledger.steps > self._context.turn.steps_at_last_answer + 1

    @contextlib.contextmanager
    def _switching(self, present: Files, versions: dict[Side, Files]) -> Generator[Callable[[Side], bool]]:
        """Gives a function that puts one side's files in place, and says whether it could."""
        in_place = present

        def put_in_place(side: Side) -> bool:
            nonlocal in_place
            wanted = versions[side]
            if wanted.id == in_place.id and (wanted.id or side == "new"):
                return True
            if wanted.id != present.id and not (
                wanted.id and present.id and wanted.not_kept == present.not_kept == ()
            ):
                return False
            try:
                left = switch(wanted)
            except GitInTheWayError:
                if in_place.id != present.id or side == "new":
                    raise
                return False
            if left:
                raise _FilesChangedError(left)
            in_place = wanted
            return True

        with self._files.swapping() as switch:
            yield put_in_place

    def _read(self, run: Run, present: Files) -> Reading:
        """One run of the goal's commands. Only the first is shown in full."""
        self._runs += 1
        if self._runs > 1:
            self._context.emit(Progress(f"Measuring {_SIDES[run.side]} (run {self._runs})"))
        if self._goal.score and (self._attempts.is_noisy or not self._attempts.repeats or self._runs > 2):
            self._wait_for_turn()
        commands = GoalCommands(
            self._context,
            self._attempts,
            timeout=self._timeout,
            cancelled=self._cancelled,
            shown=self._runs == 1,
        )
        try:
            reading, evidence = commands.run(with_checks=run.with_checks)
        finally:
            # The commands may have changed protected files. Restore them without warning the model.
            put_back_protected(self._context, self._attempts)
            changed = self._files.after_measuring() if present.id else []
        if changed:
            raise _FilesChangedError(changed)
        if run.side == "new" and (self._runs == 1 or reading.crashed or not reading.passed):
            self._evidence = evidence
        return replace(reading, seconds_left=self._deadline - clock.monotonic())

    def _wait_for_turn(self) -> None:
        """Another session's benchmark would spoil these timings. The wait is bounded, as that may hang."""
        if self._is_in_line:
            return
        self._is_in_line, give_up_at = True, min(clock.monotonic() + self._timeout, self._deadline)
        while not self._context.machine.checks.take_turn(0.2) and clock.monotonic() < give_up_at:
            if (self._cancelled or self._context.should_stop)():
                raise InterruptError
            self._context.emit(Progress("Waiting for another session to finish measuring"))

    def _with_tests(self, record: Measurement) -> Measurement:
        before, now = self._attempts.latest_tests, scores.statuses(self._evidence.cases)
        if not now:
            return record
        changes: dict[str, CaseStatus | None] = dict.fromkeys(before.keys() - now.keys())
        changes |= {name: status for name, status in now.items() if before.get(name) != status}
        summary = scores.summarise_tests(self._attempts.start_tests, before, now)
        return replace(record, tests=summary, test_changes=changes)
