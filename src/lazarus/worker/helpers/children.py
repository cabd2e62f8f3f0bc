"""Starting a shell, reading its output, and ending it."""

import codecs
import contextlib
import math
import os
import shlex
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import host, programs
from ..environment import BASH, for_commands, keep_copying
from ..programs import AwakeClock
from ..protocol import readable
from .textfiles import LOGS_VARIABLE

KEPT = 32 << 20
"""The most bytes of a command's output that `.text` has."""
_LONGEST_ARGUMENT = 100_000


class Child:
    """A shell in a process group of its own, so that it can be ended whole, and its `kill 0` spares us."""

    def __init__(
        self,
        command: str,
        output: int,
        cwd: Path | None,
        timeout: float | None = None,
        input: str | bytes | None = None,
    ) -> None:
        """If `output` is a terminal, the shell reads from it too. This closes our copy of `output`."""
        self.timed_out = False
        self._timeout = math.inf if timeout is None else timeout
        self._clock = AwakeClock()
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, output)
            options: Any = {"process_group": 0}
            environment = for_commands(os.environ, host.root, cwd, command)
            environment[LOGS_VARIABLE] = str(host.session / "jobs")
            stdin = programs.DEVNULL
            if os.isatty(output):
                stdin, options, environment["TERM"] = output, {"start_new_session": True}, "dumb"
            elif input is not None:  # A file, as a pipe could fill while the command waits for us to read.
                stdin = stack.enter_context(tempfile.TemporaryFile())
                stdin.write(input.encode(errors="surrogateescape") if isinstance(input, str) else input)
                stdin.seek(0)
            self.process = programs.start(
                [BASH, "-c", _short_enough(command)],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=environment,
                **options,
            )

    def follow(self, output: "OutputReader", leave: Callable[[], bool] = lambda: False) -> int | None:
        """Read the output until the shell exits, and return its status. Return None if `leave` says so.

        This does not wait for the pipe to close, because something that the shell started may hold it.
        """
        pause = 0.00005
        while (status := self.process.poll()) is None:
            self._clock.tick()
            if self._clock.seconds > self._timeout:
                self.timed_out = True
                self.end()
            elif leave():
                return None
            elif output.open:
                output.read(0.02)
            else:
                time.sleep(pause := min(pause * 2, 0.02))
        for _ in range(16):  # Read one pipeful at most, since a leftover child could write for ever.
            if not output.read(0):
                break
        return status

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            programs.signal_group(self.process.pid, number)
            with contextlib.suppress(programs.TimeoutExpired):
                self.process.wait(0.5)


class OutputReader:
    """Reads a command's pipe or terminal, passes the text to `write`, and keeps the start and the end."""

    def __init__(self, source: int, write: Callable[[str], object], *, echo: bool = True) -> None:
        self.copy: Callable[[bytes], None] | None = None
        """If set, this gets all the output, however long it is."""
        self.open = True
        self.write: Callable[[str], object] = write
        self._source = source
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def read(self, timeout: float) -> bool:
        if not self.open or not readable(self._source, timeout):
            return False
        try:
            chunk = os.read(self._source, 1 << 16)
        except OSError:  # This is how a terminal ends.
            chunk = b""
        self.open = bool(chunk)
        self._total += len(chunk)
        if self.copy:
            self.copy(chunk)
        (self._head if len(self._head) < KEPT // 2 else self._tail).extend(chunk)
        del self._tail[: -KEPT // 2]
        if self._echo:
            self.write(self._decoder.decode(chunk, final=not chunk))
        return self.open

    def write_note(self, line: str) -> None:
        mid_line = self._echo and bytes((self._tail or self._head)[-1:]) not in (b"", b"\n")
        self.write(f"\n{line}\n" if mid_line else f"{line}\n")

    def text(self) -> str:
        missing = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {missing} bytes left out ...]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def close(self, log: int) -> None:
        """What is written from now on goes to `log`, as late output."""
        if self.open:
            keep_copying(self._source, log)
        os.close(self._source)


def outlast_cell_timeout(timeout: float | None, *, is_last: bool = False) -> contextlib.ExitStack:
    """Stop the cell's clock during a wait whose own `timeout` is longer, or that ends the cell.

    Shorter waits count, or a loop of them would never time out.
    """
    stack = contextlib.ExitStack()
    if timeout is not None and (is_last or timeout >= host.cell_timeout) and host.channel is not None:
        wait = {"job": host.job, "key": threading.get_ident()}
        host.call("pause_timeout", **wait, seconds=timeout)
        stack.callback(host.call, "pause_timeout", **wait, seconds=None)
    return stack


def _short_enough(command: str) -> str:
    if len(os.fsencode(command)) <= _LONGEST_ARGUMENT:
        return command
    with tempfile.NamedTemporaryFile("wb", suffix=".sh", delete=False) as script:
        script.write(f"rm {shlex.quote(script.name)}; ".encode() + os.fsencode(command))
    return f". {shlex.quote(script.name)}"
