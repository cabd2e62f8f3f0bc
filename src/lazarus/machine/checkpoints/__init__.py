"""Checkpoints of a project's files, kept in a git store of our own.

We ask the user's repository only for its list of files. We read and write the files ourselves, so no git
attribute, filter or hook can change their bytes.
"""

import os
import threading
from collections.abc import Collection, Generator
from contextlib import contextmanager
from pathlib import Path

from lazarus.data.paths import own_dirs
from lazarus.events import FileChange
from lazarus.machine.checkpoints import comparing, restoring, saving, scanning
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.store import Store

__all__ = ["CheckpointError", "Checkpoints", "forget"]


class Checkpoints:
    """One session's checkpoints of the git work tree at `root`. Any method may raise `CheckpointError`.

    `exclude` names folders to treat as ignored, such as a session folder inside the project.
    """

    def __init__(self, root: Path, session_id: str, exclude: Collection[Path] = ()) -> None:
        self._root = root
        self._session_id = session_id
        self._exclude = exclude
        self._stop = threading.Event()

    def take(self) -> str:
        """Save the files as they are now, and return the checkpoint's id."""
        stop = self._stop
        # A home folder can be a repository, and undo must never roll back a journal or a token.
        exclude = (*self._exclude, *own_dirs())
        with _as_checkpoint_error():
            scan = scanning.Scan(self._root, exclude, stop)
            store = Store(self._root, stop)
            with store.locked():
                checkpoint = saving.save(store, scan)
                store.keep(self._session_id, [checkpoint])
                store.repack_if_needed()
        return checkpoint

    def abort(self) -> None:
        """From another thread, make any running `take` fail promptly. Later calls are not affected."""
        stop, self._stop = self._stop, threading.Event()
        stop.set()

    def changes(self, before: str, after: str) -> list[FileChange]:
        """The files that differ, sorted by path. A file that either checkpoint ignored is left out."""
        with _as_checkpoint_error():
            return comparing.changes(Store(self._root), before, after)

    def changed_after(self, paths: Collection[str], moment: float) -> list[str]:
        """Those of `paths` that changed on disk after `moment`, which is in seconds since the epoch."""
        with _as_checkpoint_error():
            return [path for path in paths if _last_change(self._root / path) > moment]

    def diff(self, before: str, after: str) -> str:
        """`changes` as a unified diff of bounded size."""
        with _as_checkpoint_error():
            return comparing.diff(Store(self._root), before, after)

    def restore(self, target: str, now: str, paths: Collection[str]) -> list[str]:
        """Put `paths` back as they were at `target`. A file is overwritten or removed only if `now` holds it.

        Returns a message for each path that could not be restored.
        """
        with _as_checkpoint_error():
            return restoring.restore(Store(self._root), target, now, paths)

    def adopt(self, other_session_id: str) -> None:
        """Keep another session's checkpoints for as long as this session's."""
        with _as_checkpoint_error():
            store = Store(self._root)
            if store.kept(other_session_id):
                with store.locked():
                    store.keep(self._session_id, store.kept(other_session_id))


def forget(root: Path, session_ids: Collection[str]) -> None:
    """Free the disk space that only these sessions' checkpoints of `root` use."""
    with _as_checkpoint_error():
        store = Store(root)
        if store.path.exists():
            with store.locked():
                store.forget(session_ids)


def _last_change(path: Path) -> float:
    """The ctime, which no program can set back. If the file was deleted, use its nearest existing parent."""
    return next(os.lstat(place).st_ctime for place in (path, *path.parents) if os.path.lexists(place))


@contextmanager
def _as_checkpoint_error() -> Generator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename!r})" if error.filename else ""
        raise CheckpointError(f"{error.strerror or error}{place}") from error
