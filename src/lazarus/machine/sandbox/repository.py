"""The parts of a git repository that make git run programs. A sandbox makes them read-only."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lazarus.data.errors import UsageError
from lazarus.machine.sandbox.mounts import real
from lazarus.worker import programs

_OWN_COMMONDIR = "./\n"
"""A `commondir` file with this text names its own folder, and so changes nothing."""


class ProtectedPath(NamedTuple):
    path: Path
    placeholder: str | None = ""
    """A missing path cannot be mounted on, so it is created with this text, or as a folder if None."""


class Repository:
    """The repository whose work tree is `top`, if any. `git` is the program that reads its settings."""

    def __init__(self, top: Path, git: str | None) -> None:
        self._top = top
        self._git = git

    def external_git_dir(self) -> Path | None:
        """Where a linked work tree or a submodule keeps its commits.

        That folder must point back to the work tree, because a cell could have written the `.git` file.
        """
        if not (folder := _path_in(self._top / ".git", "gitdir: ")):
            return None
        folder = real(folder)
        if common := _common_dir(folder):
            back = _path_in(folder / "gitdir")
            mutual = back and real(back.parent) == self._top and folder.parent.parent == common
            return common if mutual else None
        return folder if self._top in self._work_trees(folder) else None

    def protected_paths(self) -> Iterator[ProtectedPath]:
        """The settings and hooks of the repository, its submodules and its linked work trees."""
        queue, seen = [(self._top / ".git", self._top)], set[Path]()
        while queue:
            folder, tree = queue.pop(0)
            if named := _path_in(folder, "gitdir: "):
                yield ProtectedPath(folder)
                folder = named
            if not folder.is_dir() or real(folder) in seen:
                continue
            seen.add(real(folder))
            yield from self._own_paths(folder, tree)
            if common := _common_dir(folder):
                queue.append((common, common.parent))
            for inner in (*_repositories_in(folder / "worktrees"), *_repositories_in(folder / "modules")):
                trees = self._work_trees(inner)
                queue += [*((top / ".git", top) for top in trees), (inner, inner)]
            for _, key, value in self._settings(folder, "--file", str(tree / ".gitmodules")):
                if key.endswith(".path"):  # A submodule may have a whole repository in its own folder.
                    queue.append((tree / value / ".git", tree / value))

    def _own_paths(self, folder: Path, tree: Path) -> Iterator[ProtectedPath]:
        # With a `commondir`, git takes the settings and the hooks from wherever that says.
        yield ProtectedPath(folder / "commondir", _OWN_COMMONDIR)
        hooks: list[Path] = []
        if _common_dir(folder):
            yield ProtectedPath(folder / "gitdir")
        else:
            yield ProtectedPath(folder / "config")
            hooks.append(folder / "hooks")
        for origin, key, value in self._settings(folder):
            yield ProtectedPath(origin)
            if key == "core.hookspath" and value:
                hooks.append(tree / os.path.expanduser(value))
            elif key == "extensions.worktreeconfig":
                yield ProtectedPath(folder / "config.worktree")
            elif key.startswith(("include.", "includeif.")) and key.endswith(".path") and value:
                yield ProtectedPath(origin.parent / os.path.expanduser(value))
        for place in hooks:
            yield ProtectedPath(place, None)
            linked = (hook for hook in place.glob("*") if hook.is_symlink() and hook.exists())
            yield from map(ProtectedPath, linked)

    def _work_trees(self, folder: Path) -> list[Path]:
        if back := _path_in(folder / "gitdir"):
            return [real(back.parent)]
        settings = self._settings(folder, "--file", str(folder / "config"))
        return [real(folder / value) for _, key, value in settings if key == "core.worktree"]

    def _settings(self, folder: Path, *source: str) -> Iterator[tuple[Path, str, str]]:
        """The file, key and value of each git setting."""
        if self._git is None or (source and not os.path.isfile(source[-1])):
            return
        command = [self._git, f"--git-dir={folder}", "config", *source, "--list", "--show-origin", "-z"]
        try:
            listing = programs.run(command, cwd="/", timeout=10).stdout
        except programs.TimeoutExpired:
            raise UsageError(f"The sandbox cannot start: git hangs on the settings of {folder}.") from None
        words = os.fsdecode(listing).split("\0")
        for origin, setting in zip(words[::2], words[1::2], strict=False):
            key, _, value = setting.partition("\n")
            if origin.startswith("file:"):
                yield Path("/", origin.removeprefix("file:")), key, value


def create_if_missing(protected: ProtectedPath, cleanup: contextlib.ExitStack) -> None:
    """`cleanup` is closed when the sandbox has ended."""
    path = real(protected.path)
    if protected.placeholder == _OWN_COMMONDIR:  # Sandboxes share this file, and the last to end removes it.
        lock = os.open(path.parent, os.O_RDONLY)
        cleanup.callback(_remove_commondir, path, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
    if os.path.lexists(path):
        return
    (path if protected.placeholder is None else path.parent).mkdir(parents=True, exist_ok=True)
    if protected.placeholder is not None:  # Written atomically, because git fails on an empty `commondir`.
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        draft.write_text(protected.placeholder)
        draft.rename(path)


def _remove_commondir(path: Path, lock: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _read_start(path) == _OWN_COMMONDIR:
            os.unlink(path.name, dir_fd=lock)
    os.close(lock)


def _repositories_in(folder: Path) -> Iterator[Path]:
    """The repositories below `folder`. One that cannot be listed is an error, as it would go unprotected."""
    for child in sorted(folder.iterdir()) if folder.is_dir() else ():
        if any((child / name).is_file() for name in ("HEAD", "config", "commondir")):
            yield child
        elif not child.is_symlink():
            yield from _repositories_in(child)


def _common_dir(folder: Path) -> Path | None:
    """The main repository's git folder, if `folder` belongs to a linked work tree."""
    common = _path_in(folder / "commondir")
    return real(common) if common and real(common) != real(folder) else None


def _path_in(file: Path, prefix: str = "") -> Path | None:
    """The path that a small file names."""
    text = _read_start(file).rstrip("\r\n")
    usable = text and text.startswith(prefix) and "\0" not in text
    return file.parent / text.removeprefix(prefix) if usable else None


def _read_start(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return os.fsdecode(stream.read(4096))
    return ""
