"""Checkpoints of a project's files, kept in a git store of our own.

We ask the user's repository only for its list of files. We read and write the files ourselves, so no git
attribute, filter or hook can change their bytes.
"""

import contextlib
import os
import threading
from collections.abc import Collection
from pathlib import Path

from lazarus.data.paths import own_dirs
from lazarus.data.results import FileChange
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpointing import GitChanges
from lazarus.machine.checkpoints import branches, comparing, files, restoring, saving, scanning
from lazarus.machine.checkpoints.git import CheckpointError, as_checkpoint_error
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.checkpoints.upkeep import forget

__all__ = ["CheckpointError", "Checkpoints", "forget"]


class Checkpoints:
    """One session's checkpoints of the project at `root`. `checkpointing.py` documents the methods."""

    def __init__(self, root: Path, session_id: str, folder: SessionFolder | None = None) -> None:
        self._root = root
        self._session_id = session_id
        self._folder = folder
        self._stop = threading.Event()

    def take(self, *covering: str, lasting: bool = True) -> str:
        with as_checkpoint_error():
            store = Store(self._root, self._stop)
            also = {path for checkpoint in set(covering) - {""} for path in store.paths(checkpoint)}
            scan = scanning.Scan(store, self._excluded(), also)
            with store.locked():
                checkpoint = saving.save(store, scan)
                store.keep(self._session_id, [checkpoint], lasting=lasting)
                if self._folder:
                    store.register(self._session_id, self._folder.path)
                store.repack_if_needed()
        return checkpoint

    def abort(self) -> None:
        stop, self._stop = self._stop, threading.Event()
        stop.set()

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

    def diff(self, before: str, after: str) -> str:
        with as_checkpoint_error():
            return comparing.diff(Store(self._root), before, after)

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
        with as_checkpoint_error(), store.locked():  # So that no session saves a half-restored tree.
            return restoring.restore(store, target, now, paths)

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

    def _excluded(self) -> list[Path]:
        """A home folder can be a repository, and undo must never roll back a journal or a token."""
        root = os.path.realpath(self._root)
        sessions = [SessionFolder(path) for path in self.neighbours().values() if path.is_relative_to(root)]
        if self._folder:
            sessions.append(self._folder)
        return [*own_dirs(), *(path for session in sessions for path in session.own_paths)]
