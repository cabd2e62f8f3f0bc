"""Git worktrees that are ready to work in. Nothing here ever deletes a worktree or a branch.

Git gives a new worktree only the tracked files. A project also needs its submodules, a few ignored files such
as `.env`, and whatever its setup command installs. Each of those steps leaves alone what is there already,
so a start that failed or was interrupted can simply be repeated.
"""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path

from msgspec import structs

from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.data.paths import WORKTREES_SUFFIX, find_git, git_root, project_root, working_directory
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkouts import Checkout
from lazarus.machine.checkpoints import Checkpoints, upkeep
from lazarus.machine.checkpoints.git import as_checkpoint_error
from lazarus.machine.checkpoints.store import Store
from lazarus.machine.interface import Place, Worktree
from lazarus.machine.interpreter.launch import Launcher
from lazarus.worker import programs
from lazarus.worker.environment import describe_exit

_SETUP_SECONDS = 3600
_INCLUDE = ".worktreeinclude"


def open_worktree(start: str, name: str, commit: str = "") -> Worktree:
    """The worktree `name` of the repository around `start`. With a `commit`, it is new, and begins there."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("--worktree takes a name of letters, digits, dots, dashes and underscores.")
    folder = working_directory(start)
    if (root := git_root(folder)) is None:
        raise UsageError("--worktree needs a git repository, and this folder is not in one.")
    warnings: list[str] = []
    # Git does not guard its list of worktrees or its config against two commands at once.
    with _locked(root / _git(root, "rev-parse", "--git-common-dir").strip()):
        listed = _git(root, "worktree", "list", "--porcelain").split("\n")
        main, *others = (line.removeprefix("worktree ") for line in listed if line.startswith("worktree "))
        path, branch = Path(main + WORKTREES_SUFFIX, name), f"lazarus/{name}"
        is_known = os.path.realpath(path) in others
        if commit and (os.path.lexists(path) or _git(root, "branch", "--list", branch)):
            raise UsageError(f"A fork needs a new worktree, and {branch} exists. Choose another name.")
        if not (is_known and path.is_dir()):
            if is_known:  # Its folder was deleted by hand. `prune` would forget other worktrees too.
                _git(root, "worktree", "remove", str(path))
            warnings += _create(root, path, branch, commit)
        if root != path:
            warnings += _add_submodules(root, path)
            if not (copied := _own_git_folder(path) / "lazarus-included").exists():
                warnings += _copy_included(root, path)
                copied.touch()
    same_place = path / folder.relative_to(root)
    return Worktree(Place(str(same_place if same_place.is_dir() else path), str(path)), warnings)


def fork(start: str, name: str, checkpoint: str, session_id: str) -> Worktree:
    old_root = project_root(Path(start))
    with as_checkpoint_error():
        branches = Store(old_root).metadata(checkpoint).branches
    tree = open_worktree(start, name, (branches and branches.head) or "HEAD")
    upkeep.move(old_root, root := Path(tree.place.root), session_id)
    checkpoints = Checkpoints(root, session_id)
    now = checkpoints.take(checkpoint)
    paths = [change.path for change in checkpoints.changes(now, checkpoint)]
    left = checkpoints.restore(checkpoint, now, paths)
    checkpoints.close()
    return Worktree(tree.place, tree.warnings + left[:20])


def set_up(path: str, settings: Settings) -> None:
    """Run the setup command, unless this same command has already succeeded there."""
    own_git_folder = _own_git_folder(Path(path))
    done, command = own_git_folder / "lazarus-setup", os.fsencode(settings.setup or "")
    with _locked(own_git_folder):
        if command and not (done.exists() and done.read_bytes() == command):
            if problem := _run_setup(settings, Path(path)):
                raise UsageError(f"{problem}\nThe worktree {path} is kept, and the next start tries again.")
            done.write_bytes(command)


def _own_git_folder(worktree: Path) -> Path:
    return Path(_git(worktree, "rev-parse", "--absolute-git-dir").strip())


def _run_setup(settings: Settings, root: Path) -> str:
    """Returns what went wrong with the end of the output, or nothing.

    It gets the sandbox that cells get, because it may run scripts that the model has written.
    """
    sandbox = "off" if settings.sandbox == "off" else "workspace"
    # The command may be what makes the Python of the settings.
    settings = structs.replace(settings, python=None, sandbox=sandbox)
    with contextlib.ExitStack() as stack:
        scratch = SessionFolder(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        scratch.repair()
        scratch.journal.touch()
        output = stack.enter_context(tempfile.TemporaryFile())
        launcher = Launcher(settings, root, scratch.path)
        stack.callback(launcher.close)
        shell = launcher.shell(launcher.redirected(settings.setup or ""), root, output.fileno())
        stack.callback(shell.end)
        clock, status = programs.AwakeClock(), None
        while status is None and clock.seconds < _SETUP_SECONDS:
            with contextlib.suppress(programs.TimeoutExpired):
                status = shell.leader.wait(0.1)
            clock.tick()
        if status == 0:
            return ""
        output.seek(max(0, output.seek(0, os.SEEK_END) - 65536))
        lines = plain(masking.mask(output.read().decode(errors="replace"))).strip().splitlines()
    how = "took over an hour" if status is None else f"failed ({describe_exit(status)})"
    return "\n".join([f"The --setup command {how}.", *(f"  {line[:300]}" for line in lines[-20:])])


def _create(root: Path, path: Path, branch: str, commit: str) -> list[str]:
    if _git(root, "branch", "--list", branch):  # Its worktree was removed, and its commits were kept.
        _git(root, "worktree", "add", str(path), branch)
        return []
    if not (commit or _git(root, "rev-list", "-n1", "--ignore-missing", "HEAD", "--")):
        raise UsageError("--worktree needs a commit to start from, and this repository has none.")
    _git(root, "worktree", "add", "-b", branch, str(path), commit or "HEAD")
    if not commit and _git(root, "--no-optional-locks", "status", "--porcelain"):
        return ["The worktree starts from the last commit, without your uncommitted changes."]
    return []


def _add_submodules(original: Path, copy: Path) -> list[str]:
    """Fill in each empty submodule. The original's is cloned if it has one, so no network is needed."""
    if not (copy / ".gitmodules").is_file():
        return []
    warnings: list[str] = []
    for setting in _git(copy, "config", "-z", "--file", ".gitmodules", "--list").split("\0"):
        key, _, place = setting.partition("\n")
        if not key.endswith(".path") or not _is_empty_folder(copy / place):
            continue
        source, update = original / place, ("submodule", "update", "--init", "--checkout", "--", place)
        try:
            if (source / ".git").exists():
                url = f"{key.removesuffix('.path')}.url={source}"
                _git(copy, "-c", "protocol.file.allow=always", "-c", url, *update)
                _git(copy, "submodule", "sync", "--", place)  # Its remote becomes the usual one again.
            else:
                _git(copy, *update)
            warnings += _add_submodules(source, copy / place)
        except UsageError as error:
            warnings.append(f"The submodule {place} is missing. {error}")
    return warnings


def _copy_included(original: Path, copy: Path) -> list[str]:
    """Copy the ignored files that `.worktreeinclude` lists. It has the syntax of `.gitignore`."""
    if not (original / _INCLUDE).is_file():
        return []
    listed = _git(original, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={_INCLUDE}")
    ignored = _git(original, "check-ignore", "-z", "--stdin", feed=listed, ok_statuses=(0, 1)).split("\0")[
        :-1
    ]
    venvs = tuple(name.removesuffix("pyvenv.cfg") for name in ignored if name.endswith("/pyvenv.cfg"))
    warnings = [
        f"{venv} was not copied, as its programs would still run the original. Make one with --setup."
        for venv in venvs
    ]
    checkout = Checkout(copy, original)
    for name in ignored:
        source, target = original / name, copy / name
        if name.startswith(venvs) or os.path.lexists(target):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                target.symlink_to(checkout.path(os.readlink(source)))
            elif source.is_dir():  # Git lists a repository inside the project as one entry.
                shutil.copytree(source, target, symlinks=True)
            else:
                shutil.copy2(source, target)
        except OSError as error:
            warnings.append(f"{name} was not copied to the worktree: {error.strerror or error}.")
    return warnings


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


@contextlib.contextmanager
def _locked(folder: Path) -> Generator[None]:
    """A sandbox holds a lock on git's folder itself, so this one is on a file in it."""
    descriptor = os.open(folder / "lazarus-lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _git(folder: Path, *arguments: str, feed: str = "", ok_statuses: tuple[int, ...] = (0,)) -> str:
    command = [find_git(folder), "-C", folder, *arguments]
    try:
        done = programs.run(command, input=os.fsencode(feed))
    except OSError as error:
        raise UsageError(f"--worktree cannot run git: {error.strerror}.") from None
    if done.returncode not in ok_statuses:
        raise UsageError(f"Cannot set up the worktree: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)
