"""How values are turned into bytes: for snapshots, and for pools whose processes are spawned."""
# cloudpickle has no type information.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false, reportUnknownVariableType=false

import functools
import importlib
import io
import multiprocessing
import pickle
import socket
import subprocess
import sys
import types
from multiprocessing import process, reduction
from multiprocessing.context import get_spawning_popen
from typing import Any

import cloudpickle

_REFUSED: dict[Any, str] = {
    subprocess.Popen: "a process",
    process.BaseProcess: "a process",
    socket.socket: "a socket",
    io.IOBase: "a file",
    types.GeneratorType: "a generator",
}
_CACHED_FUNCTION: Any = type(functools.cache(len))


class TooLargeError(Exception):
    pass


def dumps(value: object, namespace: dict[str, Any], limit: int) -> bytes:
    buffer = _Bounded(limit)
    _Pickler(buffer, namespace).dump(value)
    return buffer.getvalue()


class _Bounded(io.BytesIO):
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLargeError
        return super().write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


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


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, namespace: dict[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self._namespace = namespace

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = obj.__class__
        if kind not in (io.StringIO, io.BytesIO):
            for refused, reason in _REFUSED.items():
                if issubclass(kind, refused):
                    raise TypeError(reason)
        if kind is types.ModuleType and sys.modules.get(obj.__name__) is obj:
            # `import xml.dom` binds only `xml`, and must still give `xml.dom` afterwards.
            prefix = obj.__name__ + "."
            public = [name for name in sys.modules if name.startswith(prefix) and "._" not in name]
            return import_with, (obj.__name__, public)
        if kind is _CACHED_FUNCTION and obj.__module__ == "__main__":  # It would be saved as a mere name.
            return cached, (obj.__wrapped__, obj.cache_parameters())
        reduced: Any = super().reducer_override(obj)
        if (
            kind is types.FunctionType
            and obj.__globals__ is self._namespace
            and reduced is not NotImplemented
        ):
            # cloudpickle would give the function a private copy of the globals that it uses.
            make, (code, _, *rest), (attributes, slots), *others = reduced
            live = _Call(vars, _Call(importlib.import_module, "__main__"))
            return make, (code, live, *rest), (attributes, {**slots, "__globals__": {}}), *others
        return reduced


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
