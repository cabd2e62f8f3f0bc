"""Warnings about paths that `--hide` names, where hiding them does not do what the user expects."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lazarus.machine.checkpoints import git


def warnings(hidden: Sequence[str], root: Path) -> Iterator[str]:
    for path in map(Path, hidden):
        if not os.path.lexists(path):
            yield f"--hide {path}: there is no such path, so nothing is hidden there yet."
        elif path.is_relative_to(root) and os.path.lexists(root / ".git"):
            if _git_lists(root, path, "--cached"):
                yield (
                    f"--hide {path}: git tracks it. In the sandbox it looks deleted or unreadable, so"
                    " `git commit -a` and `git add -A` would fail, or commit its deletion."
                )
            elif not path.is_dir() and _git_lists(root, path, "--others", "--exclude-standard"):
                yield f"--hide {path}: git does not ignore it, so `git add -A` will fail. Ignore it."


def _git_lists(root: Path, path: Path, *options: str) -> bool:
    command = ("-C", str(root), "--git-dir=.git", "--work-tree=.", "-c", "core.fsmonitor=", "ls-files")
    with suppress(git.CheckpointError):
        arguments = (*command, *options, "--", f":(literal){path.relative_to(root)}")
        return bool(git.run(arguments, project=os.fsencode(root), stop=None, user_config=True, limit=0))
    return False
