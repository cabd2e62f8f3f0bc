"""Turning a session's steps into commits in the user's repository.

The user's HEAD, index and files must stay as they are, so the commits are built in an index and a work tree
of our own. A checkpoint holds a file's bytes as they were on disk. Git itself adds them to that index, which
applies the project's attributes, such as line ends and LFS.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lazarus.data.errors import UsageError
from lazarus.data.paths import search_path
from lazarus.data.text import one_line
from lazarus.machine.checkpoints import replaying
from lazarus.machine.checkpoints.comparing import DELETED, UNSAVED
from lazarus.machine.checkpoints.git import GitError
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.handover import Branch, Commit, Step
from lazarus.worker import programs

_SETTINGS = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.sparseCheckout=false")
_IDENTITY = ("user.name=Lazarus", "user.email=lazarus@localhost")
_NOT_THE_SESSIONS = "Add the changes that the session's work builds on"


class _Repository:
    """The user's repository, with their settings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        kept = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG")
        names = (name for name in os.environ if name.startswith(kept) or not name.startswith("GIT_"))
        self._environment = {name: os.environ[name] for name in names}
        # A cell can put a `git` or a `git-lfs` into the project's `.venv/bin`, which may be first on PATH.
        self._environment |= {"PATH": search_path(root), "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
        self._settings = _SETTINGS
        if not (self.ask("var", "GIT_AUTHOR_IDENT") and self.ask("var", "GIT_COMMITTER_IDENT")):
            self._settings += _IDENTITY

    def git(self, *arguments: str | bytes, feed: bytes = b"", **variables: str) -> bytes:
        options = [word for setting in self._settings for word in ("-c", setting)]
        command = ["git", "-C", variables.get("GIT_WORK_TREE", str(self.root)), *options, *arguments]
        done = programs.run(command, input=feed, env=self._environment | variables)
        if done.returncode:
            raise GitError(f"git failed: {one_line(done.stderr.decode(errors='replace'), 400)}")
        return done.stdout

    def ask(self, *arguments: str) -> str:
        """Git's answer, or nothing if it fails."""
        with suppress(GitError):
            return os.fsdecode(self.git(*arguments)).removesuffix("\n")
        return ""

    def is_ancestor(self, older: str, newer: str) -> bool:
        return bool(older) and self.ask("merge-base", older, newer) == older

    def stage(self, entries: Mapping[bytes, str], **variables: str) -> None:
        """Put entries into an index. Removals come first, as a folder may take the place of a file."""
        removed = _listed(path for path, entry in entries.items() if entry == DELETED)
        lines = (entry.encode() + b"\t" + path for path, entry in entries.items() if entry != DELETED)
        if removed:
            self.git("update-index", "--force-remove", "-z", "--stdin", feed=removed, **variables)
        self.git("update-index", "--add", "--replace", "-z", "--index-info", feed=_listed(lines), **variables)


class _Builder:
    """Adds commits on top of `start`, which is empty in a repository with no commit."""

    def __init__(self, store: Store, repository: _Repository, start: str, scratch: Path) -> None:
        self.tip = start
        self.commits: list[Commit] = []
        self.staged: dict[bytes, str] = {}
        """Every entry that has been changed so far."""
        self.mixed: set[bytes] = set()
        self.left_out: set[bytes] = set()
        self.too_large: set[bytes] = set()
        self.in_submodules: set[bytes] = set()
        self._store, self._repository, self._scratch = store, repository, scratch
        self._git_folder = repository.ask("rev-parse", "--absolute-git-dir")
        self._index = str(scratch / "index")
        self._waiting: dict[bytes, str] = {}
        """The entries for the next commit."""
        self._converted: dict[tuple[bytes, str], str] = {}
        repository.git(
            "-c", "core.splitIndex=false", "read-tree", start or "--empty", GIT_INDEX_FILE=self._index
        )
        self._at_start = self._entries(self._index)
        self._tree = self._write_tree()

    def add(self, step: Step, *, is_partly_committed: bool = False) -> None:
        """With `is_partly_committed`, the tip holds some of the step already, so nothing is merged."""
        changes = replaying.changes_of(self._store, step)
        self.left_out |= changes.left_out
        self.mixed |= changes.mixed
        nested = tuple(self._store.metadata(step.before).nested | self._store.metadata(step.after).nested)
        self.in_submodules.update(path for path in changes.own if path.startswith(nested))
        own = {path: pair for path, pair in changes.own.items() if not path.startswith(nested)}
        old = self._convert({path: pair[0] for path, pair in own.items()})
        new = self._convert({path: pair[1] for path, pair in own.items()})
        self.too_large = (self.too_large | own.keys()) - new.keys()
        overlapping: dict[bytes, str] = {}
        for path in new if not is_partly_committed else ():
            present = self._waiting.get(path) or self.staged.get(path) or self._at_start.get(path, DELETED)
            entry = replaying.merged(self._repository.git, present, old.get(path, present), new[path])
            if entry is None:
                overlapping[path] = old[path]
            elif entry != new[path]:
                self.left_out.add(path)
            new[path] = entry or new[path]
        self.mixed.update(overlapping)
        self._commit(overlapping, _NOT_THE_SESSIONS, step.time)
        self._waiting |= new
        if step.message:
            self._commit(self._waiting, step.message, step.time)
            self._waiting = {}

    def _commit(self, entries: Mapping[bytes, str], message: str, time: float) -> None:
        if not entries:
            return
        self._repository.stage(entries, GIT_INDEX_FILE=self._index)
        self.staged.update(entries)
        before, self._tree = self._tree, self._write_tree()
        if self._tree == before:
            return
        # With the step's own time, the same steps always give the same commits.
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{int(time)}")
        command = ("commit-tree", self._tree, *(["-p", self.tip] if self.tip else []))
        self.tip = self._repository.git(*command, feed=f"{message}\n".encode(), **dates).decode().strip()
        self.commits.append(Commit(self.tip, message.partition("\n")[0]))

    def _convert(self, entries: Mapping[bytes, str]) -> dict[bytes, str]:
        """Checkpoints' entries as the repository stores them. A file that has no copy is left out."""
        known = {path: self._converted.get((path, entry), entry) for path, entry in entries.items()}
        wanted = [
            path
            for path, entry in entries.items()
            if entry != DELETED and (path, entry) not in self._converted
        ]
        if not wanted:
            return known
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            tree, index = Path(folder, "tree"), shutil.copy(self._index, folder)
            tree.mkdir()
            written = [path for path in wanted if self._write_file(path, entries[path], tree)]
            variables = {"GIT_DIR": self._git_folder, "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": index}
            command = ("update-index", "--add", "--replace", "-z", "--stdin")
            self._repository.git(*command, feed=_listed(written), **variables)
            added = self._entries(index)
        for path in wanted:
            del known[path]
        for path in added.keys() & written:
            known[path] = self._converted[path, entries[path]] = added[path]
        return known

    def _write_file(self, path: bytes, entry: str, tree: Path) -> bool:
        target, (kind, *details) = tree / os.fsdecode(path), entry.split()
        target.parent.mkdir(parents=True, exist_ok=True)
        if kind == UNSAVED:  # No checkpoint has so large a file, but the project may still have this version.
            source = self._repository.root / os.fsdecode(path)
            with suppress(OSError):
                status = source.lstat()
                if details == [str(status.st_size), str(int(status.st_mtime * 1e6))]:
                    shutil.copy(source, target, follow_symlinks=False)
                    return True
            return False
        content = self._store.git("cat-file", "blob", details[0])
        if stat.S_ISLNK(int(kind, 8)):
            target.symlink_to(os.fsdecode(content))
        else:
            target.write_bytes(content)
            target.chmod(0o700 if int(kind, 8) & stat.S_IXUSR else 0o600)
        return True

    def _entries(self, index: str) -> dict[bytes, str]:
        lines = self._repository.git("ls-files", "--stage", "-z", GIT_INDEX_FILE=index).split(b"\0")[:-1]
        rows = (line.split(b"\t", 1) for line in lines)
        return {path: details.decode().rpartition(" ")[0] for details, path in rows}

    def _write_tree(self) -> str:
        return self._repository.git("write-tree", "--missing-ok", GIT_INDEX_FILE=self._index).decode().strip()


def make_branch(store: Store, name: str, steps: Sequence[Step], *, with_others: bool) -> Branch:
    root = Path(os.fsdecode(store.root))
    if not os.path.lexists(root / ".git"):
        raise UsageError(f"{root} is not a git repository. Use `lazarus export --format patch` instead.")
    repository, is_own_branch = _Repository(root), not name
    name = _checked_name(repository, name) if name else _worktree_branch(repository)
    start, steps, is_partly_committed = _starting_point(store, repository, steps, own=is_own_branch)
    with tempfile.TemporaryDirectory(prefix="lazarus-") as scratch:
        builder = _Builder(store, repository, start, Path(scratch))
        for step in steps:
            builder.add(step, is_partly_committed=is_partly_committed and step is steps[0])
    if builder.mixed and not with_others:
        return Branch(name, mixed=replaying.shown(builder.mixed))
    head = repository.ask("rev-parse", "--verify", "--quiet", "HEAD")
    commits = builder.commits
    if is_own_branch:
        commits = _advance(repository, name, head, builder)
    elif commits:
        repository.git("update-ref", "-m", "lazarus branch", f"refs/heads/{name}", builder.tip, "")
    uncommitted = _uncommitted(repository) - builder.staged.keys() - builder.too_large
    main = repository.ask("worktree", "list", "--porcelain").partition("\n")[0].removeprefix("worktree ")
    return Branch(
        name,
        tuple(commits),
        left_out=replaying.shown(builder.left_out | uncommitted),
        too_large=replaying.shown(builder.too_large),
        in_submodules=replaying.shown(builder.in_submodules),
        is_ahead_of_head=head == start,
        main_checkout=main if is_own_branch else "",
    )


def _checked_name(repository: _Repository, name: str) -> str:
    if repository.ask("check-ref-format", "--branch", name) != name:
        raise UsageError(f"Git allows no branch named {name!r}.")
    is_checked_out = repository.ask("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{name}"
    if is_checked_out or repository.ask("rev-parse", "--verify", "--quiet", f"refs/heads/{name}"):
        raise UsageError(f"The branch {name} exists already. Choose another name, or delete it first.")
    return name


def _worktree_branch(repository: _Repository) -> str:
    name = repository.ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
    if not (name.startswith("lazarus/") and (repository.root / ".git").is_file()):
        raise UsageError("Give the branch a NAME. Only a session in a --worktree has a branch of its own.")
    return name


def _starting_point(
    store: Store, repository: _Repository, steps: Sequence[Step], *, own: bool
) -> tuple[str, Sequence[Step], bool]:
    """The commit to build on, the steps to add, and whether that commit holds part of the first of them.

    A worktree's own branch keeps the commits that were made on it during the session.
    """

    def head_at(checkpoint: str) -> str:
        branches = store.metadata(checkpoint).branches  # The first format of checkpoints has none.
        return branches.head if branches else repository.ask("rev-parse", "--verify", "--quiet", "HEAD")

    first = head_at(steps[0].before)
    start = head_at(steps[-1].after) if own else first
    if start and not repository.ask("rev-parse", "--verify", "--quiet", f"{start}^{{commit}}"):
        raise UsageError(f"The session began at commit {start[:8]}, which the repository no longer has.")
    if start == first:
        return start, steps, False
    count = next(number for number, step in enumerate(steps, 1) if head_at(step.after) == start)
    done, last = steps[:count], steps[count - 1]
    theirs = {path: "" for step in done for path in step.theirs}
    edited = tuple(path for step in done for path in step.edited)
    joined = Step(steps[0].before, last.after, theirs, edited, last.message, last.time)
    return start, [joined, *steps[count:]], True


def _advance(repository: _Repository, name: str, head: str, builder: _Builder) -> list[Commit]:
    """Move the branch that the worktree has checked out, as `git commit` would. Returns the new commits."""
    if repository.is_ancestor(builder.tip, head):
        return []
    if not repository.is_ancestor(head, builder.tip):
        raise UsageError(f"{name} has gained other commits since the session. Give a NAME for a new branch.")
    repository.stage(builder.staged)
    repository.git("update-ref", "-m", "commit: lazarus branch", f"refs/heads/{name}", builder.tip, head)
    ids = [commit.id for commit in builder.commits]
    return builder.commits[ids.index(head) + 1 if head in ids else 0 :]


def _uncommitted(repository: _Repository) -> set[bytes]:
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
    return {line[3:] for line in repository.git("status", *options).split(b"\0")[:-1]}


def _listed(lines: Iterable[bytes]) -> bytes:
    return b"".join(line + b"\0" for line in lines)
