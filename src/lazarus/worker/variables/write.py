"""Writes values to a snapshot file, within the size limits, and drops old snapshots."""

import contextlib
import os
import sys
import zipfile
from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Any, NamedTuple

from . import pickling
from .format import PYTHON, VERSION
from .inventory import describe

VALUE_LIMIT = 64 << 20
TOTAL_LIMIT = 128 << 20
KEPT_FILES = 20
KEPT_BYTES = 1 << 30
TOO_LARGE = f"larger than {VALUE_LIMIT >> 20} MiB"
TOGETHER = "all of them"
"""Used in place of a name for the joint pickle. If that one fails, each value still has its own."""

Watch = Callable[[str | None], None]


class Contents(NamedTuple):
    namespace: dict[str, Any]
    variables: dict[str, object]
    seen: set[str]
    path: list[str]


def write(path: Path, contents: Contents, skipped: dict[str, str], watch: Watch) -> None:
    """Replace the snapshot, atomically. `skipped` names values to leave out, and gains those that fail.

    `watch` is told each name before its value is touched, and None when no value's code can run any more.
    """
    temporary = path.with_name("saving.tmp")
    try:
        size = _write_file(temporary, contents, skipped, watch)
    except OSError:
        temporary.unlink(missing_ok=True)  # The disk may be full.
        raise
    may_pass_a_limit = not path.exists() or size > 1 << 20
    os.replace(temporary, path)
    if may_pass_a_limit:
        _prune(path.parent)


def _write_file(path: Path, contents: Contents, skipped: dict[str, str], watch: Watch) -> int:
    with open(path, "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            saved, with_code = _add_values(archive, contents, skipped, watch)
            watch(None)
            index = {"version": VERSION, "python": PYTHON, "saved": saved, "skipped": skipped}
            index |= {"with_code": with_code, "seen": sorted(contents.seen), "path": contents.path}
            archive.writestr("index.json", dumps(index))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def _add_values(
    archive: zipfile.ZipFile, contents: Contents, skipped: dict[str, str], watch: Watch
) -> tuple[dict[str, str], list[str]]:
    variables, room = contents.variables, TOTAL_LIMIT
    saved: dict[str, str] = {}
    with_code: list[str] = []
    # Large strings go last, so that they are the ones left out if there is no room.
    for name in sorted((n for n in variables if n not in skipped), key=lambda n: _size(variables[n])):
        watch(name)
        if isinstance(data := _pickle(variables[name], contents.namespace, room), str):
            skipped[name] = data
            continue
        archive.writestr(f"values/{name}", data)
        room -= len(data)
        saved[name] = describe(variables[name])
        if b"CodeType" in data:
            with_code.append(name)
    watch(TOGETHER)
    shareable = {name: variables[name] for name in saved if type(variables[name]) not in (str, bytes)}
    if skipped.pop(TOGETHER, None) is None and len(shareable) > 1:
        with contextlib.suppress(Exception):
            archive.writestr("together", pickling.dumps(shareable, contents.namespace, TOTAL_LIMIT))
    return {name: saved[name] for name in variables if name in saved}, with_code


def _pickle(value: object, namespace: dict[str, Any], room: int) -> bytes | str:
    """The pickle, or the reason that there is none."""
    if _size(value) > VALUE_LIMIT:
        return TOO_LARGE
    try:
        return pickling.dumps(value, namespace, min(room, VALUE_LIMIT))
    except pickling.TooLargeError:
        return f"past the {TOTAL_LIMIT >> 20} MiB that a snapshot holds" if room < VALUE_LIMIT else TOO_LARGE
    except BaseException as error:
        return str(error).partition("\n")[0][:100] or type(error).__name__


def _size(value: object) -> int:
    """A lower bound that costs nothing and runs none of the value's code."""
    return sys.getsizeof(value) if type(value) in (str, bytes, bytearray) else 0


def _prune(folder: Path) -> None:
    # Not `glob`, whose pattern every new fork would have to compile.
    found = (path for path in folder.iterdir() if path.suffix == ".zip")
    files = [(info.st_mtime_ns, info.st_size, p) for p in found if (info := p.lstat()).st_size]
    total = 0
    for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if count > KEPT_FILES or total > KEPT_BYTES:
            path.unlink()
            path.touch()
