"""`lazarus undo`."""

import argparse
import contextlib
from pathlib import Path

from lazarus.agent import undo
from lazarus.data.errors import UsageError
from lazarus.data.text import plain
from lazarus.frontends.asking import confirm
from lazarus.frontends.wording import plan_lines
from lazarus.journal import listing
from lazarus.journal.session import Session
from lazarus.machine.checkpointing import local_checkpoints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument(
        "--yes", action="store_true", help="do not ask; files changed since are left as they are"
    )
    parser.add_argument("--overwrite", action="store_true", help="restore files that were changed since, too")
    parser.add_argument("--redo", action="store_true", help="take back the last undo")


def run(session: str, *, yes: bool, overwrite: bool, redo: bool) -> int:
    with contextlib.closing(Session(listing.find(session))) as opened:
        if opened.state.header is None:
            raise UsageError("The journal's first line is damaged. Resume the session once to mend that.")
        store = local_checkpoints(Path(opened.header.root), opened.folder, opened.header.id)
        plan = undo.plan(opened, store, redo=redo)
        print(plain("\n".join([*opened.problems, *plan_lines(plan)])), flush=True)
        if yes and not overwrite and plan.files and len(plan.conflicts) == len(plan.files):
            raise UsageError(
                "Nothing was done: every file may hold later changes. Add --overwrite to restore them."
            )
        if not yes and not confirm("Go ahead?"):
            print("Nothing was changed.")
            return 1
        if plan.conflicts and not overwrite and not yes:
            overwrite = confirm("Overwrite the files that were changed since, too?")
        remarks = undo.carry_out(opened, store, plan, overwrite=overwrite)
        undo.tell_model(opened, remarks)
    way_back = "Run this without --redo to undo again." if redo else "Add --redo to take this back."
    if plan.conflicts and not overwrite:
        way_back += " To restore the other files too, do that first, then add --overwrite."
    remarks.append(f"Done. After a resume, revive() gives the variables as they were. {way_back}")
    print(plain("\n".join(remarks)))
    return 0
