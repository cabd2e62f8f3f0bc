"""`lazarus stop`: interrupt a session's work, and end its process."""

import argparse
import contextlib
import sys
import time

from lazarus.journal import activity, listing
from lazarus.server import client
from lazarus.subcommands.wait import say_how_to_restore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")


def run(session: str) -> int:
    folder = listing.find(session)
    connection = client.connect(folder) if activity.is_open(folder) else client.find_host(folder)
    report = "Stopped." if connection else "It was not running."
    while connection:  # A host that dies before it hears this is restarted, so the next one is told too.
        with connection, contextlib.suppress(client.GoneError):
            next(connection.request("stop"))
        time.sleep(0.05)
        connection = client.wait_for_host(folder)
    say_how_to_restore(folder)
    print(f"{report} To go on: lazarus --resume {listing.short_name(folder)}", file=sys.stderr)
    return 0
