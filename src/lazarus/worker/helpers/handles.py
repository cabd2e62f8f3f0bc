"""The handle of a command that runs in the background. The host knows the command as a job."""

import contextlib
import fcntl
import math
import os
import re
import signal
import struct
import termios
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from .. import host, streams
from ..environment import TIMED_OUT, describe_exit
from ..programs import AwakeClock
from .children import KEPT, Child, OutputReader, outlast_cell_timeout

_TICK = 0.03
_SEARCHED_AGAIN = 1 << 16
"""A match may begin this many bytes before the newest output."""
_LONGEST_LINE = 4095
_ENTER = b"\r"
"""What a keyboard sends. A terminal turns it into a line feed, unless the program reads raw keys."""
_ROWS, _COLUMNS = 50, 200
COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r(?=\n)")


class Answer(str):
    """What a command answered. It has been printed, so a cell does not show it again."""


class Process:
    """A command in the background: `job`, `pid`, `log` (a path), `status` (None while it runs) and `text`."""

    def __init__(
        self,
        command: str,
        timeout: float | None,
        cwd: Path | None,
        input: str | bytes | None,
        *,
        tty: bool,
        quiet: bool,
    ) -> None:
        answer = host.call("open_job")
        self.job: int = answer["result"]["job"]
        self.log = Path(answer["result"]["log"])
        self.command = command
        self._status: int | None = None
        self._ended = threading.Event()
        self._end_is_known = False
        self._echo = tty and not quiet
        self._sent_at = self._shown = 0
        self._terminal, output = _open_terminal() if tty else (None, os.dup(answer["fd"]))
        with contextlib.ExitStack() as files:
            files.callback(os.close, answer["fd"])
            if self._terminal is not None:
                files.callback(os.close, self._terminal)
            self._child = Child(command, output, cwd, input=input)
            self.pid = self._child.process.pid
            host.call("start_job", job=self.job, command=command[:1000], pid=self.pid, timeout=timeout)
            threading.Thread(target=self._watch, args=(answer["fd"], files.pop_all()), daemon=True).start()
        if tty and input:
            self._type(_keys(input))

    @property
    def status(self) -> int | None:
        if self._status is not None and not self._end_is_known and host.channel is not None:
            self._end_is_known = True
            host.call("mark_read", job=self.job)  # Otherwise the model would be told of the end again.
        return self._status

    @property
    def text(self) -> str:
        """The output so far: its last 32 MiB, if there is more."""
        return self._read(0, self._size())

    returncode, stdout = status, text

    def wait(
        self, timeout: float | None = None, until: str | re.Pattern[str] | None = None
    ) -> int | re.Match[str] | None:
        """Wait for the end, `timeout` seconds at most, and return `status`.

        With `until`, wait for that regular expression in the output (since the last `send`), and return the
        match. If it does not come, print why and return None.
        """
        pattern = re.compile(until, re.MULTILINE) if isinstance(until, str) else until
        searched, match = -1, None
        with outlast_cell_timeout(timeout):
            for _ in self._ticks(math.inf if timeout is None else timeout):
                if pattern and (size := self._size()) > searched:
                    new = self._read(max(self._sent_at, searched - _SEARCHED_AGAIN), size)
                    searched = size
                    if match := pattern.search(COLOUR.sub("", new)):
                        break
        if self._echo:
            self._show_new_output()
        if pattern and not match:
            self._explain_miss(pattern, timeout)
        return match if pattern else self.status

    def send(self, text: str | bytes = "") -> Answer:
        r"""Type a line, wait until the command is quiet, and print and return its answer.

        A control character, such as "\x03" for Ctrl-C or "\x04" for the end of input, is sent with no Enter.
        """
        if self._terminal is None:
            raise ValueError("this command has no input: start it with sh(..., tty=True)")
        if self.status is not None:
            raise ValueError(f"the command has ended ({describe_exit(self.status)})")
        self._sent_at = self._size()
        data = _keys(text)
        self._type(data if data and data[-1] < 32 else data + _ENTER)
        return self.wait_until_quiet()

    def wait_until_quiet(self) -> Answer:
        """Wait for what looks like a prompt, or for two quiet seconds, or for ten seconds in all."""
        size, changed = self._sent_at, 0.0
        for seconds in self._ticks(10):
            if (now := self._size()) > size:
                size, changed = now, seconds
            at_prompt = size > self._sent_at and self._read(size - 1, size) != "\n"
            if seconds - changed > (0.2 if at_prompt else 2):
                break
        reply = self._show_new_output()
        if self.status:
            print(f"[{describe_exit(self.status)}]")
        return Answer(reply)

    def kill(self) -> None:
        """End the command and what it started."""
        self._child.end()
        self._echo = False
        self.wait(5)

    def _watch(self, log: int, files: contextlib.ExitStack) -> None:
        with files:
            if self._terminal is not None:
                self._child.follow(
                    OutputReader(self._terminal, lambda text: streams.write_all(log, text.encode()))
                )
            self._report_exit(self._child.process.wait())

    def _report_exit(self, status: int) -> None:
        try:
            state = host.call("end_job", job=self.job, command=self.command[:200], status=status)["result"]
            if state == "timed out":
                status = TIMED_OUT
            elif state == "cancelled" and status == 0:  # It caught the signal, which is not a success.
                status = -signal.SIGTERM.value
        finally:
            self._status = status
            self._ended.set()

    def _ticks(self, timeout: float) -> Iterator[float]:
        """Yields the seconds waited: now, often, and once more when the command ends or the time is up."""
        clock = AwakeClock()
        while not self._ended.is_set() and clock.seconds < timeout:
            yield clock.seconds
            self._ended.wait(_TICK)
            clock.tick()
        yield clock.seconds

    def _type(self, data: bytes) -> None:
        assert self._terminal is not None
        reads_lines = termios.tcgetattr(self._terminal)[3] & termios.ICANON
        if reads_lines and any(len(line) > _LONGEST_LINE for line in data.splitlines()):
            raise ValueError(f"a terminal cuts a line at {_LONGEST_LINE} bytes, so nothing was typed")
        streams.write_all(self._terminal, data)

    def _size(self) -> int:
        host.call("drain_logs")
        return self.log.stat().st_size

    def _read(self, start: int, end: int) -> str:
        start = max(start, end - KEPT)
        with self.log.open("rb") as file:
            file.seek(start)
            return file.read(end - start).decode(errors="replace")

    def _show_new_output(self) -> str:
        start, self._shown = self._shown, self._size()
        text = self._read(start, self._shown)
        if self._echo and text:
            print(text.removesuffix("\n"))
        return text

    def _explain_miss(self, pattern: re.Pattern[str], timeout: float | None) -> None:
        status = self.status
        why = f"still runs after {timeout:g} s" if status is None else f"ended ({describe_exit(status)})"
        print(f"[no match for {pattern.pattern!r}: job {self.job} {why}]")
        if not self._echo and (last_lines := self.text[-2000:].splitlines()[-20:]):
            print(*last_lines, sep="\n")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a process")

    def __repr__(self) -> str:
        state = "running" if self._status is None else f"status {self._status}"
        return f"<job {self.job}, pid {self.pid} {state}: {self.command[:60]!r}>"


def _keys(text: str | bytes) -> bytes:
    """In a string, each line end is Enter. Bytes are typed as they are."""
    return re.sub(rb"\r?\n", _ENTER, text.encode()) if isinstance(text, str) else text


def _open_terminal() -> tuple[int, int]:
    """Our end and the command's. It does not echo, so that a wait never matches what was typed."""
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[1] &= ~termios.ONLCR
    settings[3] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", _ROWS, _COLUMNS, 0, 0))
    return ours, theirs
