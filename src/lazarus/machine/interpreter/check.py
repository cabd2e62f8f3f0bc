"""Running the user's check command. The host does it, so no cell can tamper with how it is run."""

import contextlib
import subprocess
import threading
from pathlib import Path

from lazarus.machine.interpreter.jobs import Job
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.logs import Log
from lazarus.machine.interpreter.processes import ProcessSession
from lazarus.worker.environment import describe_exit

TIMEOUT = 3600


def start_check(launcher: Launcher, command: str, cwd: Path, log: Log) -> Job:
    job = Job(0, command, log, TIMEOUT)
    with open(log.sink, "wb", 0):
        processes = launcher.shell(command, cwd, log.sink)
    threading.Thread(target=_supervise, args=(job, processes), name="check", daemon=True).start()
    return job


def _supervise(job: Job, processes: ProcessSession) -> None:
    status = None
    while status is None and not job.reason_to_stop():
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = processes.leader.wait(0.05)
    processes.end()
    if status is None:
        job.finish(*(job.reason_to_stop() or ("cancelled", "")))
    else:
        job.finish("failed" if status else "done", describe_exit(status))
