"""Finding what a project holds: the files to save, and the names of everything else.

Git lists the files to save. We walk the folders ourselves, because we must also record what git ignores.
Without that, a `.env` that stops being ignored would look new, and undo would delete it.
A folder outside git is listed as if it were the store's work tree, so its `.gitignore` files count too.
"""

import os
import stat
import struct
import time
from collections.abc import Iterable
from pathlib import Path

from lazarus.machine.checkpoints import branches, git
from lazarus.machine.checkpoints.git import CheckpointError, GitError
from lazarus.machine.checkpoints.store import TEMPORARY, Metadata, Store, parents

FILE_LIMIT = 16 * 2**20
TOTAL_LIMIT = 2**30
COUNT_LIMIT = 200_000

TOO_RECENT = b""
"""The stamp of a file that changed so recently that another edit could leave its timestamps the same."""
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9
_STAMP = struct.Struct("<QQqqI")
_OPTIONS = (
    *("-c", "core.fsmonitor="),
    # Ask for the names on disk. On a Mac, git would otherwise give the names in its index.
    *("-c", "core.precomposeUnicode=false"),
)
_IGNORED_OUTSIDE_GIT = Path(__file__).with_name("default.gitignore")
_ENVIRONMENT_MARKERS = (b"/pyvenv.cfg", b"/conda-meta/history", b"/CACHEDIR.TAG")


def stamp(status: os.stat_result) -> bytes:
    """What changes whenever a file does: its inode, size, times and mode."""
    modified = status.st_mtime_ns % 2**63  # A file can be dated centuries away.
    return _STAMP.pack(status.st_ino, status.st_size, modified, status.st_ctime_ns, status.st_mode)


def is_settled(status: os.stat_result, now_ns: int) -> bool:
    """Whether a file's last change is so long ago that another would give it a new stamp."""
    recent = now_ns - _TIMESTAMP_RESOLUTION_NS
    return 0 <= status.st_mtime_ns < recent and 0 <= status.st_ctime_ns < recent


class Scan:
    """The constructor walks the project.

    It ignores the paths in `exclude`, and never those of the checkpoints `covering`.
    """

    def __init__(self, store: Store, exclude: Iterable[Path], covering: Iterable[str]) -> None:
        self.stamps: dict[bytes, bytes] = {}
        """The files to save, in folder order, each with its stamp or `TOO_RECENT`."""
        self.found: dict[bytes, bytes] = {}
        """The stamp of every file that git does not ignore, whether or not it is to be saved."""
        self.metadata = Metadata({}, {}, {}, {})
        self._root = os.path.join(store.root, b"")
        self.excluded = {os.fsencode(os.path.realpath(path)) for path in exclude}
        self._store = store
        self._by_lower_case: dict[bytes, bytes] = {}
        self._sizes: dict[bytes, int] = {}
        self._also: set[bytes] = set()
        self._saved_before: set[bytes] = set()
        for checkpoint in set(covering) - {""}:
            paths = set(store.paths(checkpoint))
            self._also |= paths
            self._saved_before |= paths - store.metadata(checkpoint).unsaved.keys()
        self._began = time.time_ns()
        self._is_repository = os.path.lexists(self._root + b".git")
        if not self._is_repository:
            _prepare_outside_git(store)
        self._add_repository(b"")
        self.metadata.branches = branches.read(store.root, store.stop)

    def ignore(self, path: bytes) -> None:
        """Treat a file as if git ignored it."""
        for entries in (self.stamps, self.metadata.modes, self.metadata.unsaved):
            entries.pop(path, None)
        self.metadata.ignored[path] = None

    def leave_unsaved(self, path: bytes) -> None:
        """Record a file's size and time in place of its content."""
        del self.stamps[path]
        self.metadata.modes.pop(path, None)
        try:
            self.metadata.add_unsaved(path, os.lstat(self._root + path))
        except OSError:
            self.metadata.ignored[path] = None

    def keep_within_limit(self) -> None:
        """Refuse a project that is too large, unless it has grown so since an earlier checkpoint.

        Then the way back to that one must stay open, so its files are saved, with the smallest new ones.
        """
        sizes = {path: self._sizes[path] for path in self.stamps}
        if sum(sizes.values()) <= TOTAL_LIMIT:
            return
        if not self._also:
            raise CheckpointError(f"the files that are not ignored come to more than {TOTAL_LIMIT >> 30} GiB")
        room = TOTAL_LIMIT
        for path in sorted(sizes, key=lambda path: (path not in self._saved_before, sizes[path])):
            if path not in self._saved_before:
                room = min(room, FILE_LIMIT)
            if sizes[path] > room or (path in self._also and path not in self._saved_before):
                self.leave_unsaved(path)
            else:
                room -= sizes[path]

    def _add_repository(self, top: bytes) -> None:
        """`top` is empty for the project itself, and otherwise ends in a slash."""
        names = self._git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if not top and not self._is_repository:
            names = self._without_environments(names)
        if len(self.stamps) + len(names) > COUNT_LIMIT:
            if not self._also:
                raise CheckpointError(f"the project has more than {COUNT_LIMIT:,} files that are not ignored")
            names = []  # As in `keep_within_limit`, the files of an earlier checkpoint are still saved.
        listed = {top + name.rstrip(b"/") for name in names}
        listed.update(path for path in self._also if path.startswith(top))
        with_files = {path.rpartition(b"/")[0] for path in listed}
        with_files.update([parent for folder in with_files for parent in parents(folder)])
        self._by_lower_case.update((path.lower(), path) for path in listed)
        queue = [top]
        while queue:
            without_files: list[bytes] = []
            while queue:
                for folder in self._add_folder(queue.pop(), listed):
                    if folder in listed and os.path.lexists(self._root + folder + b"/.git"):
                        self._add_nested(folder + b"/")
                    else:
                        (queue if folder in with_files else without_files).append(folder + b"/")
            # A folder with no listed file is either ignored itself, or holds only ignored files.
            ignored = self._ignored(top, without_files)
            self.metadata.ignored.update(dict.fromkeys(sorted(ignored)))
            queue = [folder for folder in without_files if folder not in ignored]

    def _without_environments(self, names: list[bytes]) -> list[bytes]:
        """An environment or a cache can have any name, so it is known by a file that it holds."""
        folders = tuple(
            name.removesuffix(marker) + b"/"
            for name in names
            for marker in _ENVIRONMENT_MARKERS
            if name.endswith(marker)
        )
        self.excluded.update(self._root + folder[:-1] for folder in folders)
        return [name for name in names if not name.startswith(folders)]

    def _add_nested(self, top: bytes) -> None:
        try:
            self._add_repository(top)
            self.metadata.nested[top] = branches.read(self._root + top, self._store.stop)
        except GitError:
            self.metadata.ignored[top] = None

    def _add_folder(self, folder: bytes, listed: set[bytes]) -> list[bytes]:
        """Record what `folder` holds, and return its subfolders."""
        git.check_stopped(self._store.stop)
        try:
            self.metadata.folders[folder.rstrip(b"/")] = stat.S_IMODE(os.lstat(self._root + folder).st_mode)
            with os.scandir(self._root + folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError:
            if not folder:
                raise
            self.metadata.ignored[folder] = None
            return []
        subfolders: list[bytes] = []
        while entries:  # Each entry caches its status, so free it as soon as it is used.
            entry = entries.pop()
            path = folder + entry.name
            if not entry.is_dir(follow_symlinks=False):
                is_listed = path in listed or self._is_listed_in_another_case(path)
                if not is_listed or entry.path in self.excluded or not self._add_file(path, entry):
                    self.metadata.ignored[path] = None
            elif entry.name.lower() == b".git" or entry.path in self.excluded:
                self.metadata.ignored[path + b"/"] = None
            else:
                subfolders.append(path)
        return subfolders

    def _is_listed_in_another_case(self, path: bytes) -> bool:
        """Where git ignores case, as on a Mac, it lists a tracked file by the name in its index."""
        if (listed := self._by_lower_case.get(path.lower())) is None:
            return False
        try:
            return os.path.samestat(os.lstat(self._root + listed), os.lstat(self._root + path))
        except OSError:
            return False

    def _add_file(self, path: bytes, entry: "os.DirEntry[bytes]") -> bool:
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError:
            return False
        mode, size = status.st_mode, status.st_size
        regular = stat.S_ISREG(mode)
        if not (regular or stat.S_ISLNK(mode)) or entry.name.lower() in (b".git", TEMPORARY):
            return False
        self.found[path], self._sizes[path] = stamp(status), size
        if size > FILE_LIMIT:
            self.metadata.add_unsaved(path, status)
            return True
        if regular and mode & 0o7777 not in (0o644, 0o755):
            self.metadata.modes[path] = mode & 0o7777
        self.stamps[path] = self.found[path] if is_settled(status, self._began) else TOO_RECENT
        return True

    def _ignored(self, top: bytes, folders: list[bytes]) -> set[bytes]:
        if not folders:
            return set()
        # The leading ./ keeps a name that starts with a colon from being read as a pattern.
        feed = (b"./" + folder[len(top) : -1] + b"\0" for folder in folders)
        matches = self._git(top, "check-ignore", "-z", "--stdin", "--no-index", feed=feed)
        return {top + name[2:] + b"/" for name in matches}

    def _git(self, top: bytes, *arguments: str, feed: Iterable[bytes] = ()) -> list[bytes]:
        repository = ["--git-dir=.git"]
        if not top and not self._is_repository:
            repository = [f"--git-dir={self._store.path}", "-c", f"core.excludesFile={_IGNORED_OUTSIDE_GIT}"]
        command = ("-C", self._root + top, *repository, "--work-tree=.", *_OPTIONS, *arguments)
        limit = 256 * COUNT_LIMIT
        output = git.run(
            command,
            feed,
            project=self._root,
            stop=self._store.stop,
            user_config=True,
            limit=limit,
            ok_statuses=(0, 1),
        )
        if len(output) > limit:
            raise CheckpointError("the project has too many files that are not ignored")
        return output.split(b"\0")[:-1]


def _prepare_outside_git(store: Store) -> None:
    root = Path(os.fsdecode(store.root))
    if not root.is_dir():
        raise CheckpointError(f"{root} is gone. If it has moved, resume the session from the new folder")
    if Path.home().resolve().is_relative_to(root):
        raise CheckpointError("a home or root folder gets none, so start in a project's folder")
    with store.locked():  # This sets the store up.
        pass
