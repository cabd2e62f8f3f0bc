"""Following the project's files while a goal runs, so that every change has a known author.

A file's time tells only of its last change. If the user edits a file and the model then edits it too, the
user's version must have been saved in between. So during a goal the watcher looks at the project whenever a
cell starts or ends, and whenever it is asked to. A look that finds every stamp as it was starts no process.

What the goal's commands write are *outputs*. They are nobody's work, and the watcher's checkpoints treat
them as ignored. A file is an output if a run creates it, if two runs in a row write it, or if runs keep
changing it. That can be wrong, as the user may save a file during a run. So an output that the runs do not
write each time is an ordinary file again as soon as something else changes it.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from lazarus.machine.checkpointing import Capture, Switched, quoted
from lazarus.machine.checkpoints import activity, branches, comparing, files, ownership, restoring, saving
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.scanning import Scan, stamp
from lazarus.machine.checkpoints.session_store import SessionStore
from lazarus.machine.checkpoints.store import Store

FILE_NAME = "watch-1"
_RUNS_THAT_MAKE_AN_OUTPUT = 3


class _Progress(Struct):
    """What the looks since the last capture have found. It is kept on disk, so that a kill loses none."""

    capture: str
    seen: str
    """The checkpoint of the last look."""
    seen_at: float
    theirs: dict[str, str] = {}


def shown(paths: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(map(os.fsdecode, sorted(paths)))


class Watcher:
    """The constructor takes up where the capture `previous` left off. `Checkpoints` documents the methods."""

    def __init__(
        self, session: SessionStore, previous: str, outputs: Collection[str], worked_until: float
    ) -> None:
        self._worked_until = worked_until
        self._session = session
        self._lock = threading.RLock()
        self._progress = self._read_progress(previous)
        self._origin, self._origin_time = self._progress.seen, self._progress.seen_at
        self._last_scan: Scan | None = None
        self._stamps: dict[bytes, bytes] = {}
        self._folder_stamps: dict[bytes, bytes] = {}
        self._is_behind = True
        """Whether the last look failed, so that a cell's changes may not have been seen yet."""
        self._is_swapped = False
        self._put_back: set[bytes] = set()
        self.outputs = set(map(unquote_to_bytes, outputs))
        self._outputs_at_start = set(self.outputs)
        self._reported_outputs = set(self.outputs)
        self._written_by_last_run = set(self.outputs)
        self._written_each_time: set[bytes] = set()
        self._runs_that_changed = Counter(dict.fromkeys(self.outputs, _RUNS_THAT_MAKE_AN_OUTPUT))
        self._others_changed: set[bytes] = set()

    @property
    def may_be_others(self) -> set[bytes]:
        """The paths that others have changed since the first capture, and the outputs that may be theirs."""
        return (self._others_changed | (self.outputs - self._outputs_at_start)) - self._written_each_time

    def look(self) -> None:
        """A cell is about to start, or has just ended."""
        with self._lock, suppress(CheckpointError, OSError):  # The next look makes up for this one.
            if self._is_swapped:
                return
            now = time.time()
            if not self._is_behind and self._is_unchanged():
                self._progress.seen_at = now
                return
            self._look(self._session.open(), lasting=False)
            self._write_progress()

    def capture(self) -> Capture:
        with self._lock:
            is_first = self._last_scan is None
            self._look(self._session.open(), lasting=True)
            if is_first:
                self._origin, self._origin_time = self._progress.seen, self._progress.seen_at
                self._others_changed.clear()
            return self._report()

    def after_run(self) -> Capture | None:
        with self._lock:
            if self._is_behind:
                return None
            changed = self._look(self._session.open(), lasting=True, after_run=True)
            return self._report(changed)

    def switch(self, target: str, *, is_swap: bool) -> Switched:
        with self._lock:
            store, now = self._session.open(), self._progress.seen
            wanted, present = store.metadata(target), store.metadata(now)
            paths = comparing.differences(store, now, target).keys()
            stuck = {path for path in paths if wanted.has_no_copy(path) or present.has_no_copy(path)}
            self._is_swapped = is_swap
            with store.locked():
                if stuck:
                    as_they_are = comparing.differences(store, target, now)
                    target = saving.overlay(store, target, {path: as_they_are[path] for path in stuck})
                    store.keep(self._session.session_id, [target])
                left = restoring.restore(store, target, now, paths - stuck)
            moved = paths - stuck - left.keys()
            self._moved_to(store, target, moved)
            return Switched(target, shown(moved), shown(stuck | left.keys()))

    def obstacle(self, target: str) -> str:
        with self._lock:
            store = self._session.open()
            now = self._last_scan.metadata if self._last_scan else store.metadata(self._progress.seen)
            now = msgspec.structs.replace(now, branches=branches.read(store.root, None))
            return branches.obstacle(store.root, store.metadata(target), now)

    def has_moved_to(self, checkpoint: str, paths: Collection[bytes]) -> None:
        """The host has itself changed `paths`, and the project should now be as in `checkpoint`."""
        with self._lock:
            self._is_swapped = False
            self._moved_to(self._session.open(), checkpoint, paths)

    def keep_as_they_are(self, paths: Iterable[bytes]) -> None:
        """The host has put back protected paths, and no return may undo that."""
        with self._lock:
            self._put_back.update(paths)

    def _moved_to(self, store: Store, checkpoint: str, paths: Collection[bytes]) -> None:
        files.remove_bytecode(store.root, paths)
        for path in paths:
            self._stamps[path] = _stamp_of(store.root, path)
        self._progress = _Progress(checkpoint, checkpoint, time.time(), self._progress.theirs)
        self._write_progress()

    def _look(self, store: Store, *, lasting: bool, after_run: bool = False) -> set[bytes]:
        """Save the project, and note what others have changed since the last look. Returns those paths."""
        self._is_behind, before, now = True, self._progress.seen, time.time()
        scan = self._session.scan(store, before)
        written = {path for path, found in scan.found.items() if self._stamps.get(path, b"") != found}
        outputs = self.outputs
        if after_run:
            outputs = outputs | self._new_outputs(store, scan, written)
        elif self._last_scan:
            outputs = outputs - (written - self._written_each_time)
        for path in scan.found:
            if path in outputs or b"__pycache__/" in path:
                scan.ignore(path)
        after = self._session.save(store, scan, lasting=lasting)
        entries = comparing.differences(store, before, after) if before else {}
        files.remove_bytecode(store.root, entries)
        theirs = set(entries) if after_run else self._not_the_models(store, scan, after, entries)
        theirs, self._put_back = theirs | (self._put_back & entries.keys()), set()
        if theirs and not lasting:
            with store.locked():
                store.keep(self._session.session_id, [after])
        news = dict.fromkeys(outputs - self.outputs, comparing.IGNORED)
        # A former output that is the model's work now was not there before, or it would be in `theirs`.
        news |= dict.fromkeys(self.outputs - outputs, comparing.DELETED)
        news |= {path: entries[path] for path in sorted(theirs)}
        self._progress.theirs.update({quoted(path): entry for path, entry in news.items()})
        theirs = {path for path in theirs if entries[path] != comparing.IGNORED}
        if after_run:
            self._runs_that_changed.update(theirs)
            self._written_each_time = written & self._written_by_last_run
            self._written_by_last_run = written
        # A former output stays in doubt, since nobody saw who wrote or deleted it in the meantime.
        self._others_changed |= theirs | (self.outputs - outputs)
        self.outputs, self._last_scan, self._stamps = outputs, scan, scan.found
        self._folder_stamps = {path: _folder_stamp(store.root, path, now) for path in scan.metadata.folders}
        self._progress.seen, self._progress.seen_at, self._is_behind = after, now, False
        return theirs

    def _new_outputs(self, store: Store, scan: Scan, written: set[bytes]) -> set[bytes]:
        assert self._last_scan is not None
        old = self._last_scan.metadata
        created = {path for path in written if not self._stamps.get(path) and not old.ignores(path)}
        often = {path for path in written if self._runs_that_changed[path] + 1 >= _RUNS_THAT_MAKE_AN_OUTPUT}
        new = (created | often | (written & self._written_by_last_run)) - self.outputs
        new = {path for path in new if b"__pycache__/" not in path}
        if new and (old.branches, old.nested) != (scan.metadata.branches, scan.metadata.nested):
            if branches.obstacle(store.root, old, scan.metadata):
                return set()
            new -= branches.brought_in(store.root, old, old, scan.metadata)
        self._runs_that_changed.update(dict.fromkeys(new, _RUNS_THAT_MAKE_AN_OUTPUT))
        return new

    def _not_the_models(self, store: Store, scan: Scan, after: str, paths: Collection[bytes]) -> set[bytes]:
        if not paths:
            return set()
        before, since = self._progress.seen, self._progress.seen_at
        own = activity.periods(self._session.path, since)
        cells = [(period.start, period.end) for period in own if period.worker == "cell" and period.before]
        if not cells:
            written = files.modified_times(store.root, paths if self._last_scan is None else ())
            return set(paths) - {path for path, moment in written.items() if moment < self._worked_until}
        is_resumed = self._last_scan is None
        work = ownership.Work(before, since, cells, is_resumed, self._origin, self._origin_time)
        times = ownership.Times.on_disk(store, before, paths)
        doubts = ownership.doubts(store, work, after, times, self._session.neighbours())
        # No checkpoint has the other side of a change to or from being ignored, so none can take it back.
        old = store.metadata(before)
        return {path for path in paths if old.ignores(path) or scan.metadata.ignores(path)}.union(
            *doubts.values()
        )

    def _is_unchanged(self) -> bool:
        root = os.fsencode(self._session.root)
        known = (*self._folder_stamps.items(), *self._stamps.items())
        return all(_stamp_of(root, path) == found for path, found in known)

    def _report(self, changed: Iterable[bytes] = ()) -> Capture:
        done, reported = self._progress, self._reported_outputs
        self._progress, self._reported_outputs = (
            _Progress(done.seen, done.seen, done.seen_at),
            set(self.outputs),
        )
        self._write_progress()
        added, removed = (
            tuple(map(quoted, sorted(p))) for p in (self.outputs - reported, reported - self.outputs)
        )
        return Capture(done.seen, done.theirs, added, removed, shown(changed))

    def _read_progress(self, previous: str) -> _Progress:
        """If the record is missing or belongs to another capture, all changes since count as others'."""
        with suppress(OSError, msgspec.DecodeError, CheckpointError):
            progress = msgspec.json.decode((self._session.path / FILE_NAME).read_bytes(), type=_Progress)
            self._session.open().metadata(progress.seen)
            if previous and progress.capture == previous:
                return progress
        with suppress(CheckpointError):
            self._session.open().metadata(previous)
            return _Progress(previous, previous, time.time())
        return _Progress("", "", time.time())

    def _write_progress(self) -> None:
        self._session.write(FILE_NAME, msgspec.json.encode(self._progress))


def put_back(store: Store, target: str, others: Sequence[str]) -> set[bytes]:
    """Make each file that is as one of `others` has it as `target` has it. Returns the paths that differ."""
    differing: set[bytes] = set()
    with store.locked():
        for other in others:
            paths = comparing.differences(store, other, target)
            restoring.restore(store, target, other, paths)
            differing.update(paths)
    files.remove_bytecode(store.root, differing)
    return differing


def _stamp_of(root: bytes, path: bytes) -> bytes:
    try:
        return stamp(os.lstat(os.path.join(root, path)))
    except OSError:
        return b""


def _folder_stamp(root: bytes, path: bytes, scanned_at: float) -> bytes:
    """A folder that has changed since the scan began may hold more than the scan saw, so it gets no stamp."""
    with suppress(OSError):
        status = os.lstat(os.path.join(root, path))
        if status.st_ctime < scanned_at - ownership.CLOCK_LAG:
            return stamp(status)
    return b""
