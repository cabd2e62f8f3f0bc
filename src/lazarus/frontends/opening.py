"""Opening the session that the flags ask for, and saying how to open it again."""

import contextlib
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import Any

from lazarus import config
from lazarus.agent.agent import Status
from lazarus.data.errors import UsageError
from lazarus.data.paths import worktree_name
from lazarus.data.settings import LOCAL
from lazarus.data.text import plain
from lazarus.journal import listing, presence
from lazarus.journal.folder import SessionFolder
from lazarus.machine import open_computer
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
    options["progress"] = _say
    try:
        session = _latest(options) if latest else resume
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
    if options.get("worktree"):
        _say(f"Working in {agent.status.root}.")
    agent.lifetime = lifetime
    if lifetime != "script":
        agent.allow_questions()
    with contextlib.suppress(OSError):  # With a read-only home, the session works and cannot be reached.
        agent.listen()
    return agent


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def _latest(options: dict[str, Any]) -> Path:
    settings, cwd = config.load({"on": options.get("on")}), os.fspath(options.get("cwd") or "")
    if settings.is_remote and not cwd:
        return listing.latest("", settings.on)
    with contextlib.closing(open_computer(settings, _say)) as computer:
        place = computer.locate(cwd)
        if (worktree := options.get("worktree")) is not None:
            place = computer.open_worktree(place.cwd, worktree).place
        return listing.latest(place.root, settings.on)


def _refuse_if_running(folder: Path) -> None:
    if presence.socket_path(folder).exists():
        from lazarus.server.client import has_host

        if has_host(folder):
            raise UsageError(
                f"Another process is using {folder}. Join it with"
                f" `lazarus attach {listing.short_name(folder)}`, or work on a copy with --fork."
            )


def merge_advice(status: Status) -> str:
    """How to take the work of a worktree's session. Empty for any other."""
    if not (
        (name := worktree_name(str(status.root))) and os.path.exists(SessionFolder(status.directory).journal)
    ):
        return ""
    merge = f"git merge lazarus/{name}"
    steps = f" && {merge}" if status.on == LOCAL else f", and over there: {merge}"
    branch = f"lazarus branch {listing.short_name(status.directory)}"
    return f"The work is in {status.root}. To merge it:\n  {branch}{steps}"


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
