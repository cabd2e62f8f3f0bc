"""Giving the shell its prompt back while this process goes on.

A shell waits for the process that it started, and a process with threads cannot fork. So a run that may
detach forks first of all. The parent stands in for it until then: it passes on signals and the exit status.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def fork() -> Callable[[Path], None]:
    """Returns in the child. Its result leaves the terminal, and sends stderr to the file that it is given."""
    parents_end, childs_end = socket.socketpair()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    if child := os.fork():
        childs_end.close()
        _stand_in(child, parents_end)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    parents_end.close()
    released = threading.Event()

    def die_with_parent() -> None:
        childs_end.recv(1)
        if not released.is_set():
            os.kill(os.getpid(), signal.SIGKILL)

    def release(log: Path) -> None:
        released.set()
        os.setsid()
        with open(os.devnull, "r+b") as null, log.open("ab") as errors:
            for descriptor, file in enumerate((null, null, errors)):
                os.dup2(file.fileno(), descriptor)
        with contextlib.suppress(OSError):
            childs_end.send(b"\n")

    threading.Thread(target=die_with_parent, name="parent", daemon=True).start()
    return release


def _stand_in(child: int, channel: socket.socket) -> NoReturn:
    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            if number != signal.SIGINT or not _keyboard_sends_signals():  # Ctrl-C reaches the child itself.
                os.kill(child, number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
    status = 0 if channel.recv(1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(status if status >= 0 else 128 - status)


def _keyboard_sends_signals() -> bool:
    import termios

    try:
        return bool(termios.tcgetattr(sys.stderr)[3] & termios.ISIG)
    except termios.error:
        return False
