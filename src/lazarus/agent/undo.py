"""Taking back a turn, or an undo. It needs no model and no worker, so it works on a closed session too."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from lazarus.agent import results
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.results import FileChange
from lazarus.data.text import scrub
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session
from lazarus.machine.interface import Checkpoints


class UndoPlan(Struct, frozen=True):
    """What an undo, or a redo, would do.

    `task` is the turn's request. `files` are the changes that would be made. `conflicts` are those of their
    paths that have been changed since by someone else, or may have been. `remark` is any caveat.
    """

    action: Literal["undo", "redo"]
    task: str
    files: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()
    remark: str = ""
    _target: str = ""
    _now: str = ""
    _epoch: str = ""


def plan(session: Session, store: Checkpoints, *, redo: bool) -> UndoPlan:
    state = session.state
    if not (state.undone if redo else state.request):
        raise UsageError("There is no undo to take back." if redo else "There is no turn to undo.")
    if redo:
        turn, undo = state.undone[-1]
        draft, target, left = UndoPlan("redo", turn.message.text), undo.before, undo.after
    else:
        mine = "What your own cells have done to the variables since goes too. Files that they wrote stay."
        draft = UndoPlan("undo", state.request[0].text, remark=mine if state.user_cells else "")
        target, left = state.checkpoint, state.end.files if state.end else ""
    draft = replace(draft, _epoch=state.own_snapshots[-1])
    try:
        return (
            _with_files(draft, session, store, target, left)
            if target
            else _remarking(draft, "No files change.")
        )
    except LazarusError as error:
        return _remarking(draft, f"No files change: {error}")


def _with_files(draft: UndoPlan, session: Session, store: Checkpoints, target: str, left: str) -> UndoPlan:
    """Add the changes that lead to `target`. `left` is the checkpoint at the turn's end, if there is one."""
    files = store.changes(now := store.take(), target)
    if left:
        ours = {change.path for change in store.changes(target, left)}
        theirs = {change.path for change in store.changes(left, now)}
        files = [change for change in files if change.path in ours]
    else:
        theirs = store.changed_after([change.path for change in files], session.state.active_until)
        if theirs:
            draft = _remarking(
                draft, "The turn was cut off, so its last changes cannot be told from later ones."
            )
    conflicts = tuple(change.path for change in files if change.path in theirs)
    return replace(draft, files=tuple(files), conflicts=conflicts, _target=target, _now=now)


def _remarking(draft: UndoPlan, remark: str) -> UndoPlan:
    return replace(draft, remark=f"{draft.remark} {remark}".strip())


def carry_out(session: Session, store: Checkpoints, plan: UndoPlan, *, overwrite: bool) -> list[str]:
    """Restore the files and record it. Returns what could not be, or was not, taken back."""
    target, now, epoch = plan._target, plan._now, plan._epoch  # pyright: ignore[reportPrivateUsage]
    if epoch != session.state.own_snapshots[-1]:
        raise UsageError("The session has moved on since this plan was made. Make a new one.")
    kept = () if overwrite else plan.conflicts
    remarks = [f"{scrub(path)} was left as it is: it may hold later changes." for path in kept]
    after = ""
    if target:
        # Files first. If this is cut short, the turn still stands, and another undo finishes the job.
        remarks += store.restore(target, now, {change.path for change in plan.files}.difference(kept))
        after = store.take()
    session.record(
        records.Undo(new_id(), now, after) if plan.action == "undo" else records.Redo(new_id(), now)
    )
    return remarks


def tell_model(session: Session, remarks: list[str]) -> None:
    if remarks:
        session.note(results.partly_undone(remarks))
        session.sync()


def diff(session: Session, store: Checkpoints) -> str:
    """From before the latest turn that ran a cell to the files as they are now."""
    if not session.state.last_checkpoint:
        return ""
    return scrub(store.diff(session.state.last_checkpoint, store.take()))
