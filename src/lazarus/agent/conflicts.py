"""Which changes to the files cannot be shown to be a turn's own."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.results import FileChange
from lazarus.data.text import scrub
from lazarus.journal.activity import Activity, Period, activities
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpointing import Checkpoints

Conflicts = dict[str, set[str]]
"""Paths, under the sentence that says why they are in doubt."""
_Times = Mapping[str, Sequence[float]]
"""For each path, when it last changed, and then when the folders above it may have been moved."""

CHANGED_SINCE = "Some files have been changed since."
_CUT_OFF = "The turn was cut off, so its last changes cannot be told from later ones."
_MOVED_IN = "Some files are older than the turn, and came in a folder that was moved."
_RENAMED = "Some files are older than the turn, and may be ignored files that it renamed."
_WHILE_IDLE = "Some files changed while no cell was running: by your hand, or by a background process."
# A file's time comes from a coarse clock, which lags, and a record's time is rounded.
_CLOCK_LAG = 0.02
_ROUNDING = 0.001


def changed(store: Checkpoints, before: str, after: str) -> set[str]:
    return {change.path for change in store.changes(before, after)}


def of_turn(
    store: Checkpoints, turn: Activity, paths: Collection[str], now: str, active_until: float
) -> Conflicts:
    """`active_until` is the last time at which a turn that was cut off is known to have been at work."""
    found: Conflicts = {}
    if turn.after:
        times = {path: turn.written.get(scrub(path), []) for path in paths}
        found[CHANGED_SINCE] = changed(store, turn.after, now) | store.left_out(turn.after, paths)
        if moved := _older_than(turn, times):
            found[_MOVED_IN] = moved & store.new_contents(turn.before, turn.after)
    else:
        times = store.change_times(paths, turn.before)
        found[_CUT_OFF] = _older_than(turn, times) | _within(times, [(active_until, math.inf)])
    idle = [(start + _ROUNDING, end - _CLOCK_LAG) for start, end in turn.idle]
    found[_WHILE_IDLE] = _within(times, idle)
    for session_id, other in _concurrent(store, turn):
        reason = f"Session {session_id} was at work here too, and may have written some."
        found.setdefault(reason, set()).update(_written_by(store, other, now, times))
    return found


def renamed_from_ignored(store: Checkpoints, turn: Activity, files: Sequence[FileChange]) -> Conflicts:
    """When an ignored file has gone, a new file whose content is older than the turn may be its only copy."""
    times = store.modified_times([change.path for change in files if change.kind == "deleted"])
    old = {path for path, moment in times.items() if moment < turn.start - _CLOCK_LAG}
    return {_RENAMED: old & store.new_contents(turn.before, turn.after) if turn.after else old}


def _written_by(store: Checkpoints, other: Activity, now: str, times: _Times) -> set[str]:
    """What another session may have written. Its checkpoints tell, if this project's store has them."""
    with suppress(LazarusError):
        if other.before:
            return changed(store, other.before, other.after or now)
    return _within(times, [(other.start - _CLOCK_LAG, other.until)])


def _older_than(turn: Activity, times: _Times) -> set[str]:
    """A changed file that is older than the turn came in a folder that was moved, by anyone."""
    return {path for path, moments in times.items() if moments and moments[0] < turn.start - _CLOCK_LAG}


def _within(times: _Times, periods: Sequence[Period]) -> set[str]:
    return {
        path
        for path, moments in times.items()
        if any(start < moment < end for moment in moments for start, end in periods)
    }


def _concurrent(store: Checkpoints, turn: Activity) -> Iterator[tuple[str, Activity]]:
    """What other sessions did in the project during `turn`, each with its session's id."""
    for session_id, folder in store.neighbours().items():
        was_open = session_id in turn.neighbours
        try:
            is_recent = SessionFolder(folder).journal.stat().st_mtime > turn.start - _CLOCK_LAG
            others = activities(folder) if was_open or is_recent else []
        except (OSError, UsageError):  # It was deleted.
            continue
        for other in others:
            end = other.until if was_open else other.last_seen
            if other.ran_code and other.turn != turn.turn and other.start < turn.until and end > turn.start:
                yield session_id, other
