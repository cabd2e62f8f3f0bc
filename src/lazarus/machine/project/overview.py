"""Where the model is, in a few lines that save it a first look around. No program is run to find out."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from lazarus.data import decoding, paths
from lazarus.data.text import plain, scrub
from lazarus.machine.project import places
from lazarus.machine.project.instructions import nested_instructions
from lazarus.worker.environment import project_venv

LIMIT = 450
"""Bytes for the overview and the folder's path. The fixed prompt and the schemas leave this much of 3,150."""
_USUAL_TOOLS = (
    "pytest ruff mypy pyright flake8 black tox eslint prettier biome tsc jest vitest mocha"
    " go golangci-lint cargo mvn gradle rspec rubocop ctest clang-format shellcheck"
)


def overview(cwd: Path, hidden: Callable[[Path], bool], *, own_python: bool = False) -> str:
    """`own_python` says that `--python` chose the environment, which the model is told of elsewhere."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    system = os.uname()
    venv = project_venv(paths.project_root(cwd), cwd)
    tools = "" if own_python else f" ({_tools(cwd, venv and venv / 'bin')})"
    facts = [f"{system.sysname} {system.machine}{tools}, {cores} cores", _branch(cwd)]
    if not own_python:
        facts.append(f"sh has {_shown(os.path.relpath(venv, cwd))} active" if venv else _no_venv())
    start, ending = "; ".join(facts) + ". Here: ", ""
    room = LIMIT - len(os.fsencode(cwd))
    if nested := nested_instructions(cwd, hidden):  # These matter more than the names.
        ending = _listed("\nBefore you work in its folder, read: ", nested, (room - len(start)) * 2 // 3)
    return _listed(start, _names(cwd, hidden), room - len(ending.encode())) + ending


def _tools(cwd: Path, python_folder: Path | None) -> str:
    """Which of the usual linters and test runners a command would find. Models otherwise learn by failing."""
    ours = os.path.realpath(os.path.join(sys.prefix, "bin")) if sys.prefix != sys.base_prefix else None
    folders = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != ours]
    path = os.pathsep.join([str(python_folder or ""), *folders]).strip(os.pathsep)
    node = os.pathsep.join(str(folder / "node_modules/.bin") for folder in (cwd, paths.project_root(cwd)))
    local = [name for name in _USUAL_TOOLS.split() if shutil.which(name, path=node)]
    found = [name for name in _USUAL_TOOLS.split() if name not in local and shutil.which(name, path=path)]
    through_npx = ["npx", "/".join(local)] if local else []
    return " ".join(["linters and test runners:", *(through_npx + found or ["none"])])


def _no_venv() -> str:
    active = os.environ.get("VIRTUAL_ENV")
    if active and os.path.realpath(active) != os.path.realpath(sys.prefix):
        return f"sh has {_shown(active)} active"
    return "no venv"


def _branch(cwd: Path) -> str:
    if (root := paths.git_root(cwd)) is None:
        return "no git"
    with contextlib.suppress(decoding.UnreadableError, ValueError):
        git = root / ".git"
        if git.is_file():  # A linked work tree or a submodule.
            git = root / decoding.read(git, 4096).text.removeprefix("gitdir:").strip()
        head = decoding.read(git / "HEAD", 4096).text.strip()
        if not head.startswith("ref: refs/heads/"):
            return "git, detached HEAD"
        if not head.endswith("/.invalid"):  # With reftable storage, HEAD is only a placeholder.
            return f"git branch {_shown(head.removeprefix('ref: refs/heads/'))}"
    return "git"


def _names(cwd: Path, hidden: Callable[[Path], bool]) -> list[str]:
    """Folders come first, and names that start with a dot are left out."""
    folders = set(places.subfolders(cwd))
    try:
        names = sorted(os.listdir(cwd), key=lambda name: (name not in folders, name))
    except OSError:
        return []
    names = [name for name in names if not name.startswith(".")]
    # No more than these can fit, so the rest need no check.
    names[:LIMIT] = [name for name in names[:LIMIT] if not hidden(cwd / name)]
    return [f"{name}/" if name in folders else name for name in names]


def _listed(start: str, names: Sequence[str], limit: int) -> str:
    """As many of the names as fit in `limit` bytes, and the count of the others."""
    line = start.rstrip()
    for index, name in enumerate(names):
        more = f" (+{len(names) - index} more)"
        longer = f"{line} {_shown(name)}"
        if len((longer + more).encode()) > limit:
            return line + more
        line = longer
    return line if names else f"{line} nothing"


def _shown(name: str) -> str:
    """A name from the disk as one word, so that it cannot pass for a line of the prompt."""
    if len(data := scrub(name).encode()) > 120:
        name = data[:117].decode(errors="ignore") + "..."
    return name if name.isprintable() and " " not in name else repr(plain(scrub(name)))
