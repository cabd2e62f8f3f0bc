"""Short descriptions of what the namespace holds. No value's own code is run: it could hang or be huge."""

import contextlib
import inspect
import io
import math
import os
import subprocess
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, cast

from ..helpers.shell import Process, Result
from .pickling import CACHED_FUNCTION, is_imported

_MOST = 80
_SIZED: Any = (
    str,
    bytes,
    bytearray,
    list,
    tuple,
    set,
    frozenset,
    dict,
    deque,
    Counter,
    defaultdict,
    OrderedDict,
)
_ARRAY_LIBRARIES = ("numpy", "pandas", "polars", "torch")


def inventory(variables: dict[str, object], unrevived: list[str], unsaved: dict[str, str]) -> str:
    """The cells' functions and classes come first, then other objects, largest first.

    Numbers, short strings and imported names come last.
    """
    modules = [name for name, value in variables.items() if type(value) is types.ModuleType]
    marks = {name: f"  [not saved: {why}]" for name, why in unsaved.items()}
    names = [name for name, value in variables.items() if type(value) is not types.ModuleType]
    names.sort(key=lambda name: _importance(variables[name]), reverse=True)
    listed = names[:_MOST] + [name for name in names[_MOST:] if name in marks][:_MOST]
    lines = [f"{name}: {describe(variables[name])}{marks.get(name, '')}" for name in listed]
    if len(names) > len(listed):
        lines.append(f"({len(names) - len(listed)} more names: see dir())")
    if modules:
        lines.insert(0, f"modules: {_some(modules)}")
    waiting = [f"saved earlier, for revive(): {_some(unrevived)}"] if unrevived else []
    return "\n".join([f"directory: {os.getcwd()}", *(lines or ["no variables"]), *waiting])


def _importance(value: Any) -> tuple[int, int]:
    kind = cast("type[object]", type(value))
    with contextlib.suppress(Exception):
        if _is_scalar(value) or is_imported(value, kind):
            return 0, 0
        if kind in (types.FunctionType, CACHED_FUNCTION) or issubclass(kind, type):
            return 2, 0
        if kind in _SIZED:
            return 1, len(value)
        if _is_array(kind):
            return 1, math.prod(value.shape)
    return 1, 0


def _is_scalar(value: Any) -> bool:
    kind = cast("type[object]", type(value))
    return kind in (bool, int, float, type(None)) or (kind is str and len(value) <= 40)


def _is_array(kind: type[object]) -> bool:
    return kind.__module__.partition(".")[0] in _ARRAY_LIBRARIES


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST]) + (f" and {len(names) - _MOST} more" if len(names) > _MOST else "")


def _cut(text: str, most: int = 200) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def describe(value: Any) -> str:
    kind = cast("type[object]", type(value))
    with contextlib.suppress(Exception):
        if _is_scalar(value) or kind in (Result, Process):
            return _cut(repr(value))
        if kind in _SIZED:
            return f"{kind.__name__} of {len(value)}"
        if kind is CACHED_FUNCTION:
            return describe(value.__wrapped__)
        if kind is types.FunctionType:
            summary = (value.__doc__ or "").strip().partition("\n")[0]
            return _cut(f"function{_signature(value)}" + (f"  # {summary}" if summary else ""))
        if issubclass(kind, type):
            return "class"
        if kind is subprocess.Popen:
            status = "running" if value.poll() is None else f"status {value.returncode}"
            return f"<Popen pid {value.pid} {status}: {_cut(str(value.args), 60)}>"
        if kind.__module__.startswith("pathlib"):
            return _cut(f"Path {value}")
        if issubclass(kind, io.IOBase) and kind.__module__ == "_io":
            return f"open {kind.__name__} {getattr(value, 'name', '')}"
        if _is_array(kind):
            return f"{kind.__name__} of shape {tuple(value.shape)}"
    return kind.__name__


def _signature(function: types.FunctionType) -> str:
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parts: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        default = f"={_cut(repr(parameter.default), 42)}" if _is_scalar(parameter.default) else "=..."
        star = next((text for kind, text in stars.items() if kind is parameter.kind), "")
        parts.append(star + parameter.name + ("" if parameter.default is parameter.empty else default))
    return f"({', '.join(parts)})"
