"""Loads values from a snapshot. A value that fails to load does not affect the others."""

import contextlib
import importlib
import io
import pickle
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .format import PYTHON, Index

# A pickle names the module of each class and function in it, so a module that moves must be listed here.
_MOVED_MODULES = {
    "editing": "helpers.files",
    "images": "helpers.images",
    "mcp": "helpers.mcp",
    "recall": "helpers.recall",
    "shell": "helpers.shell",
    "inventory": "variables.inventory",
    "loading": "variables.load",
    "memory": "variables.memory",
    "pickling": "variables.pickling",
    "plain": "variables.plain",
    "save_lock": "variables.lock",
    "saving": "variables.save",
    "snapshots": "variables.format",
    "writing": "variables.write",
    "lending": "dependencies",
}


def load(path: Path, index: Index, names: list[str], failed: dict[str, str]) -> dict[str, object]:
    """The values of `names`. Those that fail are added to `failed`, with the reason."""
    if not names:
        return {}
    _register_old_module_names()
    # A module that a cell imported may be found only through a folder that a cell added.
    sys.path[:0] = [entry for entry in index.path if entry not in sys.path]
    foreign = index.with_code if index.python != PYTHON else []
    with zipfile.ZipFile(path) as archive:
        together: dict[str, object] = {}
        damaged = False
        if len(names) > 1 and not foreign and "together" in archive.namelist():
            try:
                together = pickle.loads(archive.read("together"))
            except (Exception, SystemExit):
                damaged = True
        values = {name: together[name] for name in names if name in together}
        for name in names:
            try:
                if name in foreign:
                    raise ValueError(f"it holds bytecode of Python {index.python}")
                if name not in values:
                    values[name] = pickle.loads(archive.read(f"values/{name}"))
            except (Exception, SystemExit) as error:
                failed[name] = f"{type(error).__name__}: {error}"[:200]
        if damaged:  # A value that loads alone holds nothing broken, so its shared form is whole too.
            with contextlib.suppress(Exception):
                together = _load_around_failures(archive.read("together"))
    return {name: together.get(name, values[name]) for name in names if name in values}


def _register_old_module_names() -> None:
    package = __name__.partition(".")[0]
    for old, new in _MOVED_MODULES.items():
        sys.modules[f"{package}.{old}"] = importlib.import_module(f"{package}.{new}")


class _Broken:
    """Stands for an object that could not be made, and swallows what would have gone into it."""

    def _ignore(self, *_: object) -> None:
        pass

    append = extend = add = __setitem__ = _ignore


def _load_around_failures(data: bytes) -> dict[str, object]:
    """Python's own unpickler is slow, but unlike the one in C it can go on after an instruction fails."""
    unpickler: Any = pickle._Unpickler(io.BytesIO(data))  # pyright: ignore[reportPrivateUsage]

    def guarded(instruction: Callable[[Any], None], operands: int) -> Callable[[Any], None]:
        def attempt(machine: Any) -> None:
            depth = len(machine.stack) - operands
            try:
                instruction(machine)
            except (Exception, SystemExit):
                machine.stack[depth:] = [_Broken()]

        return attempt

    fallible = {
        pickle.STACK_GLOBAL: 2,
        pickle.REDUCE: 2,
        pickle.NEWOBJ: 2,
        pickle.NEWOBJ_EX: 3,
        pickle.BUILD: 2,
    }
    table = unpickler.dispatch
    unpickler.dispatch = table | {op[0]: guarded(table[op[0]], count) for op, count in fallible.items()}
    return unpickler.load()
