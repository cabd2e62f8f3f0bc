"""Separating a session's work from everything else that happened to the project.

Two checkpoints differ by more than the session's work: the user edits files between turns, pulls, and may
have had uncommitted changes from the start. So the work is replayed step by step on other files, much as
`git cherry-pick` does. Where a file is not as the step found it, the step's lines are merged into it.
"""

import os
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from lazarus.machine.checkpoints import comparing, saving
from lazarus.machine.checkpoints.comparing import DELETED, IGNORED, UNSAVED
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.handover import OwnWork, Step


class Changes(NamedTuple):
    """What a step changed. Each path has its entries before and after, as `comparing` writes them."""

    own: dict[bytes, tuple[str, str]]
    left_out: set[bytes]
    mixed: set[bytes]
    """The paths in `own` that someone else changed too."""


def changes_of(store: Store, step: Step) -> Changes:
    old = comparing.differences(store, step.after, step.before)
    new = comparing.differences(store, step.before, step.after)
    theirs = {unquote_to_bytes(path): entry for path, entry in step.theirs.items()}
    changed = {path for path in new if IGNORED not in (old[path], new[path])}
    mixed = set(map(unquote_to_bytes, step.edited))
    mixed |= {path for path in changed if theirs.get(path) not in (None, "", new[path])}
    left_out = (changed & theirs.keys()) - mixed
    own = {path: (old[path], new[path]) for path in sorted(changed - left_out)}
    return Changes(own, left_out, mixed & changed)


def merged(git: Callable[..., bytes], present: str, old: str, new: str) -> str | None:
    """The entry `present` with the change from `old` to `new`, or None if the two changes overlap."""
    if present in (old, new) or old == new:
        return present if old == new else new
    entries = (present, old, new)
    if any(
        entry.startswith((DELETED, UNSAVED)) or stat.S_ISLNK(int(entry.split()[0], 8)) for entry in entries
    ):
        return None
    modes, blobs = zip(*(entry.split() for entry in entries), strict=True)
    mode = modes[0] if modes[1] == modes[2] else modes[2]
    if blobs[1] in (blobs[0], blobs[2]):
        return f"{mode} {blobs[2] if blobs[1] == blobs[0] else blobs[0]}"
    with tempfile.TemporaryDirectory() as folder:
        names = [Path(folder, name) for name in ("present", "old", "new")]
        for name, blob in zip(names, blobs, strict=True):
            name.write_bytes(git("cat-file", "blob", blob))
        try:
            git("merge-file", "--quiet", *map(str, names))
        except GitError:  # The lines overlap, or the file is binary.
            return None
        return f"{mode} {git('hash-object', '-w', '--no-filters', str(names[0])).decode().strip()}"


def own_work(store: Store, steps: Sequence[Step], session_id: str) -> OwnWork:
    """Replay the steps on the files as they were before the first."""
    start, end = steps[0].before, steps[-1].after
    steps = _joined(steps)
    if len(steps) == 1 and not steps[0].theirs:
        return OwnWork(start, end)
    entries: dict[bytes, str] = {}
    left_out: set[bytes] = set()
    mixed: set[bytes] = set()
    with store.locked():
        for step in steps:
            changes, at_start = changes_of(store, step), comparing.differences(store, step.before, start)
            left_out |= changes.left_out
            mixed |= changes.mixed
            for path, (old, new) in changes.own.items():
                present = entries.get(path) or at_start.get(path, old).replace(IGNORED, DELETED)
                if (entry := merged(store.git, present, old, new)) is None:
                    mixed.add(path)
                entries[path] = entry or new
        after = saving.overlay(store, start, entries)
        store.keep(session_id, [after], lasting=False)
    return OwnWork(start, after, shown(left_out), shown(mixed))


def _joined(steps: Sequence[Step]) -> list[Step]:
    """Steps with nothing between them and no other hand in them are one step."""
    joined = [steps[0]]
    for step in steps[1:]:
        if joined[-1].after == step.before and not (joined[-1].theirs or step.theirs):
            joined[-1] = Step(joined[-1].before, step.after)
        else:
            joined.append(step)
    return joined


def patch(store: Store, before: str, after: str, *, binary: bool) -> bytes:
    changes = comparing.changes(store, before, after)
    unsaved = store.metadata(before).unsaved.keys() | store.metadata(after).unsaved.keys()
    listed = {os.fsencode(change.path) for change in changes} - unsaved
    # A file that one side ignored or could not save must not appear as added or deleted.
    as_before = comparing.differences(store, after, before)
    if unlisted := {path: entry for path, entry in as_before.items() if path not in listed}:
        with store.locked():
            after = saving.overlay(store, after, unlisted)
    options = ("-r", "-p", "--find-renames", "--relative=files/", *(["--binary"] if binary else []))
    return store.git("diff-tree", *options, before, after)


def shown(paths: set[bytes]) -> tuple[str, ...]:
    return tuple(path.decode(errors="replace") for path in sorted(paths))
