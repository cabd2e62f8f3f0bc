"""Giving the shell its prompt back while the host goes on.

A shell waits for the process that it started. So a run that may detach starts its own command line once more,
as a child, before anything heavy is imported. That child is the host. The first process stands in for it: it
passes on signals and the exit status, and exits with 0 when the host leaves the terminal.

The host is started by exec. On a Mac, a forked process cannot safely look up a name or read the keychain.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from lazarus.worker import programs

_VARIABLE = "_LAZARUS_STAND_IN"
"""Names two pipes for the host. One ends when the stand-in does, and a line on the other lets it exit."""
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

_release: int | None = None
"""In the host, the second of those pipes, until it has left the terminal."""


def is_host() -> bool:
    return _VARIABLE in os.environ


def stand_in(command: Sequence[str]) -> int:
    """Run `command` as the host. Returns the exit status for the shell."""
    (watched, alive), (released, release) = os.pipe(), os.pipe()
    host = programs.start(
        command,
        env=os.environ | {_VARIABLE: f"{watched} {release}"},
        stdin=None,
        stdout=None,
        stderr=None,
        pass_fds={watched, release, *programs.inheritable()},  # As for `--file <(git diff)`.
    )
    os.close(watched)
    os.close(release)

    def forward(number: int, _: object) -> None:
        if number != signal.SIGINT or not _keyboard_sends_signals():  # Ctrl-C reaches the host itself.
            with contextlib.suppress(ProcessLookupError):
                os.kill(host.pid, number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    with open(alive, "wb"), open(released, "rb") as pipe:
        status = 0 if pipe.read(1) else host.wait()
    return status if status >= 0 else 128 - status


def end_with_stand_in() -> None:
    """In the host: die if the stand-in is killed, since whoever killed it meant the run."""
    global _release
    watched, _release = map(int, os.environ.pop(_VARIABLE).split())
    for descriptor in (watched, _release):
        os.set_inheritable(descriptor, False)

    def watch() -> None:
        os.read(watched, 1)
        if _release is not None:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="stand-in", daemon=True).start()


def leave_terminal(log: Path) -> None:
    """In the host: let the stand-in exit, and from now on send stderr to `log`."""
    global _release
    release, _release = _release, None
    assert release is not None
    os.setsid()
    with open(os.devnull, "r+b") as null, log.open("ab") as errors:
        for descriptor, file in enumerate((null, null, errors)):
            os.dup2(file.fileno(), descriptor)
    with contextlib.suppress(OSError):
        os.write(release, b"\n")


def _keyboard_sends_signals() -> bool:
    import termios

    try:
        return bool(termios.tcgetattr(sys.stderr)[3] & termios.ISIG)
    except termios.error:
        return False
