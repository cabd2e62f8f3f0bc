"""The sessions in the default place: listing, finding, copying and removing them."""

import contextlib
import functools
import itertools
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from lazarus.data.errors import UsageError
from lazarus.data.settings import LOCAL
from lazarus.journal import file as journal
from lazarus.journal import presence, records
from lazarus.journal.folder import SessionFolder, current_root, sessions_dir


class Summary(NamedTuple):
    folder: Path
    id: str
    root: str
    task: str
    modified: float
    on: str = LOCAL
    """Where the project is, as `--on` names it."""


def summaries(*, linked: bool = False) -> Iterator[Summary]:
    """The sessions, latest first. Only the start of each journal is read, as the iterator reaches it.

    `linked` adds those in a `--session-dir` that are running, or were detached.
    """
    dated: list[tuple[float, Path]] = []
    for folder in _folders() + [link.resolve() for link in presence.linked_folders() if linked]:
        with contextlib.suppress(OSError):
            dated.append((SessionFolder(folder).journal.stat().st_mtime, folder))
    locate = functools.cache(current_root)  # Many sessions share a project.
    return (summarise(folder, modified, locate) for modified, folder in sorted(dated, reverse=True))


def summarise(folder: Path, modified: float = 0.0, locate: Callable[[str], str] = current_root) -> Summary:
    session_id, root, task, on = folder.name.rpartition("-")[2], "", "", LOCAL
    try:
        for record in itertools.islice(journal.read(folder), 20):
            if isinstance(record, records.Header):
                session_id, on = record.id, str(record.settings.get("on", LOCAL))
                root = locate(record.root) if on == LOCAL else record.root
            elif isinstance(record, records.Turn):
                task = record.message.text[:500]
                break
            elif isinstance(record, records.Note) and record.code:
                task = task or f"/py {record.code[:500]}"
    except UsageError:
        task = "(cannot be read by this version)"
    return Summary(folder, session_id, root, task, modified, on)


def latest(root: str, on: str = LOCAL) -> Path:
    """With no `root`, the latest of any project on that machine."""
    hint = ""
    for summary in (each for each in summaries() if each.on == on):
        if root in (summary.root, "") and summary.task:
            return summary.folder
        if on == LOCAL and summary.root and summary.task and not hint and not os.path.isdir(summary.root):
            hint = f" If this folder was {summary.root}, go on with `lazarus --resume {summary.id}`."
    place = root if on == LOCAL else f"{on} {root}".strip()
    raise UsageError(f"There is no session of {place} to continue.{hint} See `lazarus sessions --all`.")


def find(name: str | os.PathLike[str]) -> Path:
    """The session in the folder `name`, or the one whose id or folder name starts with it."""
    name = os.fspath(name)
    path = Path(os.path.expanduser(name))
    if path == SessionFolder(path.parent).journal:
        path = path.parent
    if name and os.path.isfile(SessionFolder(path).journal):
        return path.resolve()
    matches = [
        f
        for f in _folders() + presence.linked_folders()
        if name and (f.name.startswith(name) or f.name.rpartition("-")[2].startswith(name))
    ]
    if len(matches) > 1:
        some = ", ".join(sorted(folder.name for folder in matches)[:5])
        raise UsageError(f"{len(matches)} sessions start with {name!r}: {some}. Give more of the id.")
    if not matches:
        raise UsageError(
            f"{name!r} is neither a session's folder nor the start of an id. See `lazarus sessions`."
        )
    return matches[0].resolve() if matches[0].is_symlink() else matches[0]


def short_name(folder: Path) -> str:
    """What to type for this session in a shell."""
    listed = folder.parent.resolve() == sessions_dir().resolve()
    return folder.name.rpartition("-")[2] if listed else shlex.quote(str(folder))


def fork(source: Path, target: Path | None, session_id: str, *, root: str = "") -> Path:
    """Copy a session's journal, even one in use, under a new id. Its machine copies the rest."""
    folder = SessionFolder(target) if target else SessionFolder.default(session_id)
    stream = journal.read(source)
    first = list(itertools.islice(stream, 1))  # A newer format is refused before anything is made.
    folder.claim()
    with contextlib.closing(journal.Journal(folder.path, create=True)) as copy:
        for record in itertools.chain(first, stream):
            if isinstance(record, records.Header):
                record = msgspec.structs.replace(
                    record, id=session_id, version=records.VERSION, root=root or record.root
                )
            copy.append(record)
        copy.sync()
    return folder.path


def remove(folder: Path) -> bool:
    """Delete a session, unless it is in use."""
    try:
        held = journal.Journal(folder)
    except UsageError:
        return False
    with contextlib.closing(held):
        presence.unpublish(folder)
        shutil.rmtree(folder)
    return True


def _folders() -> list[Path]:
    try:
        return [
            Path(entry.path) for entry in os.scandir(sessions_dir()) if entry.is_dir(follow_symlinks=False)
        ]
    except OSError:
        return []
