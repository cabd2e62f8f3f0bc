"""Opening the session that the flags ask for, and saying how to open it again."""

import contextlib
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import Any

from lazarus.agent.agent import Status
from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.journal import listing, presence
from lazarus.journal.folder import SessionFolder
from lazarus.server.host import HostedAgent
from lazarus.server.protocol import Lifetime


def open_agent(
    *,
    latest: bool = False,
    resume: str | None = None,
    fork: bool = False,
    lifetime: Lifetime = "user",
    **options: Any,
) -> HostedAgent:
    # Opening can take a while, as `--python` may have packages to fetch.
    notice = threading.Timer(1.5, print, ["Setting up the session..."], {"file": sys.stderr})
    notice.daemon = True
    if os.isatty(2):
        notice.start()
    try:
        session = listing.latest(project_root(working_directory())) if latest else resume
        if session is None and fork:
            raise UsageError("--fork needs a session to copy. Add --continue or --resume.")
        if session is not None and not fork:
            _refuse_if_running(listing.find(session))
        agent = (
            HostedAgent.open(**options)
            if session is None
            else HostedAgent.resume(session, fork=fork, **options)
        )
    finally:
        notice.cancel()
    agent.lifetime = lifetime
    if lifetime != "script":
        agent.allow_questions()
    with contextlib.suppress(OSError):  # With a read-only home, the session works and cannot be reached.
        agent.listen()
    return agent


def _refuse_if_running(folder: Path) -> None:
    if presence.socket_path(folder).exists():
        from lazarus.server.client import has_host

        if has_host(folder):
            raise UsageError(
                f"Another process is using {folder}. Join it with"
                f" `lazarus attach {listing.short_name(folder)}`, or work on a copy with --fork."
            )


def resume_command(status: Status, settings: dict[str, Any]) -> str:
    """How to go on with a session that has been closed. Empty if nothing happened and it was not kept."""
    if not os.path.exists(SessionFolder(status.directory).journal):
        return ""
    name = listing.short_name(status.directory)
    flags = ["--approve"] if settings["approve"] else []
    for key in ("check", "max_steps", "max_cost", "max_time", "wait"):
        if (value := settings.get(key)) is not None:
            flags += [f"--{key.replace('_', '-')}", value if isinstance(value, str) else f"{value:.10g}"]
    return f"lazarus --resume {name} {shlex.join(flags)}".rstrip()
