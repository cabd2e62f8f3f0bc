"""Checkpoints of a project's files, kept in a git store of our own.

We read and write the files ourselves, so no git attribute, filter or hook can change their bytes. Only
`committing.py` writes to the user's repository.
"""

import contextlib
import os
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from lazarus.data import masking
from lazarus.data.diff import Diff
from lazarus.data.errors import LazarusError
from lazarus.data.results import FileChange
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpointing import (
    Aftermath,
    Capture,
    Caveats,
    Files,
    PastTurn,
    Protected,
    PutBack,
    Switched,
    TurnEnd,
    TurnStart,
)
from lazarus.machine.checkpoints import (
    activity,
    comparing,
    replaying,
    restoring,
    saving,
    undoing,
    watching,
)
from lazarus.machine.checkpoints.git import CheckpointError, as_checkpoint_error
from lazarus.machine.checkpoints.session_store import SessionStore
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.checkpoints.watching import Watcher
from lazarus.machine.handover import Branch, OwnWork, Step

if TYPE_CHECKING:
    from lazarus.machine.checkpoints.protection import Author, Protector

__all__ = ["CheckpointError", "Checkpoints"]


class Checkpoints:
    """One session's checkpoints of the project at `root`. `checkpointing.py` documents the methods."""

    def __init__(
        self,
        root: Path,
        session_id: str,
        folder: SessionFolder | None = None,
        has_processes: Callable[[], bool] = lambda: False,
    ) -> None:
        """`has_processes` says whether something that a cell started is still running."""
        self._root = root
        self._session_id = session_id
        self._session = SessionStore(root, session_id, folder)
        self._activity = activity.ActivityLog(self._session.path)
        self._has_processes = has_processes
        self._had_processes = False
        self._watcher: Watcher | None = None
        self._protector: Protector | None = None

    def work_started(self, worker: activity.Worker) -> None:
        """The machine calls this before each cell, and before each command that it runs for the host."""
        self._look_at_protected()
        if worker == "cell" and (watcher := self._watcher):
            watcher.look()
        self._activity.start(worker)

    def work_ended(self, worker: activity.Worker) -> None:
        """The machine calls this when that work has ended, before anyone else learns of it."""
        self._look_at_protected()
        self._activity.stop(worker)
        if worker == "cell" and (watcher := self._watcher):
            watcher.look()

    def close(self) -> None:
        self._activity.close()

    def take(self, *covering: str, lasting: bool = True) -> str:
        with as_checkpoint_error():
            store, watcher = self._session.open(), self._watcher
            scan = self._session.scan(store, *covering)
            for path in watcher.outputs & scan.found.keys() if watcher else ():
                scan.ignore(path)
            return self._session.save(store, scan, lasting=lasting)

    def begin_turn(self) -> TurnStart:
        started, checkpoint = time.time(), ""
        try:
            checkpoint = self.take()
        finally:
            self._activity.begin_turn(checkpoint)
        with as_checkpoint_error():
            neighbours = self._session.neighbours()
            # The checkpoint has listed the project, so it knows of the .env files below the root.
            store = Store(self._root)
            listed = (*store.metadata(checkpoint).ignored, *store.paths(checkpoint))
            masking.learn_env_files(self._root, (os.fsdecode(path) for path in listed if b".env" in path))
        return TurnStart(
            checkpoint, started, tuple(name for name in neighbours if activity.is_open(neighbours[name]))
        )

    def end_turn(self, start: TurnStart | None) -> TurnEnd:
        self._look_at_protected()
        watcher, self._watcher, self._protector, after = self._watcher, None, None, ""
        try:
            if start is None:
                return TurnEnd()
            after = self.take(start.checkpoint)
        finally:
            self._activity.end_turn(after)
        if not (changes := tuple(self.changes(start.checkpoint, after))):
            return TurnEnd(after)
        paths = {os.fsencode(change.path) for change in changes}
        others = watcher.may_be_others if watcher else set[bytes]()
        with as_checkpoint_error():
            return TurnEnd(after, changes, undoing.judge_turn(self._session, start, after, paths, others))

    def abort(self) -> None:
        self._session.abort()

    def capture(
        self, previous: str, outputs: list[str], worked_until: float = 0.0, was_restored: bool = False
    ) -> Capture:
        with as_checkpoint_error():
            if was_restored and not self._watcher:
                (self._session.path / watching.FILE_NAME).unlink(missing_ok=True)
            self._watcher = self._watcher or Watcher(self._session, previous, outputs, worked_until)
            return self._watcher.capture()

    def capture_after_run(self) -> Capture | None:
        with as_checkpoint_error():
            return self._watcher.after_run() if self._watcher else None

    def version(self, checkpoint: str, theirs: dict[str, str], start: str) -> Files:
        with as_checkpoint_error():
            store = Store(self._root)
            if theirs:
                with store.locked():
                    entries = {unquote_to_bytes(path): entry for path, entry in theirs.items()}
                    checkpoint = saving.overlay(store, checkpoint, entries)
                    store.keep(self._session_id, [checkpoint])
            now = then = store.metadata(checkpoint).unsaved
            with contextlib.suppress(CheckpointError):
                then = store.metadata(start).unsaved
            not_kept = watching.shown({path for path, _ in now.items() - then.items()})
            return Files(checkpoint, comparing.identity(store, checkpoint), not_kept)

    def obstacle(self, checkpoint: str) -> str:
        with as_checkpoint_error():
            return self._watching().obstacle(checkpoint)

    def switch(self, checkpoint: str, *, is_swap: bool) -> Switched:
        with self._changing_files():
            return self._watching().switch(checkpoint, is_swap=is_swap)

    def put_back(self, checkpoint: str, others: list[str]) -> None:
        with self._changing_files():
            paths = watching.put_back(Store(self._root), checkpoint, others)
            if self._watcher:
                self._watcher.has_moved_to(checkpoint, paths)

    def protect(self, patterns: list[str], only: list[str], cwd: str) -> Protected:
        from lazarus.machine.checkouts import Checkout
        from lazarus.machine.checkpoints import protection

        if checkout := Checkout.of_worktree(self._root):
            # What only the other checkout has is used there by the goal's commands, so it is protected there.
            patterns = [checkout.existing_path(os.path.expanduser(each)) for each in patterns]
            only = [checkout.path(os.path.expanduser(each)) for each in only]
        return protection.save(self._session, patterns, only, cwd)

    def put_back_protected(self, copy: str, cwd: str) -> PutBack:
        root, watcher, author = os.path.realpath(self._root), self._watcher, self._author()

        def in_project(path: str) -> bytes:
            return os.fsencode(os.path.relpath(os.path.join(cwd, path), root))

        self._activity.start("host")
        try:
            outputs = watcher.outputs if watcher else ()
            done = self._protecting(copy).put_back(author, cwd, lambda path: in_project(path) in outputs)
        except (OSError, CheckpointError) as error:
            raise LazarusError(
                f"The protected paths cannot be put back, so nothing was measured: {error}"
            ) from None
        finally:
            self._activity.stop("host")
        self._had_processes = self._has_processes()
        if watcher:
            watcher.keep_as_they_are(map(in_project, done.paths))
        return done

    def protected_paths(self) -> list[str]:
        """The absolute paths of the files and links that are protected now. Only the machine needs this."""
        return self._protector.paths if self._protector else []

    def combine(self, base: str, source: str, paths: list[str]) -> str:
        if not paths:
            return base
        store = Store(self._root)
        with as_checkpoint_error(), store.locked():
            checkpoint = saving.combine(store, base, source, set(map(os.fsencode, paths)))
            store.keep(self._session_id, [checkpoint])
        return checkpoint

    def changes(self, before: str, after: str) -> list[FileChange]:
        with as_checkpoint_error():
            return comparing.changes(Store(self._root), before, after)

    def examine(self, turn: PastTurn, now: str, paths: list[str]) -> Aftermath:
        with as_checkpoint_error():
            return undoing.examine(self._session, turn, now, set(map(os.fsencode, paths)))

    def caveats(self, target: str, now: str, paths: list[str]) -> Caveats:
        with as_checkpoint_error():
            return undoing.caveats(Store(self._root), target, now, set(map(os.fsencode, paths)))

    def diff(self, before: str, after: str, renames: bool = False) -> Diff:
        with as_checkpoint_error():
            return comparing.diff(Store(self._root), before, after, renames=renames)

    def own_work(self, steps: list[Step]) -> OwnWork:
        with as_checkpoint_error():
            return replaying.own_work(Store(self._root), steps, self._session_id)

    def patch(self, before: str, after: str, binary: bool) -> bytes:
        with as_checkpoint_error():
            return replaying.patch(Store(self._root), before, after, binary=binary)

    def make_branch(self, name: str, steps: list[Step], with_others: bool) -> Branch:
        from lazarus.machine.checkpoints import committing

        with as_checkpoint_error():
            return committing.make_branch(Store(self._root), name, steps, with_others=with_others)

    def left_out(self, checkpoint: str, paths: list[str]) -> set[str]:
        with as_checkpoint_error():
            metadata = Store(self._root).metadata(checkpoint)
        return {path for path in paths if metadata.has_no_copy(os.fsencode(path))}

    def restore(self, target: str, now: str, paths: list[str]) -> list[str]:
        store = Store(self._root)
        with self._changing_files(), store.locked():  # So that no session saves a half-restored tree.
            left = restoring.restore(store, target, now, set(map(os.fsencode, paths)))
        return [f"Left {os.fsdecode(path)}: {reason}." for path, reason in sorted(left.items())]

    def adopt(self, other_session_id: str) -> None:
        with as_checkpoint_error():
            store = Store(self._root)
            if store.kept(other_session_id):
                with store.locked():
                    store.keep(self._session_id, store.kept(other_session_id))
                    source = store.session_path(other_session_id)
                    activity.inherit(source, self._session.path)
                    for record in (*source.glob(watching.FILE_NAME), *source.glob("protected-*")):
                        self._session.write(record.name, record.read_bytes())

    def _protecting(self, copy: str) -> "Protector":
        from lazarus.machine.checkpoints.protection import Protector

        if not (self._protector and self._protector.copy == copy):
            self._protector = Protector(self._session, copy, may_be_the_users=not self._has_processes())
        return self._protector

    def _author(self) -> "Author":
        """Who has had the chance to change protected paths since the last look at them."""
        if self._activity.is_running("host"):
            return "run"
        return "model" if self._activity.is_running("cell") or self._had_processes else "user"

    def _look_at_protected(self) -> None:
        if protector := self._protector:
            had_processes = self._has_processes()  # First, as one may write and end during the look.
            protector.look(self._author())
            self._had_processes = had_processes

    def _watching(self) -> Watcher:
        if self._watcher is None:
            raise CheckpointError("the files have not been captured in this turn")
        return self._watcher

    @contextlib.contextmanager
    def _changing_files(self) -> Generator[None]:
        self._look_at_protected()
        self._activity.start("host")
        try:
            with as_checkpoint_error():
                yield
        finally:
            self._activity.stop("host")
            if self._protector:
                self._protector.look("host")
