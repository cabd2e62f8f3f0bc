"""`lazarus wait`: wait until a session's work is over, and exit with its status."""

import argparse
import sys
from pathlib import Path

from lazarus.agent.goal import wording
from lazarus.data.errors import LazarusError
from lazarus.data.text import plain
from lazarus.frontends import script
from lazarus.journal import listing, presence
from lazarus.journal.replay import replay
from lazarus.server import client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")


def run(session: str) -> int:
    folder = listing.find(session)
    client.wait_until_idle(folder)
    return exit_status(folder)


def exit_status(folder: Path) -> int:
    """That of the session's last turn. The reason for any but 0 goes to stderr."""
    ending = presence.ending(folder)
    if ending.outcome is None:
        command = f"lazarus --detach --resume {listing.short_name(folder)}"
        raise LazarusError(f"The session's process died during its work. To go on: {command}")
    if ending.error:
        print(f"lazarus: {plain(ending.error)}", file=sys.stderr)
    say_how_to_restore(folder)
    return script.status_of(ending.outcome, ending.error_kind)


def say_how_to_restore(folder: Path) -> None:
    """A goal that failed or was stopped has not ended on its best files."""
    if presence.ending(folder).outcome not in ("failed", "interrupted"):
        return
    if advice := wording.how_to_restore(replay(folder)[0].goal, folder):
        print(plain(advice), file=sys.stderr)
