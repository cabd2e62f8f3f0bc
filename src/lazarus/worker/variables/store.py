"""The folder of snapshots: replacing one, and keeping the folder's size within bounds."""

import contextlib
import json
import os
import shutil
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from .format import DROPPED, VERSION, Index, SnapshotError, read_index, revivable

KEPT_SNAPSHOTS = 20
_MOST_RESERVED = 1 << 30


def room_on_disk(folder: Path) -> int:
    """How many bytes large values may take. The rest is left for the journal and the user's work."""
    usage = shutil.disk_usage(folder)
    return usage.free - min(_MOST_RESERVED, usage.total // 10)


def replace_snapshot(path: Path, index: Index, small_parts: Mapping[str, bytes]) -> None:
    temporary = path.with_name("saving.tmp")
    try:
        with open(temporary, "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for key, part in small_parts.items():
                    archive.writestr(f"parts/{key}", part)
                archive.writestr("index.json", json.dumps({"version": VERSION, **index._asdict()}))
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        temporary.unlink(missing_ok=True)  # The disk may be full.
        raise
    os.replace(temporary, path)


def prune(folder: Path, current: Path, earlier: list[str], seen: Collection[str], limit: int) -> None:
    """Drop the oldest snapshots, then the large values of those that remain, then the parts that none uses.

    `current` loses nothing. A snapshot whose values still wait for `revive()` is the last to lose anything.
    """
    sources = revivable(folder.parent, earlier).sources
    waiting = {path for name, (path, _) in sources.items() if name not in seen}
    # Not `glob`, whose pattern every new fork would have to compile.
    files = {path: path.lstat() for path in folder.iterdir() if path.suffix == ".zip"}
    order = [path for path, info in files.items() if info.st_size]
    order.sort(key=lambda path: (path == current, path in waiting, files[path].st_mtime_ns), reverse=True)
    sizes: dict[str, int] = {}
    with contextlib.suppress(FileNotFoundError):
        sizes = {part.name: part.lstat().st_size for part in (folder / "parts").iterdir()}
    most = 2 * limit
    room = sum(sizes.values()) + room_on_disk(folder)
    kept: set[str] = set()
    total = 0
    for count, path in enumerate(order):
        is_surplus = count >= KEPT_SNAPSHOTS or total + files[path].st_size > most
        if is_surplus and path != current and path not in waiting:
            _drop(path)
            continue
        index = _index_or_none(path) if sizes else None
        used = {key for name in index.saved for key in _parts_of(index, name)} if index else set[str]()
        further = (used & sizes.keys()) - kept
        size = sum(sizes[key] for key in further)
        if path == current:
            room -= size  # On a small disk, leave room for the current values to change once more.
        elif index and further and total + size > (most if path in waiting else min(most, room)):
            _drop_values_with(path, index, further)
            further, size = set[str](), 0
        kept |= further
        total += size + files[path].st_size
    for key in sizes.keys() - kept:
        (folder / "parts" / key).unlink()


def _drop(path: Path) -> None:
    """Leave an empty file, to tell it from a snapshot that was never needed."""
    path.unlink()
    path.touch()


def _index_or_none(path: Path) -> Index | None:
    with contextlib.suppress(SnapshotError):
        return read_index(path)
    return None


def _parts_of(index: Index, name: str) -> list[str]:
    entry = index.entries.get(name)
    return entry.parts + entry.links if entry else []


def _drop_values_with(path: Path, index: Index, doomed: set[str]) -> None:
    """Their entries stay, so that an undo can still tell whether the live values differ from them."""
    for name in [name for name in index.saved if doomed.intersection(_parts_of(index, name))]:
        del index.saved[name]
        index.skipped[name] = DROPPED
    info = path.stat()
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.namelist() if member.startswith("parts/")]
            small_parts = {member.removeprefix("parts/"): archive.read(member) for member in members}
        replace_snapshot(path, index, small_parts)
        os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    except (OSError, zipfile.BadZipFile):
        _drop(path)
