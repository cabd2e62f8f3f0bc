"""What the front ends that a person starts have in common."""

import os
import shlex
import sys
import threading
from collections.abc import Sequence
from typing import Any

from lazarus.agent.agent import Agent, Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.errors import UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.data.text import one_line, visible
from lazarus.events import FileChange
from lazarus.journal import file as journal
from lazarus.journal import listing
from lazarus.journal.session import sessions_dir

_LISTED_FILES = 50


def open_agent(**options: Any) -> Agent:
    """The agent that the flags ask for. That can take a while: `--python` may have packages to fetch."""
    slow = threading.Timer(1.5, print, ["Setting up the session..."], {"file": sys.stderr})
    slow.daemon = True
    if os.isatty(2):
        slow.start()
    try:
        return _open(**options)
    finally:
        slow.cancel()


def _open(*, latest: bool, resume: str | None, fork: bool, **options: Any) -> Agent:
    if latest:
        return Agent.resume(listing.latest(project_root(working_directory())), fork=fork, **options)
    if resume is not None:
        return Agent.resume(resume, fork=fork, **options)
    if fork:
        raise UsageError("--fork needs a session to copy. Add --continue or --resume.")
    return Agent.open(**options)


def read_verdict(typed: str) -> tuple[bool, str, bool]:
    """Whether a cell may run, the reason if not, and whether to stop asking. Only a plain yes is a yes."""
    word, _, rest = typed.strip().partition(" ")
    if word.lower() in ("y", "yes", "a", "always") and not rest:
        return True, "", word.lower().startswith("a")
    return False, rest.strip() if word.lower().rstrip(",:") in ("n", "no") else typed.strip(), False


def resume_command(status: Status) -> str:
    """How to go on with a session that has been closed. Empty if nothing happened and it was not kept."""
    if not os.path.exists(status.directory / journal.NAME):
        return ""
    listed = status.directory.parent.resolve() == sessions_dir().resolve()
    name = status.session_id if listed else shlex.quote(str(status.directory))
    return f"lazarus --resume {name}" + " --approve" * status.approve


def file_lines(files: Sequence[FileChange], conflicts: Sequence[str] = ()) -> list[str]:
    lines: list[str] = []
    # Conflicts first: they must not be among those left out.
    for change in sorted(files, key=lambda change: change.path not in conflicts)[:_LISTED_FILES]:
        counts = "" if change.added is None else f"  +{change.added} -{change.removed}"
        warning = "  (changed since)" if change.path in conflicts else ""
        lines.append(
            f"{change.kind[0].upper()} {visible(change.path).replace(chr(10), ' ')}{counts}{warning}"
        )
    return lines + [f"and {len(files) - len(lines)} more"] * (len(files) > len(lines))


def plan_lines(plan: UndoPlan) -> list[str]:
    when = "before" if plan.action == "undo" else "after"
    heading = f"Conversation, variables and files go back to {when}: {one_line(plan.task, 60)}"
    return [
        heading,
        *(f"  {line}" for line in file_lines(plan.files, plan.conflicts)),
        *filter(None, [plan.remark]),
    ]
