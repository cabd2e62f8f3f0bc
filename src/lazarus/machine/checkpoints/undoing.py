"""What must be known before files are taken back: whose they may be, and what cannot come back at all."""

import hashlib
import os
from collections.abc import Collection
from urllib.parse import unquote_to_bytes

from lazarus.machine.checkpointing import Aftermath, Caveats, PastTurn, TurnStart, quoted
from lazarus.machine.checkpoints import activity, branches, comparing, files, ownership, restoring
from lazarus.machine.checkpoints.session_store import SessionStore
from lazarus.machine.checkpoints.store import TEMPORARY, Store


def judge_turn(
    session: SessionStore, start: TurnStart, after: str, paths: set[bytes], seen_as_others: set[bytes]
) -> dict[str, list[str]]:
    """This is done as the turn ends, while the files' times still tell of it.

    `seen_as_others` are the paths that a goal has already seen others change.
    """
    store, before = session.open(), start.checkpoint
    work = ownership.Work(before, start.time, _busy(session, start.time), False, before, start.time)
    times = ownership.Times.on_disk(store, before, paths)
    doubts = ownership.doubts(store, work, after, times, session.neighbours())
    _add_seen(doubts, paths & seen_as_others)
    return _as_data(doubts)


def examine(session: SessionStore, turn: PastTurn, now: str, paths: set[bytes]) -> Aftermath:
    store, before = session.open(), turn.before
    busy = turn.old_busy or _busy(session, turn.started)
    work = ownership.Work(before, turn.started, busy, not turn.after, before, turn.started)
    doubts: ownership.Doubts = {}
    if not turn.after:
        times = ownership.Times.on_disk(store, before, paths)
        doubts = ownership.doubts(store, work, now, times, session.neighbours())
        _add_seen(doubts, paths & set(map(unquote_to_bytes, turn.theirs)))
    elif turn.old_busy:
        changed = {path: turn.old_times.get(path.decode(errors="replace"), []) for path in paths}
        modified = files.modified_times(store.root, paths)
        doubts = ownership.doubts(store, work, turn.after, ownership.Times(changed, modified), {})
    # What the other sessions did then is in no record that the machine has.
    doubts |= {ownership.neighbour_doubt(other): paths for other in turn.old_neighbours}
    lost = comparing.lost(store, before, turn.after or now)
    rewritten = _rewritten(store, turn, max((end for _, end in busy), default=0.0))
    return Aftermath(_as_data(doubts), lost, sorted(rewritten - set(map(os.fsdecode, paths))))


def caveats(store: Store, target: str, now: str, paths: set[bytes]) -> Caveats:
    old, new = store.metadata(target), store.metadata(now)
    no_copy = {path for path in paths if old.has_no_copy(path) or new.has_no_copy(path)}
    staged = _staged(store, target, paths - no_copy)
    git = branches.compare(store.root, old, new)
    return Caveats(sorted(map(os.fsdecode, no_copy)), sorted(map(os.fsdecode, staged)), git)


def _busy(session: SessionStore, started: float) -> list[tuple[float, float]]:
    """A measurement that was cut off does not count, since nobody saw what else changed during it."""
    own = activity.periods(session.path, started, one_turn=True)
    seen = (period for period in own if not (period.is_cut_off and period.worker == "host"))
    return [(period.start, period.end) for period in seen if period.before]


def _add_seen(doubts: ownership.Doubts, seen_as_others: set[bytes]) -> None:
    more = seen_as_others.difference(*doubts.values())
    doubts[ownership.WHILE_IDLE] = doubts.get(ownership.WHILE_IDLE, set()) | more


def _as_data(doubts: ownership.Doubts) -> dict[str, list[str]]:
    return {reason: sorted(map(quoted, paths)) for reason, paths in doubts.items() if paths}


def _rewritten(store: Store, turn: PastTurn, until: float) -> set[str]:
    """Ignored files that changed, and what `edit` or `write` changed beyond a checkpoint's reach."""
    ignored = store.metadata(turn.before).ignored
    times = files.modified_times(
        store.root, (p for p in ignored if not p.endswith((b"/", b".pyc", TEMPORARY)))
    )
    found = {path for path, moment in times.items() if turn.started < moment < until}
    latest = store.metadata(turn.after or turn.before)
    for path in (os.fsencode(os.path.realpath(path)) for path in turn.edited if os.path.exists(path)):
        inside = path.removeprefix(os.path.join(store.root, b""))
        if inside == path or latest.has_no_copy(inside):
            found.add(inside)
    return set(map(os.fsdecode, found))


def _staged(store: Store, target: str, paths: Collection[bytes]) -> list[bytes]:
    """Those of `paths` for which git's index has a change that `target` does not have."""
    if not (index := {path: blob for path, blob in branches.staged(store.root).items() if path in paths}):
        return []
    saved = restoring.versions(store, target, store.metadata(target), set(index))
    blobs = {path: version.blob for path, version in saved.items()}
    if max(map(len, index.values())) == 64:  # The repository uses SHA-256, and the store does not.
        for path, data in restoring.contents(store, saved):
            blobs[path] = hashlib.sha256(b"blob %d\0%s" % (len(data), data)).hexdigest().encode()
    return [path for path, blob in index.items() if blob != blobs.get(path, b"")]
