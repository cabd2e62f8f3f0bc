"""Where Lazarus keeps its files, and where a project starts."""

import os
from pathlib import Path
from typing import Any

from lazarus.data.errors import UsageError

WORKTREES_SUFFIX = ".worktrees"
"""They go in a folder beside the repository, where `git clean` and the project's own tools don't reach."""


def _xdg(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative path.
    return Path(value, "lazarus") if os.path.isabs(value) else Path(Path.home(), default, "lazarus")


def config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state")


def cache_dir() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def own_dirs() -> list[Path]:
    return [config_dir(), state_dir(), cache_dir()]


def working_directory(given: str | os.PathLike[str] | None = None) -> Path:
    try:
        if not (path := Path(given or ".").resolve(strict=True)).is_dir():
            raise NotADirectoryError(0, "Not a directory")
    except OSError as error:
        raise UsageError(f"Cannot work in {given or 'the current directory'}: {error.strerror}.") from None
    return path


PATH_SETTINGS = ("allow_write", "hide", "python")


def resolve_setting(name: str, value: Any, cwd: str = "") -> Any:
    """One of `PATH_SETTINGS` with its paths made absolute, so that a session can be resumed from anywhere."""

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.join(cwd, os.path.expanduser(path)))

    if name == "python":  # Links are not followed, because a virtual environment's interpreter is one.
        import shutil

        given = str(value)
        return absolute(given if os.path.lexists(absolute(given)) else shutil.which(given) or given)
    if name == "hide":  # What a link led to stays hidden on resume, even if a cell has changed the link.
        return tuple(os.path.realpath(os.path.join(cwd, os.path.expanduser(path))) for path in value)
    return tuple(map(absolute, value))


def git_root(start: Path) -> Path | None:
    """The top of the git work tree that holds `start`."""
    return next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), None)


def worktree_name(root: str) -> str:
    """The name that `--worktree` gave the project at `root`, or nothing."""
    parent, name = os.path.split(root)
    return name if parent.endswith(WORKTREES_SUFFIX) else ""


def project_root(start: Path) -> Path:
    return git_root(start) or start


def search_path(*avoided: Path) -> str:
    """PATH without its entries in the `avoided` folders, where a cell could plant a program for the host."""
    tops = tuple(os.path.join(os.path.realpath(folder), "") for folder in avoided)

    def is_safe(entry: str) -> bool:
        forms = (os.fspath(Path(entry)), os.path.realpath(entry))
        return os.path.isabs(entry) and not any(f"{form}/".startswith(tops) for form in forms)

    return os.pathsep.join(filter(is_safe, os.get_exec_path()))


def find_git(project: Path) -> str:
    """The `git` to run. An activated `.venv/bin` comes first on PATH, and a cell can put one there."""
    import shutil

    return shutil.which("git", path=search_path(project)) or "git"
