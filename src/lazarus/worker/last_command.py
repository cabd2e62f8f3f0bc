"""Lets a command that is a cell's last statement go on as the cell's job, while the interpreter is free.

Nothing in the cell needs the result of such a command, so the cell can end without it.
"""

import ast
import builtins
import threading
from collections.abc import Callable
from typing import Any

from .protocol import Channel

_MARKER = "__last_statement__"
_this_thread = threading.local()


class LastCommand:
    """IPython passes each syntax tree to `visit` before it runs."""

    def __init__(self, control: Channel) -> None:
        self.released_pid: int | None = None
        """The process that goes on as the cell's job, if one does."""
        self._control = control
        self._cell_is_next = False
        setattr(builtins, _MARKER, self._mark)

    def begin_cell(self) -> None:
        self._cell_is_next, self.released_pid = True, None

    def visit(self, tree: ast.Module) -> ast.Module:
        """Turn a last `sh(...)` into `__last_statement__(sh)(...)`, and likewise `!command` and `%%bash`."""
        if self._cell_is_next:  # Later trees are the snippets of magics such as `%time`.
            self._cell_is_next = False
            if call := _last_call(tree):
                call.func = ast.Call(ast.Name(_MARKER, ast.Load()), [call.func], [])
            else:
                self._control.send({"type": "keeps_interpreter"})
        return tree

    def should_release(self) -> bool:
        """Whether the host has stopped waiting for the cell."""
        return "release" in (self._control.receive(0) or {})

    def _mark(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not str(getattr(function, "__module__", "")).startswith((f"{__package__}.", "IPython.")):
            return function  # A cell has defined its own `sh`.

        def marked(*arguments: Any, **keywords: Any) -> Any:
            _this_thread.last = self
            try:
                return function(*arguments, **keywords)
            finally:
                _this_thread.last = None

        return marked


def running() -> LastCommand | None:
    """For a command that is starting: None, unless it is its cell's last statement."""
    return getattr(_this_thread, "last", None)


def _last_call(tree: ast.Module) -> ast.Call | None:
    match tree.body[-1:]:
        case [ast.Expr(ast.Call() as call)]:
            name = ast.unparse(call.func)
            if name == "get_ipython().run_cell_magic" and call.args:
                return call if ast.unparse(call.args[0]) in ("'bash'", "'sh'") else None
            return call if name in ("sh", "get_ipython().system") else None
        case _:
            return None
