"""The environment of shell commands. The host uses this too, for the check command."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

BASH = shutil.which("bash") or "/bin/bash"
TIMED_OUT = 124
"""The status of a command that was ended at its timeout, as with the `timeout` program."""
chosen_venv: Path | None = None
"""In a worker, the environment that `--python` named."""


def project_venv(root: Path, cwd: Path | None = None) -> Path | None:
    """The nearest `.venv` from the current directory up to the project's root."""
    if chosen_venv:
        return chosen_venv
    folders = [root]
    with contextlib.suppress(OSError):
        here = cwd or Path.cwd()
        folders[:0] = [folder for folder in (here, *here.parents) if root in folder.parents]
    return next((folder / ".venv" for folder in folders if os.path.isdir(folder / ".venv/bin")), None)


def for_commands(environment: Mapping[str, str], root: Path, cwd: Path | None = None) -> dict[str, str]:
    # Bytecode is checked by size and whole seconds, so tests run after a quick edit could see the old code.
    result = {"PYTHONDONTWRITEBYTECODE": "1", **environment}
    if venv := project_venv(root, cwd):
        result |= {
            "PATH": f"{venv}/bin{os.pathsep}{result.get('PATH', os.defpath)}",
            "VIRTUAL_ENV": str(venv),
        }
    return result


def keep_copying(source: int, sink: int) -> None:
    """Start a `cat` that copies the pipe until its last writer closes it, even if we exit first."""
    os.set_blocking(source, True)
    with contextlib.suppress(OSError):
        command = ["/bin/sh", "-c", "exec 3<&0; command -p cat <&3 &"]
        subprocess.run(command, stdin=source, stdout=sink, stderr=sink, cwd="/", start_new_session=True)


def describe_exit(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"exit status {status}"
