"""One worker process, from launch to death."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lazarus.data.errors import LazarusError
from lazarus.machine.interpreter import processes
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import excerpt
from lazarus.worker.environment import describe_exit
from lazarus.worker.protocol import INTERRUPT, SAVE_IF_SAFE, Channel, ChannelClosedError, Message
from lazarus.worker.variables.lock import wait_for_saves

GRACE = 3.0
"""Seconds that an interrupted cell has to end before the worker is killed."""
_TICK = 0.05
_ACKNOWLEDGED_WITHIN = 0.3
"""Seconds to wait for the worker to confirm an interrupt. After that it is likely waiting for a child."""


class WithDescriptor(NamedTuple):
    """A service's result, and a descriptor to hand over with it."""

    result: object
    fd: int


Services = Mapping[str, Callable[..., object]]


class Worker:
    def __init__(self, launcher: Launcher, cwd: str, boot_log: Log, services: Services) -> None:
        """Returns at once: the worker boots while the host does other things."""
        self.cwd = cwd
        self._session = launcher.session
        self.death = ""
        """How the worker ended, once it has."""
        self._pid: int | None = None
        self._launcher = launcher
        self._boot_log = boot_log
        (control, their_control), (calls, their_calls) = socket.socketpair(), socket.socketpair()
        with their_control, their_calls, open(self._boot_log.sink, "wb", 0):
            self._processes = launcher.worker(
                their_control.fileno(), their_calls.fileno(), self._boot_log.sink
            )
        control.settimeout(30)  # A worker that has stopped reading must not hold the host for ever.
        self._control, self._calls = Channel(control), Channel(calls)
        with contextlib.suppress(ChannelClosedError):
            self._control.send({"root": str(launcher.root), "session": str(launcher.session), "cwd": cwd})
        threading.Thread(target=self._serve, args=(services,), name="services", daemon=True).start()

    @property
    def has_run(self) -> bool:
        return self._pid is not None

    def check_alive(self) -> bool:
        """For use between jobs."""
        if not self.death and self._processes.leader.poll() is not None:
            self.kill(self._cause_of_death())
        return not self.death

    def subprocesses(self) -> list[str]:
        return self._processes.others(self._pid) if self._pid and not self.death else []

    def kill(self, cause: str) -> None:
        if self._pid is not None and not self.death:
            # What the cell before a crash made is being saved by a process that we are about to end.
            wait_for_saves(self._session, GRACE)
        self._processes.end()
        with contextlib.suppress(OSError):
            self._calls.socket.shutdown(socket.SHUT_RDWR)
        self._control.socket.close()
        self.death = self.death or cause

    def run(self, job: Job, order: Message) -> None:
        """Run a job until it ends, whatever the worker does. This blocks, so it is given a thread."""
        try:
            with open(job.log.sink, "wb", 0):
                if not self._wait_until_ready(job):
                    return
                earlier = processes.all_pids()
                self._control.send({**order, "id": job.id}, job.log.sink)
            self._follow(job, earlier)
        except ChannelClosedError:
            self.kill(self._cause_of_death())
        except Exception as error:  # Whatever it was, nobody may be left waiting.
            self.kill(f"could not be supervised ({error!r})")
        finally:
            if not job.finished.is_set():
                job.finish("lost", f"the interpreter {self.death}")

    def _wait_until_ready(self, job: Job) -> bool:
        while self._pid is None:
            if self._receive().get("type") == "ready":
                self._pid = self._processes.innermost()
            elif stop := job.reason_to_stop():
                job.finish(stop[0], "it had not started")
                return False
        self._launcher.before_job(self._pid)
        return True

    def _follow(self, job: Job, earlier: set[int]) -> None:
        """Read the worker's messages until the job is done. `earlier` are the processes from before it."""
        pid = self._pid
        assert pid is not None
        interrupter = _Interrupter(pid, lambda: self._processes.started_since(earlier, pid))
        started, next_save = False, time.monotonic() + 1
        while True:
            message = self._receive()
            if message.get("type") == "done" and message.get("id") == job.id:
                break
            started = started or message.get("type") == "started"
            if stop := job.reason_to_stop():
                if interrupter.is_overdue():
                    self.kill(f"was killed, as the cell would not stop ({stop[1] or stop[0]})")
                    return
                if started:
                    interrupter.advance(acknowledged=message.get("type") == "interrupted")
            elif started and time.monotonic() > next_save:
                next_save = time.monotonic() + 1
                processes.send([pid], SAVE_IF_SAFE)
        if interrupter.sent:
            processes.end_all(interrupter.cell_processes)
        self._control.send({"stopped": bool(interrupter.sent)})
        job.keep_effects(message)
        if interrupter.sent and (stop := job.reason_to_stop()):
            job.finish(stop[0], "; ".join(filter(None, (stop[1], "variables are kept"))))
        else:
            job.finish("done" if message.get("ok") else "failed")

    def _receive(self) -> Message:
        message = self._control.receive(_TICK)
        # A forked child may hold the socket open, so its closing is not the only sign of death.
        if message is None and self._processes.leader.poll() is not None:
            raise ChannelClosedError
        if message and isinstance(message.get("cwd"), str):
            self.cwd = message["cwd"]
        return message or {}

    def _cause_of_death(self) -> str:
        try:
            cause = f"ended ({describe_exit(self._launcher.exit_status(self._processes.leader.wait(0.5)))})"
        except subprocess.TimeoutExpired:
            cause = "cut its link to the host"
        if self._pid is None:
            self._boot_log.drain()
            output = excerpt(self._boot_log.path, self._boot_log.size, 2000)
            return f"{cause} while starting: {output}"
        return cause

    def _serve(self, services: Services) -> None:
        with contextlib.suppress(ChannelClosedError), self._calls.socket:
            while True:
                if request := self._calls.receive():
                    threading.Thread(target=self._answer, args=(services, request), daemon=True).start()

    def _answer(self, services: Services, request: Message) -> None:
        fd = None
        with contextlib.suppress(ChannelClosedError):
            try:
                result: Any = services[request["service"]](**request["arguments"])
                if isinstance(result, WithDescriptor):
                    result, fd = result
                self._calls.send({"id": request.get("id"), "result": result}, fd)
            except Exception as error:
                reason = str(error) if isinstance(error, LazarusError | ValueError) else repr(error)
                self._calls.send({"id": request.get("id"), "error": reason[:10_000]})
            finally:
                if fd is not None:
                    os.close(fd)


class _Interrupter:
    """Stops a cell in order: first the interrupt, and then the processes that the cell started."""

    def __init__(self, pid: int, cell_processes: Callable[[], set[int]]) -> None:
        self.sent = 0
        self.cell_processes = cell_processes
        self._pid = pid
        self._began: float | None = None
        self._end_processes_at = math.inf

    def is_overdue(self) -> bool:
        """Whether the grace period, which the first call of this begins, is over."""
        self._began = self._began or time.monotonic()
        return time.monotonic() > self._began + GRACE

    def advance(self, *, acknowledged: bool) -> None:
        # One interrupt a second, and no more: a `finally` block needs time to clean up.
        if time.monotonic() >= (self._began or 0) + self.sent:
            self.sent += 1
            processes.send([self._pid], INTERRUPT)
            self._end_processes_at = min(self._end_processes_at, time.monotonic() + _ACKNOWLEDGED_WITHIN)
        # If its child ended before the interrupt arrived, a thread of the cell would go on to its next line.
        if acknowledged or time.monotonic() > self._end_processes_at:
            self._end_processes_at = math.inf
            processes.end_all(self.cell_processes, (signal.SIGINT, signal.SIGTERM))
