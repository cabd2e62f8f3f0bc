"""Writing a checkpoint: the last one's tree, plus the files whose stamps differ, through git fast-import."""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec
from msgspec import Struct

from lazarus.machine.checkpoints import files
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.scanning import UNSETTLED, Scan
from lazarus.machine.checkpoints.store import Store

# No parent and no date, so the same files give the same id.
_START = b"commit refs/heads/new\nmark :1\ncommitter Lazarus <> 0 +0000\ndata 0\n"
# Ask for the ids, and reset the branch so that no ref is written.
_END = b'\nget-mark :1\nls :1 "files"\nreset refs/heads/new\n\ndone\n'


class _Last(Struct):
    """The store's latest checkpoint. This is only a cache: without it, every file is read again."""

    checkpoint: str
    tree: bytes
    stamps: dict[bytes, bytes]
    facts: bytes


def save(store: Store, scan: Scan) -> str:
    last = _last(store)
    gone = [path for path in last.stamps if path not in scan.stamps]
    stale = [
        path for path, stamp in scan.stamps.items() if stamp == UNSETTLED or last.stamps.get(path) != stamp
    ]
    if not gone and not stale and last.facts == msgspec.msgpack.encode(scan.facts):
        return last.checkpoint
    commands = _commands(store.root, scan, last.tree, gone, stale)
    try:
        answer = store.git("fast-import", "--quiet", "--done", "--depth=0", feed=commands).split()
    except GitError:
        store.cache.unlink(missing_ok=True)  # If it names something that is lost, the next try does without.
        raise
    tree = b"" if answer[1] == b"missing" else answer[3]
    last = _Last(answer[0].decode(), tree, scan.stamps, msgspec.msgpack.encode(scan.facts))
    store.write(store.cache, msgspec.msgpack.encode(last), durable=False)
    return last.checkpoint


def _last(store: Store) -> _Last:
    try:
        return msgspec.msgpack.decode(store.cache.read_bytes(), type=_Last)
    except (OSError, ValueError, msgspec.DecodeError):
        return _Last("", b"", {}, b"")


def _commands(root: bytes, scan: Scan, tree: bytes, gone: list[bytes], stale: list[bytes]) -> Iterator[bytes]:
    yield _START
    if tree:
        yield b"M 040000 %s files\n" % tree
    # Removals first, since a folder may have taken the place of a file.
    for path in gone:
        yield b"D %s\n" % _quoted(path)
    for folder, paths in itertools.groupby(stale, lambda path: path.rpartition(b"/")[0]):
        with ExitStack() as stack:
            descriptor = None
            for path in paths:
                try:
                    if descriptor is None:
                        descriptor = stack.enter_context(files.opened(root, folder))
                    mode, data = files.read(descriptor, path.rpartition(b"/")[2])
                except OSError:
                    _leave_out(root, scan, path)
                    yield b"D %s\n" % _quoted(path)
                    continue
                kind = b"120000" if mode == files.LINK else b"100755" if mode & stat.S_IXUSR else b"100644"
                yield b"M %s inline %s\ndata %d\n" % (kind, _quoted(path), len(data))
                yield data
    facts = msgspec.msgpack.encode(scan.facts)
    yield b"M 100644 inline facts\ndata %d\n%s\n" % (len(facts), facts)
    yield _END


def _leave_out(root: bytes, scan: Scan, path: bytes) -> None:
    del scan.stamps[path]
    scan.facts.modes.pop(path, None)
    try:
        status = os.lstat(os.path.join(root, path))
        scan.facts.unsaved[path] = (status.st_size, int(status.st_mtime * 1e6))
    except OSError:
        scan.facts.ignored[path] = None


def _quoted(path: bytes) -> bytes:
    return b'"files/%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], path)
