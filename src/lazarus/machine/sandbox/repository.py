"""The parts of a git repository that make git run programs. A sandbox keeps them from its cells."""

import contextlib
import fcntl
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lazarus.data.errors import UsageError
from lazarus.machine.sandbox.mounts import real

_ITSELF = "./\n"


class Part(NamedTuple):
    path: Path
    blank: str | None = ""
    """What a missing one is made with, so that it can be mounted on: a file's text, or None for a folder."""


class Repository:
    """The one whose work tree is `top`, if any. `git` is the program that reads its settings."""

    def __init__(self, top: Path, git: str | None) -> None:
        self._top = top
        self._git = git

    def outside(self) -> Path | None:
        """Where a linked work tree or a submodule keeps its commits.

        That place must name the work tree in its turn: a `.git` file alone may be the work of a cell.
        """
        if not (folder := _pointer(self._top / ".git", "gitdir: ")):
            return None
        folder = real(folder)
        if common := _other_common(folder):
            back = _pointer(folder / "gitdir")
            mutual = back and real(back.parent) == self._top and folder.parent.parent == common
            return common if mutual else None
        return folder if self._top in self._work_trees(folder) else None

    def parts(self) -> Iterator[Part]:
        """Those of its submodules and linked work trees too."""
        queue, seen = [(self._top / ".git", self._top)], set[Path]()
        while queue:
            folder, tree = queue.pop(0)
            if named := _pointer(folder, "gitdir: "):
                yield Part(folder)
                folder = named
            if not folder.is_dir() or real(folder) in seen:
                continue
            seen.add(real(folder))
            yield from self._own_parts(folder, tree)
            if common := _other_common(folder):
                queue.append((common, common.parent))
            for inner in (*_inner(folder / "worktrees"), *_inner(folder / "modules")):
                trees = self._work_trees(inner)
                queue += [*((top / ".git", top) for top in trees), (inner, inner)]
            for _, key, value in self._settings(folder, "--file", str(tree / ".gitmodules")):
                if key.endswith(".path"):  # A submodule may have a whole repository in its own folder.
                    queue.append((tree / value / ".git", tree / value))

    def _own_parts(self, folder: Path, tree: Path) -> Iterator[Part]:
        # With a `commondir`, git takes the settings and the hooks from wherever that says.
        yield Part(folder / "commondir", _ITSELF)
        hooks: list[Path] = []
        if _other_common(folder):
            yield Part(folder / "gitdir")
        else:
            yield Part(folder / "config")
            hooks.append(folder / "hooks")
        for origin, key, value in self._settings(folder):
            yield Part(origin)
            if key == "core.hookspath" and value:
                hooks.append(tree / os.path.expanduser(value))
            elif key == "extensions.worktreeconfig":
                yield Part(folder / "config.worktree")
            elif key.startswith(("include.", "includeif.")) and key.endswith(".path") and value:
                yield Part(origin.parent / os.path.expanduser(value))
        for place in hooks:
            yield Part(place, None)
            yield from (Part(hook) for hook in place.glob("*") if hook.is_symlink() and hook.exists())

    def _work_trees(self, folder: Path) -> list[Path]:
        if back := _pointer(folder / "gitdir"):
            return [real(back.parent)]
        settings = self._settings(folder, "--file", str(folder / "config"))
        return [real(folder / value) for _, key, value in settings if key == "core.worktree"]

    def _settings(self, folder: Path, *source: str) -> Iterator[tuple[Path, str, str]]:
        """The file, key and value of each."""
        if self._git is None or (source and not os.path.isfile(source[-1])):
            return
        command = [self._git, f"--git-dir={folder}", "config", *source, "--list", "--show-origin", "-z"]
        try:
            listing = subprocess.run(
                command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=10
            ).stdout
        except subprocess.TimeoutExpired:
            raise UsageError(f"The sandbox cannot start: git hangs on the settings of {folder}.") from None
        words = os.fsdecode(listing).split("\0")
        for origin, setting in zip(words[::2], words[1::2], strict=False):
            key, _, value = setting.partition("\n")
            if origin.startswith("file:"):
                yield Path("/", origin.removeprefix("file:")), key, value


def provide(part: Part, cleanup: contextlib.ExitStack) -> None:
    """Make `part` if it is missing. `cleanup` is closed when the sandbox has ended."""
    path = real(part.path)
    if part.blank == _ITSELF:  # Every sandbox on this repository relies on it, so the last removes it.
        lock = os.open(path.parent, os.O_RDONLY)
        cleanup.callback(_withdraw, path, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
    if os.path.lexists(path):
        return
    (path if part.blank is None else path.parent).mkdir(parents=True, exist_ok=True)
    if part.blank is not None:  # Whole or not at all: git stops at an empty `commondir`.
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        draft.write_text(part.blank)
        draft.rename(path)


def _withdraw(path: Path, lock: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _text(path) == _ITSELF:
            os.unlink(path.name, dir_fd=lock)
    os.close(lock)


def _inner(folder: Path) -> Iterator[Path]:
    """The repositories below `folder`. One that cannot be listed is an error, as it would go unprotected."""
    for child in sorted(folder.iterdir()) if folder.is_dir() else ():
        if any((child / name).is_file() for name in ("HEAD", "config", "commondir")):
            yield child
        elif not child.is_symlink():
            yield from _inner(child)


def _other_common(folder: Path) -> Path | None:
    common = _pointer(folder / "commondir")
    return real(common) if common and real(common) != real(folder) else None


def _pointer(file: Path, prefix: str = "") -> Path | None:
    """The path that a small file names."""
    text = _text(file).rstrip("\r\n")
    usable = text and text.startswith(prefix) and "\0" not in text
    return file.parent / text.removeprefix(prefix) if usable else None


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return os.fsdecode(stream.read(4096))
    return ""
