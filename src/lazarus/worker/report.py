"""What the running cell did, as data for the host: the commands that it ran and the edits that it made."""

import os
import re
import threading

from . import programs, threads
from .protocol import Message

_MOST_ENTRIES = 100
_LONGEST_COMMAND = 200

_commands: list[Message] = []
_edits: list[Message] = []
_is_public: dict[str, bool] = {}
"""For each file that the cell has edited, whether git would commit it."""


def begin_cell() -> None:
    _commands.clear()
    _edits.clear()
    _is_public.clear()


def add_command(command: str, status: int, *, timed_out: bool) -> None:
    """Past the limit, the oldest command that passed is dropped, or the oldest of all if none passed."""
    if threads.is_earlier(threading.current_thread()):
        return
    if len(_commands) >= _MOST_ENTRIES:
        del _commands[next((i for i, entry in enumerate(_commands) if entry["status"] == 0), 0)]
    _commands.append(
        {"command": _valid(command[:_LONGEST_COMMAND]), "status": status, "timed_out": timed_out}
    )


def add_edit(path: str, line: int, added: int, removed: int, diff: str) -> None:
    """Edits past the limit are left out.

    A file that git ignores may hold passwords that the model has never seen, so only its changed lines
    are reported.
    """
    if len(_edits) < _MOST_ENTRIES and not threads.is_earlier(threading.current_thread()):
        if "\n " in diff and not _would_be_committed(path):
            diff = without_context(diff)
        _edits.append(
            {"path": _valid(path), "line": line, "added": added, "removed": removed, "diff": _valid(diff)}
        )


def fields() -> Message:
    """The part of the `done` message that tells what the cell did."""
    return {"commands": list(_commands), "edits": list(_edits)}


def without_context(diff: str) -> str:
    """One file's unified diff without its unchanged lines. Each run of changed lines becomes a hunk."""
    done: list[str] = []
    old = new = 0
    for part in re.findall(r"(?m)(?:^[-+].*\n?)+|^.+\n?", diff):
        if start := re.match(r"@@ -(\d+)(,0)?\S* \+(\d+)(,0)?", part):
            old, new = int(start[1]) + bool(start[2]), int(start[3]) + bool(start[4])
        elif old and part[0] == " ":
            old, new = old + 1, new + 1
        elif old and part[0] in "-+":
            removed, added = (len(re.findall(mark, part)) for mark in (r"(?m)^-", r"(?m)^\+"))
            # A range of no lines is named by the line before it.
            done.append(f"@@ -{old - (not removed)},{removed} +{new - (not added)},{added} @@\n{part}")
            old, new = old + removed, new + added
        else:
            done.append(part)
    return "".join(done).removesuffix("\n")


def _would_be_committed(path: str) -> bool:
    if path not in _is_public:
        folder, name = os.path.split(os.path.realpath(path))
        command = ["git", "-C", folder, "-c", "core.fsmonitor=", "check-ignore", "-q", f"./{name}"]
        try:
            status = programs.run(command, timeout=10).returncode
        except (OSError, programs.TimeoutExpired):
            status = 0
        # Outside a repository git cannot tell, so suspect hidden names and folders that ignore anything.
        is_suspect = "/." in f"{folder}/{name}" or os.path.exists(os.path.join(folder, ".gitignore"))
        _is_public[path] = status == 1 or (status != 0 and not is_suspect)
    return _is_public[path]


def _valid(text: str) -> str:
    """Replace lone surrogates, which the host could not store as UTF-8."""
    return text.encode(errors="replace").decode()
