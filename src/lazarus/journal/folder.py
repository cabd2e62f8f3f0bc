"""A session's folder, and the names of the main things in it."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from lazarus.data.errors import UsageError
from lazarus.data.paths import git_root, state_dir

_WHOLE_FOLDER = {".gitignore", "journal.jsonl", "jobs", "snapshots"}


def sessions_dir() -> Path:
    """Where sessions are kept unless the user names a folder."""
    return state_dir() / "sessions"


def path_key(path: str | Path) -> str:
    """A short name for a project's path."""
    import hashlib

    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def record_move(old_root: str, new_root: Path) -> None:
    """Leave a link, so that every session of the old folder is found from the new one."""
    link = state_dir() / "moved" / path_key(old_root)
    with contextlib.suppress(OSError):
        link.parent.mkdir(0o700, parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(new_root)


def current_root(root: str) -> str:
    """Where the project that was at `root` is now, as far as is known."""
    for _ in range(20):  # Moves can form a circle.
        if os.path.isdir(root) or not (link := state_dir() / "moved" / path_key(root)).is_symlink():
            break
        root = os.readlink(link)
    return os.path.realpath(root) if root else root


def new_id() -> str:
    return os.urandom(4).hex()


class SessionFolder(NamedTuple):
    path: Path

    @classmethod
    def default(cls, session_id: str) -> "SessionFolder":
        return cls(sessions_dir() / f"{time.strftime('%Y%m%d-%H%M%S')}-{session_id}")

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def jobs(self) -> Path:
        return self.path / "jobs"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    def log(self, name: int | str) -> Path:
        return self.jobs / f"{name}.log"

    @property
    def attachments(self) -> Path:
        """Copies of the files that came with the user's messages."""
        return self.jobs / "attached"

    @property
    def fingerprints(self) -> Path:
        """Hashes of the secrets that the session knew."""
        return self.jobs / "fingerprints.jsonl"

    @property
    def subfolders(self) -> tuple[Path, Path]:
        return self.jobs, self.snapshots

    @property
    def own_paths(self) -> tuple[Path, ...]:
        """All that is the session's, in a folder that may hold the user's files too."""
        return self.journal, self.journal.with_suffix(".torn"), *self.subfolders

    def claim(self) -> None:
        """Make the folder for a new session, or refuse one in which it would overwrite something."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # An empty journal is left by a process that was killed before its first record.
            if self.journal.exists() and not self.journal.stat().st_size:
                return
            if os.path.lexists(self.journal):
                raise UsageError(f"{self.path} already holds a session. Go on with it: --resume {self.path}")
            for taken in filter(os.path.lexists, self.subfolders):
                raise UsageError(f"{self.path} already has a {taken.name!r} in it. Choose an empty folder.")
            self.repair()
        except OSError as error:
            raise UsageError(f"Cannot keep a session in {self.path}: {error.strerror}.") from None

    def repair(self) -> None:
        """Make the parts that are missing. A cell can delete any of them, as `git clean -x` does."""
        with contextlib.suppress(OSError):
            if set(os.listdir(self.path)) == _WHOLE_FOLDER:  # This is asked before every job.
                return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = set(os.listdir(self.path)) - {path.name for path in self.own_paths}
        ignore_file = self.path / ".gitignore"
        if not names:
            self.path.chmod(0o700)
            ignore_file.write_text("*\n")  # Inside a project, this keeps the session out of its commits.
        elif not (ignore_file.is_file() and ignore_file.read_bytes() == b"*\n"):
            self._exclude_from_git()
        for subfolder in self.subfolders:
            subfolder.mkdir(mode=0o700, exist_ok=True)

    def _exclude_from_git(self) -> None:
        """The folder holds the user's files too, so name ours in the repository's private ignore file."""
        if not (root := git_root(self.path)) or self.path.is_relative_to(state_dir()):
            return
        names = (os.fsencode(path.relative_to(root)) for path in self.own_paths)
        patterns = [b"/" + re.sub(rb"[][*?\\]", rb"\\\g<0>", name).replace(b"\n", b"?") for name in names]
        with contextlib.suppress(OSError):
            (root / ".git/info").mkdir(exist_ok=True)
            descriptor = os.open(root / ".git/info/exclude", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            with open(descriptor, "r+b", buffering=0) as file:
                if patterns[0] not in file.readall().splitlines():
                    file.write(b"\n".join([b"", *patterns, b""]))

    def clear(self) -> None:
        """Remove what a session put here, and nothing of the user's."""
        for subfolder in self.subfolders:
            shutil.rmtree(subfolder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.journal.unlink()
            if os.listdir(self.path) == [".gitignore"]:
                (self.path / ".gitignore").unlink()
