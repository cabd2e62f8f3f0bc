"""`--worktree NAME`: a git worktree and a branch for one task. Nothing here ever deletes either."""

import atexit
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from lazarus.data.errors import UsageError
from lazarus.data.paths import find_git, git_root, working_directory
from lazarus.data.text import plain
from lazarus.worker import programs

WORKTREES_SUFFIX = ".worktrees"
"""They go in a folder beside the repository, where `git clean` and the project's own tools don't reach."""


def enter(name: str, options: dict[str, Any]) -> None:
    """Change to the worktree, which is made if it is new. Paths in `options` keep their meaning."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("--worktree takes a name of letters, digits, dots, dashes and underscores.")
    if options["resume"]:
        raise UsageError("A resumed session works where it did before. Leave out --worktree.")
    start = working_directory()
    if (root := git_root(start)) is None:
        raise UsageError("--worktree needs a git repository, and this folder is not in one.")
    listed = _git(root, "worktree", "list", "--porcelain").split("\n")
    main, *others = (line.removeprefix("worktree ") for line in listed if line.startswith("worktree "))
    path, branch = Path(main + WORKTREES_SUFFIX, name), f"lazarus/{name}"
    if not (os.path.realpath(path) in others and path.is_dir()):
        _create(root, path, branch)

    if options["session_dir"]:
        options["session_dir"] = _absolute(options["session_dir"])
    if options["python"] and os.sep in options["python"]:
        options["python"] = _absolute(options["python"])
    options["allow_write"] = [*map(_absolute, options["allow_write"] or ())] or None
    if hidden := options["hide"]:
        options["hide"] = [*hidden, *map(_absolute, hidden)]  # Both copies of a file are hidden.
    if protected := options["protect"]:
        options["protect"] = [*protected, *_copies(protected, root, path)]
    options["files"] = [file if file == "-" else _absolute(file) for file in options["files"]]
    same_place = path / start.relative_to(root)
    os.chdir(same_place if same_place.is_dir() else path)

    where = shlex.quote(str(path))
    advice = (
        f"The work is in {path}, on the branch {branch}. To merge it:\n"
        f"  git -C {where} add -A && git -C {where} commit\n"
        f"  git merge {branch} && git worktree remove {where} && git branch -d {branch}"
    )
    if options["detach"]:
        _say(advice)
    else:
        _say(f"Working in {path}.")
        atexit.register(_say, advice)


def _copies(names: list[str], root: Path, worktree: Path) -> list[str]:
    """The worktree's copies of the project's files that are named by absolute paths."""
    given = (Path(os.path.expanduser(name)) for name in names)
    originals = (path.resolve() for path in given if path.is_absolute())
    copies = (worktree / path.relative_to(root) for path in originals if path.is_relative_to(root))
    return [str(copy) for copy in copies if copy.exists()]


def _create(root: Path, path: Path, branch: str) -> None:
    if _git(root, "branch", "--list", branch):  # Its worktree was removed, and its commits were kept.
        _git(root, "worktree", "add", str(path), branch)
        return
    if not _git(root, "rev-list", "-n1", "--all"):
        raise UsageError("--worktree needs a commit to start from, and this repository has none.")
    _git(root, "worktree", "add", "-b", branch, str(path), "HEAD")
    if _git(root, "status", "--porcelain"):
        _say("Warning: the worktree starts from the last commit, without your uncommitted changes.")


def _git(root: Path, *arguments: str) -> str:
    command = [find_git(root), *arguments]
    try:
        done = programs.run(command, cwd=root)
    except OSError as error:
        raise UsageError(f"--worktree cannot run git: {error.strerror}.") from None
    if done.returncode:
        raise UsageError(f"Cannot set up the worktree: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)
