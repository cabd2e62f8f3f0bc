"""The `Computer` that this process runs on. Only `locate` and `open` are needed at a start."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from lazarus.data import paths
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Settings
from lazarus.journal import folder as folders
from lazarus.machine.interface import Machine, Place, Setup, Snapshots, Worktree
from lazarus.machine.local import LocalMachine, own_folder
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.skills import find_skills
from lazarus.worker import programs

_TRIAL_SECONDS = 120


class LocalComputer:
    """`Computer` documents the methods."""

    def locate(self, folder: str) -> Place:
        cwd = paths.working_directory(os.path.expanduser(folder))
        if os.fsencode(cwd).decode(errors="replace") != str(cwd):
            raise UsageError(
                f"The path {str(cwd)!a} is not UTF-8, so a session cannot record it. Rename the folder."
            )
        return Place(str(cwd), str(paths.project_root(cwd)))

    def resolve_paths(self, settings: dict[str, Any], cwd: str) -> dict[str, Any]:
        return {name: paths.resolve_setting(name, value, cwd) for name, value in settings.items()}

    def open_worktree(self, cwd: str, name: str) -> Worktree:
        from lazarus.machine import worktrees

        return worktrees.open_worktree(cwd, name)

    def fork_worktree(self, cwd: str, name: str, checkpoint: str, session_id: str) -> Worktree:
        from lazarus.machine import worktrees

        return worktrees.fork(cwd, name, checkpoint, session_id)

    def set_up_worktree(self, root: str, settings: Settings) -> None:
        from lazarus.machine import worktrees

        worktrees.set_up(root, settings)

    def open(self, setup: Setup) -> Machine:
        return LocalMachine(setup)

    def close(self) -> None:
        pass

    def has_moved(self, root: str) -> bool:
        return not os.path.isdir(root) or os.path.realpath(root) != root

    def follow_move(self, root: str, here: str, checkpoint: str, session_id: str) -> str:
        from lazarus.machine.checkpoints import upkeep

        if not (new := Path(folders.current_root(root))).is_dir():
            new = Path(self.locate(here).root)
            is_same = not Path.home().resolve().is_relative_to(new)
            with contextlib.suppress(LazarusError):  # With no checkpoint to go by, take the user's word.
                is_same = upkeep.resembles(Path(root), new, checkpoint)
            if not is_same:
                raise UsageError(
                    f"The session's project, {root}, is gone, and {new} does not look like it. If it has"
                    " moved, resume from the new folder, or link to that from the old place."
                )
        upkeep.move(Path(root), new, session_id)
        folders.record_move(root, new)
        return str(new)

    def forget(self, root: str, session_ids: list[str]) -> None:
        import shutil

        from lazarus.machine.checkpoints import upkeep

        for session_id in filter(str.isalnum, session_ids):
            shutil.rmtree(own_folder(session_id).path, ignore_errors=True)
        upkeep.forget(Path(folders.current_root(root)), session_ids)

    def abandoned(self, root: str, idle_seconds: float) -> dict[str, list[str]]:
        from lazarus.machine.checkpoints import upkeep

        found = upkeep.abandoned(Path(root) if root else None, time.time() - idle_seconds)
        return {str(store): ids for store, ids in found.items()}

    def free(self, store: str, session_ids: list[str]) -> None:
        from lazarus.machine.checkpoints import upkeep

        upkeep.free(Path(store), session_ids)

    def git_version(self, root: str) -> str | None:
        with contextlib.suppress(OSError, programs.TimeoutExpired):
            done = programs.run(["git", "--version"], env={"PATH": paths.search_path(Path(root))}, timeout=60)
            return None if done.returncode else done.stdout.decode(errors="replace")
        return None

    def project_warnings(self, cwd: str) -> list[str]:
        return read_instructions(Path(cwd))[1] + find_skills(Path(cwd))[1]

    def try_cell(self, settings: Settings) -> str:
        import tempfile

        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
            root = os.path.realpath(empty)
            with contextlib.closing(
                self.open(Setup(folders.new_id(), root, root, folder, settings))
            ) as machine:
                code = "import platform; print(platform.python_version())"
                job, view = machine.start_cell(code, _TRIAL_SECONDS, Snapshots([], ["doctor"]))
                assert job is not None
                while view.is_running(job):
                    view = machine.poll(_TRIAL_SECONDS).view
                report = machine.result(job, 2000)
        if report.state != "done":
            raise LazarusError(f"A cell did not finish ({report.state}). {report.output}")
        return report.output.strip()
