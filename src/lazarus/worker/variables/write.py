"""Writes the variables to a snapshot, within the size limit and the room on the disk."""

import contextlib
import errno
import itertools
import sys
import time
import zipfile
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from . import storage
from .format import PYTHON, Index, StoredValue, latest, revivable
from .inventory import describe
from .pickling import Pickler
from .storage import prune, replace_snapshot, room_on_disk

_SLOW = 1.0
"""A value that takes this many seconds to fail is not tried again at every save."""


@dataclass(frozen=True)
class Contents:
    """What to save. `index` has the fields that don't depend on the values' pickles."""

    namespace: dict[str, Any]
    variables: dict[str, object]
    index: Index
    folder: Path
    earlier: list[str]
    own: list[str]
    limit: int


class Watch(Protocol):
    def __call__(self, name: str | None, *, can_hang: bool = True) -> None:
        """The save has made progress, and goes on with the variable `name`, or with none in particular."""


class Writer:
    def __init__(self, contents: Contents, watch: Watch) -> None:
        self._contents = contents
        self._index = contents.index
        self._watch = watch
        self._counted: set[str] = set()
        self._room = contents.limit
        self._small_parts: dict[str, bytes] = {}
        self._has_new_parts = False
        # Holding the objects keeps their ids from being used again.
        self._objects: dict[str, dict[int, tuple[int, object]]] = {}

    def write(self) -> None:
        """Replace the snapshot, atomically. Names that the index has as skipped already are left out."""
        contents, index = self._contents, self._index
        path = contents.folder / f"{contents.own[-1]}.zip"
        is_new = not path.exists()
        first_names: dict[int, str] = {}
        # Large strings go last, so that they are the ones left out if there is no room.
        for name, value in sorted(contents.variables.items(), key=lambda item: _size(item[1])):
            if (first := first_names.setdefault(id(value), name)) != name:
                self._add_alias(name, first)
            elif name not in index.skipped:
                self._add(name, value)
        self._watch(None)
        self._link()
        index = index._replace(saved={n: index.saved[n] for n in contents.variables if n in index.saved})
        try:
            replace_snapshot(path, index, self._small_parts)
        finally:
            if is_new or self._has_new_parts:
                last_good = path if path.exists() else latest(contents.folder, contents.own).path
                prune(contents.folder, last_good, contents.earlier, index.seen, contents.limit)

    def _add(self, name: str, value: object) -> None:
        index, began = self._index, time.monotonic()
        sizes: dict[str, int] = {}
        missing: dict[str, memoryview] = {}
        room = self._room

        def take(key: str, part: memoryview) -> None:
            nonlocal room
            self._watch(name)
            if key not in self._counted and key not in sizes:
                sizes[key] = len(part)
                room -= len(part)
                if room < 0:
                    raise storage.TooLargeError
                if len(part) < storage.LARGE or not self._part_path(key).exists():
                    missing[key] = part

        try:
            self._watch(name)
            pickler = Pickler(
                splitter := storage.Splitter(take, self._contents.limit), self._contents.namespace
            )
            pickler.dump(value)
            entry, description = (
                StoredValue(splitter.finish(), id(value), [], pickler.has_finalizer),
                describe(value),
            )
            self._watch(name, can_hang=False)  # Listing millions of objects takes longer than pickling them.
            objects = pickler.objects()
        except BaseException as error:
            too_large = f"past the limit of {self._contents.limit >> 20} MiB, which --save-limit-mib raises"
            reason = (
                too_large if isinstance(error, storage.TooLargeError) else str(error).partition("\n")[0][:100]
            )
            index.skipped[name] = reason or type(error).__name__
            if time.monotonic() - began > _SLOW:
                index.slow.append(name)
            return
        self._watch(None)
        try:
            self._store(missing)
        except OSError as error:
            index.skipped[name] = error.strerror or str(error)
            self._keep_older_value(name)
            return
        self._counted.update(sizes)
        self._room, self._objects[name] = room, objects
        index.entries[name], index.saved[name] = entry, description
        if pickler.has_code:
            index.with_code.append(name)

    def _add_alias(self, name: str, first: str) -> None:
        index = self._index
        if first in index.skipped:
            index.skipped[name] = index.skipped[first]
            return
        index.entries[name], index.saved[name] = index.entries[first], index.saved[first]
        if first in index.with_code:
            index.with_code.append(name)

    def _store(self, missing: dict[str, memoryview]) -> None:
        large = {key: part for key, part in missing.items() if len(part) >= storage.LARGE}
        self._has_new_parts |= bool(large)
        if large and sum(map(len, large.values())) > room_on_disk(self._contents.folder):
            raise OSError(errno.ENOSPC, "the disk has too little room")
        for key, part in large.items():
            storage.store(self._part_path(key), part)
        self._small_parts |= {key: bytes(part) for key, part in missing.items() if key not in large}

    def _keep_older_value(self, name: str) -> None:
        """A stale value that is named as such is better than none."""
        contents = self._contents
        found = revivable(contents.folder.parent, contents.earlier + contents.own)
        with contextlib.suppress(Exception):  # There may be none, or only one in format 1.
            path, older = found.sources[name]
            entry = older.entries[name]
            if name in older.with_code and older.python != PYTHON:
                return
            with zipfile.ZipFile(path) as archive:
                inside = [key for key in entry.parts if not self._part_path(key).exists()]
                self._small_parts |= {key: archive.read(f"parts/{key}") for key in inside}
            self._index.entries[name] = entry._replace(identity=None, links=[])
            self._index.saved[name] = older.saved[name]
            if name in older.with_code:
                self._index.with_code.append(name)

    def _link(self) -> None:
        """Add to each entry the table of the objects that other values hold too."""
        met: set[int] = set()
        shared: set[int] = set()
        for objects in self._objects.values():
            shared |= met & objects.keys()
            met.update(objects)
        for name, objects in self._objects.items():
            if rows := sorted((objects[identity][0], identity) for identity in shared & objects.keys()):
                splitter = storage.Splitter(self._store_link_part)
                splitter.write(array("Q", itertools.chain.from_iterable(rows)).tobytes())
                self._index.entries[name].links.extend(splitter.finish())

    def _store_link_part(self, key: str, part: memoryview) -> None:
        if not self._part_path(key).exists():
            self._store({key: part})

    def _part_path(self, key: str) -> Path:
        return self._contents.folder / "parts" / key


def _size(value: object) -> int:
    """A lower bound that costs nothing and runs none of the value's code."""
    return sys.getsizeof(value) if type(value) in (str, bytes, bytearray) else 0
