"""Runs cells in IPython, with the interactive conveniences that would mislead a model turned off.

A cell's statements run one by one. If one fails, `run_rest()` can run those after it, so that the model need
not send them again.
"""
# Much of IPython has no type information.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false, reportIncompatibleMethodOverride=false

import ast
import builtins
import contextlib
import linecache
import os
import re
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import HelpEnd, leading_empty_lines
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from . import host, imports, notebooks, rewriting
from .environment import project_venv
from .helpers.goal import Score
from .helpers.handles import Answer
from .helpers.shell import Result, sh
from .tracebacks import Compiler, show_error

if TYPE_CHECKING:
    import asyncio

_LITERAL_DOCUMENT = re.compile(r"""(?ms)<<-?[ \t]*["'\\](\w+)[^\n]*\n(.*?)^\t*\1$""")
_WORTH_MENTIONING = 200
"""Characters. Less than this is as cheap to send again."""
_ATTEMPTS = 3


class _Display(DisplayHook):
    """Shows a cell's last value, and keeps no reference to it."""

    def __call__(self, result: object = None) -> None:
        # A command's output and a score have been shown already.
        if result is not None and type(result) not in (Result, Answer, Score) and not self.quiet():
            print(cast(Any, self.shell).display_formatter.format(result)[0].get("text/plain", ""))

    def quiet(self) -> bool:
        return cast(Any, self.shell).source.rstrip().endswith(";")


class _HelpEnd(HelpEnd):
    """`name?` asks for help, but in `!ls file?` the mark is the shell's."""

    @classmethod
    def find(cls, tokens_by_line: Any) -> Any:
        return super().find([line for line in tokens_by_line if not any(t.string == "!" for t in line)])


class Cells(InteractiveShell):
    source = ""
    rest: "Rest"

    @classmethod
    def create(cls) -> "Cells":
        config = Config({"HistoryManager": {"enabled": False}})
        shell = cls.instance(
            config=config,
            # Never the user's ~/.ipython: it holds their history, and may be read-only.
            ipython_dir=str(host.session / "snapshots" / "ipython"),
            displayhook_class=_Display,
            compiler_class=Compiler,
            colors="nocolor",
            automagic=False,
            cache_size=0,
        )
        # The rest of the clean-up strips prompts and indentation, even inside strings.
        shell.input_transformer_manager.cleanup_transforms = [leading_empty_lines]
        steps: Any = shell.input_transformer_manager.token_transformers
        steps[steps.index(HelpEnd)] = _HelpEnd
        shell.display_page = True
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        magics: Any = shell.magics_manager
        for name in ("bash", "sh"):
            magics.register_function(_run_script, "cell", name)
        magics.register_function(imports.pip, "line", "pip")
        for name in ("uv", "conda", "mamba", "micromamba"):
            magics.register_function(_refuse_install, "line", name)
        magics.register_function(notebooks.matplotlib_magic, "line", "matplotlib")
        notebooks.install()
        shell.rest = Rest(shell.execute)
        builtins.__dict__["run_rest"] = shell.rest.run_rest
        return shell

    @property
    def namespace(self) -> dict[str, Any]:
        return vars(sys.modules["__main__"])

    def run(self, code: str, number: int) -> bool:
        """Run a cell, and say whether it succeeded."""
        self.source = code
        compiler = cast(Compiler, self.compile)
        compiler.begin(number)
        self.rest.begin_cell()
        python = self.transform_cell(code)
        # Not `run_cell`, which keeps a copy of all output in memory.
        cell = self.run_cell_async(code, store_history=False, transformed_cell=python)
        awaits = ("await" in code or "async" in code) and self.should_run_async(code, transformed_cell=python)
        result = _run_on_loop(cell) if awaits else _run_without_loop(cell)
        if result and result.error_before_exec:
            self.rest.keep("", [])
        self.last_execution_result = None
        compiler.end()
        return bool(result and result.success)

    def transform_cell(self, raw_cell: str) -> str:
        if rewriting.is_python(raw_cell):
            return raw_cell  # What is valid Python stays exactly as it is.
        return rewriting.rewrite(raw_cell, self.input_transformer_manager.transform_cell)

    async def run_ast_nodes(
        self, nodelist: list[ast.stmt], cell_name: str, interactivity: str = "last_expr", **options: Any
    ) -> bool:
        """Run the statements one by one, to know which are left if one fails. True means that one did."""
        for index, node in enumerate(nodelist):
            mode = interactivity if node is nodelist[-1] else "none"
            if await super().run_ast_nodes([node], cell_name, mode, **options):
                self.rest.keep(cell_name, nodelist[index:])
                return True
        return False

    def execute(self, node: ast.stmt, filename: str, is_last: bool) -> None:
        """Run one statement from within a cell, and let its error through."""
        match node:  # A command that was the last of its own cell is not the last of this one.
            case ast.Expr(ast.Call(ast.Call(ast.Name("__last_statement__"), [function])) as call):
                call.func = function
            case _:
                pass
        shows = is_last and isinstance(node, ast.Expr)
        tree = ast.Interactive([node]) if shows else ast.Module([node], [])
        compiler = cast(Compiler, self.compile)
        with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            code = compiler(tree, filename, "single" if shows else "exec")
        awaiting = eval(code, self.namespace)  # A statement that awaits gives a coroutine.
        if awaiting is not None and not _run_on_loop(_finished(awaiting)):
            raise KeyboardInterrupt

    def system(self, cmd: str) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._check_command(cmd)
        return sh(cmd)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        self._check_command(cmd)
        text = sh(cmd, quiet=True).text
        return SList(text.splitlines()) if split else text

    def _check_command(self, command: str) -> None:
        rewriting.require_whole_documents(command)
        # Plain IPython expands `$name` from Python. We don't, so `rm -r $name/*` would be `rm -r /*`.
        command = _LITERAL_DOCUMENT.sub(lambda document: document[0].replace(document[2], ""), command)
        for name, slash in re.findall(r"\$\{?([A-Za-z_]\w*)\}?[\"']?(/?)", command):
            set_by_the_shell = name in os.environ or re.search(rf"(?<![\w${{]){name}\b", command)
            if name in self.namespace and not set_by_the_shell:
                advice = f"${name} is not the Python variable, and is empty in the shell. Use sh(f'...')"
                if slash:
                    raise UsageError(advice)
                print(f"[{advice}]")
        for name in dict.fromkeys(re.findall(r"(?<![$\w{])\{([A-Za-z_]\w*)\}", command)):
            if name in self.namespace:
                print(f"[{{{name}}} is not the Python variable, and stays as it is written. Use sh(f'...')]")

    def showtraceback(self, *_: object, **__: object) -> None:
        if (error := sys.exc_info()[1]) is not None:
            show_error(error)
            if hint := rewriting.hint(self.source, error):
                print(hint)

    showsyntaxerror = showindentationerror = showtraceback  # pyright: ignore[reportAssignmentType]

    def init_display_formatter(self) -> None:
        self.display_formatter = notebooks.Formatter(parent=self, active_types=["text/plain"])

    def init_completer(self) -> None:
        """Nobody presses Tab here, and loading this is a tenth of the worker's start."""

    def init_prefilter(self) -> None:
        """The prefilter guesses whether a line is a magic or a call, and we never use it."""

    def init_virtualenv(self) -> None:
        """IPython would mix an activated environment's packages into ours."""


def _run_script(_: str, cell: str) -> Any:
    return sh(cell)


def _refuse_install(_: str) -> None:
    venv = project_venv(host.root)
    place = f"the project's environment, {venv}" if venv else "an environment of the project's"
    raise UsageError(f"Use %pip install for cells, or sh() to install into {place}.")


_loop: "asyncio.AbstractEventLoop | None" = None


def _run_on_loop(cell: Coroutine[Any, Any, Any]) -> Any:
    """One loop serves every cell, so that tasks and connections last from one to the next."""
    import asyncio  # With the TLS library that it loads, it is a fifth of an idle worker.

    global _loop
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)
    earlier = asyncio.all_tasks(_loop)
    try:
        return _loop.run_until_complete(cell)
    except KeyboardInterrupt:
        # Otherwise the cell would go on from where it stopped, as soon as a later one awaits.
        while tasks := asyncio.all_tasks(_loop) - earlier:
            for task in tasks:
                task.cancel()
            with contextlib.suppress(KeyboardInterrupt):
                _loop.run_until_complete(asyncio.wait(tasks))
        return None


async def _finished(statement: Coroutine[Any, Any, Any]) -> bool:
    await statement
    return True


def _run_without_loop(cell: Coroutine[Any, Any, Any]) -> Any:
    """With no loop running, the cell is free to call `asyncio.run`."""
    try:
        cell.send(None)
    except StopIteration as finished:
        return finished.value
    raise RuntimeError("the cell awaited without a loop")


class Statement(NamedTuple):
    node: ast.stmt
    filename: str
    source: Any
    """The cell's entry in `linecache`, for tracebacks."""


class Rest:
    """The statements that a failed cell did not reach."""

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
