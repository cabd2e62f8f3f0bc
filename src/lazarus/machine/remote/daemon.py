"""The process on the far side that holds a `LocalMachine`, and outlasts the links that lead to it.

It ends, with all that the machine has started, in three cases: home closes it, home has not been heard for
the length of the lease, or another daemon takes the same session over.
"""

import contextlib
import hmac
import os
import shutil
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from lazarus import rpc
from lazarus.data import masking
from lazarus.data.errors import LazarusError
from lazarus.machine.computer import LocalComputer
from lazarus.machine.interface import Machine, Setup, View
from lazarus.machine.local import LocalMachine, own_folder
from lazarus.machine.remote.protocol import Daemon, PersonalFile
from lazarus.system.locks import wait_for_lock

_SILENCE = 120
"""Seconds after which a connection is given up. Home has long since made another, if it can."""
_TICK = 0.25
_TAKEOVER_SECONDS = 20


class _Daemon:
    """`Daemon` documents the methods."""

    def __init__(self) -> None:
        self.computer = LocalComputer()
        self.heard = time.monotonic()
        self.has_ended = False
        self._machine: LocalMachine | None = None
        self._folder: Path | None = None
        self._is_new = False
        self.is_owner = False
        self._name = os.urandom(8).hex()
        self._closing = threading.Lock()

    @property
    def machine(self) -> Machine:
        return self._opened()

    @property
    def has_session(self) -> bool:
        return self._machine is not None

    def ping(self) -> None:
        self.heard = time.monotonic()

    def open(self, setup: Setup) -> None:
        masking.learn_environment(setup.root)
        self._folder = own_folder(setup.session_id).path
        self._is_new = not self._folder.exists()
        self._machine = LocalMachine(setup)

    def take_over(self, earlier: View | None, death: str) -> None:
        assert self._folder is not None
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (staged := self._folder / self._name).write_text(self._name)
        staged.replace(self._folder / "owner")
        self.is_owner = True
        # The lock is held until this process ends. A file system that has no locks only loses the wait.
        with contextlib.suppress(OSError):
            lock = os.open(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            wait_for_lock(lock, _TAKEOVER_SECONDS, lambda: None)
        if earlier:
            self._opened().inherit(earlier, death)
        else:
            self._opened().boot()

    def record_lost_job(self, code: str, *, is_check: bool) -> tuple[int, View]:
        return self._opened().record_lost_job(code, is_check=is_check)

    def keep_personal_skills(self, files: list[PersonalFile]) -> None:
        folder = self._opened().personal_skills
        assert folder is not None
        shutil.rmtree(folder, ignore_errors=True)
        for file in files:
            (path := folder / file.path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(0o700 if file.is_program else 0o600)

    def end(self) -> None:
        with self._closing:
            if self.has_ended:
                return
            try:
                if self._machine:
                    self._machine.close()
                if self._folder and self._is_new and self._opened().is_unused:
                    shutil.rmtree(self._folder, ignore_errors=True)
            finally:
                self.has_ended = True

    def is_replaced(self) -> bool:
        with contextlib.suppress(OSError):
            if self._folder and self.is_owner:
                return (self._folder / "owner").read_text() != self._name
        return False

    def _opened(self) -> LocalMachine:
        if self._machine is None:
            raise LazarusError("No session is open on the far side.", "internal")
        return self._machine


def main(token: str, lease: float) -> None:
    """The listening socket is stdin."""
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    daemon, stop, connections = _Daemon(), threading.Event(), set[socket.socket]()
    server = rpc.Server(Daemon, daemon, censor=masking.mask_strings)
    signal.signal(signal.SIGTERM, lambda _number, _frame: stop.set())

    def serve(connection: socket.socket) -> None:
        connections.add(connection)
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_SILENCE)
            # A sandboxed cell that could reach the socket must not be able to run anything through it.
            if hmac.compare_digest(connection.recv(len(token)), token.encode()):
                connection.sendall(b"\n")
                daemon.ping()
                server.serve(connection)
                if daemon.has_ended or not daemon.has_session:
                    stop.set()
        connections.remove(connection)

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        while not stop.wait(_TICK) and not daemon.is_replaced():
            # Without an interpreter, a daemon holds nothing that is worth a long wait.
            holds_interpreter = daemon.is_owner and not daemon.has_ended
            if time.monotonic() - daemon.heard > (lease if holds_interpreter else min(lease, _SILENCE)):
                break
    finally:
        shutil.rmtree(os.path.dirname(listener.getsockname()), ignore_errors=True)
        for connection in list(connections):  # Home must not get answers from a machine that is closing.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        daemon.end()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
