"""What differs between two checkpoints."""

import os
from typing import Literal

from lazarus.data.text import visible
from lazarus.events import FileChange
from lazarus.machine.checkpoints.store import Metadata, Store

DIFF_LIMIT = 512 * 1024
DIFF_FILES = 300

_DIFF = ("diff-tree", "-r", "--no-renames", "--relative=files/")
_Kind = Literal["added", "modified", "deleted"]
_KINDS: dict[bytes, _Kind] = {b"A": "added", b"D": "deleted"}


def changes(store: Store, before: str, after: str) -> list[FileChange]:
    if before == after:
        return []
    return _changes(store, before, after, store.metadata(before), store.metadata(after))


def diff(store: Store, before: str, after: str) -> str:
    old, new = store.metadata(before), store.metadata(after)
    changed = _changes(store, before, after, old, new)
    saved: list[bytes] = []
    notes: list[str] = []
    for change in changed[:DIFF_FILES]:
        path, shown = os.fsencode(change.path), visible(change.path)
        if path in old.unsaved or path in new.unsaved:
            notes.append(f"Too large or unreadable, and {change.kind}: {shown}\n")
            continue
        saved.append(b"files/" + path)
        if change.kind == "modified" and old.modes.get(path) != new.modes.get(path):
            notes.append(f"Permissions changed: {shown}\n")
    patch = store.git(*_DIFF, "-p", before, after, "--", *saved, limit=DIFF_LIMIT) if saved else b""
    if len(patch) > DIFF_LIMIT:
        patch = patch[: patch.rfind(b"\n", 0, DIFF_LIMIT) + 1]
        notes.append(f"[The diff is cut at {DIFF_LIMIT // 1024} KiB.]\n")
    if len(changed) > DIFF_FILES:
        notes.append(f"[{len(changed) - DIFF_FILES} more files are not shown.]\n")
    return patch.decode(errors="replace") + "".join(notes)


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
