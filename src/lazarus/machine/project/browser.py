"""What a front end shows of a machine: paths to complete, skills and logs."""

import heapq
import math
import os
import time
from pathlib import Path

from lazarus.data import decoding
from lazarus.data.errors import UsageError
from lazarus.data.paths import find_git
from lazarus.journal.folder import SessionFolder
from lazarus.machine.interface import LogEnd, Skill
from lazarus.machine.project.skills import find_skills
from lazarus.worker import programs

_MOST_PATHS = 50
_SECONDS_CACHED = 5
_LARGEST_SKILL = 256 << 10
_LOG_BYTES = 1 << 20


class LocalBrowser:
    """`Browser` documents the methods."""

    def __init__(self, root: Path, folder: SessionFolder, personal_skills: Path | None) -> None:
        self._root = root
        self._folder = folder
        self._personal_skills = personal_skills
        self._files: list[str] = []
        self._listed = -math.inf

    def paths(self, typed: str, cwd: str) -> list[str]:
        return list(dict.fromkeys(_in_folder(typed, cwd) + self._in_repository(typed, cwd)))[:_MOST_PATHS]

    def skills(self, cwd: str) -> tuple[list[Skill], list[str]]:
        return find_skills(Path(cwd), include_hidden=True, personal=self._personal_skills)

    def read_skill(self, path: str) -> str:
        try:
            file = decoding.read(Path(path), _LARGEST_SKILL)
            if file.cut:
                raise decoding.UnreadableError(f"it is over {_LARGEST_SKILL >> 10} KiB")
        except decoding.UnreadableError as error:
            raise UsageError(f"Cannot use {path}: {error}.") from None
        return file.text

    def log_end(self, job: int) -> LogEnd | None:
        if not os.path.isfile(log := self._folder.log(job)):
            return None
        try:
            with open(log, "rb") as file:
                start = file.seek(max(0, os.path.getsize(log) - _LOG_BYTES))
                return LogEnd(str(log), file.read(_LOG_BYTES).decode(errors="replace"), is_cut=start > 0)
        except OSError as error:
            raise UsageError(f"Cannot read {log}: {error.strerror}.") from None

    def _in_repository(self, typed: str, cwd: str) -> list[str]:
        """The repository's files whose path holds `typed`, and first those whose name does."""
        if not typed:
            return []
        if time.monotonic() - self._listed > _SECONDS_CACHED:
            self._files, self._listed = self._repository_files(cwd), time.monotonic()
        typed = typed.lower()
        found = (path for path in self._files if typed in path.lower())
        return heapq.nsmallest(
            _MOST_PATHS,
            found,
            key=lambda path: (typed not in os.path.basename(path).lower(), len(path), path),
        )

    def _repository_files(self, cwd: str) -> list[str]:
        git = [
            find_git(self._root),
            "-c",
            "core.fsmonitor=false",
        ]  # A repository could name any program there.
        command = [*git, "-C", cwd, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        try:
            return os.fsdecode(programs.run(command, timeout=5).stdout).split("\0")
        except (OSError, programs.TimeoutExpired):
            return []


def _in_folder(typed: str, cwd: str) -> list[str]:
    """The paths that start with `typed`, as a shell would complete it."""
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.join(cwd, os.path.expanduser(folder))) as entries:
            return sorted(
                os.path.join(folder, entry.name) + ("/" if entry.is_dir() else "")
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
    except (OSError, ValueError):
        return []
