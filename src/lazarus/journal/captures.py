"""What a journal says about the versions of the project's files that goals have captured.

A return to an earlier version must keep what others have changed since. Those changes are numbered as they
become known, and only the latest of each path is kept. So bringing a version up to date costs as much as
others have changed, however many attempts lie between.
"""

import itertools

from msgspec import Struct

from lazarus.data.goal import Goal
from lazarus.journal import records


class Captures(Struct):
    latest: str = ""
    """The checkpoint that was last known to be on disk, other than during a swap."""
    was_restored: bool = False
    """Whether the user has put `latest` there by an undo or a restore, since the last measurement."""
    outputs: set[str] = set()
    """The files that the goal's commands write."""
    swapped_in: list[str] = []
    """The checkpoints that may be on disk in place of `latest`, whole or in part."""
    unfinished_return: records.Restore | None = None
    revision: int = 0
    """How many captures have found changes by others."""
    _theirs: dict[str, tuple[int, str]] = {}
    """For each path that others changed, the revision and what they put there. Oldest first."""
    _revisions: dict[str, int] = {}
    _originals: dict[str, str] = {}
    _starts: dict[tuple[str | None, str | None], str] = {}
    """The first capture of each goal, by its commands. A goal can come back after another is refused."""
    _commands: tuple[str | None, str | None] = (None, None)
    _captured_as: dict[str, str] = {}
    """For a checkpoint that an undo or a redo can aim at, the capture that stands for it."""
    _turn_start: str = ""
    _moving_to: str = ""

    @property
    def start(self) -> str:
        return self._starts.get(self._commands, "")

    def theirs_since(self, checkpoint: str) -> dict[str, str]:
        """What others have put at each path that they changed after `checkpoint` was captured."""
        known = self._revisions.get(checkpoint, 0)
        news = itertools.takewhile(lambda item: item[1][0] > known, reversed(self._theirs.items()))
        return {path: entry for path, (_, entry) in reversed(list(news))}

    def knows(self, checkpoint: str) -> bool:
        return checkpoint in self._revisions

    def original(self, checkpoint: str) -> str:
        """The capture that `checkpoint` was made from, by adding others' changes."""
        return self._originals.get(checkpoint, checkpoint)

    def apply(self, record: records.Record) -> None:
        match record:
            case records.GoalSet(goal=Goal() as goal):
                self._commands = (goal.until, goal.score)
                if not record.continues:
                    self._starts.pop(self._commands, None)
            case records.Captured():
                self._add(record)
            case records.Rebased():
                self._revisions[record.files] = self.revision
                self._originals[record.files] = self.original(record.base)
            case records.Measurement() if record.files:  # Format 2 has measurements, but no captures.
                self._starts.setdefault(self._commands, record.files)
                self.was_restored = False
                if record.kind == "start":
                    self._captured_as[self._turn_start] = record.files
            case records.Checkpoint():
                self._turn_start = record.files
            case records.Swap():
                self.swapped_in.append(record.files)
            case records.Swapped():
                self.latest, self.swapped_in = record.files, []
            case records.Restore():
                self.unfinished_return = record if record.action == "return" else None
                self._moving_to = self._captured_as.get(record.target, record.target) if record.target else ""
                self._captured_as[record.before] = self.latest
            case records.Restored() if intent := self.unfinished_return:
                self.latest = intent.after if self.latest == intent.before else self.latest
                self.unfinished_return = None
            case records.Restored() | records.Undo() | records.Redo():
                # The user has chosen another version of the model's work. That is no edit of their own.
                if self.knows(self._moving_to):
                    self.latest, self.was_restored = self._moving_to, not isinstance(record, records.Redo)
                self._moving_to = ""
            case records.Answer():
                self.unfinished_return = None
            case _:
                pass

    def _add(self, record: records.Captured) -> None:
        self.revision += bool(record.theirs)
        for path, entry in record.theirs.items():
            self._theirs.pop(path, None)
            self._theirs[path] = (self.revision, entry)
        self.outputs.difference_update(record.former_outputs)
        self.outputs.update(record.outputs)
        self._revisions[record.files] = self.revision
        self._starts.setdefault(self._commands, record.files)
        if not self.swapped_in:
            self.latest = record.files
