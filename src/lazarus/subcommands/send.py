"""`lazarus send`: give a running session a message."""

import argparse

from lazarus import commands
from lazarus.frontends.script import read_task
from lazarus.journal import listing
from lazarus.server import client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument("text", metavar="TEXT", help="the model gets it at its next step; - reads stdin")


def run(session: str, text: str) -> int:
    client.send(listing.find(session), commands.Steer(read_task(text)))
    return 0
