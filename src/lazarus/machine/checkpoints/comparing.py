"""What differs between two checkpoints."""

import hashlib
import itertools
import os
import stat
from typing import Literal

from lazarus.data.diff import Diff, FilePatch
from lazarus.data.results import FileChange
from lazarus.data.text import visible
from lazarus.machine.checkpoints.store import TEMPORARY, Metadata, Store

DIFF_LIMIT = 512 * 1024
DIFF_FILES = 300
_MOST_READ = 40 * 2**20
"""Bytes of a patch. It is more than the largest file in a checkpoint gives when all its lines change."""

DELETED, IGNORED, UNSAVED = "deleted", "ignored", "unsaved"
"""An entry says what is at a path: `MODE BLOB`, `unsaved SIZE TIME`, `ignored` or `deleted`."""

_DIFF = ("diff-tree", "-r", "--no-renames", "--relative=files/")
_NOT_MISSED = (TEMPORARY, b"__pycache__")
_Kind = Literal["added", "modified", "deleted"]
_KINDS: dict[bytes, _Kind] = {b"A": "added", b"D": "deleted"}


def changes(store: Store, before: str, after: str) -> list[FileChange]:
    if before == after:
        return []
    return _changes(store, before, after, store.metadata(before), store.metadata(after))


def differences(store: Store, before: str, after: str) -> dict[bytes, str]:
    """The entry in `after` of each path that differs. Unlike `changes`, this leaves nothing out."""
    if before == after:
        return {}
    old, new = store.metadata(before), store.metadata(after)
    fields = store.git(*_DIFF, "-z", "--raw", before, after).split(b"\0")[:-1]
    rows = [line.split() for line in fields[::2]]  # Each has two modes, two blobs and a status.
    blobs = {path: (row[1], row[3]) for row, path in zip(rows, fields[1::2], strict=True)}
    if other_modes := {path for path, _ in old.modes.items() ^ new.modes.items()} - blobs.keys():
        for line in store.git("ls-tree", "-r", "-z", after, "files").split(b"\0")[:-1]:
            details, _, path = line.partition(b"\tfiles/")
            if path in other_modes:
                blobs[path] = (details.split()[0], details.split()[2])

    def entry(path: bytes) -> str:
        if path in new.unsaved:
            return f"{UNSAVED} {new.unsaved[path][0]} {new.unsaved[path][1]}"
        kind, blob = blobs.get(path, (b"0", b""))
        if not int(kind, 8):
            return IGNORED if new.ignores(path) else DELETED
        mode = stat.S_IFREG | new.modes[path] if path in new.modes else int(kind, 8)
        return f"{mode:o} {blob.decode()}"

    unsaved = {path for path, _ in old.unsaved.items() ^ new.unsaved.items()}
    return {path: entry(path) for path in sorted(blobs.keys() | unsaved)}


def identity(store: Store, checkpoint: str) -> str:
    """A name for a checkpoint's files alone. Its id also covers ignored names, folders and branches."""
    metadata = store.metadata(checkpoint)
    # Journals hold these ids, so the tree is always given as `git ls-tree` prints it.
    tree = (tree_id := store.tree(checkpoint)) and b"040000 tree %s\tfiles\n" % tree_id
    rest = repr((sorted(metadata.modes.items()), sorted(metadata.unsaved.items())))
    return hashlib.sha256(tree + rest.encode()).hexdigest()[:20]


def new_contents(store: Store, before: str, after: str) -> set[str]:
    fields = store.git(*_DIFF, "-z", "--raw", before, after).split(b"\0")[:-1]
    rows = [line.split() for line in fields[::2]]  # Each has two modes, the old blob, and the new one.
    old_blobs = {row[2] for row in rows}
    return {
        os.fsdecode(path) for row, path in zip(rows, fields[1::2], strict=True) if row[3] not in old_blobs
    }


def lost(store: Store, before: str, after: str) -> list[str]:
    old, new = store.metadata(before), store.metadata(after)
    return sorted(
        os.fsdecode(path)
        for path in old.ignored
        if not new.ignores(path)
        and not os.path.lexists(os.path.join(store.root, path))
        and os.path.basename(path.rstrip(b"/")) not in _NOT_MISSED
    )


def diff(store: Store, before: str, after: str, *, renames: bool = False) -> Diff:
    old, new = store.metadata(before), store.metadata(after)
    changed = _changes(store, before, after, old, new)
    saved: list[bytes] = []
    notes: list[str] = []
    for change in changed[:DIFF_FILES]:
        path, shown = os.fsencode(change.path), visible(change.path)
        if path in old.unsaved or path in new.unsaved:
            notes.append(f"Too large or unreadable, and {change.kind}: {shown}")
            continue
        saved.append(b"files/" + path)
        if change.kind == "modified" and old.modes.get(path) != new.modes.get(path):
            notes.append(f"Permissions changed: {shown}")
    patches, old_paths = _patches(store, before, after, saved, renames=renames) if saved else ([], {})
    cuts: list[str] = []
    if sum(len(patch) for _, patch in patches) > DIFF_LIMIT:
        _shorten(patches)
        cuts.append(f"The longest diffs are cut, to keep within {DIFF_LIMIT // 1024} KiB.")
    if len(changed) > DIFF_FILES:
        cuts.append(f"{len(changed) - DIFF_FILES} more files are not shown.")
    parts = ((path, patch, old_paths.get(path, b"")) for path, patch in patches)
    files = (FilePatch(*(part.decode(errors="replace") for part in each)) for each in parts)
    return Diff(tuple(files), tuple(notes), tuple(cuts))


def _patches(
    store: Store, before: str, after: str, paths: list[bytes], *, renames: bool
) -> tuple[list[tuple[bytes, bytes]], dict[bytes, bytes]]:
    """Each file's path and patch, and the old paths of renamed files.

    Git first lists the files, unquoted, and then prints their patches.
    """
    options = ("-z", "--raw", "-p", *(["--find-renames"] if renames else []))
    output = store.git(*_DIFF, *options, before, after, "--", *paths, limit=_MOST_READ)
    listing, _, patch = output.partition(b"\0\0")
    parts = [b"diff --git " + part + b"\n" for part in (b"\n" + patch[:-1]).split(b"\ndiff --git ")[1:]]
    by_file = itertools.groupby(parts, lambda part: part.partition(b"\n")[0])
    old_paths: dict[bytes, bytes] = {}
    fields = iter(listing.split(b"\0") if listing else ())
    for details in fields:
        old_path = next(fields) if b" R" in details else b""
        old_paths[next(fields)] = old_path
    named = zip(old_paths, by_file, strict=False)
    return [(name, part) for name, (_, group) in named for part in group], old_paths


def _shorten(patches: list[tuple[bytes, bytes]]) -> None:
    """The files share the limit, so that a generated one cannot crowd out those after it."""
    room = DIFF_LIMIT
    for done, index in enumerate(sorted(range(len(patches)), key=lambda index: len(patches[index][1]))):
        path, patch = patches[index]
        kept = patch[: patch.rfind(b"\n", 0, room // (len(patches) - done)) + 1]
        patches[index] = (path, kept)
        room -= len(kept)


def _changes(store: Store, before: str, after: str, old: Metadata, new: Metadata) -> list[FileChange]:
    found = _tree_changes(store, before, after)
    for path, _ in old.modes.items() ^ new.modes.items():
        found.setdefault(path, FileChange(os.fsdecode(path), "modified", 0, 0))
    for path, _ in old.unsaved.items() ^ new.unsaved.items():
        # If the path is in `found`, the other checkpoint saved the file.
        in_both = path in found or (path in old.unsaved and path in new.unsaved)
        kind = "modified" if in_both else "added" if path in new.unsaved else "deleted"
        found[path] = FileChange(os.fsdecode(path), kind)
    return [
        change
        for path, change in sorted(found.items())
        if not (change.kind == "added" and old.ignores(path))
        and not (change.kind == "deleted" and new.ignores(path))
    ]


def _tree_changes(store: Store, before: str, after: str) -> dict[bytes, FileChange]:
    kinds: dict[bytes, _Kind] = {}
    found: dict[bytes, FileChange] = {}
    fields = iter(store.git(*_DIFF, "-z", "--raw", "--numstat", before, after).split(b"\0")[:-1])
    for field in fields:
        if field.startswith(b":"):
            kinds[next(fields)] = _KINDS.get(field[-1:], "modified")
        else:
            added, removed, path = field.split(b"\t", 2)
            counts = (None, None) if added == b"-" else (int(added), int(removed))
            found[path] = FileChange(os.fsdecode(path), kinds[path], *counts)
    return found
