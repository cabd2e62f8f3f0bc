"""The plain data with which a session's work is turned into a diff, a patch or a branch."""

from msgspec import Struct


class Step(Struct, frozen=True):
    """A piece of a session's work, between two checkpoints. Paths are percent-encoded."""

    before: str
    after: str
    theirs: dict[str, str] = {}
    """The paths that others may have changed meanwhile, each with what they put there, if that is known."""
    edited: tuple[str, ...] = ()
    """Those of `theirs` that the model is known to have changed too."""
    message: str = ""
    """If it has none, the step goes into the commit of the next one that does."""
    time: float = 0.0


class OwnWork(Struct, frozen=True):
    """Two checkpoints that differ by the session's work alone, as far as that can be separated."""

    before: str
    after: str
    left_out: tuple[str, ...] = ()
    """The files whose changes were left out as someone else's."""
    mixed: tuple[str, ...] = ()
    """The files in which someone else's changes could not be separated, and are included."""


class Commit(Struct, frozen=True):
    id: str
    subject: str


class Branch(Struct, frozen=True):
    """What `make_branch` did. If there are no `commits`, or some files are `mixed`, it did nothing."""

    name: str
    commits: tuple[Commit, ...] = ()
    mixed: tuple[str, ...] = ()
    """The files in which the session's work cannot be separated from someone else's."""
    left_out: tuple[str, ...] = ()
    """The files with changes that are not on the branch, because they are not the session's."""
    too_large: tuple[str, ...] = ()
    in_submodules: tuple[str, ...] = ()
    is_ahead_of_head: bool = False
    """Whether the branch only adds commits to the one that is checked out."""
    main_checkout: str = ""
    """For a worktree's own branch, the folder in which to merge it."""
