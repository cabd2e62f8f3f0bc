"""One session's share of a project's store: the checkpoints that it takes and keeps, and its neighbours."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from lazarus.data.paths import own_dirs
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpoints import saving
from lazarus.machine.checkpoints.scanning import Scan
from lazarus.machine.checkpoints.store import Store


class SessionStore:
    def __init__(self, root: Path, session_id: str, folder: SessionFolder | None) -> None:
        self.root = root
        self.session_id = session_id
        self.path = Store(root).session_path(session_id)
        """The session's own folder in the store."""
        self._folder = folder
        self._stop = threading.Event()

    def open(self) -> Store:
        """A handle for one operation, which `abort` can stop."""
        return Store(self.root, self._stop)

    def abort(self) -> None:
        stop, self._stop = self._stop, threading.Event()
        stop.set()

    def scan(self, store: Store, *covering: str) -> Scan:
        return Scan(store, self._excluded(), covering)

    def save(self, store: Store, scan: Scan, *, lasting: bool) -> str:
        scan.keep_within_limit()
        with store.locked():
            checkpoint = saving.save(store, scan)
            store.keep(self.session_id, [checkpoint], lasting=lasting)
            if self._folder:
                store.register(self.session_id, self._folder.path)
            store.repack_if_needed()
        return checkpoint

    @property
    def protected_copies(self) -> Path:
        assert self._folder is not None
        return self._folder.jobs / "protected"

    def write(self, name: str, data: bytes) -> None:
        """Replace a file in the session's folder in the store. Its readers can all do without it."""
        with suppress(OSError):
            temporary = self.path / f"{name}.tmp"
            temporary.touch(0o600)
            temporary.write_bytes(data)
            temporary.replace(self.path / name)

    def neighbours(self) -> dict[str, Path]:
        """The `path` of each other session of this project, or of one inside or around it, by id."""
        return {
            name: store.session_path(name)
            for store in Store(self.root).overlapping()
            for name in store.session_folders()
            if name != self.path.name
        }

    def _excluded(self) -> list[Path]:
        """A home folder can be a repository, and undo must never roll back a journal or a token."""
        root = os.path.realpath(self.root)
        folders = [
            path for store in Store(self.root).overlapping() for path in store.session_folders().values()
        ]
        sessions = [SessionFolder(path) for path in folders if path.is_relative_to(root)]
        if self._folder:
            sessions.append(self._folder)
        return [*own_dirs(), *(path for session in sessions for path in session.own_paths)]
