"""How a cell's error is shown to the model.

Every line of a traceback costs tokens, so the frames of IPython and of the helpers are left out, and common
mistakes get a hint. A traceback quotes the source of earlier cells, so `Compiler` keeps the source of each
cell for as long as any of its code is in use.
"""

import builtins
import itertools
import linecache
import os
import re
import traceback
import weakref
from types import CodeType
from typing import Any

import IPython
from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError

from . import imports, streams
from .helpers.mismatches import similar_name
from .protocol import cell_filename, is_cell_filename

_HIDDEN_IN_TRACEBACKS = tuple(os.path.dirname(file) + os.sep for file in (__file__, IPython.__file__))
_HELPERS = os.path.join(os.path.dirname(__file__), "helpers", "")
_OUR_MODULE = re.compile(rf"^{__package__}\.(\w+\.)+", re.MULTILINE)


def show_error(error: BaseException) -> None:
    streams.restore()
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        # What a helper called in turn, such as `subprocess`, is of no use to the model either.
        frames = itertools.takewhile(lambda frame: not frame.filename.startswith(_HELPERS), link.stack)
        link.stack[:] = [frame for frame in frames if not frame.filename.startswith(_HIDDEN_IN_TRACEBACKS)]
        link = link.__cause__ or link.__context__
    if isinstance(error, SyntaxError) and len(report.text or "") > 400:  # It may quote the whole cell.
        report.text, report.offset = report.text[:200].partition("\n")[0] + " ...", 0
    lines = report.format_exception_only() if isinstance(error, UsageError) else report.format()
    print(_OUR_MODULE.sub("", "".join(lines)), end="")
    if isinstance(error, ModuleNotFoundError):
        print(imports.missing_module_hint())
    elif isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        if twin := similar_name(error.filename):
            print(f"[{twin}]")
    elif isinstance(error, EOFError):
        print("[nobody can type here: input is always at its end]")
    elif isinstance(error, TypeError | AttributeError | UnboundLocalError):
        _hint_at_hidden_helper(error)


def _hint_at_hidden_helper(error: Exception) -> None:
    """A loop such as `for score in scores` leaves a variable that hides the helper of that name."""
    steps = list(traceback.walk_tb(error.__traceback__))
    in_cells = [(frame, line) for frame, line in steps if is_cell_filename(frame.f_code.co_filename)]
    if not in_cells:
        return
    frame, line = in_cells[-1]
    called = re.findall(r"(?<![\w.])(\w+)[(.]", linecache.getline(frame.f_code.co_filename, line))
    for name in filter(_is_helper, dict.fromkeys(called)):
        if name in frame.f_code.co_varnames:
            print(f"[In this function, a variable hides the helper {name}. Rename the variable]")
        elif name in frame.f_globals:
            print(f"[A variable of yours hides the helper {name}. `del {name}` brings the helper back]")


def _is_helper(name: str) -> bool:
    return str(getattr(getattr(builtins, name, None), "__module__", "")).startswith(f"{__package__}.")


class Compiler(CachingCompiler):
    def __init__(self) -> None:
        super().__init__()
        self._cell = self._next_name = ""
        self._compiled: list[weakref.ref[CodeType]] = []

    def begin(self, number: int) -> None:
        self._cell = self._next_name = cell_filename(number)
        self._compiled.clear()

    def end(self) -> None:
        """Forget the cell's source, unless some of its code lives on, as a function's does."""
        self._filename_map.clear()  # pyright: ignore[reportUnknownMemberType]
        if not any(code() for code in self._compiled):
            linecache.cache.pop(self._cell, None)

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        # Magics compile snippets of their own, which must not replace the cell's source in tracebacks.
        name, self._next_name = self._next_name, ""
        return name or cell_filename(hash(transformed_code))

    def __call__(self, *arguments: Any, **options: Any) -> CodeType:
        self._watch(code := super().__call__(*arguments, **options))
        return code

    def _watch(self, code: CodeType) -> None:
        self._compiled.append(weakref.ref(code))
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._watch(constant)
