"""Opening the session that the flags ask for, and saying how to open it again."""

import os
import shlex
import sys
import threading
from typing import Any

from lazarus.agent.agent import Agent, Status
from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.journal import listing
from lazarus.journal.folder import SessionFolder, sessions_dir


def open_agent(*, latest: bool, resume: str | None, fork: bool, **options: Any) -> Agent:
    # Opening can take a while, as `--python` may have packages to fetch.
    notice = threading.Timer(1.5, print, ["Setting up the session..."], {"file": sys.stderr})
    notice.daemon = True
    if os.isatty(2):
        notice.start()
    try:
        session = listing.latest(project_root(working_directory())) if latest else resume
        if session is not None:
            return Agent.resume(session, fork=fork, **options)
        if fork:
            raise UsageError("--fork needs a session to copy. Add --continue or --resume.")
        return Agent.open(**options)
    finally:
        notice.cancel()


def resume_command(status: Status, settings: dict[str, Any]) -> str:
    """How to go on with a session that has been closed. Empty if nothing happened and it was not kept."""
    if not os.path.exists(SessionFolder(status.directory).journal):
        return ""
    listed = status.directory.parent.resolve() == sessions_dir().resolve()
    name = status.session_id if listed else shlex.quote(str(status.directory))
    flags = ["--approve"] if settings["approve"] else []
    for key in ("check", "max_steps", "max_cost", "max_time", "wait"):
        if (value := settings[key]) is not None:
            flags += [f"--{key.replace('_', '-')}", value if isinstance(value, str) else f"{value:.10g}"]
    return f"lazarus --resume {name} {shlex.join(flags)}".rstrip()
