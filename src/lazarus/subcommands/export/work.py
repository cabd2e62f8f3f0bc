"""A session's changes to the project, as steps between checkpoints that the machine can replay.

A step ends wherever a commit is due, and wherever someone else changed a file. Only the first kind has a
message. What happened between two turns is in no step, so it is never taken for the session's work.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from lazarus.data import masking
from lazarus.data.measurements import Gain, Measurement
from lazarus.data.results import Report
from lazarus.data.text import count, first_ten, one_line, plain, visible
from lazarus.goal import wording
from lazarus.goal.rules import Attempts
from lazarus.journal import records
from lazarus.journal.file_history import TurnFiles
from lazarus.machine.checkpointing import quoted
from lazarus.machine.handover import OwnWork, Step
from lazarus.subcommands.export.stored import StoredSession, warn
from lazarus.subcommands.export.timeline import GoalRun

_SUBJECT = 72


class Milestone(NamedTuple):
    """Files that get a commit of their own."""

    checkpoint: str
    message: str


class Work(NamedTuple):
    steps: list[Step]
    remarks: list[str]
    """What the steps lack, in sentences for the user."""


def read(stored: StoredSession, *, to_now: bool = False) -> Work:
    """With `to_now`, a turn that is still running counts up to the files as they are on disk."""
    reader = _Reader(stored, [milestone for run in stored.timeline.goals for milestone in _milestones(run)])
    for record in stored.masked_records():
        reader.add(record)
    reader.finish(to_now=to_now)
    return Work(reader.steps, reader.remarks)


def own_work(stored: StoredSession, *, to_now: bool) -> tuple[OwnWork | None, list[str]]:
    """The session's whole change, if it has any checkpoints, and the remarks on it."""
    steps, remarks = read(stored, to_now=to_now)
    if not steps:
        return None, remarks
    own = stored.checkpoints.own_work(steps)
    if own.left_out:
        remarks.append(f"Left out, as changes that may not be the session's: {names(own.left_out)}.")
    if own.mixed:
        remarks.append(f"Someone else's changes are mixed with the session's in {names(own.mixed)}.")
    return own, remarks


def too_large(stored: StoredSession, before: str, after: str) -> list[str]:
    """A remark on the changed files that a patch cannot hold, if there are any."""
    binary = [each.path for each in stored.checkpoints.changes(before, after) if each.added is None]
    missing = stored.checkpoints.left_out(before, binary) | stored.checkpoints.left_out(after, binary)
    return [f"Left out, as too large for a checkpoint: {names(sorted(missing))}."] if missing else []


def warn_of_secrets(stored: StoredSession, changes: Iterable[tuple[str, str]], what: str) -> None:
    """`changes` are pairs of checkpoints, which `what` holds exactly."""
    holders: dict[str, None] = {}
    for before, after in changes:
        patch = stored.checkpoints.patch(before, after, False)
        stored.learn_secrets_in(patch)
        for part in re.split(rb"(?m)^diff --git ", patch)[1:]:
            if masking.holds_secret(part):
                holders[part.partition(b"\n")[0].rpartition(b" b/")[2].decode(errors="replace")] = None
    if holders:
        warn(
            f"{what} is not masked, and holds a secret in {names(holders)}. Remove it before you share this."
        )


def names(paths: Iterable[str]) -> str:
    return first_ten([visible(path).replace("\n", " ") for path in paths])


def note_of(attempt: Measurement, width: int) -> str:
    return headline(attempt.note, width) or "The model's answer"


def change_of(attempts: Attempts, attempt: Measurement) -> str:
    """How an attempt compares with the best before it, in a few words."""
    old, new = attempts.paired_scores(attempt)
    if attempts.rival_of(attempt) is None or (attempt.score is None and not attempt.passed):
        return ""
    if attempt.put_off or attempt.verdict == "same":
        return "not compared" if attempt.put_off else "not shown to differ" if attempt.noisy else "the same"
    if old is None or new is None or old == new:
        return attempt.verdict or ""
    size = abs(new - old)
    return wording.gain(Gain(size, size, size, old), minimize=new < old)


def _milestones(run: GoalRun) -> Iterator[Milestone]:
    attempts, gains, end = run.attempts, run.attempts.gains(), run.turn.end
    for attempt in gains:
        lines = [f"Measured by Lazarus, as attempt {attempt.attempt}: {wording.result(attempt)}."]
        old, new = attempts.paired_scores(attempt)
        if old is not None and new not in (None, old):
            pairs = f", in {count(attempt.pairs, 'pair')} of runs" if attempt.pairs else ""
            lines.append(
                f"That is {change_of(attempts, attempt)} than before ({wording.number(old)}){pairs}."
            )
        if attempt is gains[-1] and end and end.gain:
            whole = wording.gain(end.gain, minimize=attempts.goal.minimize)
            lines.append(f"Over the whole run: {whole} than at the start ({wording.number(end.gain.start)}).")
        is_whole = headline(attempt.note, _SUBJECT) == attempt.note.strip()
        said = "" if is_whole else f"The model says:\n{attempt.note}"
        yield Milestone(attempt.files, message(attempt.note, "\n".join(lines), said))


def message(subject: str, *paragraphs: str) -> str:
    """A commit's message. Its subject is the first line of `subject`, without Markdown."""
    line = headline(subject, _SUBJECT) or "Change the project's files"
    return "\n\n".join(filter(None, [line, *(plain(text).strip() for text in paragraphs)]))


def headline(markdown: str, width: int) -> str:
    """The first line of Markdown, as plain text."""
    line = next((line for line in plain(markdown).splitlines() if re.search(r"\w", line)), "")
    line = re.sub(r"^\s*(#+|[-*>])\s+|\*\*|`", "", re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line[:2000]))
    return one_line(re.sub(r"(?<!\S)[*_](\w[^*_]*\w)[*_](?!\w)", r"\1", line), width)


class _Reader:
    def __init__(self, stored: StoredSession, milestones: Iterable[Milestone]) -> None:
        self.steps: list[Step] = []
        self.remarks: list[str] = []
        self._stored = stored
        self._milestones = deque(milestones)
        self._turn = TurnFiles(None)
        self._task = self._reply = ""
        self._has_goal = False
        self._latest = ""
        """The checkpoint at which the next step begins. It is empty between turns."""
        self._captured = ""
        """The goal's latest capture in this turn."""
        self._theirs: dict[str, str] = {}
        self._edited: set[str] = set()
        self._is_swapped = self._captured_in_call = False
        self._time = 0.0

    def add(self, record: records.Record) -> None:
        match record:
            case records.Turn():
                self._begin_turn(record)
            case records.GoalSet():
                self._has_goal = record.goal is not None
            case records.Checkpoint():
                self._latest = record.files
                if record.problem:
                    self.remarks.append(
                        f"A turn's changes are missing, as it has no checkpoint: {record.problem}."
                    )
            case records.Answer():
                self._reply, self._captured_in_call = record.reply.text or self._reply, False
            case records.Result(report=Report() as report) if not self._captured_in_call:
                root = self._stored.state.header.root if self._stored.state.header else "/"
                self._edited.update(
                    quoted(os.fsencode(os.path.relpath(edit.path, root))) for edit in report.edits
                )
            case records.Swap() | records.Swapped():
                self._is_swapped = isinstance(record, records.Swap)
            case records.Captured():
                self._add_capture(record)
            case records.Measurement():
                self._commit_if_milestone(record.files, record.time)
            case records.End() if record.files:
                goes_on = self._has_goal and record.outcome != "done" and bool(self._milestones)
                self._end_turn(record.files, record.time, commit=not goes_on)
            case records.Restore(action="restore"):
                subject = "Return the files to an earlier checkpoint"
                self.steps.append(Step(record.before, record.after, message=subject, time=record.time))
            case _:
                pass
        self._time = record.time

    def finish(self, *, to_now: bool) -> None:
        if self._latest and (to_now or not self._stored.is_running):
            self._end_turn(self._stored.checkpoints.take(self._latest, lasting=False), self._time)
        elif self._latest:
            while self.steps and not self.steps[-1].message:
                self.steps.pop()
            self.remarks.append("The session is still running. Its work in progress is left out.")

    def _begin_turn(self, record: records.Turn) -> None:
        turn = self._stored.state.ledger.files.turns.get(record.snapshot, TurnFiles(None))
        if self._latest and not turn.before:  # The turn before has no end, and this one ran no code.
            return
        if self._latest:  # It was cut off, or left a job running, so its work goes into the next commit.
            self._end_turn(turn.before, self._time, commit=False)
        if not (record.same_budget and self._task):  # Otherwise it only goes on with the task.
            self._task = record.message.text
        self._turn, self._reply, self._captured = turn, "", ""
        self._theirs, self._edited = {}, set()

    def _add_capture(self, record: records.Captured) -> None:
        """What the first capture of a turn finds was done before the turn."""
        self._theirs |= record.theirs if self._captured else {}
        if self._is_swapped or not self._latest:
            return
        if self._theirs:
            self._step_to(self._captured, {})
            self._step_to(record.files, self._theirs)
        self._captured, self._captured_in_call = record.files, True
        self._theirs, self._edited = {}, set()
        self._commit_if_milestone(record.files, record.time)

    def _commit_if_milestone(self, checkpoint: str, time: float) -> None:
        if self._latest and self._milestones and self._milestones[0].checkpoint == checkpoint:
            self._step_to(checkpoint, {} if self._captured else self._doubted())
            self.steps[-1] = replace(self.steps[-1], message=self._milestones.popleft().message, time=time)

    def _end_turn(self, after: str, time: float, *, commit: bool = True) -> None:
        if not self._latest:
            return
        if self._captured:
            self._step_to(self._captured, {})
        self._step_to(after, self._doubted() | self._theirs)
        if commit:
            task = self._task.strip()
            whole_task = f"The task:\n{task}" if headline(task, _SUBJECT) != task else ""
            said = self._reply and f"The model says:\n{self._reply}"
            self.steps[-1] = replace(self.steps[-1], message=message(task, whole_task, said), time=time)
        self._latest = ""

    def _doubted(self) -> dict[str, str]:
        return {path: "" for paths in self._turn.doubts.values() for path in paths}

    def _step_to(self, checkpoint: str, theirs: Mapping[str, str]) -> None:
        edited = tuple(sorted(self._edited & theirs.keys()))
        self.steps.append(Step(self._latest, checkpoint, dict(theirs), edited, time=self._time))
        self._latest = checkpoint
