"""Saving the namespace without holding up the next cell, or putting the interpreter at risk.

Anything but a little plain data is saved by a forked copy of the worker, where a value's own pickling code
may be slow, hang, crash or have effects. That copy forks once more for each attempt, to outlive a crash.
"""

import contextlib
import gc
import mmap
import os
import signal
import sys
import warnings
from json import dumps, loads
from pathlib import Path
from typing import Any, NoReturn

from .. import host
from .lock import holding_save_lock, wait_for_lock
from .plain import is_small_and_plain
from .write import TOGETHER, TOO_LARGE, Contents, write

SECONDS_PER_VALUE = 5


class _Shared:
    """A JSON value in memory that forked processes share."""

    def __init__(self, value: object) -> None:
        self._memory = mmap.mmap(-1, 1 << 16)
        self.set(value)

    def set(self, value: object) -> None:
        if len(data := dumps(value).encode() + b"\0") <= len(self._memory):
            self._memory[: len(data)] = data

    def get(self, default: Any) -> Any:
        with contextlib.suppress(ValueError):  # Another process is in the middle of writing it.
            return loads(self._memory[: self._memory.find(b"\0", 0)])
        return default


class Saver:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.seen: set[str] = set()
        self._namespace = namespace
        self._children: list[int] = []
        self._count = 0
        self._path = {*sys.path, ""}
        self._latest = _Shared(["", 0])
        self._unsavable = _Shared({})
        """Values that were slow to fail, by name and identity, so that no later save waits for them."""

    def save(self, path: Path, variables: dict[str, object]) -> None:
        self.seen.update(variables)
        with contextlib.suppress(Exception):  # No failure here may end the worker.
            added = [entry for entry in map(str, sys.path) if entry not in self._path]
            contents = Contents(self._namespace, variables, self.seen, added)
            if not self.busy() and is_small_and_plain(variables.values()):
                write(path, contents, {}, lambda _: None)
            else:
                self._fork(path, contents)

    def busy(self) -> bool:
        """Reap the saves that have ended, and say whether one is still running."""
        self._children = [pid for pid in self._children if _running(pid)]
        return bool(self._children)

    def _fork(self, path: Path, contents: Contents) -> None:
        self._count += 1
        self._latest.set([path.name, self._count])
        with warnings.catch_warnings(), holding_save_lock(host.session) as save_lock:
            warnings.simplefilter("ignore")  # About forking with threads.
            if pid := os.fork():
                self._children.append(pid)
                return
            try:
                _isolate(keep=save_lock)
                folder = os.open(path.parent, os.O_RDONLY)  # Its lock lets one save run at a time.
                if wait_for_lock(folder, give_up=lambda: self._is_superseded(path)):
                    self._write_surviving_crashes(path, contents)
            finally:
                os._exit(0)

    def _is_superseded(self, path: Path) -> bool:
        """Whether a later save to the same file has begun, so that this one need not run."""
        name, count = self._latest.get(["", 0])
        return name == path.name and count > self._count

    def _write_surviving_crashes(self, path: Path, contents: Contents) -> None:
        current_name, variables, known = _Shared(None), contents.variables, self._unsavable.get({})
        skipped = {n: known[n][1] for n, v in variables.items() if n in known and known[n][0] == _identity(v)}
        while True:
            if (pid := os.fork()) == 0:
                self._attempt(path, contents, skipped, current_name)
            status = os.waitpid(pid, 0)[1]
            if status == 0 or (name := current_name.get(None)) is None or name in skipped:
                return
            slow = os.waitstatus_to_exitcode(status) == -signal.SIGALRM
            skipped[name] = (
                f"took over {SECONDS_PER_VALUE} s to save" if slow else "crashed while being saved"
            )
            if name != TOGETHER:
                self._mark_unsavable(name, variables[name], skipped[name])

    def _attempt(
        self, path: Path, contents: Contents, skipped: dict[str, str], current_name: _Shared
    ) -> NoReturn:
        def watch(name: str | None) -> None:
            current_name.set(name)
            signal.alarm(0 if name is None else SECONDS_PER_VALUE * (4 if name == TOGETHER else 1))

        try:
            write(path, contents, skipped, watch)
            for name in (name for name, reason in skipped.items() if reason == TOO_LARGE):
                self._mark_unsavable(name, contents.variables[name], TOO_LARGE)
            os._exit(0)
        except OSError:  # The disk failed, not a value. Keep the last good snapshot.
            current_name.set(None)
        finally:
            os._exit(1)

    def _mark_unsavable(self, name: str, value: object, reason: str) -> None:
        self._unsavable.set({**self._unsavable.get({}), name: [_identity(value), reason]})


def _identity(value: Any) -> list[int]:
    return [id(value), len(value) if type(value) in (list, dict, set) else 0]


def _isolate(keep: int) -> None:
    """Hold none of the worker's pipes, files or locks open, and run none of its handlers."""
    gc.disable()
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    os.closerange(3, keep)
    os.closerange(keep + 1, max(map(int, os.listdir("/dev/fd"))) + 1)


def _running(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False
