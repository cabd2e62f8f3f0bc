"""Telling when a namespace is so small and ordinary that saving it needs no process of its own."""

import functools
import pathlib
import re
import sys
import types
from collections.abc import Iterable
from typing import Any, cast

from ..helpers.shell import Result

CACHED_FUNCTION: Any = type(functools.cache(len))
_MOST_OBJECTS = 2000
_FUNCTION = 100
"""A function takes about as long as this many other objects."""
_MOST_BYTES = 256 << 10
_ATOMS: Any = {type(None), bool, int, float, str, bytes, range, re.Pattern, pathlib.PosixPath}
_COLLECTIONS: Any = {list, tuple, set, frozenset, dict}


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
