"""Where a running session's host can be reached, and how the journal of any other session ends."""

import contextlib
import mmap
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from lazarus.data.errors import ErrorKind
from lazarus.data.paths import state_dir
from lazarus.data.results import Outcome
from lazarus.journal import records
from lazarus.journal.folder import SessionFolder, sessions_dir
from lazarus.journal.replay import replay

_DECODER: "msgspec.json.Decoder[records.Record]" = msgspec.json.Decoder(records.Record)


class Ending(NamedTuple):
    """`outcome` is None if the last turn has no end: it is running, or its process died."""

    outcome: Outcome | None
    error: str = ""
    error_kind: ErrorKind | None = None
    cost: float | None = None
    best: float | None = None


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
    cut_off = has_goal = False
    for number, record in enumerate(latest_first(folder)):
        if isinstance(record, records.End):
            end = record
            break
        if isinstance(record, records.Answer | records.Spend):
            cost += record.cost or 0
        cut_off |= isinstance(record, records.Turn) or (number == 0 and isinstance(record, records.Queued))
        has_goal |= isinstance(record, records.GoalSet)
    cost = cost + (end.session_cost or 0) or None
    if not cut_off:
        return Ending(end.outcome, end.error, end.error_kind, cost, end.best_score)
    attempts = replay(folder)[0].goal if has_goal else None
    return Ending(None, cost=cost, best=attempts.best_score if attempts else None)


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
