"""What git did between two checkpoints: where HEAD and the branches went, and which files it brought in.

The user's repository is only ever read.
"""

import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lazarus.machine.checkpointing import GitChanges
from lazarus.machine.checkpoints import git
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.store import Branches, Metadata

_PREFIX = "refs/heads/"
_NO_REPOSITORY = Branches("", "", {})
_OPERATIONS = {
    b"rebase-merge": "rebase",
    b"rebase-apply/applying": "`git am`",
    b"rebase-apply": "rebase",
    b"MERGE_HEAD": "merge",
    b"CHERRY_PICK_HEAD": "cherry-pick",
    b"REVERT_HEAD": "revert",
}
"""What git keeps in its folder during each operation that can stop at a conflict."""
# These match what the reflog says of a move of HEAD.
_MADE_A_COMMIT = r"commit|cherry-pick|revert|am\b|.*?\((pick|continue|reword|squash|fixup|edit)\):"
_RESOLVED_A_CONFLICT = r"commit \(merge\):|(rebase|pull)[^:]* \(continue\):"
_LONGEST_REFLOG = 2000


def read(root: bytes, stop: threading.Event | None) -> Branches:
    if not os.path.lexists(os.path.join(root, b".git")):
        return _NO_REPOSITORY
    commits: dict[str, str] = {}
    current = ""
    listed = _git(root, stop, "for-each-ref", "--format=%(HEAD)%(objectname) %(refname:strip=2)", _PREFIX)
    for line in listed.split("\n")[:-1]:
        commit, _, name = line[1:].partition(" ")
        commits[name] = commit
        current = name if line[0] == "*" else current
    head = commits.get(current, "")
    if not current:  # HEAD names a branch that has no commit yet, or it is detached.
        current = _git(root, stop, "symbolic-ref", "--quiet", "HEAD").rstrip("\n").removeprefix(_PREFIX)
        head = "" if current else _git(root, stop, "rev-parse", "--verify", "--quiet", "HEAD").strip()
    folder = _git_folder(root)
    begun = (name for file, name in _OPERATIONS.items() if os.path.lexists(os.path.join(folder, file)))
    return Branches(current, head, commits, next(begun, ""))


def _git_folder(root: bytes) -> bytes:
    """In a linked worktree or a submodule, `.git` is a file that names the folder."""
    folder = os.path.join(root, b".git")
    if not os.path.isfile(folder):
        return folder
    with open(folder, "rb") as file:
        return os.path.join(root, file.read(8192).removeprefix(b"gitdir: ").rstrip(b"\r\n"))


def brought_in(root: bytes, start: Metadata, old: Metadata, new: Metadata) -> set[bytes]:
    """The paths that a pull, a merge, a rebase or a checkout has changed between `old` and `new`.

    Those are the paths of the commits that HEAD has gained, but for the ones made here since `start`.
    """
    paths: set[bytes] = set()
    for top, before, after in _repositories(old, new):
        if after.head in ("", before.head) or before == _NO_REPOSITORY:
            continue
        folder, first = os.path.join(root, top), start.nested.get(top) if top else start.branches
        gained = _commits(folder, after.head, without=[before.head])
        known = [first.head, *first.commits.values()] if first else []
        made_here = {commit for commit, action in _reflog(folder) if re.match(_MADE_A_COMMIT, action)}
        own = made_here & _commits(folder, after.head, without=[before.head, *known])
        feed = [f"{commit}\n".encode() for commit in gained - own]
        options = ("--stdin", "-r", "-z", "--root", "--name-only", "--no-commit-id", "--no-renames")
        paths.update(top + path for path in _run(folder, None, "diff-tree", *options, feed=feed).split(b"\0"))
    return paths


def obstacle(root: bytes, old: Metadata, new: Metadata) -> str:
    """Why the files of `old` do not belong in the checkout of `new`, as a clause. Empty if they do."""
    for top, before, after in _repositories(old, new):
        folder, where = os.path.join(root, top), f" in {os.fsdecode(top)}" if top else ""
        is_same = (before.current, before.head) == (after.current, after.head)
        if is_same and before.unfinished == after.unfinished:
            continue
        if after.unfinished:
            return f"a {after.unfinished} is under way{where}"
        if switched_from := _compare(folder, before, after).switched_from:
            return f"{_place(after)} is checked out{where}, and they belong to {switched_from}"
        since = itertools.takewhile(lambda move, head=before.head: move[0] != head, _reflog(folder))
        if before.unfinished or (
            before.head and any(re.match(_RESOLVED_A_CONFLICT, said) for _, said in since)
        ):
            return f"a merge or a rebase has been under way{where} since they were saved"
    return ""


def _repositories(old: Metadata, new: Metadata) -> Iterator[tuple[bytes, Branches, Branches]]:
    """The project's own repository, and then each nested one, as it was and as it is."""
    if old.branches and new.branches:  # Version 1 did not record them.
        yield b"", old.branches, new.branches
        for top in sorted(old.nested.keys() | new.nested.keys()):
            yield top, old.nested.get(top, _NO_REPOSITORY), new.nested.get(top, _NO_REPOSITORY)


def _commits(root: bytes, head: str, *, without: Iterable[str]) -> set[str]:
    feed = [f"^{commit}\n".encode() for commit in without if commit]
    return set(
        _run(root, None, "rev-list", "--ignore-missing", "--stdin", head, "--", feed=feed).decode().split()
    )


def _reflog(root: bytes) -> list[tuple[str, str]]:
    """Each commit that HEAD has moved to, latest first, with what moved it."""
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", f"-{_LONGEST_REFLOG}")
    try:
        lines = _git(root, None, "log", *options, "HEAD", "--").split("\n")[:-1]
    except GitError:  # There is no repository, or no commit yet.
        return []
    return [(line.partition(" ")[0], line.partition(" ")[2]) for line in lines]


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
    found = GitChanges()
    for top, before, after in _repositories(old, new):
        inner = _compare(os.path.join(root, top), before, after)
        where = f" in {os.fsdecode(top)}" if top else ""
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
    return _run(root, stop, *arguments).decode(errors="replace")


def _run(root: bytes, stop: threading.Event | None, *arguments: str, feed: Iterable[bytes] = ()) -> bytes:
    command = ("-C", root, "--git-dir=.git", "-c", "core.fsmonitor=", *arguments)
    return git.run(command, feed, project=root, stop=stop, user_config=True, ok_statuses=(0, 1))
