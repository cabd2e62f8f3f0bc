"""A copy of a checkpoint at another path, in which the work must pass without the user's folder.

Work can pass in place by means that no checkout has: an ignored file, or a change to `.venv`. The copy has
neither, but much can lead back to the original: absolute paths in commands, variables and links, an activated
environment, and an editable install. Paths are pointed at the copy, environments are dropped, and an editable
install is refused. A sandbox also hides the original.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.machine.checkouts import Checkout
from lazarus.machine.checkpoints import git, restoring
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.checks.scratch import ScratchFolder
from lazarus.machine.interpreter.launch import Launcher
from lazarus.worker import programs
from lazarus.worker.environment import for_commands

_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_FIND_IMPORTED_FOLDERS = """
import glob, json, os, sys, urllib.parse
for folder in filter(None, sys.path):
    print(os.path.realpath(folder))
    for name in glob.glob(glob.escape(folder) + "/*.dist-info/direct_url.json"):
        with open(name) as file:
            origin = json.load(file)
        if origin.get("dir_info", {}).get("editable"):
            print(os.path.realpath(urllib.parse.unquote(origin["url"][len("file://"):])))
"""


class CleanCopy:
    def __init__(self, launcher: Launcher, checkpoint: str, protected: Collection[str]) -> None:
        """`protected` are the absolute paths of files that judge the work, which git may ignore."""
        self._original = launcher.root
        with contextlib.ExitStack() as stack:
            scratch = ScratchFolder()
            stack.callback(scratch.remove)
            self.root = scratch.path / (launcher.root.name or "project")
            self._checkout = Checkout(self.root, self._original)
            try:
                self._fill(checkpoint, protected, launcher)
            except (OSError, git.CheckpointError) as error:
                raise LazarusError(f"A clean copy of the files cannot be made: {error}") from None
            self._environment = self._own_environment(launcher.environment)
            self.launcher = stack.enter_context(launcher.for_copy(self.root, self._environment))
            self._cleanup = stack.pop_all()

    def remove(self) -> None:
        self._cleanup.close()

    def redirected(self, text: str) -> str:
        """`text`, with each path into the original pointed at the copy."""
        return self._checkout.command(text, always=True)

    def refuse_imports_from_original(self, cwd: Path) -> None:
        if self.launcher.hides(self._original):
            return
        environment = for_commands(self._environment, self.root, cwd)
        found = (shutil.which(name, path=environment.get("PATH")) for name in ("python", "python3"))
        if (python := next(filter(None, found), None)) is None:
            return
        with contextlib.suppress(OSError, programs.TimeoutExpired):
            command = [python, "-c", _FIND_IMPORTED_FOLDERS]
            folders = programs.run(command, cwd=self.root.parent, env=environment, timeout=30).stdout
            for folder in map(Path, os.fsdecode(folders).splitlines()):
                if folder.is_relative_to(self._original) and not folder.is_relative_to(self.root.parent):
                    raise LazarusError(
                        f"In a clean copy, {python} would still import from {folder}. Have --setup make an"
                        " environment of its own, as `uv sync` or `python -m venv .venv` does."
                    )

    def _fill(self, checkpoint: str, protected: Collection[str], launcher: Launcher) -> None:
        store = Store(self._original)
        self.root.mkdir()
        # The model reads what commands print here, so the copy must not hold what the sandbox hides.
        paths = {path: self._original / os.fsdecode(path) for path in store.paths(checkpoint)}
        shown = {path for path in paths if paths[path].is_symlink() or not launcher.hides(paths[path])}
        metadata = store.metadata(checkpoint)
        versions = restoring.versions(store, checkpoint, metadata, shown)
        for path, data in restoring.contents(store, versions):
            target = self.root / os.fsdecode(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(versions[path].mode):
                target.symlink_to(os.fsdecode(data))
            else:
                target.write_bytes(data)
                target.chmod(stat.S_IMODE(versions[path].mode))
        self._copy_from_original([paths[path] for path in shown & metadata.unsaved.keys()])
        if os.path.lexists(self._original / ".git"):
            self._commit()
        judges = (Path(path) for path in protected if Path(path).is_relative_to(self._original))
        self._copy_from_original(
            [path for path in judges if not (self._is_installed(path) or launcher.hides(path))]
        )
        for folder, folders, names in os.walk(self.root):
            for link in filter(Path.is_symlink, (Path(folder, name) for name in (*folders, *names))):
                if (target := self.redirected(os.readlink(link))) != os.readlink(link):
                    link.unlink()
                    link.symlink_to(target)

    def _copy_from_original(self, paths: list[Path]) -> None:
        for path in paths:
            target = self.root / path.relative_to(self._original)
            is_behind_link = any(each.parent.resolve() != each.parent for each in (path, target))
            is_file = path.is_symlink() or (path.is_file() and os.access(path, os.R_OK))
            if is_file and not is_behind_link and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target, follow_symlinks=False)

    def _is_installed(self, path: Path) -> bool:
        """Whether `path` is in an environment, which the setup command must make anew."""
        above = [folder for folder in path.parents if self._original in folder.parents]
        return any(folder.name == "node_modules" or (folder / "pyvenv.cfg").exists() for folder in above)

    def _commit(self) -> None:
        """Builds often ask git for a version or a list of files. The history is not there, though."""
        options = ("-C", str(self.root), "-c", "user.name=Lazarus", "-c", "user.email=", "-c", "gc.auto=0")
        for command in ("init --template=", "add --all --force", "commit --allow-empty --message=Copy"):
            with contextlib.suppress(git.GitError):  # Attributes may make it refuse a file.
                git.run((*options, *command.split()), project=os.fsencode(self._original), stop=None)

    def _own_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        # Conda's base environment holds the user's tools, and no project's packages.
        kept = "CONDA_PREFIX" if environment.get("CONDA_DEFAULT_ENV") == "base" else ""
        dropped = {name: environment[name] for name in _ENVIRONMENTS if name in environment and name != kept}
        their_programs = {os.path.join(os.path.realpath(folder), "bin") for folder in dropped.values()}
        path = environment.get("PATH", os.defpath).split(os.pathsep)
        search_path = os.pathsep.join(each for each in path if os.path.realpath(each) not in their_programs)
        # Without the last variable, `pip install -e .` would point the system's Python at the copy.
        wanted = {**environment, "PATH": search_path, "PIP_REQUIRE_VIRTUALENV": "1"}
        return {
            name: value if name == "HOME" else self.redirected(value)
            for name, value in wanted.items()
            if name not in dropped
        }
