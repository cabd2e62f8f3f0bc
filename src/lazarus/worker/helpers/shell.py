"""`sh`: shell commands without the traps of `subprocess` and `os.system`.

A long command would hold the interpreter. But if it is its cell's last statement, nothing in the cell needs
its result. So such a command goes on as the cell's job, and the cell ends without it.
"""

import ast
import builtins
import contextlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import environment, host, report, streams
from ..environment import TIMED_OUT, describe_exit
from ..protocol import Channel, is_cell_filename
from .children import Child, OutputReader, outlast_cell_timeout
from .handles import COLOUR, Process
from .textfiles import LOGS_VARIABLE

_PROGRESS = re.compile(r"(\S+ )?[.sxXFE]+ *\[ *\d+%\]|[sxXFE*]*\.[.sxXFE*]{3,}")
"""A line of dots from a test runner, with a letter for each test that did not pass."""
_FEW_LEFT_OUT = 10
_HELD_BYTES = 1 << 20
_ONLY_CHANGES_THE_SHELL = re.compile(r"\s*(cd|export|source)\s[^;&|\n]*")
_MARKER = "__last_statement__"
_this_thread = threading.local()
"""Its `last` is set only while a cell's last statement runs."""


class Result:
    """A finished command: its exit `status`, and all its output as `text`. True if it passed."""

    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = text

    # Models know these names from `subprocess`.
    returncode = property(lambda self: self.status)
    stdout = property(lambda self: self.text)
    stderr = ""

    def __bool__(self) -> bool:
        return self.status == 0

    def __repr__(self) -> str:
        return f"<status {self.status}, {len(self.text)} characters in .text>"


def sh(
    command: str,
    timeout: float | None = None,
    background: bool = False,
    *,
    quiet: bool = False,
    cwd: str | Path | None = None,
    tail: int | None = None,
    input: str | bytes | None = None,
    tty: bool = False,
) -> Result | Process:
    """Run `command` in bash, print its output as it comes, and return its `.status` and `.text`.

    A status other than 0 is printed, not raised. `quiet=True` prints only that, and `tail=N` also the last N
    lines. `input` is the command's stdin, which is otherwise empty. After `timeout` seconds the command is
    ended, with status 124. The project's virtual environment is first on PATH. Each call is a new shell, so
    `cd` and `export` do not last: use `cwd=`, `os.chdir` and `os.environ`.

    `background=True` returns at once, with a handle: `.status` (None while it runs), `.text`, `.log`, `.job`,
    `.pid`, `.wait(timeout, until=REGEX)`, `.kill()`. Its output goes to the log only.

    `tty=True` gives a debugger or a prompt a terminal, and returns the handle once the command is quiet.
    `.send(line)` types a line and prints the answer.
    """
    if not isinstance(command, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError("sh() takes the command as one string; shlex.join() makes one from a list")
    if tail is not None and not (isinstance(tail, int) and tail >= 0):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise ValueError("tail= is a number of lines, 0 or more")
    streams.print_held_lines()
    timeout = None if timeout is None else float(timeout)
    folder = None if cwd is None else Path(cwd).expanduser().absolute()
    if hint := environment.hint_at_other_venv(host.root, folder, command):
        print(hint)
    if not (background or tty):
        return _Foreground(command, timeout, tail, quiet=quiet).run(folder, input)
    process = Process(command, timeout, folder, input, tty=tty, quiet=quiet)
    if not background:
        process.wait_until_quiet()
    return process


class _Foreground:
    """A command that its cell waits for, unless the host releases it to go on as the cell's job."""

    def __init__(self, command: str, timeout: float | None, tail: int | None, *, quiet: bool) -> None:
        self._command = command
        self._timeout = timeout
        self._tail = tail
        self._quiet = quiet

    def run(self, cwd: Path | None, input: str | bytes | None) -> Result:
        last: LastCommand | None = getattr(_this_thread, "last", None)
        with outlast_cell_timeout(self._timeout, is_last=last is not None) as cleanup:
            source, sink = os.pipe()
            output = OutputReader(source, sys.stdout.write, echo=not self._quiet and self._tail is None)
            log = os.dup(streams.job_pipe())
            cleanup.callback(os.close, log)
            cleanup.callback(output.close, log)
            if self._tail is not None:  # An interrupted command shows its last lines too.
                cleanup.callback(_Tail(output, self._tail).write)
            child = Child(self._command, sink, cwd, self._timeout, input)
            status = child.follow(output, last.should_release) if last else child.follow(output)
            if status is None:
                assert last is not None
                output.write = lambda text: streams.write_all(log, text.encode())
                rest = host.job, self._command, child, output, cleanup.pop_all()
                threading.Thread(target=_finish_as_job, args=rest, daemon=True).start()
                last.released_pid = child.process.pid
                return Result(0, "")  # Nothing can receive this.
        environment.activate(host.root)  # The command may have made the project's environment.
        result = Result(TIMED_OUT if child.timed_out else status, output.text())
        if note := self._note(result, timed_out=child.timed_out):
            output.write_note(f"[{note}]")
        report.add_command(self._command, result.status, timed_out=child.timed_out)
        return result

    def _note(self, result: Result, *, timed_out: bool) -> str:
        if result:
            is_useless = _ONLY_CHANGES_THE_SHELL.fullmatch(self._command)
            return "this does not outlast the command: use os.chdir() or os.environ" if is_useless else ""
        ending = f"timed out after {self._timeout:g} s" if timed_out else describe_exit(result.status)
        # With no output above it, a bare status would read as the failure of the cell.
        if self._quiet or (not result.text and _is_in_a_cells_function()):
            return f"{ending}: {' '.join(self._command[:200].split())[:80]}"
        return ending


class _Tail:
    """Prints the last lines of a command's output, and keeps all of it in a log."""

    def __init__(self, output: OutputReader, count: int) -> None:
        self._output = output
        self._count = count
        self._line_ends = 0
        self._held = bytearray()
        """Output that is not in the log yet. Most commands print little, and need no log."""
        self._log: int | None = None
        self._log_name = ""
        output.copy = self._keep

    def write(self) -> None:
        text = self._output.text()
        lines = text.removesuffix("\n").split("\n") if text else []
        total = self._line_ends + (text[-1:] not in ("", "\n"))
        shown: list[str] = []
        progress = 0
        for line in reversed(lines):
            if _PROGRESS.fullmatch(COLOUR.sub("", line).strip()):
                progress += 1
            elif len(shown) < self._count:
                shown.append(line)
        if total > len(shown) or self._log is not None:
            self._flush()
        if self._log is not None:
            os.close(self._log)
            host.call("drain_logs")
        if left_out := total - len(shown) - progress:
            place = f" in {self._log_name}" if left_out > _FEW_LEFT_OUT and self._log_name else ""
            self._output.write(f"[{left_out} more {'line' if left_out == 1 else 'lines'}{place}]\n")
        self._output.write("".join(f"{line}\n" for line in reversed(shown)))

    def _keep(self, chunk: bytes) -> None:
        self._line_ends += chunk.count(b"\n")
        self._held += chunk
        if len(self._held) > _HELD_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._log is None and host.channel is not None:
            answer = host.call("open_log")
            self._log, self._log_name = answer["fd"], f"${LOGS_VARIABLE}/{Path(answer['result']).name}"
        if self._log is not None:
            try:
                streams.write_all(self._log, bytes(self._held))
            except BrokenPipeError:
                self._log_name = self._log_name.partition(",")[0] + ", which is cut at its size limit"
        self._held.clear()


def _finish_as_job(
    job: int, command: str, child: Child, output: OutputReader, cleanup: contextlib.ExitStack
) -> None:
    try:
        with cleanup:
            child.follow(output)
    finally:
        status = child.process.wait()
        host.call("end_job", job=job, command=command[:200], status=status, timed_out=child.timed_out)


def _is_in_a_cells_function() -> bool:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))  # pyright: ignore[reportPrivateUsage]
    return any(is_cell_filename(code.co_filename) and code.co_name != "<module>" for code in codes)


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
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if package not in (__name__.partition(".")[0], "IPython"):
            return function  # A cell has defined its own `sh`.

        def marked(*arguments: Any, **keywords: Any) -> Any:
            _this_thread.last = self
            try:
                return function(*arguments, **keywords)
            finally:
                _this_thread.last = None

        return marked


def _last_call(tree: ast.Module) -> ast.Call | None:
    match tree.body[-1:]:
        case [ast.Expr(ast.Call() as call)]:
            name = ast.unparse(call.func)
            if name == "get_ipython().run_cell_magic" and call.args:
                return call if ast.unparse(call.args[0]) in ("'bash'", "'sh'") else None
            return call if name in ("sh", "get_ipython().system") else None
        case _:
            return None
