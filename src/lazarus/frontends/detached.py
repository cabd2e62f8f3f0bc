"""The front end with no terminal: `--detach`, and what is left of an interactive run after `/detach`."""

import contextlib
import json as json_module
import sys
import threading
from collections.abc import Sequence
from typing import Any

from lazarus import commands, events
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.text import plain
from lazarus.frontends import attachments
from lazarus.frontends.opening import merge_advice, open_agent
from lazarus.frontends.script import EVENTS_VERSION, print_as_result, read_task
from lazarus.journal import presence
from lazarus.server import background
from lazarus.server.host import HostedAgent

_GOAL_CHECK = 3
"""The most seconds that --detach waits for a goal's first measurement."""


def run(*, json: bool, **options: Any) -> int:
    try:
        return _start(json=json, **options)
    except LazarusError as error:
        if json:
            print_as_result(error)
        raise


def _start(*, prompt: str | None, json: bool, quiet: bool, files: Sequence[str], **options: Any) -> int:
    if prompt is None and not (options["latest"] or options["resume"]):
        raise UsageError("--detach needs a task, or --resume ID to go on with unfinished work.")
    work = commands.Continue() if prompt is None else attachments.task(read_task(prompt), files)
    with open_agent(lifetime="work", **options) as agent:
        for notice in agent.notices():
            _warn(notice)
        agent.detach()
        _send_and_see_it_begin(agent, work)
        status = agent.status
        started = {"version": EVENTS_VERSION, "type": "detached", "session_id": status.session_id}
        with contextlib.suppress(OSError):  # The terminal may be gone already.
            print(json_module.dumps(started) if json else status.session_id, flush=True)
        go_on_alone(agent, quiet=quiet)
    return 0


def _send_and_see_it_begin(agent: HostedAgent, work: commands.Work) -> None:
    """Raise if the turn cannot begin. With a goal, wait a moment more, to show a bad command."""
    has_goal, has_begun = agent.status.goal is not None, False
    with agent.subscribe() as subscription:
        agent.send(work)
        for event in subscription:
            match event:
                case events.Notice():
                    _warn(event)
                case events.TurnStarted() if has_goal:
                    has_begun, timer = True, threading.Timer(_GOAL_CHECK, subscription.close)
                    timer.daemon = True
                    timer.start()
                case events.TurnFinished(error_kind="usage"):
                    raise UsageError(event.error, "usage")
                case events.TurnFinished() if not has_begun or event.error_kind == "journal":
                    raise LazarusError(event.error, event.error_kind or "other")
                case events.TurnStarted() | events.Measured() | events.TurnFinished():
                    return
                case _:
                    pass


def _warn(notice: events.Notice) -> None:
    print(f"Warning: {plain(notice.text)}", file=sys.stderr)


def go_on_alone(agent: HostedAgent, *, quiet: bool = False) -> None:
    status = agent.status
    if not quiet:
        with contextlib.suppress(OSError):
            lines = filter(None, (advice(status.session_id), merge_advice(status)))
            print(plain("\n".join(lines)), file=sys.stderr, flush=True)
    background.leave_terminal(presence.host_log(status.directory))
    agent.work_until_ended()
    agent.close()


def advice(session_id: str) -> str:
    return (
        f"The session goes on. To look in: lazarus attach {session_id}. To end it: lazarus stop {session_id}"
    )
