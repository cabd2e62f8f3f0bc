"""The host that follows one that has died. Its supervisor starts it.

Until it has a supervisor of its own, a second death would end the run. So it imports the agent only then.
"""

# ruff: noqa: E402

import os
import sys

# Import from where the first host did, whatever PYTHONPATH puts first.
sys.path[:] = os.environ.pop("_LAZARUS_PATH").split(os.pathsep)

import contextlib
import faulthandler
import socket
import time
from pathlib import Path

import msgspec

from lazarus.data.errors import LazarusError
from lazarus.server import supervisor
from lazarus.system import own_code
from lazarus.worker import programs

_PAUSE = 0.1


def main() -> None:
    faulthandler.enable()
    run = msgspec.json.decode(os.environ.pop(supervisor.VARIABLE), type=supervisor.Run)
    os.set_inheritable(run.listener, False)
    run = supervisor.after_death(run)
    if run.deaths >= supervisor.MOST_DEATHS:
        _give_up(run)
        return
    watching = supervisor.Supervisor(run)
    time.sleep(_PAUSE * (run.deaths - 1))
    programs.use_in_libraries()
    own_code.use_copy()

    from lazarus.server.host import HostedAgent

    agent = HostedAgent.resume(run.folder, **run.settings)
    agent.take_over(run, watching)
    agent.listen(socket.socket(fileno=run.listener))
    agent.work_until_ended()
    agent.close()


def _give_up(run: supervisor.Run) -> None:
    from lazarus import config
    from lazarus.journal import presence, records, transcript
    from lazarus.journal.session import Session
    from lazarus.server.notify import Notifier

    folder = Path(run.folder)
    reason = (
        f"The run was stopped, as its process died {run.deaths} times in a row with no progress. If there is"
        f" no error in {presence.host_log(folder)}, it was killed, perhaps for lack of memory."
    )
    with contextlib.closing(Session(folder)) as session:
        cost, best = session.state.ledger.cost or None, session.state.goal and session.state.goal.best_score
        end = records.End(
            "failed", error=reason, error_kind="no_progress", best_score=best, session_cost=cost
        )
        session.record(end)
        presence.unpublish(folder, keep_link=True)
        notifier = Notifier(session, config.load(run.settings))
        notifier.observe(transcript.turn_finished(end, ""), session.state.ledger.position)
        notifier.finish()


try:
    main()
except LazarusError as error:
    sys.exit(f"lazarus: {error}")
