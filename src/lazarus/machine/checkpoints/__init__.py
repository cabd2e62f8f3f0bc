"""Checkpoints of a project's files, kept in a git store of our own.

Of the user's repository we only ask which files it lists. We read and write the files ourselves, so no
attribute, filter or hook has a say in their bytes.
"""

import threading
from collections.abc import Collection, Generator
from contextlib import contextmanager
from pathlib import Path

from lazarus.data import paths as our_paths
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
        exclude = (*self._exclude, our_paths.state_dir(), our_paths.config_dir(), our_paths.cache_dir())
        with _explained():
            scan = scanning.scan(self._root, exclude, stop)
            store = Store(self._root, stop)
            with store.locked():
                checkpoint = saving.save(store, scan)
                store.keep(self._session_id, [checkpoint])
                store.tidy()
        return checkpoint

    def abort(self) -> None:
        """From another thread, make any `take` in flight fail soon. Later ones are not affected."""
        stop, self._stop = self._stop, threading.Event()
        stop.set()

    def changes(self, before: str, after: str) -> list[FileChange]:
        """The files that differ, sorted by path. One that either checkpoint ignored is never among them."""
        with _explained():
            return comparing.changes(Store(self._root), before, after)

    def diff(self, before: str, after: str) -> str:
        """`changes` as a unified diff of bounded size."""
        with _explained():
            return comparing.diff(Store(self._root), before, after)

    def restore(self, target: str, now: str, paths: Collection[str]) -> list[str]:
        """Make `paths` as they were at `target`, destroying nothing that is not saved in `now`.

        Returns a message for each path that had to be left.
        """
        with _explained():
            return restoring.restore(Store(self._root), target, now, paths)

    def adopt(self, other_session_id: str) -> None:
        """Keep another session's checkpoints for as long as this session's."""
        with _explained():
            store = Store(self._root)
            if store.kept(other_session_id):
                with store.locked():
                    store.keep(self._session_id, store.kept(other_session_id))


def forget(root: Path, session_ids: Collection[str]) -> None:
    """Free the disk that only these sessions' checkpoints of `root` use."""
    with _explained():
        store = Store(root)
        if store.path.exists():
            with store.locked():
                store.forget(session_ids)


@contextmanager
def _explained() -> Generator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename!r})" if error.filename else ""
        raise CheckpointError(f"{error.strerror or error}{place}") from error
