"""`lazarus branch`: a session's work as commits in the project's repository."""

import argparse
import shlex

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.text import count, plain
from lazarus.machine.handover import Branch
from lazarus.subcommands.export import work
from lazarus.subcommands.export.stored import StoredSession, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument("name", nargs="?", metavar="NAME", help="the new branch; default: the worktree's own")
    parser.add_argument(
        "--include-mine",
        action="store_true",
        help="where your changes cannot be separated from the session's, commit them too",
    )


def run(session: str, name: str | None, *, include_mine: bool) -> int:
    with StoredSession(session) as stored:
        _make_branch(stored, name, include_mine=include_mine)
    return 0


def _make_branch(stored: StoredSession, name: str | None, *, include_mine: bool) -> None:
    if not name and stored.is_running:
        raise UsageError(
            f"The session is still running. Give a NAME for a branch of its work so far, or first run:"
            f" lazarus wait {stored.name}"
        )
    steps, remarks = work.read(stored)
    for remark in remarks:
        warn(remark)
    if not steps:
        raise LazarusError("The session has changed no files, so there is nothing to commit.")
    branch = stored.checkpoints.make_branch(name or "", steps, include_mine)
    if branch.mixed:
        raise LazarusError(
            f"Nothing was committed: in {work.names(branch.mixed)}, the session's work cannot be separated"
            " from changes that are not its own, such as your uncommitted work. Add --include-mine to commit"
            " both."
        )
    _warn_of_omissions(branch)
    if not (branch.commits or branch.main_checkout):
        raise LazarusError("The session has no changes to commit, so no branch was made.")
    if branch.commits:
        work.warn_of_secrets(stored, [(each.before, each.after) for each in steps], "The branch")
    print(plain("\n".join(_report(stored, branch))))


def _warn_of_omissions(branch: Branch) -> None:
    omitted = {
        "Uncommitted changes that the model did not make were left out": branch.left_out,
        "These files are too large for a checkpoint, and were left out": branch.too_large,
        "These files belong to a submodule, and must be committed there": branch.in_submodules,
    }
    for reason, paths in omitted.items():
        if paths:
            warn(f"{reason}: {work.names(paths)}.")


def _report(stored: StoredSession, branch: Branch) -> list[str]:
    name, root = shlex.quote(branch.name), stored.state.header.root if stored.state.header else ""
    lines = [f"{branch.name} has {count(len(branch.commits), 'new commit')}{':' if branch.commits else '.'}"]
    lines += [f"  {commit.id[:8]} {commit.subject}" for commit in branch.commits]
    if branch.main_checkout:
        tidy = f"git worktree remove {shlex.quote(root)} && git branch -d {name}"
        return [
            *lines,
            f"To merge it, in {branch.main_checkout}:",
            f"  git merge {name}",
            "Afterwards (git refuses while the worktree has uncommitted files):"
            if branch.left_out
            else "Afterwards:",
            f"  {tidy}",
        ]
    lines += ["To open a pull request, with its description:", f"  git push -u origin {name}"]
    lines.append(f"  lazarus export {stored.name} --format md")
    if branch.is_ahead_of_head and not stored.is_running:
        lines += [
            "Your files hold this work already. To add the commits to your own branch:",
            f"  git reset {name}",
        ]
    return lines
