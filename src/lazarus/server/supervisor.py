"""Restarting a detached host that has died.

Beside the host sleeps a shell, the supervisor, which reads a pipe. A line means that the host ends on
purpose. If the pipe closes without one, the shell becomes the next host by running `__main__.py`, and that
host starts a supervisor of its own. The control socket is handed along, so a client that comes between two
hosts only waits a moment.
"""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from lazarus.journal import file as journal
from lazarus.journal import presence, records
from lazarus.server.protocol import Lifetime
from lazarus.worker import programs

MOST_DEATHS = 8
"""How many deaths in a row, with no job ending between them, stop the run."""
VARIABLE = "_LAZARUS_RUN"  # Settings can hold secrets, so they stay off the command line.


class Run(msgspec.Struct, frozen=True):
    """What the next host needs. It may be of a later release, so a new field needs a default."""

    folder: str
    listener: int
    lifetime: Lifetime
    start: int
    """How many records the journal had when the first host opened it."""
    settings: dict[str, Any]
    deaths: int = 0
    """How many hosts in a row have died with no progress."""
    progress: int | None = None
    """How many jobs had finished when the last of them died."""


class Supervisor:
    def __init__(self, run: Run) -> None:
        """Raises `OSError`."""
        variables = {VARIABLE: msgspec.json.encode(run).decode(), "_LAZARUS_PATH": os.pathsep.join(sys.path)}
        host = [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", "-P", "-m", "lazarus.server"]
        reader, self._pipe = os.pipe()
        with open(reader, "rb") as stdin, presence.host_log(Path(run.folder)).open("ab") as log:
            programs.start(
                ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", *host],
                env=os.environ | variables,
                stdin=stdin,
                stdout=log,
                stderr=log,
                pass_fds=[run.listener],
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """Say that this process ends on purpose."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._pipe, b"\n")


def after_death(run: Run) -> Run:
    progress = finished_jobs(Path(run.folder))
    deaths = run.deaths + 1 if progress == run.progress else 1
    return msgspec.structs.replace(run, deaths=deaths, progress=progress)


def finished_jobs(folder: Path) -> int:
    """A reply alone is no progress: the model may answer every restart with the cell that kills the host."""
    return sum(isinstance(record, records.Result) and bool(record.report) for record in journal.read(folder))
