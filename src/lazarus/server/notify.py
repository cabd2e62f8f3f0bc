"""Running the user's --notify command. The run never waits for it."""

import os
import sys
import tempfile
import threading
from pathlib import Path

import msgspec

from lazarus import events
from lazarus.data.masking import masked_json
from lazarus.data.paths import search_path
from lazarus.data.settings import Settings
from lazarus.journal.session import Session
from lazarus.worker import programs

_SECONDS = 60
# The last notification outlives the host, so its time limit has to be kept by a process of its own.
_WITH_TIME_LIMIT = f"""
import os, signal, subprocess, sys
try:
    sys.exit(subprocess.call(sys.argv[1], shell=True, timeout={_SECONDS}))
except subprocess.TimeoutExpired:
    os.killpg(0, signal.SIGKILL)
"""


def notify(settings: Settings, event: events.Event, session: Session, warn: events.Emit) -> None:
    """The command's stdin is the event as --json prints it, and which session it is from."""
    header = session.header
    source = {"session_id": header.id, "directory": str(session.folder.path), "root": header.root}
    line = masked_json({"version": 1, **msgspec.to_builtins(event), **source})
    environment = {name: value for name, value in os.environ.items() if name not in settings.key_variables}
    if settings.sandbox != "off":  # A cell could plant a program wherever it can write.
        environment["PATH"] = search_path(Path(header.root), *map(Path, settings.allow_write))
    try:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(line + b"\n")
            stdin.seek(0)
            process = programs.start(
                [sys.executable, "-I", "-S", "-c", _WITH_TIME_LIMIT, settings.notify or ""],
                env=environment,
                stdin=stdin,
                start_new_session=True,
            )
    except OSError as error:
        warn(events.Notice(f"The --notify command could not start: {error.strerror}.", "warning"))
        return

    def report_failure() -> None:
        if status := process.wait():
            how = f"took over {_SECONDS} seconds" if status < 0 else f"failed with status {status}"
            warn(events.Notice(f"The --notify command {how}.", "warning"))

    threading.Thread(target=report_failure, name="notify", daemon=True).start()
