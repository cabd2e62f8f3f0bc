"""A session's checkpoints by name, and the plan that returns the files to one."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lazarus.agent import conflicts, undo
from lazarus.data.errors import UsageError
from lazarus.data.text import clip
from lazarus.journal import file as journal
from lazarus.journal import listing, records
from lazarus.journal.replay import Undos
from lazarus.journal.session import Session
from lazarus.machine.checkpointing import Checkpoints

_NOT_THE_SESSIONS = "Some files have been changed since, outside this session's turns."


class Named(NamedTuple):
    name: str
    time: float
    files: str
    note: str
    score: float | None = None
    is_own_work: bool = True
    """Whether the session itself made the changes since the checkpoint before this one."""


def checkpoints(folder: Path) -> list[Named]:
    """Oldest first, those of undone turns included. An attempt of the latest goal is named by its number."""
    found = [each for each in _named(folder) if each.files]
    # Each goal numbers its attempts anew.
    goals = {each.name.partition(".")[0] for each in found if "." in each.name}
    latest = max(goals, key=lambda goal: int(goal.removeprefix("goal")), default="")
    return [each._replace(name=each.name.removeprefix(f"{latest}.")) for each in found]


def name_of(folder: Path, attempt: records.Measurement) -> str:
    """It is not always the attempt's number: after an undo, numbers are used again."""
    same = [each for each in checkpoints(folder) if each.files == attempt.files]
    return min(same, key=lambda each: abs(each.time - attempt.time)).name


def command(folder: Path, name: str) -> str:
    return f"lazarus restore {listing.short_name(folder)} {name}"


def _named(folder: Path) -> Iterator[Named]:
    count: Counter[str] = Counter()
    task, turn_start, in_turn, attempt = "", 0.0, False, -1
    for record in journal.read(folder):
        match record:
            case records.Turn():
                count["turn"] += 1
                task, turn_start = record.message.text[:200], record.time
            case records.Checkpoint():
                in_turn = True
                yield Named(f"start-{count['turn']}", turn_start, record.files, task, is_own_work=False)
            case records.End():
                in_turn = False
                yield Named(f"end-{count['turn']}", record.time, record.files, record.outcome, record.score)
            case records.Reset():
                count["reset"] += 1
                yield Named(
                    f"reset-{count['reset']}", record.time, record.files, record.reason, None, in_turn
                )
            case records.Measurement() if record.kind != "again":
                count["goal"] += attempt < 0 or record.attempt <= attempt
                attempt = record.attempt
                note = record.note if record.passed else f"(failed) {record.note}"
                yield Named(f"goal{count['goal']}.{attempt}", record.time, record.files, note, record.score)
            case records.Restore():
                count["restore"] += 1
                note, number = record.note or f"before the {record.action}", count["restore"]
                yield Named(f"before-{number}", record.time, record.before, note, is_own_work=False)
                yield Named(f"after-{number}", record.time, record.after, f"after the {record.action}")
            # In format 1, no `Restore` comes before these.
            case records.Undo() | records.Redo() if not count["restore"]:
                count["undo"] += 1
                name = f"undo-{count['undo']}"
                yield Named(name, record.time, record.before, "before an undo or a redo", is_own_work=False)
            case _:
                pass


def plan(session: Session, store: Checkpoints, name: str) -> undo.UndoPlan:
    """The changes that lead to the checkpoint `name`. Those that others have made since are conflicts."""
    known = checkpoints(session.folder.path)
    names = [each.name for each in known]
    if name not in names:
        raise UsageError(f"The session has no checkpoint named {name!r}. Leave the name out to list them.")
    since = known[names.index(name) :]
    target = since[0].files
    unfinished = Undos.of(session.folder.path).unfinished
    is_retry = unfinished is not None and unfinished.note == _note(name)
    now, agreed = undo.present(store, unfinished if is_retry else None, target, since[-1].files)
    others = conflicts.changed(store, since[-1].files, now)
    for earlier, later in pairwise(since):
        if not later.is_own_work:
            others |= conflicts.changed(store, earlier.files, later.files)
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
