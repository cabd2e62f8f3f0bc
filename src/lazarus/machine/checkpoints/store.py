"""The store on disk: a bare git repository for each project.

A checkpoint is a commit with no parent. Its tree holds the folder `files` and the blob `facts`, which is its
`Metadata`. It is kept while an empty file `sessions/SESSION/CHECKPOINT` names it. There are no refs and no
index, so git takes no lock that a crash could leave behind. Version 2 only added things (`root`,
the branches in `Metadata`, and `folder` and `recent/` in a session's entry), so a store of version 1 needs
only its number changed.
"""

import functools
import os
import re
import shutil
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from lazarus.data import paths
from lazarus.journal.folder import path_key
from lazarus.machine.checkpoints import git
from lazarus.machine.checkpoints.git import CheckpointError, GitError
from lazarus.system.locks import wait_for_lock

TEMPORARY = b".lazarus-restoring.tmp"
"""A restored file is written under this name first. The next restore removes one that a crash left."""

_VERSION = 2
_MAX_PACKS = 200
_RECENT_KEPT = 8
_LOCK_SECONDS = 120
_CHECKPOINT = "[0-9a-f]" * 40
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tbare = true
\tcompression = 1
\tquotePath = false
\tprotectNTFS = false
\tprotectHFS = false
[fastimport]
\tunpackLimit = 0
[pack]
\tthreads = 1
\twindowMemory = 32m
"""


class Branches(Struct):
    """`current` is empty if HEAD is detached, and `head` if there is no commit yet."""

    current: str
    head: str
    commits: dict[str, str]
    unfinished: str = ""
    """The operation, such as a merge, that git is in the middle of."""


class Metadata(Struct):
    """What a git tree cannot record. Paths are relative to the project's root."""

    modes: dict[bytes, int]
    """Permission bits of the saved files that have neither 0644 nor 0755."""
    folders: dict[bytes, int]
    """Permission bits of every folder that was scanned."""
    unsaved: dict[bytes, tuple[int, int]]
    """Size and modification time of the files that were too large or unreadable."""
    ignored: dict[bytes, None]
    """All other paths that existed. A folder ends in a slash, and stands for everything in it."""
    branches: Branches | None = None
    nested: dict[bytes, Branches] = {}
    """The branches of the repositories inside the project."""

    def add_unsaved(self, path: bytes, status: os.stat_result) -> None:
        self.unsaved[path] = (status.st_size, int(status.st_mtime * 1e6))

    def ignores(self, path: bytes) -> bool:
        """Whether something may have been at `path` without the checkpoint knowing."""
        return path in self.ignored or any(folder + b"/" in self.ignored for folder in parents(path))

    def has_no_copy(self, path: bytes) -> bool:
        return path in self.unsaved or self.ignores(path)


class Latest(Struct):
    """The store's latest checkpoint. This is only a cache: without it, every file is read again."""

    checkpoint: str
    tree: bytes
    stamps: dict[bytes, bytes]
    facts: bytes
    """The encoded `Metadata`."""


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above a relative path, nearest first, without the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


@functools.lru_cache(maxsize=16)
def _remembered(store: Path, checkpoint: str) -> dict[str, bytes]:
    """A checkpoint never changes, and a plan or a measurement asks about the same few many times."""
    return {}


def stores_dir() -> Path:
    return paths.state_dir() / "checkpoints"


class Store:
    """Reading needs no lock. Everything that writes runs inside `locked`."""

    @classmethod
    def at(cls, path: Path) -> "Store":
        """The store at `path`, for work that does not touch its project."""
        return cls(path, path=path)

    @classmethod
    def of_former(cls, root: Path) -> "Store":
        """The store that `root` had, even if a link has taken its place."""
        return cls.at(stores_dir() / path_key(root))

    def __init__(self, root: Path, stop: threading.Event | None = None, *, path: Path | None = None) -> None:
        self.root = os.fsencode(os.path.realpath(root))
        self.path = path or stores_dir() / path_key(os.path.realpath(root))
        self.cache = self.path / "cache"
        self.stop = stop
        self.packs = self.path / "objects/pack"
        self._lock: int | None = None

    def git(self, *arguments: str | bytes, feed: Iterable[bytes] = (), limit: int | None = None) -> bytes:
        command = (f"--git-dir={self.path}", *arguments)
        return git.run(command, feed, project=self.root, stop=self.stop, limit=limit, lock=self._lock)

    def metadata(self, checkpoint: str) -> Metadata:
        if self._version() and re.fullmatch(_CHECKPOINT, checkpoint):
            with suppress(GitError, msgspec.DecodeError):
                if "facts" not in (known := _remembered(self.path, checkpoint)):
                    known["facts"] = self.git("cat-file", "blob", f"{checkpoint}:facts")
                return msgspec.msgpack.decode(known["facts"], type=Metadata)
        raise CheckpointError(
            f"the checkpoint is not in {self.path}: it was removed, or the project has moved"
        )

    def tree(self, checkpoint: str) -> bytes:
        """The id of the tree that holds a checkpoint's files. An empty project has none."""
        if "tree" not in (known := _remembered(self.path, checkpoint)):
            known["tree"] = b"".join(self.git("ls-tree", checkpoint, "files").split()[2:3])
        return known["tree"]

    def latest(self) -> Latest:
        try:
            return msgspec.msgpack.decode(self.cache.read_bytes(), type=Latest)
        except (OSError, ValueError, msgspec.DecodeError):
            return Latest("", b"", {}, b"")

    def remember(self, latest: Latest) -> None:
        """Note what a checkpoint that has just been saved holds, so that git need not be asked."""
        _remembered(self.path, latest.checkpoint).update(facts=latest.facts, tree=latest.tree)

    def paths(self, checkpoint: str) -> list[bytes]:
        """The files that a checkpoint holds, and those that it would hold but for their size."""
        unsaved = self.metadata(checkpoint).unsaved
        if (latest := self.latest()).checkpoint == checkpoint:
            return [*unsaved, *latest.stamps]
        names = self.git("ls-tree", "-r", "--name-only", "-z", checkpoint, "files").split(b"\0")[:-1]
        return [*unsaved, *(name.removeprefix(b"files/") for name in names)]

    def session_path(self, session_id: str) -> Path:
        return self.path / "sessions" / (re.sub(r"[^\w-]", "_", session_id) or "_")

    def kept(self, session_id: str) -> list[str]:
        return [file.name for file in self.session_path(session_id).glob(_CHECKPOINT)]

    def keep(self, session_id: str, checkpoints: Iterable[str], *, lasting: bool = True) -> None:
        folder = self.session_path(session_id)
        folder.mkdir(0o700, exist_ok=True)
        if not lasting:
            folder /= "recent"
            folder.mkdir(0o700, exist_ok=True)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[: 1 - _RECENT_KEPT]:
                old.unlink()
        for checkpoint in checkpoints:
            (folder / checkpoint).touch(0o600)

    def register(self, session_id: str, folder: Path) -> None:
        """Record where the project and a session are, for other sessions and for pruning."""
        session_folder = os.fsencode(os.path.realpath(folder))
        entries = {self.path / "root": self.root, self.session_path(session_id) / "folder": session_folder}
        for entry, path in entries.items():
            if not entry.exists() or entry.read_bytes() != path:
                self.write(entry, path, durable=False)

    def overlapping(self) -> Iterator["Store"]:
        """This store, and those of the projects inside its own or around it."""
        yield self
        for entry in stores_dir().glob("*/root"):
            with suppress(OSError):
                inner, outer = sorted((self.root + b"/", entry.read_bytes() + b"/"), key=len, reverse=True)
                if inner != outer and inner.startswith(outer) and outer != b"/":
                    yield Store.at(entry.parent)

    def session_folders(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for entry in self.path.glob("sessions/*/folder"):
            with suppress(FileNotFoundError):
                found[entry.parent.name] = Path(os.fsdecode(entry.read_bytes()))
        return found

    def last_used(self, session_id: str) -> float:
        return self.session_path(session_id).stat().st_mtime

    def forget(self, session_ids: Iterable[str]) -> None:
        known = [folder for folder in set(map(self.session_path, session_ids)) if folder.exists()]
        for folder in known:
            shutil.rmtree(folder)
        if not self._all_kept():
            # Moved first, so that nobody starts a new store in the folder while it is being emptied.
            self.path.rename(self.path.with_name(f"{os.urandom(8).hex()}.removed"))
            for removed in self.path.parent.glob("*.removed"):
                shutil.rmtree(removed, ignore_errors=True)
        elif known:
            self._repack()

    def repack_if_needed(self) -> None:
        """Each checkpoint adds a pack, and git slows down with hundreds."""
        if len(list(self.packs.glob("*.pack"))) > _MAX_PACKS:
            with suppress(CheckpointError):  # The new checkpoint is saved even if this fails.
                self._repack()

    @contextmanager
    def locked(self) -> Generator[None]:
        lock = self._acquire_lock()
        self._lock = lock
        try:
            if self._version() != _VERSION:
                self._set_up()
            self._remove_leftovers()
            yield
        finally:
            self._lock = None
            with suppress(OSError):
                if self._is_current(lock):
                    self._remove_leftovers()
            os.close(lock)

    def write(self, path: Path, data: bytes, *, durable: bool = True) -> None:
        temporary = self.path / "tmp_file"
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)

    def _acquire_lock(self) -> int:
        for _ in range(100):  # Start again if another session removes the store while we wait.
            git.check_stopped(self.stop)
            for folder in (self.path.parent.parent, self.path.parent, self.path):
                with suppress(FileExistsError):
                    folder.mkdir(0o700, parents=True)
            with suppress(FileNotFoundError), open(self.path / "lock", "ab") as file:
                if not wait_for_lock(file.fileno(), _LOCK_SECONDS, lambda: git.check_stopped(self.stop)):
                    raise CheckpointError(f"another session has held {self.path} for {_LOCK_SECONDS} seconds")
                if self._is_current(file.fileno()):
                    os.fchmod(file.fileno(), 0o600)
                    return os.dup(file.fileno())
        raise CheckpointError(f"the lock file in {self.path} cannot be created")

    def _is_current(self, lock: int) -> bool:
        """False if the store was removed since `lock` was opened."""
        return os.path.samestat(os.fstat(lock), os.stat(self.path / "lock"))

    def _version(self) -> int:
        """0 if the store has not been set up."""
        try:
            version = (self.path / "version").read_text(errors="replace").strip()
        except FileNotFoundError:
            return 0
        if version not in ("1", str(_VERSION)):
            raise CheckpointError(
                f"{self.path} is in format version {version[:20]!r}, and this release reads version "
                f"{_VERSION}: upgrade Lazarus"
            )
        return int(version)

    def _set_up(self) -> None:
        for name in ("objects", "objects/pack", "refs", "sessions"):
            (self.path / name).mkdir(0o700, exist_ok=True)
        self.write(self.path / "HEAD", b"ref: refs/heads/unused\n")
        self.write(self.path / "config", _CONFIG.encode())
        self.write(self.path / "version", b"%d\n" % _VERSION)  # Last, as it marks the store as ready.

    def _remove_leftovers(self) -> None:
        """Remove what an interrupted git left."""
        for pattern in ("fast_import_crash*", "objects/pack/tmp_*", "objects/pack/*.keep"):
            for path in self.path.glob(pattern):
                path.unlink()

    def _all_kept(self) -> set[str]:
        return {file.name for file in self.path.glob(f"sessions/**/{_CHECKPOINT}")}

    def _repack(self) -> None:
        """Put every checkpoint that a session keeps into one pack, and remove the other packs."""
        self.cache.unlink(missing_ok=True)  # It may name a checkpoint that is about to be removed.
        wanted = (f"{checkpoint}\n".encode() for checkpoint in self._all_kept())
        options = ("--revs", "--delta-base-offset", "--progress")  # Progress shows that git is not stuck.
        names = self.git("pack-objects", *options, str(self.packs / "pack"), feed=wanted).decode().split()
        # Indexes first, so that a reader never finds one without its pack.
        for path in sorted(self.packs.iterdir(), key=lambda path: path.suffix):
            if path.stem.removeprefix("pack-") not in names:
                path.unlink()
