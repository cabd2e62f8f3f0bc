"""What a journal says about the project's files: each turn's checkpoints, and every checkpoint by name.

An undo does not take this back, because the files' past stays what it was.
"""

from collections import Counter
from typing import NamedTuple

from msgspec import Struct, field

from lazarus.data.results import Report
from lazarus.journal import records
from lazarus.journal.captures import Captures
from lazarus.journal.version1 import OldTimes


class Named(NamedTuple):
    """A checkpoint as `lazarus restore` lists it."""

    name: str
    time: float
    files: str
    note: str
    score: float | None = None
    is_own_work: bool = True
    """Whether the session itself made the changes since the checkpoint before this one."""


class TurnFiles(Struct):
    """`before` and `after` are checkpoints. A turn that was cut off has no `after`."""

    old_times: OldTimes | None
    before: str = ""
    after: str = ""
    problem: str = ""
    """Why there is no checkpoint."""
    started: float = 0.0
    """By the machine's clock."""
    neighbours: tuple[str, ...] = ()
    ran_code: bool = False
    doubts: dict[str, list[str]] = {}
    theirs: set[str] = set()
    """The paths that a goal saw others change, or its own commands write. Percent-encoded, as `doubts` is."""
    edited: set[str] = set()
    """The absolute paths that `edit` and `write` changed."""


class FileHistory(Struct):
    captures: Captures = field(default_factory=Captures)
    turns: dict[str, TurnFiles] = {}
    """By the name of the turn's snapshot, oldest first."""
    unfinished: records.Restore | None = None
    """The change to the files that was cut short, if no turn has begun since."""
    restores: int = 0
    last_old_checkpoint: tuple[str, float] = ("", 0.0)
    """The last files that a goal of format 2 saw, and until when the model was at work on them."""
    _named: list[Named] = []
    _count: Counter[str] = field(default_factory=Counter[str])
    _turn: records.Turn | None = None
    _attempt: int = -1

    @property
    def named(self) -> list[Named]:
        """Oldest first, those of undone turns too. An attempt of the latest goal is named by its number."""
        prefix = f"goal{self._count['goal']}."
        return [each._replace(name=each.name.removeprefix(prefix)) for each in self._named]

    @property
    def latest_turn(self) -> TurnFiles:
        return next(reversed(self.turns.values()))

    def apply(self, record: records.Record) -> None:
        self.captures.apply(record)
        if isinstance(record, records.Turn):
            self._turn, self.unfinished = record, None
            self._count["turn"] += 1
            self.turns[record.snapshot] = TurnFiles(OldTimes(record.time, record.time))
        if (named := self._name(record)) and named.files:
            self._named.append(named)
        if self._turn:
            self._apply_to_turn(self.turns[self._turn.snapshot], record)
        if isinstance(record, records.Restore):
            self._named.append(Named(f"after-{self.restores}", record.time, record.after, _after(record)))
            self.unfinished = record
        elif isinstance(record, records.Restored | records.Undo | records.Redo):
            self.unfinished = None

    def _apply_to_turn(self, turn: TurnFiles, record: records.Record) -> None:
        if turn.old_times:
            turn.old_times.apply(record)
        match record:
            case records.Checkpoint():
                turn.before, turn.problem, turn.neighbours = record.files, record.problem, record.neighbours
                turn.ran_code, turn.started = True, record.started
                turn.old_times = None if record.started else turn.old_times
            case records.Result(report=Report() as report) | records.Note(report=Report() as report):
                turn.ran_code |= isinstance(record, records.Result)
                turn.edited.update(edit.path for edit in report.edits)
            case records.Captured():
                turn.theirs.update(record.theirs)
            case records.Doubted():
                turn.doubts = record.paths
            case records.End():
                turn.after, self._turn = record.files, None
            case _:
                pass
        if turn.old_times and turn.before:
            if isinstance(record, records.Measurement | records.End) and record.files:
                self.last_old_checkpoint = (record.files, 0.0)
            elif isinstance(record, records.Result):
                self.last_old_checkpoint = (self.last_old_checkpoint[0], turn.old_times.periods[-1][1])

    def _name(self, record: records.Record) -> Named | None:
        count, time = self._count, record.time
        match record:
            case records.Checkpoint() if self._turn:
                task = self._turn.message.text[:200]
                return Named(f"start-{count['turn']}", self._turn.time, record.files, task, is_own_work=False)
            case records.End():
                return Named(f"end-{count['turn']}", time, record.files, record.outcome, record.score)
            case records.Reset():
                count["reset"] += 1
                in_turn = bool(self._turn and self.turns[self._turn.snapshot].before)
                return Named(f"reset-{count['reset']}", time, record.files, record.reason, None, in_turn)
            case records.Measurement() if record.kind != "again":
                count["goal"] += (
                    self._attempt < 0 or record.attempt <= self._attempt
                )  # Each goal counts anew.
                self._attempt = record.attempt
                note = record.note if record.passed else f"(failed) {record.note}"
                return Named(f"goal{count['goal']}.{record.attempt}", time, record.files, note, record.score)
            case records.Restore():
                self.restores += 1
                note, is_goals = record.note or f"before the {record.action}", record.action == "return"
                return Named(f"before-{self.restores}", time, record.before, note, is_own_work=is_goals)
            case records.Undo() | records.Redo() if (
                not self.restores
            ):  # Format 1 has no `Restore` before these.
                count["undo"] += 1
                note = "before an undo or a redo"
                return Named(f"undo-{count['undo']}", time, record.before, note, is_own_work=False)
            case _:
                return None


def _after(record: records.Restore) -> str:
    return f"after the {record.action}"
