"""`lazarus undo`."""

import argparse
import contextlib
from collections.abc import Generator

from lazarus.agent import undo
from lazarus.agent.opening import stored_machine
from lazarus.data.errors import UsageError
from lazarus.data.text import plain
from lazarus.frontends.asking import confirm
from lazarus.frontends.wording import plan_lines
from lazarus.journal import listing
from lazarus.journal.session import Session
from lazarus.machine.interface import Machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    parser.add_argument("--redo", action="store_true", help="take back the last undo")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument("--yes", action="store_true", help="do not ask; conflicts are left as they are")
    parser.add_argument("--overwrite", action="store_true", help="restore files that others changed, too")


def run(session: str, *, yes: bool, overwrite: bool, redo: bool) -> int:
    with open_session(session) as (opened, machine):
        plan = undo.plan(opened, machine, redo=redo)
        print(plain("\n".join(plan_lines(plan))), flush=True)
        if (agreed := ask(plan, yes=yes, overwrite=overwrite)) is None:
            return 1
        with telling_of_interrupt():
            remarks = undo.carry_out(opened, machine.checkpoints, plan, overwrite=agreed)
        undo.tell_model(opened, remarks)
    way_back = "Run this without --redo to undo again." if redo else "Add --redo to take this back."
    if plan.conflicts and not agreed:
        way_back += " To restore the other files too, do that first, then add --overwrite."
    print_result(plan, remarks, f"After a resume, revive() gives the saved variables. {way_back}")
    return 0


def print_result(plan: undo.UndoPlan, stayed: list[str], advice: str) -> None:
    news = [line for line in stayed if line not in plan.remark.splitlines()]
    done = "Done, but for what is named above." if stayed else "Done."
    print(plain("\n".join([*news, f"{done} {advice}"])))


@contextlib.contextmanager
def telling_of_interrupt() -> Generator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted, with only some files restored. Run the same command again to finish.")
        raise


@contextlib.contextmanager
def open_session(name: str) -> Generator[tuple[Session, Machine]]:
    with (
        contextlib.closing(Session(listing.find(name))) as opened,
        stored_machine(opened.folder.path, opened.state, needs_project=True) as machine,
    ):
        for problem in opened.problems:
            print(plain(problem))
        yield opened, machine


def ask(plan: undo.UndoPlan, *, yes: bool, overwrite: bool) -> bool | None:
    """Whether to overwrite the conflicts, or None if the user does not want to go ahead at all."""
    if yes and not overwrite and plan.files and len(plan.conflicts) == len(plan.files):
        raise UsageError("Nothing was done: every file is a conflict. Add --overwrite to restore them.")
    if not yes and not confirm("Go ahead?"):
        print("Nothing was changed.")
        return None
    return overwrite or (bool(plan.conflicts) and not yes and confirm("Overwrite the conflicts too?"))
