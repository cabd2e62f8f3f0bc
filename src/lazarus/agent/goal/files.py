"""The project's files during a goal: capturing them, swapping versions to compare them, and going back.

A goal works in the user's own folder, so the user, git and other sessions change files there too. Only the
model's work may be taken back. The machine says whose each change is, by the same rules as for an undo. The
journal remembers the others' changes, and every earlier version is brought up to date with them before it is
used. Each change to the files is in the journal before it begins, so that a kill cannot leave a mixture.
"""

import contextlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import NamedTuple

from lazarus.data.errors import LazarusError
from lazarus.goal import wording
from lazarus.journal import listing, records
from lazarus.journal.captures import Captures
from lazarus.journal.session import Session
from lazarus.machine.checkpointing import Capture, Checkpoints, Files, unquoted

__all__ = ["Files", "GitInTheWayError", "GoalFiles", "Returned", "restore_command"]


class GitInTheWayError(LazarusError):
    """No file was touched, because of a checkout, a merge or a rebase. The message says what to do."""


class Returned(NamedTuple):
    changed_paths: tuple[str, ...]
    left_paths: tuple[str, ...]
    """The files that should have changed too, but that have no copy, or that someone has just changed."""
    command: str
    """The command that brings the replaced files back. Empty if none changed."""
    git_moves: tuple[str, ...] = ()
    """A clause for each branch that has moved since, and that stays where it is."""


def restore_command(folder: Path, name: str) -> str:
    return f"lazarus restore {listing.short_name(folder)} {name}"


class GoalFiles:
    """Each method raises `LazarusError` if the files cannot be saved or written."""

    def __init__(self, session: Session, checkpoints: Checkpoints) -> None:
        self._session = session
        self._checkpoints = checkpoints
        self._rebased: dict[tuple[str, str, int, int], Files] = {}

    @property
    def _captures(self) -> Captures:
        return self._session.state.ledger.files.captures

    def capture(self) -> Files:
        """Save the files as they are now, and record what others have changed since the last capture."""
        self._finish_return()
        previous, worked_until = self._captures.latest, 0.0
        if not previous:
            previous, worked_until = self._session.state.ledger.files.last_old_checkpoint
        outputs, was_restored = sorted(self._captures.outputs), self._captures.was_restored
        found = self._checkpoints.capture(previous, outputs, worked_until, was_restored)
        self._record(found)
        return self.rebased(found.checkpoint)

    def after_measuring(self) -> list[str]:
        """Call this after each run of the goal's commands.

        Returns the files that changed during the run, other than its own outputs. Those void the reading.
        """
        if (found := self._checkpoints.capture_after_run()) is None:
            return []
        self._record(found)
        return list(found.changed)

    def rebased(self, checkpoint: str) -> Files:
        """An earlier capture, with all that others have changed since."""
        captures = self._captures
        theirs = captures.theirs_since(checkpoint)
        key = (checkpoint, captures.start, captures.revision, len(theirs))
        if key not in self._rebased:
            start = captures.start or checkpoint
            if start != checkpoint:
                with contextlib.suppress(LazarusError):  # If the start is lost, later captures still work.
                    start = self.rebased(start).checkpoint
            files = self._checkpoints.version(checkpoint, theirs, "" if start == checkpoint else start)
            if theirs:
                self._session.record(records.Rebased(files.checkpoint, checkpoint))
            self._rebased[key] = files
        return self._rebased[key]

    @contextlib.contextmanager
    def swapping(self) -> Generator[Callable[[Files], list[str]]]:
        """Gives a function that puts a version in place. At the end, the last captured files are put back.

        The function returns the paths that it could not change. The switch was exact if there are none.
        """
        present = self._captures.latest

        def switch(files: Files) -> list[str]:
            target, home = self.rebased(files.checkpoint), self.rebased(present)
            self.refuse_if_git_is_in_the_way(target)
            if is_home := target.id == home.id:
                if not self._captures.swapped_in:
                    return []
                target = home
            else:
                self._session.record(records.Swap(target.checkpoint))
                self._session.sync()
            switched = self._checkpoints.switch(target.checkpoint, is_swap=not is_home)
            if is_home:
                self._session.record(records.Swapped(home.checkpoint))
            return list(switched.left)

        try:
            yield switch
        finally:
            self._finish_swap()

    def take_back(self, files: Files, note: str) -> Returned:
        """Return the model's work to `files` for good. `note` labels the files that this replaces."""
        now = self.capture()
        target = self.rebased(files.checkpoint)
        if target.id == now.id:
            return Returned((), (), "")
        self.refuse_if_git_is_in_the_way(target)
        self._session.record(records.Restore("return", now.checkpoint, target.checkpoint, note))
        self._session.sync()
        switched = self._checkpoints.switch(target.checkpoint, is_swap=False)
        self._session.record(records.Restored())
        if switched.checkpoint != target.checkpoint:
            self._session.record(records.Captured(switched.checkpoint))
        name = f"before-{self._session.state.ledger.files.restores}"
        command = restore_command(self._session.folder.path, name) if switched.changed else ""
        git = self._checkpoints.caveats(target.checkpoint, now.checkpoint, []).git
        return Returned(switched.changed, switched.left, command, git.moves)

    def recover(self) -> None:
        """Finish a swap or a return that a kill or a failed write cut short. Usually there is none."""
        self._finish_swap()
        self._finish_return()

    def _finish_return(self) -> None:
        if intent := self._captures.unfinished_return:
            self._checkpoints.put_back(intent.after, [intent.before])
            self._session.record(records.Restored())

    def _finish_swap(self) -> None:
        if swapped_in := self._captures.swapped_in:
            home = self.rebased(self._captures.latest).checkpoint
            self._checkpoints.put_back(home, list(dict.fromkeys(reversed(swapped_in))))
            self._session.record(records.Swapped(home))

    def _record(self, found: Capture) -> None:
        record = records.Captured(found.checkpoint, found.theirs, found.outputs, found.former_outputs)
        self._warn_of_shared_files(found)
        is_new = found.checkpoint != self._captures.latest and not self._captures.swapped_in
        if is_new or found.theirs or found.former_outputs or not self._captures.start:
            self._session.record(record)

    def _warn_of_shared_files(self, found: Capture) -> None:
        """Others' content goes into every version whole, with whatever the model had done to that file."""
        theirs = {unquoted(path) for path in found.theirs.keys() - set(found.outputs + found.former_outputs)}
        if not (theirs and self._captures.start) or self._captures.swapped_in:
            return
        with contextlib.suppress(LazarusError):
            start = self.rebased(self._captures.start).checkpoint
            own = {change.path for change in self._checkpoints.changes(start, self._captures.latest)}
            if shared := sorted(own & theirs):
                self._session.warn(
                    f"Someone else has changed {wording.paths(shared)}, as the model had. That content stays"
                    " in every version, so the model's earlier changes there can no longer be taken back or"
                    " count as a gain."
                )

    def refuse_if_git_is_in_the_way(self, target: Files) -> None:
        if obstacle := self._checkpoints.obstacle(target.checkpoint):
            original = self._captures.original(target.checkpoint)
            names = [each.name for each in self._session.state.ledger.files.named if each.files == original]
            command = restore_command(self._session.folder.path, names[-1] if names else "").strip()
            raise GitInTheWayError(
                f"The files that were measured earlier were not put back, because {obstacle}. No file was"
                f" changed. To get them, go back to their branch, finish any merge or rebase, and run:"
                f" {command}"
            )
