"""Loads values from a snapshot. Each has a pickle of its own, so one that fails does not affect the others.

An object that several values share is in each of their pickles. The first to be loaded makes it, and the
later ones use that object in place of their own copy.
"""

import contextlib
import importlib
import pickle
import sys
import zipfile
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from .format import PYTHON, Index, StoredValue
from .storage import joined

# A pickle names the module of each class and function in it, so a module that moves must be listed here.
_MOVED_MODULES = {
    "editing": "helpers.editing",
    "images": "helpers.images",
    "mcp": "helpers.mcp",
    "recall": "helpers.recall",
    "shell": "helpers.shell",
    "inventory": "variables.inventory",
    "loading": "variables.load",
    "memory": "variables.memory",
    "pickling": "variables.pickling",
    "plain": "variables.pickling",
    "save_lock": "variables.lock",
    "saving": "variables.save",
    "snapshots": "variables.format",
    "writing": "variables.write",
    "lending": "dependencies",
    "helpers.background": "helpers.handles",
    "helpers.files": "helpers.editing",
    "rest": "cells",
}
# The instructions that fill an object, with the number of operands above it. None means all up to a mark.
_FILLING = {
    pickle.APPEND: 1,
    pickle.BUILD: 1,
    pickle.SETITEM: 2,
    pickle.APPENDS: None,
    pickle.SETITEMS: None,
    pickle.ADDITEMS: None,
}

Shared = dict[int | None, object]
"""The objects that exist already, by their identity in the snapshot."""


def load(
    path: Path, index: Index, names: list[str], failed: dict[str, str], shared: Shared
) -> dict[str, object]:
    """The values of `names`. Those that fail are added to `failed`, with the reason."""
    values: dict[str, object] = {}
    if not names:
        return values
    _register_old_module_names()
    # A module that a cell imported may be found only through a folder that a cell added.
    sys.path[:0] = [entry for entry in index.path if entry not in sys.path]
    with zipfile.ZipFile(path) as archive:
        for name in names:
            try:
                if name in index.with_code and index.python != PYTHON:
                    raise ValueError(f"it holds bytecode of Python {index.python}")
                if name in index.entries:
                    values[name] = _load_value(archive, index.entries[name], shared)
                else:
                    values[name] = pickle.loads(archive.read(f"values/{name}"))
            except (Exception, SystemExit) as error:
                failed[name] = f"{type(error).__name__}: {error}"[:200]
    return values


def share_as_in_format_1(path: Path, index: Index, values: dict[str, object]) -> None:
    """Format 1 keeps objects shared only in one more pickle, of all the values. Take `values` from that."""
    if not index.entries and index.python == PYTHON:
        with contextlib.suppress(Exception, SystemExit), zipfile.ZipFile(path) as archive:
            together = pickle.loads(archive.read("together"))
            values.update({name: together[name] for name in values if name in together})


def read_links(archive: zipfile.ZipFile, entry: StoredValue) -> dict[int, int]:
    """The identity of each object that a value shares, by its index in the pickle's memo."""
    table = array("Q", joined(archive, entry.links).read())
    return dict(zip(table[::2], table[1::2], strict=True))


def _load_value(archive: zipfile.ZipFile, entry: StoredValue, shared: Shared) -> object:
    if entry.identity is not None and entry.identity in shared:
        return shared[entry.identity]
    links = read_links(archive, entry)
    existing = {place: shared[identity] for place, identity in links.items() if identity in shared}
    file = joined(archive, entry.parts)
    unpickler: Any = _unpickler_reusing(file, existing) if existing else pickle.Unpickler(file)
    shared[entry.identity] = value = unpickler.load()
    if links:
        memo = unpickler.memo.copy()
        shared.update({identity: memo[place] for place, identity in links.items()})
    return value


def _unpickler_reusing(file: IO[bytes], existing: dict[int, object]) -> Any:
    """An unpickler that uses `existing` objects, by memo index, and leaves their contents as they are.

    It is Python's own, which is slower than the one in C, but whose instructions can be replaced.
    """
    unpickler: Any = pickle._Unpickler(file)  # pyright: ignore[reportPrivateUsage]
    standard, memo = unpickler.dispatch, unpickler.memo
    complete = set(map(id, existing.values()))

    def memoize(machine: Any) -> None:
        place = len(memo)
        memo[place] = machine.stack[-1] = existing.get(place, machine.stack[-1])

    def unless_complete(instruction: Callable[[Any], None], operands: int | None) -> Callable[[Any], None]:
        def fill(machine: Any) -> None:
            target = machine.metastack[-1][-1] if operands is None else machine.stack[-1 - operands]
            if id(target) not in complete:
                instruction(machine)
            elif operands is None:
                machine.pop_mark()
            else:
                del machine.stack[-operands:]

        return fill

    guarded = {code[0]: unless_complete(standard[code[0]], count) for code, count in _FILLING.items()}
    unpickler.dispatch = standard | guarded | {pickle.MEMOIZE[0]: memoize}
    return unpickler


def _register_old_module_names() -> None:
    package = __name__.partition(".")[0]
    for old, new in _MOVED_MODULES.items():
        sys.modules[f"{package}.{old}"] = importlib.import_module(f"{package}.{new}")
    handles: Any = sys.modules[f"{package}.helpers.handles"]
    handles.Reply = handles.Answer  # Older snapshots know the class by this name.
