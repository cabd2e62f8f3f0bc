"""`lazarus attach`, `send`, `stop` and `wait`: the commands for a session that another process is running."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from lazarus import commands
from lazarus.agent.goal import messages
from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.data.settings import LOCAL
from lazarus.data.text import plain
from lazarus.frontends import detached, script
from lazarus.journal import listing, presence
from lazarus.journal.replay import replay
from lazarus.server import client
from lazarus.server.remote import RemoteAgent, RemoteSubscription
from lazarus.subcommands import sessions

_MOST_WARNINGS = 10


def attach_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("session", nargs="?", metavar="DIR|ID", help="default: the one that is running")
    add("--json", action="store_true", help="print its events from the start, until its process ends")


def attach(session: str | None, *, json: bool) -> int:
    folder = _the_running_one() if session is None else listing.find(session)
    if json or not (os.isatty(0) and os.isatty(1)):
        return script.show_all(RemoteSubscription(folder, 0), as_json=json) or _report_ending(folder)

    from lazarus.frontends import terminal

    agent = RemoteAgent(folder)
    with contextlib.suppress(OSError):
        if agent.status.on == LOCAL:
            os.chdir(agent.status.cwd)  # An @path starts where the session does.
    conversation = terminal.converse(agent, {}, resumed=True, detached=True)
    with contextlib.suppress(OSError):
        print(f"\n{_farewell(folder, agent)}", flush=True)
    return conversation.exit_status or 0


def send_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument("text", metavar="TEXT", help="the model gets it at its next step; - reads stdin")


def send(session: str, text: str) -> int:
    client.send(listing.find(session), commands.Steer(script.read_task(text)))
    return 0


def stop_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")


def stop(session: str) -> int:
    folder = listing.find(session)
    report = "Stopped." if client.stop(folder) else "It was not running."
    _say_how_to_restore(folder)
    _say(f"{report} To go on: lazarus --resume {listing.short_name(folder)}")
    return 0


def wait_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="DIR|ID", help="with several, the status is that of the first that failed"
    )


def wait(names: list[str]) -> int:
    folders = list(dict.fromkeys(map(listing.find, names)))  # A wrong id is refused before any waiting.
    status = 0
    for folder in folders:
        client.wait_until_idle(folder)
        label = f"{listing.short_name(folder)}: " if len(folders) > 1 else ""
        warnings = presence.warnings(folder)
        if (hidden := len(warnings) - _MOST_WARNINGS) > 0:
            _say(f"{label}{hidden} earlier warnings are in the report that `lazarus export` writes.")
        for warning in warnings[-_MOST_WARNINGS:]:
            _say(f"{label}Warning: {warning}")
        its_status = _report_ending(folder, label)
        status = status or its_status
    if len(folders) > 1:
        sessions.print_table([sessions.describe(listing.summarise(folder)) for folder in folders], "")
    return status


def _report_ending(folder: Path, label: str = "") -> int:
    """Returns the exit status of the session's last turn. The reason for any but 0 goes to stderr."""
    ending = presence.ending(folder)
    if ending.outcome is None:
        command = f"lazarus --detach --resume {listing.short_name(folder)}"
        _say(f"lazarus: {label}The session's process died during its work. To go on: {command}")
        return 1
    if ending.summary:
        _say(f"{label}{ending.summary}")
    if ending.error:
        _say(f"lazarus: {label}{ending.error}")
    _say_how_to_restore(folder)
    return script.status_of(ending.outcome, ending.error_kind)


def _say_how_to_restore(folder: Path) -> None:
    """A goal that failed or was stopped has not ended on its best files."""
    if presence.ending(folder).outcome not in ("failed", "interrupted"):
        return
    if advice := messages.how_to_restore(replay(folder)[0], folder):
        _say(advice)


def _farewell(folder: Path, agent: RemoteAgent) -> str:
    if client.has_host(folder) and (agent.status.busy or agent.stays_when_idle):
        return detached.advice(agent.status.session_id)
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


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr)
