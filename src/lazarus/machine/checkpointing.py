"""What the agent can ask of a project's checkpoints. `checkpoints/` implements it, and loads lazily."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from lazarus.data.results import FileChange
from lazarus.journal.folder import SessionFolder


class GitChanges(Struct, frozen=True):
    """`moves` has a clause for HEAD and for each branch that differs between two checkpoints.

    If other work was checked out, `switched_from` is the branch or commit that HEAD was on.
    """

    moves: tuple[str, ...] = ()
    switched_from: str = ""


class Checkpoints(Protocol):
    """Saved states of the project's files. Each method raises `LazarusError` if it cannot do its work."""

    def take(self, *covering: str, lasting: bool = True) -> str:
        """Save the files as they are now, and return the checkpoint's id. Any thread may call this.

        The paths in the checkpoints `covering` are saved even if git has come to ignore them. Of the
        checkpoints that are not `lasting`, only the latest few are kept.
        """
        ...

    def abort(self) -> None:
        """From another thread, make a `take` that is under way fail soon."""
        ...

    def combine(self, base: str, source: str, paths: Collection[str]) -> str:
        """Make a checkpoint that has `paths` as they are in `source`, and all else as it is in `base`."""
        ...

    def changes(self, before: str, after: str) -> list[FileChange]:
        """The files that differ, sorted by path. A file that either checkpoint ignored is left out."""
        ...

    def new_contents(self, before: str, after: str) -> set[str]:
        """The changed paths whose content in `after` did not come from another path in `before`."""
        ...

    def lost(self, before: str, after: str) -> list[str]:
        """The files and folders that `before` ignored, and that were gone by `after`."""
        ...

    def ignored_files(self, checkpoint: str) -> list[str]:
        """The files that it ignored, without those in ignored folders."""
        ...

    def modified_times(self, paths: Collection[str]) -> dict[str, float]:
        """When the content of each path that exists was last written. Moving a file does not change that."""
        ...

    def staged(self, paths: Collection[str], target: str) -> list[str]:
        """Those of `paths` for which git's index has a change that the checkpoint `target` does not have."""
        ...

    def diff(self, before: str, after: str) -> str:
        """`changes` as a unified diff of bounded size."""
        ...

    def git_changes(self, before: str, after: str) -> GitChanges:
        """What happened to HEAD and the branches, in nested repositories too."""
        ...

    def left_out(self, checkpoint: str, paths: Collection[str]) -> set[str]:
        """Those of `paths` that were ignored, too large or unreadable, so that there is no copy."""
        ...

    def change_times(self, paths: Collection[str], since: str) -> dict[str, list[float]]:
        """When each path last changed on disk, and when any folder above it may have been moved there.

        `since` is an earlier checkpoint, which tells the folders that are new.
        """
        ...

    def restore(self, target: str, now: str, paths: Collection[str]) -> list[str]:
        """Put `paths` back as they were at `target`. A file is overwritten or removed only if `now` holds it.

        Returns a sentence for each path that was left so as to lose nothing. If a write fails, this raises,
        and the same call can be made again.
        """
        ...

    def adopt(self, other_session_id: str) -> None:
        """Keep another session's checkpoints for as long as this session's."""
        ...

    def neighbours(self) -> dict[str, Path]:
        """The folders of the other sessions of this project, or of one inside or around it, by id."""
        ...


def local_checkpoints(root: Path, folder: SessionFolder, session_id: str) -> Checkpoints:
    """The checkpoints of a project on this computer. They need no interpreter."""
    from lazarus.machine import checkpoints

    return checkpoints.Checkpoints(root, session_id, folder)
