"""Saving the namespace without holding up the next cell, or putting the interpreter at risk.

Anything but a little plain data is saved by a forked copy of the worker, where a value's own pickling code
may be slow, hang, crash or have effects. That copy forks once more for each attempt, to outlive a crash.

An empty file marks each save as pending until it is on disk, and another marks a failure. They need no room,
so even a full disk leaves word that the last good snapshot is stale.
"""

import contextlib
import errno
import fcntl
import gc
import mmap
import os
import resource
import signal
import sys
import warnings
from pathlib import Path

from .format import CRASHED, Index, latest
from .lock import holding_save_lock, wait_for_lock
from .pickling import is_small_and_plain
from .write import Contents, Watch, Writer

_PATIENCE = 5
"""Seconds for which a value's pickling may make no progress. Each 100 MiB of the worker's memory adds one."""


class Saver:
    def __init__(self) -> None:
        self._children: dict[int, Path] = {}
        """The pid of each forked save, and the file that marks it as pending."""
        self._count = 0
        self._pending = Path()

    def save(self, contents: Contents) -> None:
        """Raises `OSError` if the save cannot even be marked as pending."""
        is_busy = self.busy()
        self._count += 1
        name, superseded = contents.own[-1], self._pending
        self._pending = contents.folder / f"{name}.{self._count}.pending"
        contents.folder.mkdir(mode=0o700, exist_ok=True)
        self._pending.touch()
        if superseded.name.startswith(f"{name}."):
            superseded.unlink(missing_ok=True)  # If that save has not begun, it gives up.
        try:
            if (
                is_busy
                or not is_small_and_plain(contents.variables.values())
                or not self._write_now(contents)
            ):
                self._fork(contents)
        except Exception as error:  # No failure here may end the worker.
            _mark_failed(self._pending, error)

    def busy(self) -> bool:
        """Reap the saves that have ended, and say whether one is still running."""
        for pid, pending in list(self._children.items()):
            if (status := _status(pid)) is not None:
                del self._children[pid]
                # On a Mac, a fork can crash before any code of ours runs, once a cell has used the network.
                if status and os.path.exists(pending):
                    _mark_failed(pending, OSError(CRASHED, "the save crashed"))
        return bool(self._children)

    def is_behind(self) -> bool:
        """Whether the last save failed, or its snapshot has been deleted."""
        if not self._count or self.busy():
            return False
        snapshot = self._pending.with_name(f"{self._pending.name.partition('.')[0]}.zip")
        return os.path.exists(self._pending) or not os.path.exists(snapshot)

    def _write_now(self, contents: Contents) -> bool:
        """Write in this process, unless a save of an earlier interpreter is still running."""
        folder = os.open(contents.folder, os.O_RDONLY)  # Its lock lets one save run at a time.
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._write(contents, lambda name, can_hang=True: None)
        except BlockingIOError:
            return False
        finally:
            os.close(folder)
        return True

    def _write(self, contents: Contents, watch: Watch) -> None:
        Writer(contents, watch).write()
        for file in os.listdir(contents.folder):
            if file.startswith(f"{contents.own[-1]}.") and file.endswith(".failed"):
                (contents.folder / file).unlink()
        self._pending.unlink(missing_ok=True)

    def _fork(self, contents: Contents) -> None:
        with warnings.catch_warnings(), holding_save_lock(contents.folder.parent) as save_lock:
            warnings.simplefilter("ignore")  # About forking with threads.
            if pid := os.fork():
                self._children[pid] = self._pending
                return
            try:
                _isolate(keep=save_lock)
                folder = os.open(contents.folder, os.O_RDONLY)
                wait_for_lock(folder, give_up=lambda: not self._pending.exists())
                if self._pending.exists():
                    self._write_surviving_crashes(contents)
            except Exception as error:
                _mark_failed(self._pending, error)
            finally:
                os._exit(0)

    def _write_surviving_crashes(self, contents: Contents) -> None:
        index = contents.index
        _skip_slow_failures(index, latest(contents.folder, contents.own).index)
        names = [None, *contents.variables]
        places = {name: place for place, name in enumerate(names)}
        current = memoryview(mmap.mmap(-1, 8)).cast("Q")  # The attempt shares this memory with us.
        patience = _PATIENCE + _peak_memory() // (100 << 20)

        def watch(name: str | None, *, can_hang: bool = True) -> None:
            current[0] = places[name]
            signal.alarm(patience if name is not None and can_hang else 0)

        while True:
            if (pid := os.fork()) == 0:
                self._write(contents, watch)  # The caller handles its errors, and ends this process too.
                return
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if (name := names[current[0]]) is None:
                if status:
                    raise OSError(CRASHED, "the save was killed")
                return
            current[0] = 0
            hung = status == -signal.SIGALRM
            index.skipped[name] = "hung while being saved" if hung else "crashed while being saved"
            if hung or status == -signal.SIGKILL:  # The latter is the system running out of memory.
                index.slow.append(name)


def _skip_slow_failures(index: Index, previous: Index) -> None:
    """Skip the values that were slow to fail, until a cell refers to one of them or to a large value.

    A skipped value is retried when a large value changes, because it may fit now.
    """
    large = [name for name, entry in previous.entries.items() if len(entry.parts) > 1]
    if all(index.stamps.get(name) == previous.stamps.get(name) for name in (*previous.slow, *large)):
        index.slow.extend(previous.slow)
        index.skipped.update({name: previous.skipped[name] for name in previous.slow})


def _mark_failed(pending: Path, error: Exception) -> None:
    number = getattr(error, "errno", None) or (errno.ENOMEM if isinstance(error, MemoryError) else errno.EIO)
    with contextlib.suppress(OSError):
        pending.with_name(f"{pending.name.partition('.')[0]}.{number}.failed").touch()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _isolate(keep: int) -> None:
    """Hold none of the worker's pipes, files or locks open, and run none of its handlers."""
    os.setsid()  # A save that has begun is finished even if the worker and the host are killed.
    gc.disable()
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):  # If memory runs out, Linux is to kill this copy and not the worker.
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    os.closerange(3, keep)
    os.closerange(keep + 1, max(map(int, os.listdir("/dev/fd"))) + 1)


def _status(pid: int) -> int | None:
    """None while the child is running."""
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # A cell has waited for it.
        return 0
    return status if ended else None
