"""The snapshot format. The host reads it too, so nothing here unpickles.

A snapshot is a zip file. `index.json` says what it holds; `values/NAME` is each value's own pickle;
`together` is one pickle of a dict of them, which keeps shared objects shared. A snapshot that was
dropped to save disk is left as an empty file, to tell it from one that was never needed.
"""

import json
import os
import stat
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast

VERSION = 1
PYTHON = "{}.{}".format(*sys.version_info)
_INDEX_LIMIT = 16 << 20


class SnapshotError(Exception):
    pass


class Index(NamedTuple):
    python: str
    """The version that wrote it, such as "3.11": bytecode runs on no other."""
    saved: dict[str, str]
    """Name to description."""
    skipped: dict[str, str]
    """Name to the reason that it was not saved."""
    with_code: list[str]
    seen: list[str]
    """Every name that the interpreter ever had. Older snapshots' values for these are out of date."""
    path: list[str]
    """What cells added to `sys.path`."""


def path_of(session: Path, name: str) -> Path:
    return session / "snapshots" / f"{name}.zip"


def read_index(path: Path) -> Index | None:
    """None if there is no such snapshot. The worker writes this folder, so trust nothing in it."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            info = os.fstat(file.fileno())
            if not stat.S_ISREG(info.st_mode) or not info.st_size:
                raise SnapshotError("it was dropped to save disk")
            with zipfile.ZipFile(file) as archive, archive.open("index.json") as entry:
                fields = json.loads(entry.read(_INDEX_LIMIT))
        if fields["version"] > VERSION:
            raise SnapshotError(f"it is in format {fields['version']}, which needs a newer Lazarus")
        saved, skipped = (_strings(fields[key]) for key in ("saved", "skipped"))
        with_code, seen, added = ([*map(str, fields[key])] for key in ("with_code", "seen", "path"))
        return Index(str(fields["python"]), saved, skipped, with_code, seen, added)
    except FileNotFoundError:
        return None
    except SnapshotError:
        raise
    except Exception as error:
        raise SnapshotError(f"it is damaged ({error})") from None


def _strings(mapping: Any) -> dict[str, str]:
    return {str(key): str(value) for key, value in cast("dict[Any, Any]", mapping).items()}


class Revivable(NamedTuple):
    sources: dict[str, tuple[Path, Index]]
    """Where each name's latest value is."""
    lost: dict[str, str]
    """The reason for each name that cannot come back."""
    problems: list[str]


def revivable(session: Path, names: Iterable[str]) -> Revivable:
    """What the snapshots `names`, oldest first, hold between them."""
    found = Revivable({}, {}, [])
    settled: set[str] = set()
    for path in (path_of(session, name) for name in reversed(list(names))):
        try:
            index = read_index(path)
        except SnapshotError as error:
            if not settled:
                found.problems.append(f"snapshot {path.name} cannot be used: {error}")
            continue
        if index is not None:
            found.sources.update({name: (path, index) for name in index.saved if name not in settled})
            found.lost.update({name: why for name, why in index.skipped.items() if name not in settled})
            settled.update(index.seen)
    return found
