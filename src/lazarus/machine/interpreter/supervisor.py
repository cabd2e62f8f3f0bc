"""One worker process, from launch to death."""

import contextlib
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lazarus.data import environment
from lazarus.data.errors import LazarusError
from lazarus.machine.interpreter import processes
from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.output import excerpt
from lazarus.worker import programs
from lazarus.worker.environment import describe_exit
from lazarus.worker.protocol import INTERRUPT, SAVE_IF_SAFE, Channel, ChannelClosedError, Message
from lazarus.worker.variables.lock import wait_for_saves

GRACE = 3.0
"""Seconds that an interrupted cell, or a worker that has lost its link, has to end before it is killed."""
_TICK = 0.05
_BOOT_ALLOWANCE = 60.0
"""Seconds of waiting for a worker to boot that a job's timeout does not count. A boot may also hang."""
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
        self._commands: set[int] = set()
        """The pids of the commands that run as jobs."""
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
            places = {"root": launcher.root, "session": launcher.session, "packages": launcher.packages}
            paths = {name: str(path) for name, path in places.items()}
            self._control.send(
                {"cwd": cwd, "save_limit": launcher.save_limit, "pip": environment.PIP, **paths}
            )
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
        return self._processes.others(self._pid, set(self._commands)) if self._pid and not self.death else []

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
                self._control.send({**order, "id": job.id, "timeout": job.timeout}, job.log.sink)
            self._follow(job, earlier)
        except ChannelClosedError:
            self.kill(self._cause_of_death())
        except Exception as error:  # Whatever it was, nobody may be left waiting.
            self.kill(f"could not be supervised ({error!r})")
        finally:
            if not (job.finished.is_set() or job.released):
                job.finish("lost", f"the interpreter {self.death}")

    def adopt(self, job: Job, pid: int) -> None:
        """Supervise a command that the worker has started, and knows as `pid`, until its job ends."""
        assert self._pid is not None
        leader = self._processes.child_of(self._pid, pid)
        name = f"command of job {job.id}"
        if leader is not None:
            self._commands.add(leader)
        threading.Thread(target=self._follow_command, args=(job, leader), name=name, daemon=True).start()

    def _follow_command(self, job: Job, leader: int | None) -> None:
        """The worker reports the exit, but the host ends the command, because the worker may be stuck."""
        try:
            while not job.exited.wait(_TICK):
                if self._processes.leader.poll() is not None:
                    if leader is not None:  # A command on a terminal has a session of its own.
                        processes.end_session(leader)
                    return
                if job.reason_to_stop():
                    if leader is not None:
                        processes.end_group(leader)
                    job.exited.wait(0.5)  # The worker may have last lines to write.
                    return
        finally:
            self._commands -= {leader}
            job.finish_command()

    def _wait_until_ready(self, job: Job) -> bool:
        while self._pid is None:
            if self._receive().get("type") == "ready":
                self._pid = self._processes.innermost()
            stop = job.reason_to_stop(is_paused=job.seconds < _BOOT_ALLOWANCE)
            if stop and self._pid is None:
                job.finish(stop[0], "it had not started")
                return False
        self._launcher.before_job(self._pid)
        return True

    def _follow(self, job: Job, earlier: set[int]) -> None:
        """Read the worker's messages until the job is done. `earlier` are the processes from before it."""
        pid = self._pid
        assert pid is not None
        interrupter = _Interrupter(pid, lambda: self._processes.started_since(earlier, pid))
        started, release_sent, next_save = False, False, time.monotonic() + 1
        while True:
            message = self._receive()
            if message.get("type") == "done" and message.get("id") == job.id:
                break
            started = started or message.get("type") == "started"
            if message.get("type") == "keeps_interpreter":
                job.may_be_released = False
            if job.release_wanted and not release_sent:
                release_sent = True
                self._control.send({"release": True})
            if stop := job.reason_to_stop():
                if interrupter.is_overdue():
                    self.kill(f"was killed, as the cell would not stop ({stop[1] or stop[0]})")
                    return
                if started:
                    interrupter.advance(acknowledged=message.get("type") == "interrupted")
                    job.stop_background()  # This comes second, so that the interrupter has seen them running.
            elif started and time.monotonic() > next_save:
                next_save = time.monotonic() + 1
                processes.send([pid], SAVE_IF_SAFE)
        if interrupter.sent:
            processes.end_all(interrupter.cell_processes)
        self._control.send({"stopped": bool(interrupter.sent)})
        job.keep_effects(message)
        if interrupter.sent and (stop := job.reason_to_stop()):
            ended = ", ".join(f"`{command}`" for command in interrupter.commands[:10])
            details = stop[1], ended and f"it stopped {ended}", "variables are kept"
            job.finish(stop[0], "; ".join(filter(None, details)))
        elif isinstance(released := message.get("released"), int):
            self.adopt(job, released)
            job.released = True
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
            # The link closes first. On a busy machine, the exit status may follow much later.
            status = self._launcher.exit_status(self._processes.leader.wait(GRACE))
            cause = f"ended ({describe_exit(status)})"
        except programs.TimeoutExpired:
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
        self.commands: list[str] = []
        """What the cell had running when it was first interrupted."""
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
            if not self.sent:
                self.commands = processes.command_lines(self.cell_processes(), self._pid)
            self.sent += 1
            processes.send([self._pid], INTERRUPT)
            self._end_processes_at = min(self._end_processes_at, time.monotonic() + _ACKNOWLEDGED_WITHIN)
        # If its child ended before the interrupt arrived, a thread of the cell would go on to its next line.
        if acknowledged or time.monotonic() > self._end_processes_at:
            self._end_processes_at = math.inf
            processes.end_all(self.cell_processes, (signal.SIGINT, signal.SIGTERM))
