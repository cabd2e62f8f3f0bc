"""What the running cell did, as data for the host: the commands that it ran and the edits that it made."""

import threading

from . import threads
from .protocol import Message

_MOST_ENTRIES = 100
_LONGEST_COMMAND = 200

_commands: list[Message] = []
_edits: list[Message] = []


def begin_cell() -> None:
    _commands.clear()
    _edits.clear()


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
    """Edits past the limit are left out."""
    if len(_edits) < _MOST_ENTRIES and not threads.is_earlier(threading.current_thread()):
        _edits.append(
            {"path": _valid(path), "line": line, "added": added, "removed": removed, "diff": _valid(diff)}
        )


def fields() -> Message:
    """The part of the `done` message that tells what the cell did."""
    return {"commands": list(_commands), "edits": list(_edits)}


def _valid(text: str) -> str:
    """Replace lone surrogates, which the host could not store as UTF-8."""
    return text.encode(errors="replace").decode()
