"""Reaching the far side: from the value of `--on` to a socket that leads to the daemon there.

The user's own program makes the connection, and all that it must do is run `sh -c sh`. That survives a
program that passes its arguments on as they are, such as `docker exec`, and one that joins them for another
shell, such as `ssh`. The real script follows on stdin. It finds a Python, and runs `relay.py` with it.

The program never gets a terminal, so it cannot ask for a password. A link must be able to come back at night.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, search_path
from lazarus.data.settings import Settings
from lazarus.data.text import one_line
from lazarus.machine.remote import bundles
from lazarus.worker import programs

_COMMANDS = {
    "ssh": ("ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"),
    "docker": ("docker", "exec", "-i"),
    "podman": ("podman", "exec", "-i"),
}
LONGEST_SILENCE = 60.0
"""Seconds that the far side may take over one step of the start."""
_TICK = 0.2
_LONGEST_LINE = 1 << 16
_QUESTION = re.compile(rb"(?i)(password|passphrase|passcode|yes/no)[^\n]*[:?] *\Z")
_NO_PROMPTS = (
    "Lazarus cannot answer a prompt. Use a key or an agent, or log in first and share that connection"
    " (ControlMaster in ssh's config)."
)

# In braces, the shell reads the whole script before it runs any, and so leaves the rest of stdin alone.
# A user that a container does not know has no home folder, and gets one in /tmp.
_SCRIPT = """{{
if ! [ -w "$HOME" ]; then
  own=/tmp/lazarus-home-$(id -u); mkdir -m 700 "$own" 2>/dev/null; [ -O "$own" ] && export HOME="$own"
fi
export lazarus_cache="${{XDG_CACHE_HOME:-$HOME/.cache}}/lazarus/far"
{commands}
exit
}}
"""
_START_RELAY = """
for python in python3 python3.14 python3.13 python3.12 python3.11 "$lazarus_cache"/python-*/bin/checked; do
  if "$python" -I -S -c {is_suitable} </dev/null >/dev/null 2>&1; then
    exec "$python" -I -c {relay} {order}
  fi
done
printf '\\n%s {{"state": "no python", "system": "%s"}}\\n' {marker} "$(uname -sm)"
"""
_IS_SUITABLE = "import sys, venv, zlib; sys.exit(sys.version_info < (3, 11))"
_RECEIVE_PYTHON = """
folder="$lazarus_cache/python-$$"; mkdir -p "$folder"; printf '\\n%s {{"state": "needs"}}\\n' {marker}
if tar -C "$folder" -xf - && "$folder/bin/python3" -I -c 'import ctypes, sqlite3, venv, zlib'; then
  printf '#!/bin/sh\\nexec "${{0%%/*}}/python3" "$@"\\n' > "$folder/bin/checked"
  chmod +x "$folder/bin/checked"
else
  rm -rf "$folder"
fi
"""


class _Said(Struct, frozen=True):
    """A line from the script or the relay."""

    state: Literal["ready", "needs", "no python", "failed"]
    address: str = ""
    bundle: Literal["code", "packages"] = "code"
    python: bundles.FarPython | None = None
    system: str = ""
    reason: str = ""


def command_for(on: str) -> list[str]:
    kind, _, rest = on.partition(":")
    try:
        words = shlex.split(rest) if kind == "cmd" else []
    except ValueError as error:
        raise UsageError(f"--on {on}: {error}.") from None
    if kind in _COMMANDS and re.fullmatch(r"[^\s-]\S*", rest):
        words = [*_COMMANDS[kind], rest]
    if not words:
        raise UsageError(f"--on takes ssh:HOST, docker:NAME, podman:NAME, cmd:COMMAND or local, not {on!r}.")
    # The project here may be mounted into the container, where a cell could plant a program in it.
    program = shutil.which(words[0], path=search_path(project_root(Path.cwd()))) or words[0]
    return [os.path.expanduser(program), *words[1:], "sh", "-c", "sh"]


class Transport:
    """One run of the command. After `connect`, `socket` carries the calls. Failures raise `UsageError`."""

    def __init__(self, settings: Settings, progress: Callable[[str], None]) -> None:
        self._on = settings.on
        self._settings = settings
        self._progress: Callable[[str], None] = progress
        self._marker = f"lazarus-{os.urandom(8).hex()}"
        self._noise = b""
        """The end of all else that the command has printed."""
        self._has_complained = False
        self._ending = threading.Lock()
        command = command_for(self._on)
        self.socket, theirs = socket.socketpair()
        try:
            with theirs:
                self._program = programs.start(
                    command,
                    env=_without_keys(settings),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=programs.PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            self.socket.close()
            raise self._failure(f"cannot run {command[0]}: {error.strerror}") from None
        self._errors = threading.Thread(target=self._read_errors, name="transport", daemon=True)
        self._errors.start()

    def connect(self, token: str, address: str) -> str | None:
        """Reach the daemon at `address`, or else a new one, and return its address.

        None means that the far side had no Python and has been sent one, so another transport can connect.
        """
        order = {"marker": self._marker, "token": token, "address": address, **bundles.versions()}
        relay = Path(__file__).with_name("relay.py").read_text()
        given = json.dumps(order | {"lease": str(self._settings.lease)})
        self._run(_START_RELAY, is_suitable=_IS_SUITABLE, relay=relay, order=given)
        while (said := self._listen()).state == "needs" and said.python:
            if said.bundle == "packages":
                self._progress(f"Packing Lazarus's packages for Python {said.python.version} on {self._on}")
            data = bundles.code() if said.bundle == "code" else bundles.packages(said.python)
            self._send(b"%d\n%s" % (len(data), data), f"Lazarus's {said.bundle}")
        if said.state == "no python":
            self._send_python(said.system)
            return None
        if said.state != "ready":
            raise self._failure(said.reason)
        self._progress = lambda _: None
        return said.address

    def end(self, grace: float = 0) -> None:
        """Hang up, and give the command `grace` seconds to end by itself. Any thread may call this."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        with self._ending:
            for seconds, number in ((grace, signal.SIGTERM), (2, signal.SIGKILL)):
                try:
                    self._program.wait(seconds)
                except programs.TimeoutExpired:
                    programs.signal_group(self._program.pid, number)
            self._program.wait()

    def _run(self, commands: str, **values: str) -> None:
        quoted = {name: shlex.quote(value) for name, value in values.items()}
        self._send(_SCRIPT.format(commands=commands.format(marker=self._marker, **quoted)).encode())

    def _send_python(self, system: str) -> None:
        if (archive := bundles.python(system)) is None:
            raise no_python(self._on)
        # This takes a run of its own, because `tar` reads its input to the end.
        other = Transport(self._settings, self._progress)
        try:
            other._run(_RECEIVE_PYTHON)
            other._listen()
            other._send(archive, "Python")
            other.socket.shutdown(socket.SHUT_WR)
        except BaseException:
            other.end()
            raise
        with other.socket, contextlib.suppress(OSError):
            while other.socket.recv(_LONGEST_LINE):
                pass
        other.end(LONGEST_SILENCE)

    def _send(self, data: bytes, what: str = "") -> None:
        """If the command has ended, `_listen` finds that out and says why."""
        self.socket.settimeout(LONGEST_SILENCE)
        left, told = memoryview(data), 0.0
        with contextlib.suppress(OSError):
            while left:
                if what and time.monotonic() > told + 2:
                    told, sent = time.monotonic(), (len(data) - len(left)) / 1e6
                    self._progress(f"Sending {what} to {self._on}: {sent:.0f} of {len(data) / 1e6:.1f} MB")
                left = left[self.socket.send(left[: 1 << 18]) :]

    def _listen(self) -> _Said:
        """The next line that has the marker."""
        start, deadline = f"{self._marker} ".encode(), time.monotonic() + LONGEST_SILENCE
        while not (line := self._read_line(deadline)).startswith(start):
            self._noise = (self._noise + line)[-2000:]
        try:
            return msgspec.json.decode(line.removeprefix(start), type=_Said)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._failure("its answer is garbled") from None

    def _read_line(self, deadline: float) -> bytes:
        """Reads nothing past the line, since the calls follow on the same socket."""
        self.socket.settimeout(_TICK)
        line = b""
        while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            # A command of the user's that has said something, as `srun` does, may be waiting in a queue.
            if time.monotonic() > deadline and not (self._on.startswith("cmd:") and self._has_complained):
                raise self._failure(f"there was no answer in {LONGEST_SILENCE:.0f} seconds")
            try:
                waiting = self.socket.recv(_LONGEST_LINE, socket.MSG_PEEK)
                line += self.socket.recv(waiting.find(b"\n") + 1 or len(waiting)) if waiting else b""
            except TimeoutError:
                if _QUESTION.search(self._noise + line):
                    raise self._failure(f"it asks: {_last_lines(self._noise + line)} {_NO_PROMPTS}") from None
                continue
            except OSError:
                waiting = b""
            if not waiting:
                raise self._ended(line)
        return line

    def _ended(self, unfinished: bytes) -> UsageError:
        self.end(2)
        self._errors.join(1)
        said = _last_lines(self._noise + unfinished) or f"it ended with status {self._program.returncode}"
        needs_login = re.search(r"Permission denied \(|Host key verification", said)
        return self._failure(f"{said.rstrip('.')}. {_NO_PROMPTS}" if needs_login else said)

    def _read_errors(self) -> None:
        assert self._program.stderr is not None
        with self._program.stderr as errors:
            while chunk := os.read(errors.fileno(), _LONGEST_LINE):
                self._noise, self._has_complained = (self._noise + chunk)[-2000:], True
                if re.search(rb"(?i)queued|waiting", chunk):
                    self._progress(_last_lines(chunk))

    def _failure(self, reason: str) -> UsageError:
        return UsageError(f"Cannot work on {self._on}: {one_line(reason, 700).rstrip('.')}.", "unavailable")


def no_python(on: str) -> UsageError:
    return UsageError(
        f"Cannot work on {on}: it has no Python 3.11 or later on its PATH, and Lazarus's own does not run"
        " there. Install one, as with `apt-get install python3` or `uv python install`. Or reach one that is"
        " there: --on 'cmd:COMMAND env PATH=FOLDER:/usr/bin:/bin'."
    )


def _without_keys(settings: Settings) -> dict[str, str]:
    """Some commands, such as `srun`, pass their environment on. So not even `--pass-env` keeps a key."""
    keys = [key for name in settings.key_variables if len(key := os.environ.get(name, "").strip()) >= 12]
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in settings.key_variables and not any(key in value for key in keys)
    }
    return kept | {"SSH_ASKPASS_REQUIRE": "never"}


def _last_lines(output: bytes) -> str:
    return one_line(" ".join(output.decode(errors="replace").strip().splitlines()[-3:]), 400)
