"""What the agent can ask of a project's checkpoints. `checkpoints/` implements it, and loads lazily."""

import os
import urllib.parse
from typing import Protocol

from msgspec import Struct

from lazarus.data.diff import Diff
from lazarus.data.results import FileChange
from lazarus.machine.handover import Branch, OwnWork, Step


class GitChanges(Struct, frozen=True):
    """`moves` has a clause for HEAD and for each branch that differs between two checkpoints.

    If other work was checked out, `switched_from` is the branch or commit that HEAD was on.
    """

    moves: tuple[str, ...] = ()
    switched_from: str = ""


class TurnStart(Struct, frozen=True):
    checkpoint: str
    time: float
    """By the machine's clock, so it means something only to the machine."""
    neighbours: tuple[str, ...] = ()
    """The ids of the other sessions that are open in the project."""


class TurnEnd(Struct, frozen=True):
    checkpoint: str = ""
    changes: tuple[FileChange, ...] = ()
    doubts: dict[str, list[str]] = {}
    """The changed paths that may hold someone else's work, `quoted`, under the reason."""


class PastTurn(Struct, frozen=True):
    """A turn as the journal has it. One that was cut off has no `after`.

    The machine has no record of a turn of format 1 or 2, so the `old_` fields bring the journal's own.
    """

    before: str
    after: str
    started: float
    edited: list[str]
    """The absolute paths that `edit` and `write` changed."""
    theirs: list[str] = []
    """The `quoted` paths that a goal saw others change, or its own commands write."""
    old_busy: list[tuple[float, float]] = []
    old_times: dict[str, list[float]] = {}
    old_neighbours: tuple[str, ...] = ()


class Aftermath(Struct, frozen=True):
    doubts: dict[str, list[str]]
    """As in `TurnEnd`, for a turn that did not get one."""
    lost: list[str]
    """The ignored files and folders that the turn deleted or moved."""
    rewritten: list[str]
    """The files that it changed and that no checkpoint holds."""


class Caveats(Struct, frozen=True):
    """What a return to a checkpoint would leave as it is."""

    no_copy: list[str]
    staged: list[str]
    """The paths for which git's index has a change that the checkpoint does not have."""
    git: GitChanges


class Protected(Struct, frozen=True):
    copy: str
    unmatched: tuple[str, ...]
    """The patterns that match nothing yet."""


class PutBack(Struct, frozen=True):
    """The paths are relative to the working directory."""

    paths: tuple[str, ...]
    kept: tuple[str, ...]
    """The user's changes since the last call, which are protected from now on."""
    folder: str
    """Where the replaced files are, if there were any."""


class Files(Struct, frozen=True):
    """A version of the project's files. The same files have the same `id`, whatever else differs."""

    checkpoint: str
    id: str
    not_kept: tuple[str, ...] = ()
    """The files that differ from the goal's start, and that are too large for a checkpoint or unreadable."""


class Capture(Struct, frozen=True):
    """The project's files now, and what is new since the last capture.

    All but `changed` is only for storing and handing back. A path in it is percent-encoded.
    """

    checkpoint: str
    theirs: dict[str, str]
    """What others have put at each path that they changed."""
    outputs: tuple[str, ...]
    """The files that are now known to be written by the goal's commands."""
    former_outputs: tuple[str, ...]
    changed: tuple[str, ...]
    """The other files that changed while those commands ran."""


class Switched(Struct, frozen=True):
    """`left` are the paths that could not be changed: someone has just done so, or there is no copy."""

    checkpoint: str
    changed: tuple[str, ...]
    left: tuple[str, ...]


class Checkpoints(Protocol):
    """Saved states of the project's files. Each method raises `LazarusError` if it cannot do its work."""

    def take(self, *covering: str, lasting: bool = True) -> str:
        """Save the files as they are now, and return the checkpoint's id. Any thread may call this.

        The paths in the checkpoints `covering` are saved even if git has come to ignore them. Of the
        checkpoints that are not `lasting`, only the latest few are kept.
        """
        ...

    def begin_turn(self) -> TurnStart:
        """Take the checkpoint before a turn. Even if that fails, the cells from here on are the turn's."""
        ...

    def end_turn(self, start: TurnStart | None) -> TurnEnd:
        """Take the checkpoint after a turn, and judge its changes. With no `start`, only note the end."""
        ...

    def abort(self) -> None:
        """From another thread, make a `take` that is under way fail soon."""
        ...

    def combine(self, base: str, source: str, paths: list[str]) -> str:
        """Make a checkpoint that has `paths` as they are in `source`, and all else as it is in `base`."""
        ...

    def changes(self, before: str, after: str) -> list[FileChange]:
        """The files that differ, sorted by path. A file that either checkpoint ignored is left out."""
        ...

    def examine(self, turn: PastTurn, now: str, paths: list[str]) -> Aftermath:
        """What an undo must know of a turn that changed `paths`. `now` holds the present files."""
        ...

    def caveats(self, target: str, now: str, paths: list[str]) -> Caveats: ...

    def diff(self, before: str, after: str, renames: bool = False) -> Diff:
        """`changes` as a unified diff of bounded size."""
        ...

    def patch(self, before: str, after: str, binary: bool) -> bytes:
        """The same, exact and whole. With `binary`, it has the contents of binary files, for `git apply`."""
        ...

    def own_work(self, steps: list[Step]) -> OwnWork:
        """The change that `steps` add up to, without what others did during and between them."""
        ...

    def make_branch(self, name: str, steps: list[Step], with_others: bool) -> Branch:
        """Commit `steps` to a new branch in the user's repository, or with no `name`, to the worktree's."""
        ...

    def left_out(self, checkpoint: str, paths: list[str]) -> set[str]:
        """Those of `paths` that were ignored, too large or unreadable, so that there is no copy."""
        ...

    def restore(self, target: str, now: str, paths: list[str]) -> list[str]:
        """Put `paths` back as they were at `target`. A file is overwritten or removed only if `now` holds it.

        Returns a sentence for each path that was left so as to lose nothing. If a write fails, this raises,
        and the same call can be made again.
        """
        ...

    # A goal's files. From the first capture to the end of the turn, the machine follows who changes what.

    def capture(
        self, previous: str, outputs: list[str], worked_until: float = 0.0, was_restored: bool = False
    ) -> Capture:
        """Save the files. `previous` and `outputs` say what earlier captures have returned.

        For a goal from a journal of format 2, what was written up to the time `worked_until` is the model's.
        If `previous` `was_restored`, what the machine had noted since that capture no longer holds.
        """
        ...

    def capture_after_run(self) -> Capture | None:
        """The same, after a run of the goal's commands. None if there was no capture before the run."""
        ...

    def version(self, checkpoint: str, theirs: dict[str, str], start: str) -> Files:
        """A checkpoint with others' changes on top. `start` is the goal's, or empty for the start itself."""
        ...

    def obstacle(self, checkpoint: str) -> str:
        """Why git's state forbids a switch to `checkpoint`, as a clause. Empty if it does not."""
        ...

    def switch(self, checkpoint: str, *, is_swap: bool) -> Switched:
        """Go from the files of the last capture or switch to `checkpoint`. A swap is for a while only."""
        ...

    def put_back(self, checkpoint: str, others: list[str]) -> None:
        """Return to `checkpoint` from any mixture of it and `others`. Any other content stays."""
        ...

    def protect(self, patterns: list[str], only: list[str], cwd: str) -> Protected:
        """Keep a copy of what matches `patterns`, and with an `only`, of all that does not match that."""
        ...

    def put_back_protected(self, copy: str, cwd: str) -> PutBack:
        """Make the protected paths as they are in the copy, but for the user's own changes."""
        ...

    def adopt(self, other_session_id: str) -> None:
        """Keep another session's checkpoints for as long as this session's."""
        ...


def quoted(path: bytes) -> str:
    """A path as a `Capture` has it. JSON cannot hold every name that a file can have."""
    return urllib.parse.quote(path, safe="/ ")


def unquoted(path: str) -> str:
    return os.fsdecode(urllib.parse.unquote_to_bytes(path))
