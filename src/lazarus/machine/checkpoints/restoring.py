"""Putting files back. Nothing is replaced or removed unless a checkpoint holds exactly what is there."""

import errno
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec import Struct

from lazarus.machine.checkpoints import files
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.store import TEMPORARY, Metadata, Store, parents

_BATCH_BYTES = 8 * 2**20
_NOT_A_FOLDER = (errno.ENOTDIR, errno.ELOOP)


class _Version(Struct, frozen=True):
    mode: int
    blob: bytes
    size: int


def restore(store: Store, target: str, now: str, paths: Collection[bytes]) -> dict[bytes, str]:
    """Returns the paths that had to be left, each with the reason."""
    chosen = set(paths)
    metadata, present = store.metadata(target), store.metadata(now)
    wanted = versions(store, target, metadata, chosen)
    saved = versions(store, now, present, chosen)
    leftovers = [path for path in present.ignored if os.path.basename(path) == TEMPORARY]
    for parent in {os.path.dirname(path) for path in (*chosen, *leftovers)}:
        with suppress(OSError), files.open_folder(store.root, parent) as folder:
            os.unlink(TEMPORARY, dir_fd=folder)
    problems: dict[bytes, str] = {}
    # Removals first, since they may make room for a file or a folder of the same name.
    for path in sorted(chosen - wanted.keys()):
        if any(part.lower() in (b"", b".", b"..", b".git") for part in path.split(b"/")):
            problems[path] = "it is not one of the project's files"
        elif metadata.has_no_copy(path):
            problems[path] = "it was ignored, too large or unreadable, so the checkpoint has no copy"
        else:
            try:
                _remove(store.root, path, saved.get(path), metadata)
            except OSError as error:
                if error.errno not in _NOT_A_FOLDER:  # Otherwise it is gone already.
                    problems[path] = _reason(path, error)
    for path, data in contents(store, wanted):
        try:
            _replace(store.root, path, wanted[path], data, saved.get(path), metadata)
        except OSError as error:
            problems[path] = _reason(path, error)
    return problems


def _reason(path: bytes, error: OSError) -> str:
    """Why `path` had to be left. Raises if the cause is a failure, such as a full disk."""
    if error.errno in _NOT_A_FOLDER:
        return "a file or a link has taken the place of its folder"
    if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR):
        return "a folder with other files in it has taken its place"
    if error.errno in (None, errno.EINVAL):
        return error.strerror or str(error)
    raise CheckpointError(f"{os.fsdecode(path)!r} cannot be written: {error.strerror}") from error


def versions(store: Store, checkpoint: str, metadata: Metadata, paths: set[bytes]) -> dict[bytes, _Version]:
    found: dict[bytes, _Version] = {}
    for line in store.git("ls-tree", "-r", "-l", "-z", checkpoint, "files").split(b"\0")[:-1]:
        details, _, path = line.partition(b"\tfiles/")
        if path in paths:
            kind, _, blob, size = details.split()
            if not size.isdigit():
                raise CheckpointError(f"the checkpoint in {store.path} is damaged")
            mode = stat.S_IFREG | metadata.modes[path] if path in metadata.modes else int(kind, 8)
            found[path] = _Version(mode, blob, int(size))
    return found


def contents(store: Store, versions: dict[bytes, _Version]) -> Iterator[tuple[bytes, bytes]]:
    """Each path with its content, fetched a few megabytes at a time."""
    queue = list(versions.items())
    while queue:
        batch: list[tuple[bytes, _Version]] = []
        size = 0
        while queue and size < _BATCH_BYTES:
            batch.append(queue.pop())
            size += batch[-1][1].size
        output = store.git("cat-file", "--batch", feed=(version.blob + b"\n" for _, version in batch))
        end = -1
        for path, version in batch:
            start = output.find(b"\n", end + 1) + 1
            end = start + version.size
            if _blob_id(data := output[start:end]) != version.blob:
                raise CheckpointError(f"the checkpoint in {store.path} is damaged")
            yield path, data


def _blob_id(data: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest().encode()


def _version_on_disk(folder: int, name: bytes) -> _Version:
    mode, data = files.read(folder, name)
    return _Version(mode, _blob_id(data), len(data))


def _require_saved(present: _Version, saved: _Version | None) -> None:
    if present != saved:
        raise OSError("it has just changed" if saved else "what is there now is in no checkpoint")


def _remove(root: bytes, path: bytes, saved: _Version | None, metadata: Metadata) -> None:
    parent, name = os.path.split(path)
    with suppress(FileNotFoundError), files.open_folder(root, parent) as folder:
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return
        _require_saved(_version_on_disk(folder, name), saved)
        os.unlink(name, dir_fd=folder)
    with suppress(OSError):  # Remove the new folders above it, up to the first that is not empty.
        for emptied in parents(path):
            if emptied in metadata.folders or metadata.ignores(emptied + b"/"):
                break
            with suppress(FileNotFoundError), files.open_folder(root, os.path.dirname(emptied)) as folder:
                os.rmdir(os.path.basename(emptied), dir_fd=folder)


def _replace(
    root: bytes, path: bytes, wanted: _Version, data: bytes, saved: _Version | None, metadata: Metadata
) -> None:
    parent, name = os.path.split(path)
    with files.open_folder(root, parent, create=metadata.folders) as folder:
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            status = None
        if saved and status is None:
            raise OSError("it has just been deleted")
        try:
            _create(folder, TEMPORARY, wanted.mode, data, owner=status or os.fstat(folder))
            # Check just before the rename, so that another writer has the least time to get in between.
            with suppress(FileNotFoundError):
                if status and stat.S_ISDIR(status.st_mode):
                    _remove_empty_tree(folder, name)
                elif (present := _version_on_disk(folder, name)) == wanted:
                    return
                else:
                    _require_saved(present, saved)
            os.rename(TEMPORARY, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(TEMPORARY, dir_fd=folder)


def _create(folder: int, name: bytes, mode: int, data: bytes, owner: os.stat_result) -> None:
    if mode == files.LINK:
        os.symlink(data, name, dir_fd=folder)
        files.inherit_owner(folder, name, owner)
        return
    with open(name, "xb", opener=lambda name, flags: os.open(name, flags, 0o600, dir_fd=folder)) as file:
        file.write(data)
        file.flush()
        files.inherit_owner(folder, name, owner)
        os.fchmod(file.fileno(), stat.S_IMODE(mode))  # Last, as writing and chown clear set-id bits.


def _remove_empty_tree(folder: int, name: bytes) -> None:
    """Remove a folder that holds only empty folders."""
    for _, subfolders, _, inner in os.fwalk(name, topdown=False, dir_fd=folder):
        for subfolder in subfolders:
            with suppress(OSError):
                os.rmdir(subfolder, dir_fd=inner)
    os.rmdir(name, dir_fd=folder)
