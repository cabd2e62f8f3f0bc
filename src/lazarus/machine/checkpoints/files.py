"""Opening a project's files without following a symbolic link, even if one appears in the meantime."""

import errno
import os
import stat
from collections.abc import Container, Generator, Iterable, Mapping
from contextlib import contextmanager, suppress

from lazarus.machine.checkpoints import scanning
from lazarus.machine.checkpoints.store import parents

LINK = stat.S_IFLNK
"""The mode of every symbolic link. A regular file's mode is S_IFREG with its permission bits."""


@contextmanager
def open_folder(root: bytes, folder: bytes, create: Mapping[bytes, int] | None = None) -> Generator[int]:
    """A descriptor for `folder`. With `create`, missing folders are made, with the modes that it gives."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        path = b""
        for name in filter(None, folder.split(b"/")):
            path = os.path.join(path, name)
            if create is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=descriptor)
                    os.chmod(name, create.get(path, 0o755) | 0o700, dir_fd=descriptor)
                    inherit_owner(descriptor, name, os.fstat(descriptor))
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def read(folder: int, name: bytes) -> tuple[int, bytes]:
    """The mode and content of a file, or of a link itself."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return LINK, os.readlink(name, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > scanning.FILE_LIMIT:
            raise OSError(errno.EINVAL, "it is not a file that a checkpoint can hold")
        data = b""
        while len(data) < status.st_size and (more := os.read(descriptor, status.st_size - len(data))):
            data += more
        return status.st_mode, data
    finally:
        os.close(descriptor)


def change_times(root: bytes, path: bytes, known_folders: Container[bytes]) -> list[float]:
    """These are ctimes, which no program can set back. For a deleted file, its nearest existing parent's.

    Moving a folder changes its own ctime, but neither its mtime nor the times of the files in it.
    """
    times: list[float] = []
    for place in (path, *parents(path)):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(os.path.join(root, place))
            if not times or place not in known_folders or status.st_ctime_ns != status.st_mtime_ns:
                times.append(status.st_ctime)
    return times or [os.lstat(root).st_ctime]


def modified_times(root: bytes, paths: Iterable[bytes]) -> dict[bytes, float]:
    """When the content of each path that exists was last written."""
    times: dict[bytes, float] = {}
    for path in paths:
        with suppress(OSError):
            if not stat.S_ISDIR((status := os.lstat(os.path.join(root, path))).st_mode):
                times[path] = status.st_mtime
    return times


def remove_bytecode(root: bytes, paths: Iterable[bytes]) -> None:
    """Python trusts a .pyc whose source has the same size and was written in the same second."""
    modules: dict[bytes, set[bytes]] = {}
    for path in paths:
        parent, name = os.path.split(path)
        if name.endswith(b".py"):
            modules.setdefault(os.path.join(parent, b"__pycache__"), set()).add(name.partition(b".")[0])
    for cache, names in modules.items():
        with suppress(OSError), open_folder(root, cache) as folder:
            for name in map(os.fsencode, os.listdir(folder)):
                if name.endswith(b".pyc") and name.partition(b".")[0] in names:
                    os.unlink(name, dir_fd=folder)


def inherit_owner(folder: int, name: bytes, owner: os.stat_result) -> None:
    """Give `name` the owner of another file, so that root leaves no files that the user cannot edit."""
    with suppress(OSError):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
