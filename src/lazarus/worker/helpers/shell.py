"""`sh`: shell commands without the traps of `subprocess` and `os.system`."""

import codecs
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from .. import host, report, streams
from ..environment import BASH, TIMED_OUT, describe_exit, for_commands, keep_copying
from ..protocol import readable

_KEPT = 32 << 20
_LONGEST_ARGUMENT = 100_000
_ONLY_CHANGES_THE_SHELL = re.compile(r"\s*(cd|export|source)\s[^;&|\n]*")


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


class Process:
    """A command in the background: `pid`, `log` (a path), `status` (None while it runs) and `text`."""

    def __init__(self, command: str, timeout: float | None, cwd: Path | None) -> None:
        self._timed_out = False
        answer = host.call("open_log")
        self.command = command
        self.log = Path(answer["result"])
        try:
            self._child = _start(command, answer["fd"], cwd)
        finally:
            os.close(answer["fd"])
        self.pid = self._child.pid
        threading.Thread(target=self._end_after, args=(timeout,), daemon=True).start()

    @property
    def status(self) -> int | None:
        status = self._child.poll()
        return TIMED_OUT if self._timed_out and status is not None else status

    @property
    def text(self) -> str:
        """The output so far: its last 32 MiB, if there is more."""
        host.call("drain_logs")
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - _KEPT))
            return file.read().decode(errors="replace")

    def wait(self, timeout: float | None = None) -> int | None:
        """Wait for the end, `timeout` seconds at most, and return `status`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        host.call("drain_logs")
        return self.status

    def kill(self) -> None:
        """End the command and what it started."""
        _end(self._child)

    def _end_after(self, timeout: float | None) -> None:
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self._timed_out = True
            self.kill()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a process")

    def __repr__(self) -> str:
        state = "running" if self.status is None else f"status {self.status}"
        return f"<pid {self.pid} {state}: {self.command[:60]!r}, log {self.log}>"


def sh(
    command: str,
    timeout: float | None = None,
    background: bool = False,
    *,
    quiet: bool = False,
    cwd: str | Path | None = None,
) -> Result | Process:
    """Run `command` in bash, print its output as it comes, and return its `.status` and `.text`.

    A status other than 0 is printed, not raised. `quiet=True` prints only that, for output that you want
    to filter first. After `timeout` seconds the command is ended, with status 124. There is no terminal
    and no input. The project's `.venv` is first on PATH. Each call is a new shell, so `cd` and `export`
    do not last: use `cwd=`, `os.chdir` and `os.environ`.

    `background=True` returns at once, with a handle: `.status` (None while it runs), `.text`, `.log`,
    `.pid`, `.wait(timeout)`, `.kill()`. Its output goes to the log only.
    """
    if not isinstance(command, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError("sh() takes the command as one string; shlex.join() makes one from a list")
    folder = None if cwd is None else Path(cwd).expanduser().absolute()
    if background:
        return Process(command, timeout, folder)
    source, sink = os.pipe()
    output = _Output(source, echo=not quiet)
    try:
        try:
            child = _start(command, sink, folder)
        finally:
            os.close(sink)
        status = _follow(child, output, timeout)
    finally:
        output.release()
    if status is None:
        output.print_note(f"[timed out after {timeout:g} s]")
    elif status:
        output.print_note(f"[{describe_exit(status)}]")
    elif _ONLY_CHANGES_THE_SHELL.fullmatch(command):
        output.print_note("[this does not outlast the command: use os.chdir() or os.environ]")
    result = Result(TIMED_OUT if status is None else status, output.text())
    report.add_command(command, result.status, timed_out=status is None)
    return result


def _start(command: str, output: int, cwd: Path | None) -> "subprocess.Popen[bytes]":
    if len(os.fsencode(command)) > _LONGEST_ARGUMENT:
        with tempfile.NamedTemporaryFile("wb", suffix=".sh", delete=False) as script:
            script.write(f"rm {shlex.quote(script.name)}; ".encode() + os.fsencode(command))
        command = f". {shlex.quote(script.name)}"
    # Its own process group, so that it can be ended whole and its `kill 0` spares the interpreter.
    group: Any = {"process_group": 0} if sys.version_info >= (3, 11) else {"preexec_fn": os.setpgrp}
    return subprocess.Popen[bytes](
        [BASH, "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=cwd,
        env=for_commands(os.environ, host.root, cwd),
        **group,
    )


def _follow(child: "subprocess.Popen[bytes]", output: "_Output", timeout: float | None) -> int | None:
    """Wait for the shell to exit, and not for the pipe to close: something it started may hold that."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = 0.00005
    while (status := child.poll()) is None:
        if time.monotonic() > deadline:
            _end(child)
            break
        if output.open:
            output.read(0.02)
        else:
            time.sleep(pause := min(pause * 2, 0.02))
    for _ in range(16):  # Read one pipeful at most, since a leftover child could write for ever.
        if not output.read(0):
            break
    return status


def _end(child: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError):
            os.killpg(child.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.5)


class _Output:
    """Reads a command's pipe, echoes it, and keeps the start and the end."""

    def __init__(self, source: int, *, echo: bool) -> None:
        self.open = True
        self._source = source
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def read(self, timeout: float) -> bool:
        if not self.open or not readable(self._source, timeout):
            return False
        chunk = os.read(self._source, 1 << 16)
        self.open = bool(chunk)
        self._total += len(chunk)
        (self._head if len(self._head) < _KEPT // 2 else self._tail).extend(chunk)
        del self._tail[: -_KEPT // 2]
        if self._echo:
            sys.stdout.write(self._decoder.decode(chunk, final=not chunk))
        return self.open

    def print_note(self, line: str) -> None:
        mid_line = self._echo and bytes((self._tail or self._head)[-1:]) not in (b"", b"\n")
        print(f"\n{line}" if mid_line else line)

    def text(self) -> str:
        missing = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {missing} bytes left out ...]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def release(self) -> None:
        """What is written from now on goes to this job's log, as late output."""
        if self.open:
            keep_copying(self._source, streams.job_pipe())
        os.close(self._source)
