"""Compiling cells, and keeping the source of those that a traceback may still quote."""

import linecache
import weakref
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler

from .protocol import cell_filename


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
