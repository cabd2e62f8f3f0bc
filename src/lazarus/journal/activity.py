"""When a session was at work on the project's files, as its journal tells it. Undone turns count too."""

import fcntl
import math
from pathlib import Path

from msgspec import Struct

from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.journal.folder import SessionFolder

Period = tuple[float, float]


class Activity(Struct):
    """A turn, a restore or a cell of the user's.

    `before` and `after` are checkpoints. A cell has neither, and a turn that was cut off has no `after`.
    """

    start: float
    last_seen: float
    until: float = math.inf
    """When it had certainly stopped. For work that was cut off, that is the start of the next turn."""
    before: str = ""
    after: str = ""
    turn: str = ""
    """The name of the turn's snapshot, which a fork of the session shares."""
    ran_code: bool = True
    problem: str = ""
    neighbours: tuple[str, ...] = ()
    idle: list[Period] = []
    """When the turn was waiting for the model, with no cell running."""
    written: dict[str, list[float]] = {}
    edited: set[str] = set()
    """The absolute paths that `edit` and `write` changed."""


def activities(folder: Path) -> list[Activity]:
    found: list[Activity] = []
    turn: Activity | None = None
    cell: Activity | None = None
    running: set[int] = set()
    previous_time = 0.0
    for record in journal.read(folder):
        time = record.time
        match record:
            case records.Turn():
                for earlier in filter(None, (turn, cell)):
                    earlier.until = min(earlier.until, time)
                turn, cell = Activity(time, time, turn=record.snapshot, ran_code=False), None
                found.append(turn)
            case records.Restore():
                found.append(Activity(time, time, time, record.before, record.after))
            case records.Note() if record.code:
                cell = Activity(time, time)
                found.append(cell)
            case records.Note() if cell and record.report:
                cell.last_seen = cell.until = time
                cell = None
            case records.Note() | records.Result() if record.job:
                running.discard(record.job)
                if turn and record.report:
                    turn.edited.update(edit.path for edit in record.report.edits)
                if record.state == "running":
                    running.add(record.job)
                if turn and isinstance(record, records.Result):
                    turn.ran_code, turn.last_seen = True, time
            case records.Restart():
                running.clear()
            case records.Answer() | records.Wait() if turn:
                turn.last_seen = time
                if not running:
                    turn.idle.append((previous_time, time))
            case records.Checkpoint() if turn:
                turn.before, turn.problem, turn.neighbours = record.files, record.problem, record.neighbours
                turn.ran_code = True
            case records.Written() if turn:
                turn.written = record.times
            case records.End() if turn:
                turn.after, turn.last_seen = record.files, time
                if not running:
                    turn.until, turn = time, None
            case _:
                pass
        previous_time = math.inf if isinstance(record, records.Restore) else time
    return found


def is_open(folder: Path) -> bool:
    """Whether some process has the session open."""
    try:
        with SessionFolder(folder).journal.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
