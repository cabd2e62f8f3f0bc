"""Taking back a turn or an undo, and returning the files to a checkpoint.

None of it needs a model or a worker, so it works on a closed session too. A `Restore` record reaches the
disk before any file changes. Until the `Undo` record follows it the turn still stands, and the next plan
is made as if no file had been touched.
"""
# The private fields of `UndoPlan` are hidden from the API's users, not from this module.
# pyright: reportPrivateUsage=false

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from lazarus.agent import results
from lazarus.agent.goal.files import GoalFiles
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.results import FileChange
from lazarus.data.text import one_line, scrub, visible
from lazarus.journal import records
from lazarus.journal.file_history import TurnFiles
from lazarus.journal.folder import new_id
from lazarus.journal.replay import replay
from lazarus.journal.session import Session
from lazarus.machine.checkpointing import Aftermath, Checkpoints, PastTurn, unquoted
from lazarus.machine.interface import Machine

Conflicts = dict[str, set[str]]
"""Paths, under the sentence that says why they may hold someone else's work."""

_CHANGED_SINCE = "Some files have been changed since."
_MOST_NAMED = 20


class UndoPlan(Struct, frozen=True):
    """What an undo, or a redo, would do.

    `task` is the turn's request. `files` are the changes that would be made. `conflicts` are those of their
    paths that someone else has changed, or may have. `remark` has a line for each caveat.
    """

    action: Literal["undo", "redo"]
    task: str
    files: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()
    remark: str = ""
    _target: str = ""
    """The checkpoint to go back to."""
    _now: str = ""
    """The checkpoint of the files as the plan found them."""
    _epoch: str = ""
    """The name of the current snapshot, which changes with each turn and undo."""
    _stays: tuple[str, ...] = ()
    """The lines of `remark` that the model must hear of too."""


def plan(session: Session, machine: Machine, *, redo: bool, running: Sequence[str] = ()) -> UndoPlan:
    """`running` are the commands that cells have started and that have not ended."""
    store = machine.checkpoints
    GoalFiles(session, store).recover()
    state, unfinished = session.state, session.state.ledger.files.unfinished
    action = "redo" if redo else "undo"
    if unfinished and unfinished.action not in ("undo", "redo"):
        unfinished = None  # What it changed counts as a later change.
    if unfinished and unfinished.action != action:
        raise UsageError(f"The last {unfinished.action} did not finish. Run it again first.")
    if not (state.undone if redo else state.request):
        raise UsageError("There is no undo to take back." if redo else "There is no turn to undo.")
    task = state.undone[-1][0].message.text if redo else state.request[0].text
    draft = UndoPlan(action, task, _epoch=state.own_snapshots[-1])
    try:
        draft = (_redo_files if redo else _undo_files)(draft, session, store, unfinished)
    except LazarusError as error:
        raise LazarusError(
            f"The files cannot be restored, so nothing was done: {_sentence(error)}"
        ) from error
    if stuck := _variables_that_stay(session, machine, redo=redo):
        draft = _remarking(draft, f"These variables cannot go back: {_listed(stuck)}.")
    if state.user_cells and not redo:
        mine = "Changes to variables by your own cells are undone too. Files that they wrote stay."
        draft = _remarking(draft, mine)
    return _remarking(draft, *(f"Still running: {one_line(command, 200)}" for command in running))


def _variables_that_stay(session: Session, machine: Machine, *, redo: bool) -> list[str]:
    then, _ = replay(session.folder.path, records.Redo(new_id()) if redo else records.Undo(new_id()))
    reasons = machine.not_rewindable(session.state.own_snapshots, then.own_snapshots)
    return [f"{name} ({reason})" for name, reason in reasons.items()]


def _undo_files(
    draft: UndoPlan, session: Session, store: Checkpoints, unfinished: records.Restore | None
) -> UndoPlan:
    turn = session.state.ledger.files.turns.get(session.state.turn)
    if turn is None or not turn.before:
        problem = (turn and turn.problem) or _why_none(store)
        line = f"Files stay as they are, as the turn has no checkpoint: {problem or 'none was taken'}."
        if turn and not turn.ran_code:
            return _remarking(draft, line if problem else "No files change.")
        return _staying(draft, line)
    now, agreed = present(store, unfinished, turn.before, turn.after)
    files = store.changes(now, turn.before)
    found: Conflicts = {}
    if turn.after:
        no_copy = store.left_out(turn.after, _paths(files))
        ours = changed(store, turn.before, turn.after) | no_copy
        files = [change for change in files if change.path in ours]
        found[_CHANGED_SINCE] = changed(store, turn.after, now) | no_copy
    aftermath = examine(store, turn, now, _paths(files))
    found |= {reason: set(map(unquoted, paths)) for reason, paths in aftermath.doubts.items()}
    if lost := _listed(aftermath.lost):
        draft = _staying(
            draft, f"These were deleted or moved, and cannot come back, as they were ignored: {lost}."
        )
    if names := _listed(aftermath.rewritten):
        draft = _staying(draft, f"These changed in the turn and stay, as no checkpoint holds them: {names}.")
    return with_files(draft, store, files, found, now=now, target=turn.before, agreed=agreed)


def examine(store: Checkpoints, turn: TurnFiles, now: str, paths: list[str]) -> Aftermath:
    """Ask the machine about the `paths` that a turn changed. `now` is a checkpoint of the present files."""
    past = PastTurn(turn.before, turn.after, turn.started, sorted(turn.edited), sorted(turn.theirs))
    if old := turn.old_times:
        past = replace(
            past,
            started=old.start,
            old_busy=old.periods,
            old_times=old.written,
            old_neighbours=turn.neighbours,
        )
    aftermath = store.examine(past, now, paths)
    return replace(aftermath, doubts=aftermath.doubts | turn.doubts) if turn.after else aftermath


def changed(store: Checkpoints, before: str, after: str) -> set[str]:
    return {change.path for change in store.changes(before, after)}


def _redo_files(
    draft: UndoPlan, session: Session, store: Checkpoints, unfinished: records.Restore | None
) -> UndoPlan:
    undo = session.state.undone[-1][1]
    if not undo.before:
        return _remarking(draft, "No files change, as the undo changed none.")
    now, agreed = present(store, unfinished, undo.before, undo.after)
    ours = changed(store, undo.after, undo.before)
    files = [change for change in store.changes(now, undo.before) if change.path in ours]
    found = {_CHANGED_SINCE: changed(store, undo.after, now)}
    return with_files(draft, store, files, found, now=now, target=undo.before, agreed=agreed)


def present(store: Checkpoints, unfinished: records.Restore | None, *covering: str) -> tuple[str, set[str]]:
    """A checkpoint of the files as if the `unfinished` attempt had not begun.

    With it come the paths that the attempt was to change, and that nobody else has changed since.
    """
    if unfinished is None:
        return store.take(*covering), set()
    now = store.take(*covering, unfinished.before)
    intended = changed(store, unfinished.before, unfinished.after)
    now = store.combine(now, unfinished.before, sorted(intended - changed(store, now, unfinished.after)))
    return now, intended - changed(store, unfinished.before, now)


def with_files(
    draft: UndoPlan,
    store: Checkpoints,
    files: Sequence[FileChange],
    conflicts: Conflicts,
    *,
    now: str,
    target: str,
    agreed: Collection[str] = (),
) -> UndoPlan:
    """Add `files` to the plan, with all that must be said of them. The paths in `agreed` are no conflicts."""
    if agreed:
        draft = _remarking(draft, "The last attempt did not finish. This finishes it.")
    caveats = store.caveats(target, now, _paths(files))
    if no_copy := set(caveats.no_copy):
        draft = _staying(draft, f"These stay, being too large or unreadable: {_listed(caveats.no_copy)}.")
        files = [change for change in files if change.path not in no_copy]
    git = caveats.git
    if git.moves:
        draft = _staying(draft, f"Git's own state stays as it is: {_listed(git.moves)}.")
    if draft.action != "redo" and (staged := caveats.staged):
        draft = _staying(draft, f"Git's index stays as it is, with staged changes to: {_listed(staged)}.")
    if git.switched_from:
        mixed = f"Restoring files would mix two branches. Check out {visible(git.switched_from)} first."
        conflicts = {mixed: set(_paths(files))}
    open_to_doubt = set(_paths(files)).difference(agreed)
    draft = _remarking(draft, *(why for why, paths in conflicts.items() if paths & open_to_doubt))
    in_doubt = sorted({path for paths in conflicts.values() for path in paths & open_to_doubt})
    return replace(draft, files=tuple(files), conflicts=tuple(in_doubt), _target=target, _now=now)


def carry_out(session: Session, store: Checkpoints, plan: UndoPlan, *, overwrite: bool) -> list[str]:
    """Restore the files and record it. Returns what could not be, or was not, taken back."""
    if plan._epoch != session.state.own_snapshots[-1]:
        raise UsageError("The session has moved on since this plan was made. Make a new one.")
    intent, remarks = change_files(session, store, plan, plan.action, overwrite=overwrite)
    if plan.action == "undo":
        session.record(records.Undo(new_id(), intent.before, intent.after, tuple(remarks)))
    else:
        session.record(records.Redo(new_id(), intent.before))
    return remarks


def change_files(
    session: Session,
    store: Checkpoints,
    plan: UndoPlan,
    action: Literal["undo", "redo", "restore"],
    *,
    overwrite: bool,
    note: str = "",
) -> tuple[records.Restore, list[str]]:
    """Record the intent, and restore. Returns that record, and a sentence for each thing that stayed."""
    target, now = plan._target, plan._now
    kept = () if overwrite else plan.conflicts
    left = [f"{scrub(path)} was left as it is: it may hold other work." for path in kept]
    left += plan._stays
    paths = sorted(set(_paths(plan.files)).difference(kept))
    if not paths:
        return records.Restore(action, now, now), left
    try:
        intent = records.Restore(action, now, store.combine(now, target, paths), note, target)
        session.record(intent)
        # Once the work is finished, a replay leaves this note out.
        session.note(f"[The {action} did not finish, so some files may not be as you left them.]")
        session.sync()
        if problems := store.restore(target, now, paths):  # A redo must touch only what really changed.
            unchanged = _paths(store.changes(store.take(now, target, lasting=False), target))
            intent = replace(
                intent, after=store.combine(now, target, sorted(set(paths).difference(unchanged)))
            )
        if action == "restore":
            session.record(records.Restored())
        return intent, [*left, *map(scrub, problems)]
    except LazarusError as error:
        advice = "Nothing is lost. Mend that, and run it again."
        raise LazarusError(f"The {action} did not finish: {_sentence(error)} {advice}", error.kind) from error


def tell_model(session: Session, remarks: list[str]) -> None:
    """An undo also takes back the note of the undo before it, so what stayed then is told again."""
    if session.state.undone and session.state.undone[-1][1].snapshot == session.state.own_snapshots[-1]:
        earlier = [line for _, undo in session.state.undone[:-1] for line in undo.stayed]
        remarks = list(dict.fromkeys([*remarks, *earlier]))
    if remarks:
        session.note(results.partly_undone(remarks))
        session.sync()


def diff(session: Session, store: Checkpoints) -> str:
    """From before the latest turn that ran a cell to the files as they are now."""
    try:
        if before := session.state.last_checkpoint:
            return scrub(store.diff(before, store.take(before, lasting=False)).text)
        turns = [each for each in session.state.ledger.files.turns.values() if each.ran_code]
        if turns and not turns[-1].before:
            raise LazarusError(turns[-1].problem or _why_none(store) or "none was taken")
        store.take(lasting=False)
    except LazarusError as error:
        raise LazarusError(f"There is no checkpoint to compare the files with: {_sentence(error)}") from error
    return ""


def _why_none(store: Checkpoints) -> str:
    """Why no checkpoint can be taken now. Empty if one can."""
    try:
        store.take(lasting=False)
    except LazarusError as error:
        return str(error).rstrip(".")
    return ""


def _paths(files: Iterable[FileChange]) -> list[str]:
    return [change.path for change in files]


def _listed(names: Sequence[str]) -> str:
    shown = "; ".join(one_line(visible(name), 200) for name in names[:_MOST_NAMED])
    return f"{shown}; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else shown


def _sentence(error: LazarusError) -> str:
    return f"{str(error).rstrip('.')}."


def _remarking(draft: UndoPlan, *lines: str) -> UndoPlan:
    """Add lines for the user."""
    return replace(draft, remark="\n".join([*draft.remark.splitlines(), *lines]))


def _staying(draft: UndoPlan, line: str) -> UndoPlan:
    """Add a line about something that stays, for the user and the model."""
    return replace(_remarking(draft, line), _stays=(*draft._stays, line))
