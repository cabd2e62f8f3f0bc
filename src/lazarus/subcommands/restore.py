"""`lazarus restore`: list a session's checkpoints, or return the files to one."""

import argparse
import shlex
import time

from lazarus.agent import restore
from lazarus.data.text import one_line, plain
from lazarus.frontends.wording import file_lines
from lazarus.journal import listing
from lazarus.subcommands.undo import (
    add_shared_arguments,
    ask,
    open_session,
    print_result,
    telling_of_interrupt,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    parser.add_argument("name", nargs="?", metavar="NAME", help="the checkpoint; leave it out to list them")


def run(session: str, name: str | None, *, yes: bool, overwrite: bool) -> int:
    if name is None:
        _list(restore.checkpoints(listing.find(session)))
        return 0
    with open_session(session) as (opened, machine):
        store = machine.checkpoints
        plan = restore.plan(opened, store, name)
        heading = f"The files go back to {name}. The conversation and the variables stay."
        lines = [heading if plan.files else "No files change."]
        lines += [f"  {line}" for line in file_lines(plan.files, plan.conflicts)]
        print(plain("\n".join([*lines, *plan.remark.splitlines()])), flush=True)
        if not plan.files:
            return 0
        if (agreed := ask(plan, yes=yes, overwrite=overwrite)) is None:
            return 1
        if not agreed and len(plan.conflicts) == len(plan.files):
            print("Nothing was changed.")
            return 1
        with telling_of_interrupt():
            stayed = restore.carry_out(opened, store, plan, overwrite=agreed)
        replaced = restore.checkpoints(opened.folder.path)[-2].name
    print_result(plan, stayed, f"To take this back: lazarus restore {shlex.quote(session)} {replaced}")
    return 0


def _list(known: list[restore.Named]) -> None:
    if not known:
        print("The session has no checkpoints.")
        return
    rows = [("NAME", "TIME", "SCORE", "NOTE")]
    for each in known:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each.time))
        score = "" if each.score is None else f"{each.score:.10g}"
        rows.append((each.name, when, score, one_line(each.note, 70)))
    name_width, score_width = (max(len(row[column]) for row in rows) for column in (0, 2))
    for name, when, score, note in rows:
        print(f"{name:{name_width}}  {when:19}  {score:>{score_width}}  {note}".rstrip())
