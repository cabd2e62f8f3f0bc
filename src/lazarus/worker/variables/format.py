"""The snapshot format: see docs/reference/formats.md. The host reads it too, so nothing here unpickles."""

import contextlib
import errno
import json
import os
import stat
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

VERSION = 2
CRASHED = errno.ECANCELED
"""The error that marks a save whose process crashed or was killed."""
PYTHON = "{}.{}".format(*sys.version_info)
DROPPED = "dropped to save disk"
_INDEX_LIMIT = 16 << 20


class SnapshotError(Exception):
    pass


class DroppedError(SnapshotError):
    pass


class StoredValue(NamedTuple):
    """How one value is stored."""

    parts: list[str]
    """The hashes of the pieces of its pickle, in order."""
    identity: int | None
    """Its `id`. Within a snapshot, equal identities mean one object."""
    links: list[str]
    """The pieces of a table of the objects that it shares with other values: memo index, then identity."""
    has_finalizer: bool
    """Whether freeing it may do something, such as deleting a temporary directory."""


class Index(NamedTuple):
    python: str
    """The version that wrote it, such as "3.11": bytecode runs on no other."""
    saved: dict[str, str]
    """Name to description."""
    skipped: dict[str, str]
    """Name to the reason that it was not saved. If it is in `saved` too, that is an older value."""
    with_code: list[str]
    seen: list[str]
    """Every name that the interpreter ever had. Older snapshots' values for these are out of date."""
    path: list[str]
    """What cells added to `sys.path`."""
    entries: dict[str, StoredValue]
    """Format 1 has none, and lacks the fields below too."""
    stamps: dict[str, str]
    """For each name, a text that changes whenever a cell rebinds it or refers to its value."""
    slow: list[str]
    """The skipped names that took long to fail, and so are not tried at every save."""
    written: list[str]
    """The interpreter's latest snapshots, to tell one that was deleted from one that was never needed."""
    handles: list[str]
    """The names that hold a background command. It ends with the interpreter, so skipping it is no news."""


def empty_index() -> Index:
    return Index(PYTHON, {}, {}, [], [], [], {}, {}, [], [], [])


def read_index(path: Path) -> Index | None:
    """None if there is no such snapshot. The worker writes this folder, so trust nothing in it."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            info = os.fstat(file.fileno())
            if not stat.S_ISREG(info.st_mode) or not info.st_size:
                raise DroppedError(f"it was {DROPPED}")
            import zipfile  # The host needs it only once a cell has made a variable.

            with zipfile.ZipFile(file) as archive, archive.open("index.json") as entry:
                fields = json.loads(entry.read(_INDEX_LIMIT))
        if fields["version"] > VERSION:
            raise SnapshotError(f"it is in format {fields['version']}, which needs a newer Lazarus")
        values: dict[str, Any] = {
            key: _strings(fields.get(key, {})) if empty == {} else [*map(str, fields.get(key, []))]
            for key, empty in empty_index()._asdict().items()
            if key not in ("python", "entries")
        }
        entries = {name: StoredValue(*entry) for name, entry in fields.get("entries", {}).items()}
        return Index(python=str(fields["python"]), entries=entries, **values)
    except FileNotFoundError:
        return None
    except SnapshotError:
        raise
    except Exception as error:
        raise SnapshotError(f"it is damaged ({error})") from None


def _strings(mapping: Any) -> dict[str, str]:
    return {str(key): str(value) for key, value in cast("dict[Any, Any]", mapping).items()}


@dataclass(frozen=True)
class Snapshot:
    path: Path
    index: Index
    doubt: str = ""
    """Why its values may be stale: a later state of the variables is not on disk."""
    failure: str = ""
    """The system's error, if the reason is that a save failed."""


def read_snapshots(folder: Path, names: Sequence[str], written: Collection[str] = ()) -> Iterator[Snapshot]:
    """Each interpreter's last usable one of `names`, latest first, and then an empty one.

    Those in `written` should exist.
    """
    pending, failed = _markers(folder)
    doubt = failure = ""
    found_one = False
    superseded: set[str] = set()
    for name in (name for name in reversed(names) if name not in superseded):
        path, index = folder / f"{name}.zip", None
        try:
            if (index := read_index(path)) is None and name in written:
                raise SnapshotError("it is missing")
        except SnapshotError as error:
            if found_one and isinstance(error, DroppedError):
                continue
            doubt = doubt or f"snapshot {path.name} cannot be used: {error}"
        if name in failed:
            failure = failure or failed[name]
            doubt = doubt or f"a later save failed: {failure}"
        elif name in pending:
            doubt = doubt or "a later save did not finish"
        if index:
            yield Snapshot(path, index, doubt, failure)
            superseded.update(index.written)
            doubt = failure = ""
            found_one = True
    yield Snapshot(folder, empty_index(), doubt, failure)


def latest(folder: Path, names: Sequence[str], written: Collection[str] = ()) -> Snapshot:
    return next(read_snapshots(folder, names, written))


def _markers(folder: Path) -> tuple[set[str], dict[str, str]]:
    """The snapshots whose last save has not finished, and those whose last save failed, with the error."""
    pending: set[str] = set()
    failed: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for file in os.listdir(folder):
            match file.split("."):
                case [name, _, "pending"]:
                    pending.add(name)
                case [name, number, "failed"] if number.isdecimal() and len(number) < 5:
                    crashed = int(number) == CRASHED
                    failed[name] = "the saving process crashed" if crashed else os.strerror(int(number))
                case _:
                    pass
    return pending, failed


class Revivable(NamedTuple):
    sources: dict[str, tuple[Path, Index]]
    """Where each name's latest value is."""
    stale: dict[str, str]
    """Those of them whose value may be older than the one that the interpreter last had, with the reason."""
    lost: dict[str, str]
    """The reason for each name that cannot come back."""
    problems: list[str]


def revivable(session: Path, names: Sequence[str]) -> Revivable:
    """What the snapshots `names`, oldest first, hold between them."""
    found = Revivable({}, {}, {}, [])
    settled: set[str] = set()
    for snapshot in read_snapshots(session / "snapshots", names):
        index = snapshot.index
        if snapshot.doubt:
            found.problems.append(f"Some variables may be missing: {snapshot.doubt}.")
        for name in (name for name in index.saved | index.skipped if name not in settled):
            if name not in index.saved:
                found.lost[name] = index.skipped[name]
                continue
            found.sources[name] = snapshot.path, index
            if reason := index.skipped.get(name, snapshot.doubt):
                found.stale[name] = reason
        settled.update(index.seen)
    return found
