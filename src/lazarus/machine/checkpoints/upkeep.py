"""Freeing the checkpoints of sessions that are gone, and following a project that has moved."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpoints.git import as_checkpoint_error
from lazarus.machine.checkpoints.store import Store, stores_dir


def forget(root: Path, session_ids: Collection[str]) -> None:
    """Free the disk space that only these sessions' checkpoints of `root` use."""
    free(Store(root).path, session_ids)


def free(place: Path, session_ids: Collection[str]) -> None:
    """The same as `forget`, for the store at `place`."""
    store = Store.at(place)
    with as_checkpoint_error():
        if place.exists():
            with store.locked():
                store.forget(session_ids)


def abandoned(root: Path | None, before: float) -> dict[Path, list[str]]:
    """For each store, the deleted sessions that took no checkpoint since the time `before`.

    With a `root`, only that project's store is searched.
    """
    found: dict[Path, list[str]] = {}
    for place in [Store(root).path] if root else stores_dir().glob("*"):
        store = Store.at(place)
        with suppress(OSError):
            for session_id, folder in store.session_folders().items():
                if not SessionFolder(folder).journal.exists() and store.last_used(session_id) <= before:
                    found.setdefault(place, []).append(session_id)
    return found


def resembles(old_root: Path, new_root: Path, checkpoint: str) -> bool:
    """Whether at least half of the files of a checkpoint of `old_root` are in `new_root`."""
    with as_checkpoint_error():
        store = Store.of_former(old_root)
        paths = store.paths(checkpoint)
        present = sum(os.path.lexists(new_root / os.fsdecode(path)) for path in paths)
        return 2 * present >= len(paths)


def move(old_root: Path, new_root: Path, session_id: str) -> None:
    """Take a session's checkpoints to the store of the project's new place. It is safe to run again."""
    old, new = Store.of_former(old_root), Store(new_root)
    if old.path == new.path or not old.path.exists():
        return
    with as_checkpoint_error(), old.locked(), new.locked():
        # Indexes last, so that a reader never finds one without its pack.
        for pack in (*old.packs.glob("*.pack"), *old.packs.glob("*.idx")):
            try:
                os.link(pack, new.packs / pack.name)
            except FileExistsError:
                continue
            except OSError:
                os.rename(shutil.copy(pack, new.packs / "tmp_copy"), new.packs / pack.name)
        for entry in old.path.glob("sessions/*"):  # The session may be a fork of another.
            new.keep(entry.name, old.kept(entry.name))
            # With its `folder`, a session's share of the new store is freed once that session is gone.
            for record in (*entry.glob("*-1*"), *entry.glob("folder")):
                if not (new.session_path(entry.name) / record.name).exists():
                    shutil.copy2(record, new.session_path(entry.name))
        old.forget([session_id])
