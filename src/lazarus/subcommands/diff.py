"""`lazarus diff`: what a session has changed, or what differs between two of its checkpoints."""

import argparse
import os
import sys

from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.data.text import count, visible
from lazarus.frontends.wording import file_line
from lazarus.subcommands.export import work
from lazarus.subcommands.export.stored import StoredSession, warn

_COLOURS = {"diff --git": "1", "+++ ": "1", "--- ": "1", "@@": "36", "+": "32", "-": "31"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument(
        "start", nargs="?", metavar="FROM", help="an attempt's number, or a checkpoint's name"
    )
    parser.add_argument("end", nargs="?", metavar="TO", help="the same; default: the session's latest files")
    parser.add_argument("--stat", action="store_true", help="list the files, with their counts of lines")


def run(session: str, start: str | None, end: str | None, *, stat: bool) -> int:
    with StoredSession(session) as stored:
        _show(stored, start, end, stat=stat)
    return 0


def _show(stored: StoredSession, start: str | None, end: str | None, *, stat: bool) -> None:
    if start is None:
        own, remarks = work.own_work(stored, to_now=True)
        ends = (own.before, own.after) if own else None
    else:
        ends, remarks = (_named(stored, start), _named(stored, end) if end else _latest(stored)), []
    changes = stored.checkpoints.changes(*ends) if ends else []
    if not (ends and changes):
        print("No files differ.", file=sys.stderr)
    elif stat:
        lines = [file_line(each.kind, each.path, each.added, each.removed) for each in changes]
        added, removed = sum(each.added or 0 for each in changes), sum(each.removed or 0 for each in changes)
        print(masking.mask("\n".join([*lines, f"{count(len(changes), 'file')}, +{added} -{removed}"])))
    else:
        _print_patch(stored, *ends)
        remarks += work.too_large(stored, *ends)
    for remark in remarks:
        warn(remark)


def _named(stored: StoredSession, name: str) -> str:
    for checkpoint in stored.state.ledger.files.named:
        if checkpoint.name == name:
            return checkpoint.files
    raise UsageError(
        f"The session has no checkpoint named {name!r}. To list them: lazarus restore {stored.name}"
    )


def _latest(stored: StoredSession) -> str:
    latest = stored.state.ledger.files.named[-1].files
    return stored.checkpoints.take(latest, lasting=False) if stored.is_in_a_turn else latest


def _print_patch(stored: StoredSession, before: str, after: str) -> None:
    patch = stored.checkpoints.patch(before, after, False)
    stored.learn_secrets_in(patch)
    text = masking.mask_bytes(patch).decode(errors="replace")
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for line in visible(text.replace("\r\n", "\n")).split("\n")[:-1]:
        colour = is_coloured and next(
            (code for start, code in _COLOURS.items() if line.startswith(start)), ""
        )
        print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)
