"""Restarting a detached host that has died.

Beside the host sleeps a shell that reads a pipe. A line means that the host ends on purpose. If the pipe
closes without one, the shell becomes the supervisor, which starts hosts until one ends on purpose. The
control socket is handed along, so a client that comes between two hosts only waits a moment.
"""

import contextlib
import faulthandler
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from lazarus import config
from lazarus.data.errors import LazarusError
from lazarus.journal import file as journal
from lazarus.journal import presence, records, transcript
from lazarus.journal.session import Session
from lazarus.server.host import HostedAgent
from lazarus.server.notify import notify
from lazarus.server.protocol import Lifetime
from lazarus.worker import programs

MOST_DEATHS = 8
"""How many deaths in a row, with no job ending between them, stop the run."""
_PAUSE = 0.1
_VARIABLE = "_LAZARUS_RUN"  # Settings can hold secrets, so they stay off the command line.
_IN_THE_JOURNAL = ("provider", "model", "thinking_effort", "account")


class _Run(msgspec.Struct, frozen=True):
    folder: str
    listener: int
    lifetime: Lifetime
    start: int
    """How many records the journal had when the first host opened it."""
    settings: dict[str, Any]


def start(agent: HostedAgent) -> Callable[[], None]:
    """Watch this process. Returns the function that calls the watch off."""
    assert agent.listener is not None
    folder = agent.status.directory
    settings = {name: value for name, value in agent.settings.items() if name not in _IN_THE_JOURNAL}
    settings["approve"] = agent.status.approve
    run = _Run(str(folder), agent.listener.fileno(), agent.lifetime, agent.opened_at, settings)
    variables = {_VARIABLE: msgspec.json.encode(run).decode(), "_LAZARUS_PATH": os.pathsep.join(sys.path)}
    reader, writer = os.pipe()
    with open(reader, "rb") as stdin, presence.host_log(folder).open("ab") as log:
        programs.start(
            ["/bin/sh", "-c", 'read _ || exec "$0" -P -m lazarus.server', sys.executable],
            env=os.environ | variables,
            stdin=stdin,
            stdout=log,
            stderr=log,
            pass_fds=[run.listener],
            start_new_session=True,
        )
    return lambda: _call_off(writer)


def _call_off(pipe: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"\n")


def _supervise(run: _Run) -> None:
    deaths, progress, status = 0, None, 0
    while True:
        before, progress = progress, finished_jobs(Path(run.folder))
        deaths = deaths + 1 if progress == before else 1
        if deaths >= MOST_DEATHS:
            _give_up(run, status)
            return
        time.sleep(_PAUSE * (deaths - 1))
        reader, writer = os.pipe()
        if not (host := os.fork()):
            os.close(reader)
            _be_the_host(run, writer)
            return
        os.close(writer)
        with open(reader, "rb") as pipe:
            if pipe.read(1):
                return
        status = os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])


def _be_the_host(run: _Run, pipe: int) -> None:
    os.setsid()
    os.set_inheritable(run.listener, False)
    faulthandler.enable()
    agent = HostedAgent.resume(run.folder, **run.settings)
    agent.lifetime = run.lifetime
    agent.detach(lambda: _call_off(pipe))
    agent.continue_after_death(run.start)
    agent.listen(socket.socket(fileno=run.listener))
    agent.work_until_ended()
    agent.close()


def finished_jobs(folder: Path) -> int:
    """A reply alone is no progress: the model may answer every restart with the cell that kills the host."""
    return sum(isinstance(record, records.Result) and bool(record.report) for record in journal.read(folder))


def _give_up(run: _Run, status: int) -> None:
    folder = Path(run.folder)
    how = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    reason = (
        f"The run was stopped, as its process died {MOST_DEATHS} times in a row with no progress, last {how}."
        f" Any error is in {presence.host_log(folder)}."
    )
    with contextlib.closing(Session(folder)) as session:
        cost, best = session.state.ledger.cost or None, session.state.goal and session.state.goal.best_score
        end = records.End(
            "failed", error=reason, error_kind="no_progress", best_score=best, session_cost=cost
        )
        session.record(end)
        presence.unpublish(folder, keep_link=True)
        if run.settings["notify"]:
            notify(config.load(run.settings), transcript.turn_finished(end, ""), session, warn=lambda _: None)


def main() -> None:
    try:
        _supervise(msgspec.json.decode(os.environ.pop(_VARIABLE), type=_Run))
    except LazarusError as error:
        sys.exit(f"lazarus: {error}")
