"""The environment of shell commands. The host uses this too, for the check command."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from . import programs

BASH = shutil.which("bash") or "/bin/bash"
TIMED_OUT = 124
"""The status of a command that was ended at its timeout, as with the `timeout` program."""
chosen_venv: Path | None = None
"""In a worker, the environment that `--python` named."""
_activated: dict[str, str] = {}
"""In a worker, the `VIRTUAL_ENV` that `activate` set, and the one that it `replaced`."""
_CD = re.compile(r"""(?:^|[\n;&|(])[ \t]*(?:cd|pushd) +("[^"]+"|'[^']+'|[^\s;&|()]+)""")


def project_venv(root: Path, cwd: Path | None = None) -> Path | None:
    """The nearest virtual environment from the current directory up to the project's root."""
    if chosen_venv:
        return chosen_venv
    folders, inside = [str(root)], os.path.join(root, "")
    with contextlib.suppress(OSError):
        here = os.path.abspath(cwd or ".")
        while here.startswith(inside) and here != inside:
            folders.insert(-1, here)
            here = os.path.dirname(here)
    return next(filter(None, map(_venv_in, folders)), None)


def _venv_in(folder: str) -> Path | None:
    """Of several, `.venv` comes first, then the one that the user activated, and then `venv`."""
    if os.path.isdir(f"{folder}/.venv/bin"):
        return Path(folder, ".venv")
    try:
        with os.scandir(folder) as entries:  # A folder of data could be large enough to slow every command.
            names = sorted(entry.name for entry in itertools.islice(entries, 1000) if entry.is_dir())
    except OSError:
        return None
    paths = (f"{folder}/{name}" for name in dict.fromkeys([*names, "venv"]))
    found = [path for path in paths if os.path.isfile(f"{path}/pyvenv.cfg") and os.path.isdir(f"{path}/bin")]
    # Lazarus's own environment is never the project's.
    venvs = [Path(path) for path in found if os.path.realpath(path) != os.path.realpath(sys.prefix)]
    if not venvs:
        return None
    users = Path(_deactivated(os.environ).get("VIRTUAL_ENV", ""))
    return min(venvs, key=lambda venv: (venv != users, venv.name != "venv"))


def for_commands(
    environment: Mapping[str, str], root: Path, cwd: Path | None = None, command: str = ""
) -> dict[str, str]:
    """If `command` begins with `cd`, it gets the virtual environment of that folder."""
    # Bytecode is checked by size and whole seconds, so tests run after a quick edit could see the old code.
    plain = {"PYTHONDONTWRITEBYTECODE": "1", **_deactivated(environment)}
    return _with_venv(plain, project_venv(root, _first_folder(command, cwd)))


def _with_venv(environment: dict[str, str], venv: Path | None) -> dict[str, str]:
    if venv is None:
        return environment
    path = f"{venv}/bin{os.pathsep}{environment.get('PATH', os.defpath)}"
    return environment | {"PATH": path, "VIRTUAL_ENV": str(venv)}


def hint_at_other_venv(root: Path, cwd: Path | None, command: str) -> str:
    """A line for the model, if `command` goes on to a folder whose environment it does not get."""
    for change in itertools.islice(_CD.finditer(command), 20):
        venv = project_venv(root, _target(change, cwd))
        if venv and venv.parent != root and venv != project_venv(root, _first_folder(command, cwd)):
            is_named = f"{venv.name}/bin/" in command
            return (
                "" if is_named else f"[{venv} is not active here; sh(..., cwd={str(venv.parent)!r}) uses it]"
            )
    return ""


def activate(root: Path) -> None:
    """Give this process the PATH that `sh` gives a command, so that `subprocess` finds the same programs."""
    if threading.current_thread() is not threading.main_thread():
        return
    venv = project_venv(root)
    if not (venv or _activated.get("VIRTUAL_ENV")):
        return
    present = {name: os.environ[name] for name in ("PATH", "VIRTUAL_ENV") if name in os.environ}
    plain = _deactivated(present)
    wanted = _with_venv(plain, venv)
    _activated.update(VIRTUAL_ENV=str(venv or ""), replaced=plain.get("VIRTUAL_ENV", ""))
    for name in ("PATH", "VIRTUAL_ENV"):
        if name in wanted:
            os.environ[name] = wanted[name]
        else:
            os.environ.pop(name, None)


def _deactivated(environment: Mapping[str, str]) -> dict[str, str]:
    """`environment` without what `activate` added."""
    result, venv = dict(environment), _activated.get("VIRTUAL_ENV")
    if venv and "PATH" in result:
        result["PATH"] = result["PATH"].replace(f"{venv}/bin{os.pathsep}", "", 1)
    if venv and result.get("VIRTUAL_ENV") == venv:
        del result["VIRTUAL_ENV"]
        if replaced := _activated.get("replaced"):
            result["VIRTUAL_ENV"] = replaced
    return result


def _first_folder(command: str, cwd: Path | None) -> Path | None:
    change = _CD.match(command.lstrip())
    return _target(change, cwd) if change else cwd


def _target(change: re.Match[str], cwd: Path | None) -> Path:
    return Path(cwd or ".", os.path.expanduser(change[1].strip("'\"")))


def keep_copying(source: int, sink: int) -> None:
    """Start a `cat` that copies the pipe until its last writer closes it, even if we exit first."""
    os.set_blocking(source, True)
    with contextlib.suppress(OSError):
        command = ["/bin/sh", "-c", "cd /; exec 3<&0; command -p cat <&3 &"]
        programs.run(command, stdin=source, stdout=sink, stderr=sink, start_new_session=True)


def describe_exit(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"exit status {status}"
