"""Whether a session is in use and where its host can be reached, or else how its journal ends."""

import contextlib
import mmap
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from lazarus import commands
from lazarus.data.errors import ErrorKind
from lazarus.data.paths import state_dir
from lazarus.data.results import Outcome
from lazarus.journal import records
from lazarus.journal.folder import SessionFolder, sessions_dir
from lazarus.journal.replay import replay
from lazarus.system.locks import is_locked

_DECODER: "msgspec.json.Decoder[records.Record]" = msgspec.json.Decoder(records.Record)


class Ending(NamedTuple):
    """`outcome` is None if the last turn has no end: it is running, or its process died."""

    outcome: Outcome | None
    error: str = ""
    error_kind: ErrorKind | None = None
    cost: float | None = None
    best: float | None = None
    summary: str = ""
    """What the turn's goal came to."""


def is_open(folder: Path) -> bool:
    """Whether some process has the session open."""
    return is_locked(SessionFolder(folder).journal)


def hosts_dir() -> Path:
    """Holds the control sockets, and links to sessions in a `--session-dir`. The sandbox hides it."""
    return state_dir() / "hosts"


def socket_path(folder: Path) -> Path:
    return hosts_dir() / f"{_key(folder)}.sock"


def host_log(folder: Path) -> Path:
    """The stderr of a detached host."""
    return SessionFolder(folder).jobs / "host.log"


def link(folder: Path, session_id: str) -> None:
    """Let a session outside the default place be listed, and found by its id."""
    if folder.parent.resolve() != sessions_dir().resolve():
        _remove_links(folder)
        (hosts_dir() / f"{_key(folder)}-{session_id}").symlink_to(folder)


def linked_folders() -> list[Path]:
    return [path for path in hosts_dir().glob("*-*") if os.path.isfile(SessionFolder(path).journal)]


def unpublish(folder: Path, *, keep_link: bool = False) -> None:
    """Only the holder of the session's lock may call this."""
    with contextlib.suppress(OSError):
        socket_path(folder).unlink(missing_ok=True)
        if not keep_link:
            _remove_links(folder)


def ending(folder: Path) -> Ending:
    """This reads back only as far as the end of a turn, so a long session is as quick as a short one."""
    end, cost = records.End("done"), 0.0
    has_begun = is_waiting = was_dropped = has_goal = False
    dequeued: set[str] = set()
    for record in latest_first(folder):
        match record:
            case records.End():
                end = record
                break
            case records.Answer() | records.Spend():
                cost += record.cost or 0
            case records.Turn():
                has_begun = True
            case records.Dequeued():
                dequeued.update(record.ids)
            case records.Queued(command=commands.Task() | commands.Steer() | commands.Continue()):
                was_dropped |= record.id in dequeued
                is_waiting |= record.id not in dequeued
            case records.GoalSet():
                has_goal = True
            case _:
                pass
    cost = cost + (end.session_cost or 0) or None
    if not (has_begun or is_waiting):
        if was_dropped:
            return Ending("failed", "The last task was accepted, but never began.", "other", cost)
        return Ending(
            end.outcome, end.error, end.error_kind, cost, end.best_score, end.goal.summary if end.goal else ""
        )
    attempts = replay(folder)[0].goal if has_goal else None
    return Ending(None, cost=cost, best=attempts.best_score if attempts else None)


def warnings(folder: Path) -> list[str]:
    """The different warnings of the last turn, and of those that were cut off just before it."""
    found: list[str] = []
    has_begun = False
    for record in latest_first(folder):
        if has_begun and isinstance(record, records.End):
            break
        has_begun |= isinstance(record, records.Turn)
        if isinstance(record, records.Warned):
            found.append(record.text)
    return list(dict.fromkeys(reversed(found)))


def latest_first(folder: Path) -> Iterator[records.Record]:
    with (
        contextlib.suppress(OSError, ValueError),  # An empty file cannot be mapped.
        open(SessionFolder(folder).journal, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        stop = len(data)
        while stop > 0:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            with contextlib.suppress(ValueError, RecursionError, msgspec.MsgspecError):
                yield _DECODER.decode(data[start:stop])
            stop = start


def _key(folder: Path) -> str:
    return f"{zlib.crc32(os.fsencode(os.path.realpath(folder))):08x}"


def _remove_links(folder: Path) -> None:
    for old in hosts_dir().glob(f"{_key(folder)}-*"):
        old.unlink(missing_ok=True)
