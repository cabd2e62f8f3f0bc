"""Where HEAD and the branches were at a checkpoint. They are reported, and never changed."""

import os
import threading
from contextlib import suppress

from lazarus.machine.checkpointing import GitChanges
from lazarus.machine.checkpoints import git
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.store import Branches, Metadata

_PREFIX = "refs/heads/"
_NO_REPOSITORY = Branches("", "", {})
_OPERATIONS = {b"MERGE_HEAD": "merge", b"rebase-merge": "rebase", b"CHERRY_PICK_HEAD": "cherry-pick"}


def read(root: bytes, stop: threading.Event | None) -> Branches:
    if not os.path.lexists(os.path.join(root, b".git")):
        return _NO_REPOSITORY
    commits: dict[str, str] = {}
    for line in _git(root, stop, "show-ref", "--head", "--heads").split("\n")[:-1]:
        commit, _, name = line.partition(" ")
        commits[name] = commit
    current = _git(root, stop, "symbolic-ref", "--quiet", "HEAD").rstrip("\n").removeprefix(_PREFIX)
    head = commits.pop("HEAD", "")
    commits = {name.removeprefix(_PREFIX): commit for name, commit in commits.items()}
    begun = (name for file, name in _OPERATIONS.items() if os.path.lexists(os.path.join(root, b".git", file)))
    return Branches(current, head, commits, next(begun, ""))


def staged(root: bytes) -> dict[bytes, bytes]:
    """The blob that the next commit would get for each staged path. It is empty for a deletion."""
    command = ("-C", root, "--git-dir=.git", "-c", "core.fsmonitor=", "diff-index", "--cached", "-z", "HEAD")
    try:
        fields = git.run(command, project=root, stop=None, user_config=True).split(b"\0")[:-1]
    except GitError:  # There is no repository, or no commit yet.
        return {}
    rows = [line.split() for line in fields[::2]]  # Each has two modes, two blobs and a status.
    return {path: b"" if row[4] == b"D" else row[3] for row, path in zip(rows, fields[1::2], strict=True)}


def compare(root: bytes, old: Metadata, new: Metadata) -> GitChanges:
    if not (old.branches and new.branches):  # Version 1 did not record them.
        return GitChanges()
    found = _compare(root, old.branches, new.branches)
    for top in sorted(old.nested.keys() | new.nested.keys()):
        before, after = old.nested.get(top, _NO_REPOSITORY), new.nested.get(top, _NO_REPOSITORY)
        inner = _compare(os.path.join(root, top), before, after)
        where = f" in {os.fsdecode(top)}"
        switched_from = found.switched_from or (inner.switched_from and inner.switched_from + where)
        found = GitChanges((*found.moves, *(move + where for move in inner.moves)), switched_from)
    return found


def _compare(root: bytes, old: Branches, new: Branches) -> GitChanges:
    moves = [f"a {new.unfinished} is unfinished"] if new.unfinished not in ("", old.unfinished) else []
    is_same_branch = bool(old.current) and old.current == new.current
    if not is_same_branch and _place(old) != _place(new):
        moves.append(f"HEAD moved from {_place(old)} to {_place(new)}")
    for name in sorted(old.commits.keys() | new.commits.keys()):
        before, after = old.commits.get(name, "")[:8], new.commits.get(name, "")[:8]
        if not before:
            moves.append(f"branch {name} was created at {after}")
        elif not after:
            moves.append(f"branch {name} was deleted from {before}")
        elif before != after:
            moves.append(f"branch {name} moved from {before} to {after}")
    is_same_work = is_same_branch or old.head in ("", new.head) or new == _NO_REPOSITORY
    if is_same_work or _is_branched_off(root, old, new):
        return GitChanges(tuple(moves))
    return GitChanges(tuple(moves), old.current or old.head[:8])


def _place(branches: Branches) -> str:
    if branches.current:
        return f"branch {branches.current}"
    return f"commit {branches.head[:8]}" if branches.head else "no repository"


def _is_branched_off(root: bytes, old: Branches, new: Branches) -> bool:
    """Whether HEAD is on a new branch, or on none, that only adds commits to where it was."""
    if new.head and new.current not in old.commits:
        with suppress(GitError):
            return _git(root, None, "merge-base", old.head, new.head).strip() == old.head
    return False


def _git(root: bytes, stop: threading.Event | None, *arguments: str) -> str:
    command = ("-C", root, "--git-dir=.git", *arguments)
    output = git.run(command, project=root, stop=stop, user_config=True, ok_statuses=(0, 1))
    return output.decode(errors="replace")
