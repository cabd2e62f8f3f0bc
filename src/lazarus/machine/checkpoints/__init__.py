"""Checkpoints of a project's files, kept in a git store of our own.

We ask the user's repository only for its list of files. We read and write the files ourselves, so no git
attribute, filter or hook can change their bytes.
"""

import contextlib
import os
import time
from collections.abc import Collection, Generator
from pathlib import Path
from urllib.parse import unquote_to_bytes

from lazarus.data.diff import Diff
from lazarus.data.results import FileChange
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpointing import Capture, Files, GitChanges, Switched, TurnEnd, TurnStart
from lazarus.machine.checkpoints import (
    activity,
    branches,
    comparing,
    files,
    replaying,
    restoring,
    saving,
    watching,
)
from lazarus.machine.checkpoints.git import CheckpointError, as_checkpoint_error
from lazarus.machine.checkpoints.session_store import SessionStore
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.checkpoints.upkeep import forget
from lazarus.machine.checkpoints.watching import Watcher
from lazarus.machine.handover import Branch, OwnWork, Step

__all__ = ["CheckpointError", "Checkpoints", "forget"]


class Checkpoints:
    """One session's checkpoints of the project at `root`. `checkpointing.py` documents the methods."""

    def __init__(self, root: Path, session_id: str, folder: SessionFolder | None = None) -> None:
        self._root = root
        self._session_id = session_id
        self._session = SessionStore(root, session_id, folder)
        self._activity = activity.ActivityLog(self._session.path)
        self._watcher: Watcher | None = None

    def work_started(self, worker: activity.Worker) -> None:
        """The machine calls this before each cell, and before each command that it runs for the host."""
        if worker == "cell" and (watcher := self._watcher):
            watcher.look()
        self._activity.start(worker)

    def work_ended(self, worker: activity.Worker) -> None:
        """The machine calls this when that work has ended, before anyone else learns of it."""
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
        return TurnStart(
            checkpoint, started, tuple(name for name in neighbours if activity.is_open(neighbours[name]))
        )

    def end_turn(self, start: TurnStart | None) -> TurnEnd:
        self._watcher, after = None, ""
        try:
            if start is None:
                return TurnEnd()
            after = self.take(start.checkpoint)
        finally:
            self._activity.end_turn(after)
        return TurnEnd(after, tuple(self.changes(start.checkpoint, after)))

    def abort(self) -> None:
        self._session.abort()

    def capture(self, previous: str, outputs: list[str], worked_until: float = 0.0) -> Capture:
        with as_checkpoint_error():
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

    def combine(self, base: str, source: str, paths: Collection[str]) -> str:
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

    def new_contents(self, before: str, after: str) -> set[str]:
        with as_checkpoint_error():
            return comparing.new_contents(Store(self._root), before, after)

    def lost(self, before: str, after: str) -> list[str]:
        with as_checkpoint_error():
            return comparing.lost(Store(self._root), before, after)

    def ignored_files(self, checkpoint: str) -> list[str]:
        with as_checkpoint_error():
            return comparing.ignored_files(Store(self._root).metadata(checkpoint))

    def modified_times(self, paths: Collection[str]) -> dict[str, float]:
        times: dict[str, float] = {}
        for path in paths:
            with contextlib.suppress(OSError):
                times[path] = os.lstat(self._root / path).st_mtime
        return times

    def staged(self, paths: Collection[str], target: str) -> list[str]:
        with as_checkpoint_error():
            store, wanted = Store(self._root), set(map(os.fsencode, paths))
            if not (index := {p: blob for p, blob in branches.staged(store.root).items() if p in wanted}):
                return []
            saved = restoring.versions(store, target, store.metadata(target), set(index))
        blobs = {path: version.blob for path, version in saved.items()}
        return [os.fsdecode(path) for path, blob in index.items() if blob != blobs.get(path, b"")]

    def diff(self, before: str, after: str) -> Diff:
        with as_checkpoint_error():
            return comparing.diff(Store(self._root), before, after)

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

    def git_changes(self, before: str, after: str) -> GitChanges:
        with as_checkpoint_error():
            store = Store(self._root)
            return branches.compare(store.root, store.metadata(before), store.metadata(after))

    def left_out(self, checkpoint: str, paths: Collection[str]) -> set[str]:
        with as_checkpoint_error():
            metadata = Store(self._root).metadata(checkpoint)
        return {path for path in paths if metadata.has_no_copy(os.fsencode(path))}

    def change_times(self, paths: Collection[str], since: str) -> dict[str, list[float]]:
        with as_checkpoint_error():
            store = Store(self._root)
            known = store.metadata(since).folders
            return {path: files.change_times(store.root, os.fsencode(path), known) for path in paths}

    def restore(self, target: str, now: str, paths: Collection[str]) -> list[str]:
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

    def neighbours(self) -> dict[str, Path]:
        with as_checkpoint_error():
            stores = Store(self._root).overlapping()
            folders = {name: folder for store in stores for name, folder in store.session_folders().items()}
        folders.pop(self._session_id, None)
        return folders

    def _watching(self) -> Watcher:
        if self._watcher is None:
            raise CheckpointError("the files have not been captured in this turn")
        return self._watcher

    @contextlib.contextmanager
    def _changing_files(self) -> Generator[None]:
        self._activity.start("host")
        try:
            with as_checkpoint_error():
                yield
        finally:
            self._activity.stop("host")
