"""The worker's main loop: take a job, run it, report.

A cell may do anything to this process: replace its streams and signal handlers, fork, or delete the current
directory. So the loop sets all of those up again before and after each job.
"""

import builtins
import contextlib
import os
import signal
import socket
import sys
import warnings
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from . import dependencies, environment, host, imports, report, streams, threads
from .cells import Cells
from .helpers.editing import edit, write
from .helpers.goal import ask, give_up, restore_best, score, test_results
from .helpers.images import show_image
from .helpers.mcp import Servers
from .helpers.reading import read
from .helpers.recall import recall
from .helpers.shell import LastCommand, sh
from .protocol import INTERRUPT, SAVE_IF_SAFE, Channel, ChannelClosedError, Message
from .tracebacks import show_error
from .variables import pickling
from .variables.inventory import inventory
from .variables.memory import Memory


class JobRunner:
    def __init__(self, control: int, calls: int) -> None:
        self._control, host.channel = (
            Channel(socket.socket(fileno=streams.move_to_high_fd(fd)), accept_fds=True)
            for fd in (control, calls)
        )
        self._pid = os.getpid()
        self._interruptible = self._interrupted = False
        setup = self._receive()
        host.root, host.session = Path(setup["root"]), Path(setup["session"])
        host.pip = setup["pip"]
        host.packages = Path(setup["packages"], dependencies.tag())
        self._cells = Cells.create()
        self._memory = Memory(self._cells.namespace, setup["save_limit"])
        _install_helpers(self._memory)
        self._last_command = LastCommand(self._control)
        shell: Any = self._cells
        shell.ast_transformers.append(self._last_command)
        imports.make_importable()
        _enter(setup["cwd"])
        self._report_directory_changes()
        sys.breakpointhook = _no_debugger
        warnings.filterwarnings("ignore", "To exit: use|This is now an optional IPython")  # `exit`, `%cd`
        os.register_at_fork(after_in_child=self._close_channels)
        pickling.support_spawned_pools()
        imports.watch()
        threads.watch_pools()

    def serve(self) -> NoReturn:
        try:
            self._control.send({"type": "ready"})
            while True:
                self._run(self._receive())
        except ChannelClosedError:
            os._exit(1)

    def _receive(self) -> Message:
        while (message := self._control.receive()) is None:
            pass
        return message

    def _run(self, job: Message) -> None:
        threads.begin_cell()
        report.begin_cell()
        self._last_command.begin_cell()
        host.job, host.cell_timeout = job["id"], job["timeout"]
        streams.attach(job["fd"])
        self._interrupted = False
        self._memory.earlier, self._memory.own = job["earlier_snapshots"], job["own_snapshots"]
        self._reset_signals()
        if "cwd" in job:
            _enter(job["cwd"])
        _leave_deleted_directory()
        environment.activate(host.root)
        try:
            try:
                self._interruptible = True
                self._control.send({"type": "started", "id": job["id"]})
                ok = self._perform(job)
            finally:
                self._interruptible = False
        except BaseException as error:
            self._interruptible = ok = False
            show_error(error)
        if os.getpid() != self._pid:  # A child of `os.fork()` has reached the end of the cell.
            streams.flush()
            os._exit(0 if ok else 1)
        signal.alarm(0)  # An alarm that the cell left set would go off in our own code.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 200))
        self._reset_signals()
        streams.restore()
        _leave_deleted_directory()
        imports.warn_of_stale_modules()
        imports.warn_of_shadowed_modules(job.get("code", ""))
        if self._interrupted:
            threads.report_blocked_threads()
        self._control.send(
            {
                "type": "done",
                "id": job["id"],
                "ok": ok,
                "cwd": os.getcwd(),
                "released": self._last_command.released_pid,
                **report.fields(),
            }
        )
        # Wait for the host before saving. It may be ending the cell's processes, and would end the saver too.
        while (stopped := self._receive().get("stopped")) is None:
            pass  # A request to release the last command came when there was none.
        if job["action"] == "cell":
            self._memory.save_after(job["code"], always=stopped)

    def _perform(self, job: Message) -> bool:
        if job["action"] == "cell":
            return self._cells.run(job["code"], job["id"])
        if job["action"] == "inventory":
            print(inventory(self._memory.variables(), self._memory.unrevived(), self._memory.unsaved()))
        elif job["action"] == "save":
            self._memory.save_now()
        elif job["action"] == "rewind":
            self._cells.rest.forget()
            self._memory.rewind()
        return True

    def _reset_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, INTERRUPT))
        for number in (signal.SIGINT, INTERRUPT):
            signal.signal(number, self._interrupt)
        signal.signal(SAVE_IF_SAFE, self._save_if_safe)
        signal.siginterrupt(SAVE_IF_SAFE, False)

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            self._interrupted = True
            threads.interrupt()
            if os.getpid() == self._pid:
                self._control.send({"type": "interrupted"})
            raise KeyboardInterrupt

    def _save_if_safe(self, _: int, frame: FrameType | None) -> None:
        if self._interruptible and frame is not None and os.getpid() == self._pid:
            self._memory.save_during_cell(frame, self._cells.source)

    def _report_directory_changes(self) -> None:
        """Tell the host of each `chdir` at once, so that after a crash the next worker starts there."""
        chdir = os.chdir

        def reporting_chdir(path: Any) -> None:
            chdir(path)
            environment.activate(host.root)
            if os.getpid() == self._pid and self._interruptible:
                self._control.send({"type": "cwd", "cwd": os.getcwd()})

        os.chdir = reporting_chdir

    def _close_channels(self) -> None:
        self._control.socket.close()
        if host.channel is not None:
            host.channel.socket.close()
        host.channel = None


def _install_helpers(memory: Memory) -> None:
    """Make the helpers builtins, so that they outlast `del`, `%reset` and a variable of the same name."""
    for_goals = (score, restore_best, test_results, give_up, ask)
    for helper in (sh, read, edit, write, show_image, recall, memory.revive, *for_goals):
        builtins.__dict__[helper.__name__] = helper
    builtins.__dict__["mcp"] = Servers()


def _enter(directory: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        os.chdir(directory)


def _leave_deleted_directory() -> None:
    try:
        os.getcwd()
    except OSError:
        os.chdir(host.root if host.root.is_dir() else "/")
        print(f"[the current directory was deleted; now in {os.getcwd()}]")


def _no_debugger(*_: object, **__: object) -> None:
    print("[breakpoint() skipped: nobody can type here]")
