"""`lazarus attach`: look in on a running session, in the terminal or as a stream."""

import argparse
import contextlib
import os
from pathlib import Path

from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.frontends import detached, script
from lazarus.journal import listing
from lazarus.server import client
from lazarus.server.remote import RemoteAgent, RemoteSubscription
from lazarus.subcommands import sessions, wait


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("session", nargs="?", metavar="DIR|ID", help="default: the one that is running")
    add("--json", action="store_true", help="print its events from the start, until its process ends")


def run(session: str | None, *, json: bool) -> int:
    folder = _the_running_one() if session is None else listing.find(session)
    if json or not (os.isatty(0) and os.isatty(1)):
        return script.show_all(RemoteSubscription(folder, 0), as_json=json) or wait.exit_status(folder)

    from lazarus.frontends import terminal

    agent = RemoteAgent(folder)
    with contextlib.suppress(OSError):
        os.chdir(agent.status.root)  # An @path means a file of the session's project.
    conversation = terminal.converse(agent, {}, resumed=True, detached=True)
    with contextlib.suppress(OSError):
        print(f"\n{_farewell(folder, agent)}", flush=True)
    return conversation.exit_status or 0


def _farewell(folder: Path, agent: RemoteAgent) -> str:
    name = agent.status.session_id
    if client.has_host(folder) and (agent.status.busy or agent.stays_when_idle):
        return detached.advice(name)
    return f"The session has ended. To go on: lazarus --resume {listing.short_name(folder)}"


def _the_running_one() -> Path:
    """In this project, or if none is running here, in any."""
    root = str(project_root(working_directory()))
    running = [summary for summary in listing.summaries(linked=True) if client.has_host(summary.folder)]
    found = [summary for summary in running if sessions.belongs_to(root, summary)] or running
    if not found:
        raise UsageError("No session is running. See `lazarus sessions`.")
    if len(found) > 1:
        ids = ", ".join(summary.id for summary in found)
        raise UsageError(f"{len(found)} sessions are running: {ids}. Name one.")
    return found[0].folder
