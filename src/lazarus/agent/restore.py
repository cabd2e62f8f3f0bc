"""A session's checkpoints by name, and the plan that returns the files to one."""

from itertools import pairwise
from pathlib import Path

from lazarus.agent import undo
from lazarus.agent.goal.files import GoalFiles
from lazarus.data.errors import UsageError
from lazarus.data.text import clip
from lazarus.journal.file_history import Named
from lazarus.journal.replay import replay
from lazarus.journal.session import Session
from lazarus.machine.checkpointing import Checkpoints, unquoted

_NOT_THE_SESSIONS = "Some files have been changed since, outside this session's turns."


def checkpoints(folder: Path) -> list[Named]:
    return replay(folder)[0].ledger.files.named


def plan(session: Session, store: Checkpoints, name: str) -> undo.UndoPlan:
    """The changes that lead to the checkpoint `name`. Those that others have made since are conflicts."""
    GoalFiles(session, store).recover()
    history = session.state.ledger.files
    known = history.named
    names = [each.name for each in known]
    if name not in names:
        raise UsageError(f"The session has no checkpoint named {name!r}. Leave the name out to list them.")
    since = known[names.index(name) :]
    target = since[0].files
    unfinished = history.unfinished
    is_retry = unfinished is not None and unfinished.note == _note(name)
    now, agreed = undo.present(store, unfinished if is_retry else None, target, since[-1].files)
    others = undo.changed(store, since[-1].files, now)
    others.update(
        map(unquoted, history.captures.theirs_since(target) if history.captures.knows(target) else ())
    )
    for earlier, later in pairwise(since):
        if not later.is_own_work:
            others |= undo.changed(store, earlier.files, later.files)
    draft, files = undo.UndoPlan("undo", name), store.changes(now, target)
    found = {_NOT_THE_SESSIONS: others}
    return undo.with_files(draft, store, files, found, now=now, target=target, agreed=agreed)


def carry_out(session: Session, store: Checkpoints, plan: undo.UndoPlan, *, overwrite: bool) -> list[str]:
    """Restore the files, and leave word for the model. Returns a sentence for each thing that stayed."""
    _, stayed = undo.change_files(session, store, plan, "restore", overwrite=overwrite, note=_note(plan.task))
    paths = (change.path for change in plan.files if overwrite or change.path not in plan.conflicts)
    told = f"[The user returned these files to an earlier checkpoint: {clip(', '.join(paths), 2000)}]"
    session.note("\n".join([told, *stayed[:50]]))
    session.sync()
    return stayed


def _note(name: str) -> str:
    return f"before the return to {name}"
