"""Cuts a pickle into parts that are named by their hash, so that equal content is stored once."""

import hashlib
import io
import math
import os
import pickle
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

PART_SIZE = 4 << 20
LARGE = 256 << 10
"""A part of this size gets a file of its own, which snapshots share. A smaller one is in the snapshot."""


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
