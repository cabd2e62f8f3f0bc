"""How values are turned into bytes: for snapshots, and for pools whose processes are spawned.

cloudpickle alone would give a cell's function a stale copy of the globals, turn an open file into a string,
and make different bytes in each fork. `Pickler` corrects that. `is_small_and_plain` tells when a namespace is
so ordinary that saving it needs no process of its own.
"""
# cloudpickle has no type information.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false, reportUnknownVariableType=false

import functools
import importlib
import io
import multiprocessing
import os
import pathlib
import pickle
import re
import socket
import subprocess
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from multiprocessing import process, reduction
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeVar, cast

import cloudpickle

from ..helpers.shell import Result
from .storage import LARGE

INTERPRETER = os.urandom(8).hex()
"""Tells this interpreter's objects from another's that had the same `id`."""
_REFUSED: dict[Any, str] = {
    subprocess.Popen: "a process",
    process.BaseProcess: "a process",
    socket.socket: "a socket",
    io.IOBase: "a file",
    types.GeneratorType: "a generator",
}
CACHED_FUNCTION: Any = type(functools.cache(len))
_MOST_OBJECTS = 2000
_FUNCTION = 100
"""A function takes about as long as this many other objects."""
_MOST_BYTES = 256 << 10
_ATOMS: Any = {type(None), bool, int, float, str, bytes, range, re.Pattern, pathlib.PosixPath}
_COLLECTIONS: Any = {list, tuple, set, frozenset, dict}


class _Call:
    """Stands for the result of a call that is made on loading."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, tuple[object, ...]]:
        return self._call


def import_with(name: str, submodules: list[str]) -> types.ModuleType:
    """Snapshots refer to this function by name."""
    for submodule in submodules:
        try:
            importlib.import_module(submodule)
        except ImportError:
            continue
    return importlib.import_module(name)


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    """Snapshots refer to this function by name."""
    return functools.lru_cache(**parameters)(function)


def new_exception(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    """Snapshots refer to this function by name."""
    return kind.__new__(kind, *arguments)


def fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    """Snapshots refer to this function by name."""
    cell.cell_contents = contents[0]


class Pickler(cloudpickle.Pickler):
    """Pickles one value. While the value is unchanged, every fork of the worker gets the same bytes."""

    dump: Callable[[object], None]  # pyright: ignore[reportIncompatibleMethodOverride]

    def __init__(self, file: Any, namespace: dict[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self.has_code = self.has_finalizer = False
        self._namespace = namespace

    def objects(self) -> dict[int, tuple[int, object]]:
        """After `dump`: the objects whose identity matters, by `id`, each with its index in the memo."""
        memo: dict[int, tuple[int, Any]] = cast(Any, self).memo.copy()
        return {key: item for key, item in memo.items() if _has_identity(item[1])}

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = obj.__class__
        if kind not in (io.StringIO, io.BytesIO):
            for refused, reason in _REFUSED.items():
                if issubclass(kind, refused):
                    raise TypeError(reason)
        self.has_code |= kind is types.CodeType
        self.has_finalizer |= kind is weakref.finalize or hasattr(kind, "__del__")
        if kind is types.ModuleType and sys.modules.get(obj.__name__) is obj:
            # `import xml.dom` binds only `xml`, and must still give `xml.dom` afterwards.
            prefix = obj.__name__ + "."
            public = [name for name in sys.modules if name.startswith(prefix) and "._" not in name]
            return import_with, (obj.__name__, public)
        if kind is CACHED_FUNCTION and obj.__module__ == "__main__":  # It would be saved as a mere name.
            return cached, (obj.__wrapped__, obj.cache_parameters())
        if _is_exception_with_own_init(kind):  # Pickle would call it with `args`, which it may not take.
            return new_exception, (kind, obj.args), obj.__dict__
        if kind is types.CellType:
            return _reduce_cell(obj)
        if kind is TypeVar and obj.__module__ == "__main__":
            make, (*arguments, _) = cast(Any, self).dispatch_table[kind](obj)
            return make, (*arguments, _tracking_id(obj))
        reduced: Any = super().reducer_override(obj)
        if reduced is not NotImplemented and kind is types.FunctionType:
            return self._reduce_function(obj, reduced)
        if reduced is not NotImplemented and isinstance(obj, type) and len(reduced) > 2:
            return _reduce_class(obj, reduced)
        return reduced

    def _reduce_function(self, function: types.FunctionType, reduced: Any) -> Any:
        """cloudpickle would give the function private copies of its closure and its globals."""
        make, (code, scope, name, defaults, _), (attributes, slots), *others = reduced
        slots = {**slots, "__closure__": None}
        if function.__globals__ is self._namespace:
            scope = _Call(vars, _Call(importlib.import_module, "__main__"))
            slots |= {"__globals__": {}, "_cloudpickle_submodules": []}
        return make, (code, scope, name, defaults, function.__closure__), (attributes, slots), *others


def _is_exception_with_own_init(kind: Any) -> bool:
    return kind.__reduce__ is BaseException.__reduce__ and type(kind.__init__) is types.FunctionType


def _has_identity(obj: Any) -> bool:
    """Whether it matters that two values share `obj`. Values that share nothing load faster."""
    kind = cast(Any, type)(obj)
    if kind is str or kind is bytes:
        return len(obj) >= LARGE
    if kind is dict or kind is list:
        return True
    return not (kind is tuple or kind.__module__ == "numpy.dtypes" or is_imported(obj, kind))


def _reduce_cell(cell: types.CellType) -> Any:
    """The cell is filled after it is made, as its contents may lead back to it."""
    try:
        return types.CellType, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:  # It is empty.
        return types.CellType, ()


def _reduce_class(kind: type, reduced: Any) -> Any:
    """Take out what differs between forks: a random id, and a cache that pickling an instance leaves."""
    make, (*arguments, _, extra), (attributes, slots), *others = reduced
    attributes.pop("__slotnames__", None)
    return make, (*arguments, _tracking_id(kind), extra), (attributes, slots), *others


def _tracking_id(definition: Any) -> str:
    """By this, cloudpickle knows a class that it has loaded before."""
    return f"{INTERPRETER}-{id(definition)}-{definition.__name__}"


def support_spawned_pools() -> None:
    """A spawned process cannot import what a cell defined; a pool would replace it and wait for ever."""

    def by_value(_: object, obj: Any) -> Any:
        if not isinstance(obj, (types.FunctionType, type)) or obj.__module__ != "__main__" or not _spawning():
            return NotImplemented
        try:
            return pickle.loads, (cloudpickle.dumps(obj),)
        except Exception as error:
            hint = "move it to a module, or use multiprocessing.get_context('fork')"
            raise pickle.PicklingError(f"cannot send {obj.__name__} to a process ({error}): {hint}") from None

    reduction.ForkingPickler.reducer_override = by_value  # pyright: ignore[reportAttributeAccessIssue]


def _spawning() -> bool:
    methods = (getattr(child, "_popen", None) for child in multiprocessing.active_children())
    starting = get_spawning_popen() is not None
    return starting or any(getattr(popen, "method", "fork") != "fork" for popen in methods)


def is_small_and_plain(values: Iterable[object]) -> bool:
    """Whether pickling them takes a few milliseconds at most, and runs no code that could hang or crash."""
    waiting = list(values)
    objects = size = 0
    while waiting:
        value = waiting.pop()
        if (parts := _parts(value)) is None:
            return False
        waiting += parts
        objects += _FUNCTION if type(value) is types.FunctionType else 1
        size += sys.getsizeof(value)
        if objects > _MOST_OBJECTS or size > _MOST_BYTES:  # A cycle ends here too.
            return False
    return True


def _parts(value: Any) -> Iterable[object] | None:
    """The objects that are saved along with `value`, or None if it is not plain."""
    kind = cast(Any, type)(value)
    if type(kind) is not type:  # Even hashing it could run a metaclass's code.
        return None
    if kind in _ATOMS or is_imported(value, kind):
        return ()
    if kind in _COLLECTIONS and len(value) <= _MOST_OBJECTS:
        return (*value, *value.values()) if kind is dict else value
    if kind is Result:
        return [value.__dict__]
    if kind is types.FunctionType and value.__module__ == "__main__" and not value.__closure__:
        return value.__defaults__, value.__kwdefaults__, value.__dict__, value.__annotations__
    return None


def is_imported(value: Any, kind: Any) -> bool:
    """Whether `value` can be imported, and so is saved as just its name."""
    if kind is types.ModuleType:
        return sys.modules.get(value.__dict__.get("__name__")) is value
    if kind in (type, types.FunctionType, types.BuiltinFunctionType) and value.__module__ != "__main__":
        return getattr(sys.modules.get(value.__module__), "__dict__", {}).get(value.__name__) is value
    return False
