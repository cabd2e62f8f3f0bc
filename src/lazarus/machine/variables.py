"""What the host can tell from a session's snapshots, with no interpreter and without unpickling anything."""

from lazarus.journal.folder import SessionFolder
from lazarus.machine.interface import Revivable, Unsaved
from lazarus.worker.variables import format as snapshots
from lazarus.worker.variables.lock import wait_for_saves

_LONGEST_SAVE = 60
"""Seconds to wait for saves that are under way. They go on even after their interpreter has died."""


def revivable(folder: SessionFolder, names: list[str]) -> Revivable:
    wait_for_saves(folder.path, _LONGEST_SAVE)
    found = snapshots.revivable(folder.path, names)
    saved = {name: index.saved[name] for name, (_, index) in found.sources.items()}
    return Revivable(saved, found.lost, found.problems, found.stale)


def unsaved(folder: SessionFolder, own: list[str], seconds: float) -> Unsaved:
    wait_for_saves(folder.path, seconds)
    snapshot = snapshots.latest(folder.snapshots, own)
    names = {name: why for name, why in snapshot.index.skipped.items() if name not in snapshot.index.handles}
    return Unsaved(names, snapshot.failure)


def not_rewindable(folder: SessionFolder, now: list[str], target: list[str]) -> dict[str, str]:
    wait_for_saves(folder.path, _LONGEST_SAVE)
    current = snapshots.latest(folder.snapshots, now)
    goal = snapshots.latest(folder.snapshots, target, current.index.written)
    new, old = current.index, goal.index
    if goal.doubt:  # What the variables were is unknown, so none can be shown to be unchanged.
        return dict.fromkeys([*new.saved, *new.skipped, *old.saved, *old.skipped], goal.doubt)

    def is_unchanged(name: str) -> bool:
        if name in new.entries and name in old.entries and old.entries[name].identity is not None:
            return new.entries[name].parts == old.entries[name].parts and name not in new.skipped
        return name in new.stamps and new.stamps[name] == old.stamps.get(name)

    return {name: why for name, why in old.skipped.items() if current.doubt or not is_unchanged(name)}
