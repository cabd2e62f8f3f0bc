"""Writing a checkpoint with git fast-import: the previous tree, plus the files that have changed."""

import itertools
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import msgspec

from lazarus.machine.checkpoints import files, restoring
from lazarus.machine.checkpoints.comparing import DELETED, IGNORED, UNSAVED
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.scanning import TOO_RECENT, Scan
from lazarus.machine.checkpoints.store import Latest, Metadata, Store, parents

_IMPORT = ("fast-import", "--quiet", "--done", "--depth=0")
# No parent and no date, so the same files give the same id.
_START = b"commit refs/heads/new\nmark :1\ncommitter Lazarus <> 0 +0000\ndata 0\n"
# Ask for the ids, and reset the branch so that no ref is written.
_END = b'\nget-mark :1\nls :1 "files"\nreset refs/heads/new\n\ndone\n'


def save(store: Store, scan: Scan) -> str:
    last = store.latest()
    removed = [path for path in last.stamps if path not in scan.stamps]
    changed = [
        path for path, stamp in scan.stamps.items() if stamp == TOO_RECENT or last.stamps.get(path) != stamp
    ]
    if not removed and not changed and last.facts == msgspec.msgpack.encode(scan.metadata):
        store.remember(last)
        return last.checkpoint
    commands = _commands(store.root, scan, last.tree, removed, changed)
    try:
        answer = store.git(*_IMPORT, feed=commands).split()
    except GitError:
        store.cache.unlink(missing_ok=True)  # It may name a lost object, so the next try goes without it.
        raise
    tree = b"" if answer[1] == b"missing" else answer[3]  # An empty project has no tree.
    last = Latest(answer[0].decode(), tree, scan.stamps, msgspec.msgpack.encode(scan.metadata))
    store.write(store.cache, msgspec.msgpack.encode(last), durable=False)
    store.remember(last)
    return last.checkpoint


def combine(store: Store, base: str, source: str, paths: set[bytes]) -> str:
    metadata, other = store.metadata(base), store.metadata(source)
    # As on disk, a file cannot take the place of a folder that has other files in it, nor the reverse.
    staying = set(store.paths(base)) - paths
    in_use = {folder for path in staying for folder in parents(path)}
    paths = {path for path in paths - in_use if staying.isdisjoint(parents(path))}
    versions = restoring.versions(store, source, other, paths)
    for path in paths:
        _copy_entry(path, other.modes, metadata.modes)
        _copy_entry(path, other.unsaved, metadata.unsaved)
        for folder in parents(path):
            _copy_entry(folder, other.folders, metadata.folders)
    tree = store.git("rev-parse", f"{base}^{{tree}}").strip()
    commands = [_START, b'M 040000 %s ""\n' % tree]
    commands += [b"D %s\n" % _quoted(path) for path in paths]
    commands += [
        b"M %s %s %s\n" % (_kind(version.mode), version.blob, _quoted(path))
        for path, version in versions.items()
    ]
    return store.git(*_IMPORT, feed=[*commands, _ending(metadata)]).split()[0].decode()


def overlay(store: Store, base: str, entries: Mapping[bytes, str]) -> str:
    """Make a checkpoint that is `base` with `entries`, as `comparing.differences` gives them, on top.

    An entry replaces whatever is in its way, be it a folder, or a file where it needs a folder.
    """
    metadata, present = store.metadata(base), set(store.paths(base))
    added = {path for path, entry in entries.items() if entry not in (DELETED, IGNORED)}
    needed = {folder for path in added for folder in parents(path)}
    gone = {
        path for path in present if path in entries or path in needed or not added.isdisjoint(parents(path))
    }
    tree = store.git("rev-parse", f"{base}^{{tree}}").strip()
    commands = [_START, b'M 040000 %s ""\n' % tree]
    for path in gone:
        commands.append(b"D %s\n" % _quoted(path))
        metadata.modes.pop(path, None)
        metadata.unsaved.pop(path, None)
    for path, entry in entries.items():
        kind, *details = entry.split()
        metadata.ignored.pop(path, None)
        if kind == IGNORED:
            metadata.ignored[path] = None
        elif kind == UNSAVED:
            metadata.unsaved[path] = (int(details[0]), int(details[1]))
        elif kind != DELETED:
            mode = int(kind, 8)
            commands.append(b"M %s %s %s\n" % (_kind(mode), details[0].encode(), _quoted(path)))
            if mode != files.LINK and stat.S_IMODE(mode) not in (0o644, 0o755):
                metadata.modes[path] = stat.S_IMODE(mode)
    return store.git(*_IMPORT, feed=[*commands, _ending(metadata)]).split()[0].decode()


def _copy_entry(key: bytes, source: dict[bytes, Any], target: dict[bytes, Any]) -> None:
    if key in source:
        target[key] = source[key]
    else:
        target.pop(key, None)


def _commands(
    root: bytes, scan: Scan, tree: bytes, removed: list[bytes], changed: list[bytes]
) -> Iterator[bytes]:
    yield _START
    if tree:
        yield b"M 040000 %s files\n" % tree
    # Removals first, since a folder may have taken the place of a file.
    for path in removed:
        yield b"D %s\n" % _quoted(path)
    for folder, paths in itertools.groupby(changed, lambda path: path.rpartition(b"/")[0]):
        with ExitStack() as stack:
            descriptor = None
            for path in paths:
                try:
                    if descriptor is None:
                        descriptor = stack.enter_context(files.open_folder(root, folder))
                    mode, data = files.read(descriptor, path.rpartition(b"/")[2])
                except OSError:
                    scan.leave_unsaved(path)
                    yield b"D %s\n" % _quoted(path)
                    continue
                yield b"M %s inline %s\ndata %d\n" % (_kind(mode), _quoted(path), len(data))
                yield data
    yield _ending(scan.metadata)


def _kind(mode: int) -> bytes:
    if mode == files.LINK:
        return b"120000"
    return b"100755" if mode & stat.S_IXUSR else b"100644"


def _ending(metadata: Metadata) -> bytes:
    encoded = msgspec.msgpack.encode(metadata)
    return b"M 100644 inline facts\ndata %d\n%s\n%s" % (len(encoded), encoded, _END)


def _quoted(path: bytes) -> bytes:
    return b'"files/%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], path)
