"""Whose change is it? Undo and goals both take back only what these rules leave as the session's own work.

No file says who wrote it. What is known is when it was last written, when this session and the others were
at work, and which commits git has gained. A change is in doubt unless all of that points to this session.
The one thing that cannot be seen is another hand that writes a file while one of our cells is running.
"""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lazarus.machine.checkpoints import activity, branches, comparing, files
from lazarus.machine.checkpoints.activity import Period
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.store import Store

WHILE_IDLE = "Some files changed while no cell was running: by your hand, or by a background process."
CUT_OFF = "The turn was cut off, so its last changes cannot be told from later ones."
MOVED_IN = "Some files are older than the turn, and may have been moved in, or be ignored files renamed."
FROM_GIT = "Some files came with a pull, a merge, a rebase or a checkout."

CLOCK_LAG = 0.02
"""A file's time comes from a coarse clock, which may be this far behind."""

_OUTLIVES_THE_HOST = 1.0
"""For how many seconds a cell may have gone on writing after the last sign of life of a host that died."""

Doubts = dict[str, set[bytes]]
"""Paths, under the sentence that says why they may be someone else's."""


class Work(Struct, frozen=True):
    """What a session did after the checkpoint `before`, which was taken at the time `since`."""

    before: str
    since: float
    busy: Sequence[tuple[float, float]]
    is_cut_off: bool
    """Whether time has passed unobserved since the last of `busy`, as it has after a kill."""
    origin: str
    """The checkpoint at which the turn began. What was made or committed since may be the session's."""
    origin_time: float


class Times(Struct, frozen=True):
    """When each path last changed. For a deleted one, that is only the latest time at which it can have."""

    changed: Mapping[bytes, Sequence[float]]
    """As `files.change_times` gives them."""
    modified: Mapping[bytes, float]
    """When the content was written, for the paths that exist. Moving a file does not change that."""

    @classmethod
    def on_disk(cls, store: Store, before: str, paths: Collection[bytes]) -> "Times":
        known = store.metadata(before).folders
        changed = {path: files.change_times(store.root, path, known) for path in paths}
        return cls(changed, files.modified_times(store.root, paths))


def doubts(store: Store, work: Work, after: str, times: Times, neighbours: Mapping[str, Path]) -> Doubts:
    """Which of the paths in `times`, which changed between `work.before` and `after`, may be another's.

    `neighbours` has the folder in a store of each other session in the project.
    """
    paths = set(times.changed)
    if not paths or not work.busy:
        return {WHILE_IDLE: paths} if paths else {}
    existing = {path: times.changed[path] for path in times.modified}
    found = {
        WHILE_IDLE: _within(existing, _gaps(work)),
        CUT_OFF: _within(times.changed, [(max(end for _, end in work.busy), math.inf)] * work.is_cut_off),
        MOVED_IN: _moved_in(store, work, after, times),
        FROM_GIT: paths & from_git(store, work.origin, work.before, after),
    }
    if work.is_cut_off:
        found[WHILE_IDLE] -= found[CUT_OFF]
    for session_id, folder in neighbours.items():
        written = _written_by(store, activity.periods(folder, work.since, inherited=False), after, times)
        found[neighbour_doubt(session_id)] = written
    return {reason: doubted for reason, doubted in found.items() if doubted}


def changed_while_idle(own: Sequence[Period], paths: Iterable[str]) -> set[str]:
    """Those of the absolute `paths` that last changed when the session was surely not at work."""
    busy = [
        (period.start - CLOCK_LAG, period.end + _OUTLIVES_THE_HOST * period.is_cut_off)
        for period in own
        if period.before or period.worker == "cell"
    ]
    times = {path: files.change_times(b"/", path[1:], ())[:1] for path in map(os.fsencode, paths)}
    return set(map(os.fsdecode, times.keys() - _within(times, busy)))


def neighbour_doubt(session_id: str) -> str:
    return f"Session {session_id} was at work here too, and may have written some."


def from_git(store: Store, origin: str, before: str, after: str) -> set[bytes]:
    return branches.brought_in(store.root, *map(store.metadata, (origin, before, after)))


def _gaps(work: Work) -> list[tuple[float, float]]:
    """The times at which the session was not at work. A change on the very edge is taken for its own."""
    gaps: list[tuple[float, float]] = []
    idle_since = work.since
    for start, end in sorted(work.busy):
        gaps.append((idle_since, start - CLOCK_LAG))
        idle_since = max(idle_since, end)
    return [*gaps, (idle_since, math.inf)]


def _within(times: Mapping[bytes, Sequence[float]], spans: Iterable[tuple[float, float]]) -> set[bytes]:
    spans = [(start, end) for start, end in spans if start < end]
    return {
        path
        for path, moments in times.items()
        if any(start < moment < end for moment in moments for start, end in spans)
    }


def _moved_in(store: Store, work: Work, after: str, times: Times) -> set[bytes]:
    """Content that is older than the turn, and was nowhere in the project, may have no other copy."""
    old = {path for path, moment in times.modified.items() if moment < work.origin_time - CLOCK_LAG}
    for earlier in {work.origin, work.before}:
        old = old and old & set(map(os.fsencode, comparing.new_contents(store, earlier, after)))
    return old


def _written_by(store: Store, theirs: Sequence[Period], after: str, times: Times) -> set[bytes]:
    """What another session may have written, even if we have written it again since."""
    first_starts: dict[tuple[str, str], float] = {}
    for period in theirs:
        first_starts.setdefault((period.before, period.after), period.start)
    written: set[bytes] = set()
    for (their_before, their_after), start in first_starts.items():
        suspects = _within(times.changed, [(start - CLOCK_LAG, math.inf)])
        if suspects and their_before:
            with suppress(CheckpointError):  # A project inside or around this one has a store of its own.
                suspects &= comparing.differences(store, their_before, their_after or after).keys()
        written |= suspects
    return written
