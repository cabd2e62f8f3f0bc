"""Short descriptions of what the namespace holds. No value's own code is run: it could hang or be huge."""

import contextlib
import inspect
import io
import os
import subprocess
import types
from collections import Counter, defaultdict, deque
from typing import Any, cast

from ..helpers.shell import Process, Result

_MOST = 80
_SIZED: Any = (str, bytes, bytearray, list, tuple, set, frozenset, dict, deque, Counter, defaultdict)
_ARRAY_LIBRARIES = ("numpy", "pandas", "polars", "torch")


def inventory(variables: dict[str, object], unrevived: list[str]) -> str:
    """The newest names come last, and are the ones kept if there are too many."""
    modules = [name for name, value in variables.items() if type(value) is types.ModuleType]
    names = [name for name in variables if name not in modules]
    lines = [f"{name}: {describe(variables[name])}" for name in names[-_MOST:]]
    if len(names) > _MOST:
        lines.insert(0, f"({len(names) - _MOST} earlier names: see dir())")
    if modules:
        lines.insert(0, f"modules: {', '.join(modules[-_MOST:])}")
    waiting = [f"saved earlier, for revive(): {', '.join(unrevived[:_MOST])}"] if unrevived else []
    return "\n".join([f"directory: {os.getcwd()}", *(lines or ["no variables"]), *waiting])


def describe(value: Any) -> str:
    kind = cast("type[object]", type(value))
    with contextlib.suppress(Exception):
        if kind in (bool, int, float, type(None), Result, Process) or (kind is str and len(value) <= 40):
            return repr(value)[:200]
        if kind in _SIZED:
            return f"{kind.__name__} of {len(value)}"
        if kind is types.FunctionType:
            summary = (value.__doc__ or "").strip().partition("\n")[0]
            return (f"function{_signature(value)}" + (f"  # {summary}" if summary else ""))[:200]
        if issubclass(kind, type):
            return "class"
        if kind is subprocess.Popen:
            status = "running" if value.poll() is None else f"status {value.returncode}"
            return f"<Popen pid {value.pid} {status}: {str(value.args)[:60]}>"
        if kind.__module__.startswith("pathlib"):
            return f"Path {value}"[:200]
        if issubclass(kind, io.IOBase) and kind.__module__ == "_io":
            return f"open {kind.__name__} {getattr(value, 'name', '')}"
        if kind.__module__.partition(".")[0] in _ARRAY_LIBRARIES:
            return f"{kind.__name__} of shape {tuple(value.shape)}"
    return kind.__name__


def _signature(function: types.FunctionType) -> str:
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parts: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        simple = type(parameter.default) in (bool, int, float, str, type(None))
        default = f"={parameter.default!r:.20}" if simple else "=..."
        star = next((text for kind, text in stars.items() if kind is parameter.kind), "")
        parts.append(star + parameter.name + ("" if parameter.default is parameter.empty else default))
    return f"({', '.join(parts)})"
