"""`run_rest`: the statements that a failed cell did not reach."""

import ast
import linecache
from collections.abc import Callable
from typing import Any, NamedTuple

_WORTH_MENTIONING = 200
"""Characters. Less than this is as cheap to send again."""
_ATTEMPTS = 3


class Statement(NamedTuple):
    node: ast.stmt
    filename: str
    source: Any
    """The cell's entry in `linecache`, for tracebacks."""


class Rest:
    def __init__(self, execute: Callable[[ast.stmt, str, bool], None]) -> None:
        self._execute = execute
        self._statements: list[Statement] = []
        self._cells_since = 0

    def begin_cell(self) -> None:
        self._cells_since += 1

    def forget(self) -> None:
        self._statements = []

    def keep(self, filename: str, nodes: list[ast.stmt]) -> None:
        """The first of `nodes` has failed, or there are none because the cell did not parse."""
        left: list[Statement] = []
        was_promised = self._cells_since <= _ATTEMPTS and _is_much(self._statements)
        for node in nodes:
            if "run_rest" in {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}:
                left += self._statements  # What it would have run, or has not run yet.
            elif node is not nodes[0]:
                left.append(Statement(node, filename, linecache.cache.get(filename)))
        # A failed attempt to mend the statement must not cost the rest, but an old rest is not wanted.
        is_displaced = bool(left) and was_promised and self._statements[0] not in left
        if is_displaced and not _is_much(left):
            self._statements += left
            print("[run_rest() runs what was left of the earlier cell, and then the rest of this one]")
        elif left or self._cells_since > _ATTEMPTS:
            self._statements, self._cells_since = left, 0
            if is_displaced:
                print("[What was left of the earlier cell is dropped]")
        if _is_much(left):
            print(
                f"[The statements from line {left[0].node.lineno} on did not run. Don't send them again:"
                " redo the one that failed, then call run_rest()]"
            )

    def run_rest(self) -> None:
        """Run the top-level statements after the one at which the last failed cell stopped."""
        if not self._statements:
            raise RuntimeError("no failed cell has statements left to run")
        while self._statements:
            node, filename, source = self._statements.pop(0)
            if source:
                linecache.cache[filename] = source
            self._execute(node, filename, not self._statements)


def _is_much(statements: list[Statement]) -> bool:
    return sum(len(ast.unparse(statement.node)) for statement in statements) >= _WORTH_MENTIONING
