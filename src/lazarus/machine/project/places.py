"""Where a project's instructions and skills are looked for."""

import os
from pathlib import Path

from lazarus.data import paths


def upward(cwd: Path) -> list[Path]:
    """The folders from `cwd` up to the git root. Outside a repository, `cwd` alone."""
    cwd = cwd.absolute()
    folders = [cwd, *cwd.parents]
    return folders[: folders.index(paths.project_root(cwd)) + 1]


def find(folder: Path, *names: str) -> Path | None:
    """The first of `names` that `folder` holds, in any letter case, as on a Mac."""
    try:
        entries = os.listdir(folder)
    except OSError:
        entries = [name for name in names if os.path.lexists(folder / name)]
    for name in names:
        wanted = name.lower()
        if matches := [entry for entry in entries if entry.lower() == wanted]:
            return folder / (name if name in matches else min(matches))
    return None


def subfolders(folder: Path) -> list[str]:
    """The sorted names of the folders in `folder`, without links. None if it cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []
