"""The files of the snapshots, and the limit on their total size.

A snapshot is written after most cells, and a large value seldom changes between two of them. So each pickle
is cut into parts that are named by their hash, and a large part is stored once for all snapshots.
"""

import contextlib
import hashlib
import io
import json
import math
import os
import pickle
import shutil
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from .format import DROPPED, VERSION, Index, SnapshotError, read_index, revivable

PART_SIZE = 4 << 20
LARGE = 256 << 10
"""A part of this size gets a file of its own, which snapshots share. A smaller one is in the snapshot."""
KEPT_SNAPSHOTS = 20
_MOST_RESERVED = 1 << 30


class TooLargeError(Exception):
    pass


class Splitter:
    """The file that a pickler writes to. It passes each part to `take`, with its name."""

    def __init__(self, take: Callable[[str, memoryview], None], limit: float = math.inf) -> None:
        self._take = take
        self._room = limit
        self._names: list[str] = []
        self._buffer = bytearray()

    def write(self, data: Any, /) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self._room -= len(view)
        if self._room < 0:
            raise TooLargeError
        if len(view) < LARGE:
            self._buffer += view
            if len(self._buffer) >= PART_SIZE:
                self.finish()
            return
        # An array or a long string comes in one write. It gets the same parts whatever surrounds it.
        self.finish()
        for start in range(0, len(view), PART_SIZE):
            self._add(view[start : start + PART_SIZE])

    def finish(self) -> list[str]:
        """End the current part, and return the names of all so far."""
        if self._buffer:
            self._add(memoryview(self._buffer))
            self._buffer = bytearray()
        return self._names

    def _add(self, part: memoryview) -> None:
        self._names.append(name := _name_of(part))
        self._take(name, part)


def _name_of(part: bytes | memoryview) -> str:
    return hashlib.sha256(part).hexdigest()[:32]


def store(path: Path, part: memoryview) -> None:
    """Write a large part's file, which is whole on disk by the time that it has its name."""
    path.parent.mkdir(exist_ok=True)
    with open(temporary := path.with_name("saving.tmp"), "wb") as file:
        file.write(part)
        file.flush()
        os.fsync(file.fileno())
    os.replace(temporary, path)


def joined(archive: zipfile.ZipFile, names: Iterable[str]) -> io.BufferedReader:
    """A file that reads the parts `names` of a snapshot, one after another."""
    return io.BufferedReader(_Joiner(archive, names), LARGE)


class _Joiner(io.RawIOBase):
    def __init__(self, archive: zipfile.ZipFile, names: Iterable[str]) -> None:
        self._parts = (_read(archive, name) for name in names)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        self._rest = self._rest or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    try:
        return archive.read(f"parts/{name}")
    except KeyError:
        path = Path(archive.filename or "").with_name("parts") / name
    if _name_of(part := path.read_bytes()) != name:
        if path.name == name:
            path.unlink()  # Otherwise a later save would take it for a good copy.
        raise ValueError("its file is damaged")
    return part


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
