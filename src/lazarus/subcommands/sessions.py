"""`lazarus sessions`: list them, and prune old ones."""

import argparse
import contextlib
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path

import msgspec

from lazarus import config
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.paths import WORKTREES_SUFFIX, project_root, working_directory
from lazarus.data.settings import LOCAL, Settings
from lazarus.data.text import count, one_line, plain, scrub
from lazarus.frontends.asking import confirm
from lazarus.journal import listing, presence
from lazarus.journal.listing import Summary
from lazarus.machine import open_computer
from lazarus.server import client

_GREETING_SECONDS = 2


class Row(msgspec.Struct, frozen=True):
    id: str
    state: str
    pid: int | None
    last_activity: float
    cost: float | None
    best_score: float | None
    task: str
    root: str
    directory: str
    on: str = LOCAL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "prune"), default="list")
    add("--all", dest="everywhere", action="store_true", help="those of every project, not only this one")
    add(
        "--older-than", type=float, default=30, metavar="DAYS", help="prune those idle this long (default 30)"
    )
    add("--json", action="store_true", help="print one JSON object for each")
    add("--yes", action="store_true", help="prune without asking")


def run(action: str, *, everywhere: bool, older_than: float, json: bool, yes: bool) -> int:
    if not older_than >= 0:
        raise UsageError("--older-than takes a number of days, 0 or more.")
    root = "" if everywhere else str(project_root(working_directory()))
    if json and action == "prune":
        raise UsageError("--json goes with a list, not with prune.")
    every = listing.summaries(linked=action == "list")
    # No folder here is the project of a session on another machine, so every list has those.
    found = [
        summary
        for summary in every
        if everywhere or belongs_to(root, summary) or (action == "list" and summary.on != LOCAL)
    ]
    where = "" if everywhere else " of this project (--all takes in every project)"
    if action == "prune":
        _free_abandoned(root, older_than * 86400, yes=yes)
        found = [summary for summary in found if time.time() - summary.modified >= older_than * 86400]
        where = f" idle for {older_than:g} days{where}"
    if json:
        for summary in found:
            print(msgspec.json.encode(describe(summary)).decode())
        return 0
    if not found:
        print(f"No sessions{where}.")
        return 0
    print_table([describe(summary) for summary in found], root)
    return _prune(found, yes=yes) if action == "prune" else 0


def belongs_to(root: str, summary: Summary) -> bool:
    """A project's sessions include those in its `--worktree`s."""
    is_inside = summary.root == root or os.path.dirname(summary.root) == root + WORKTREES_SUFFIX
    return is_inside and summary.on == LOCAL


def describe(summary: Summary) -> Row:
    folder = summary.folder
    state, pid, cost, best = _state(folder)
    directory, root = scrub(str(folder)), scrub(summary.root)
    return Row(
        summary.id,
        state,
        pid,
        round(summary.modified, 3),
        cost,
        best,
        summary.task,
        root,
        directory,
        summary.on,
    )


def _state(folder: Path) -> tuple[str, int | None, float | None, float | None]:
    """The state, the host's pid, the cost and the best score. Most sessions are over, so that comes first."""
    if not presence.is_open(folder) and (ending := presence.ending(folder)).outcome:
        return ending.outcome, None, ending.cost, ending.best
    try:
        connection = client.find_host(folder, _GREETING_SECONDS)
    except LazarusError:  # Of a host that does not answer, no more is known.
        return "running", None, None, None
    if connection:
        with connection:
            host = connection.greeting
        return host.state, host.pid, host.cost, host.best
    ending = presence.ending(folder)
    state = ending.outcome or ("running" if presence.is_open(folder) else "dead")
    return state, None, ending.cost, ending.best


def print_table(rows: list[Row], root: str) -> None:
    """A column that is empty in every row takes no room."""
    table = [
        (
            one_line(row.id, 8),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(row.last_activity)),
            row.state,
            "" if row.cost is None else f"${row.cost:.2f}",
            "" if row.best_score is None else f"best {row.best_score:.6g}",
            _place(row, root),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    screen = shutil.get_terminal_size((160, 0)).columns
    for cells, row in zip(table, rows, strict=True):
        start = "".join(f"{cell:{width}}  " for cell, width in zip(cells, widths, strict=True) if width)
        print(start + one_line(row.task, max(20, screen - len(start))))


def _place(row: Row, root: str) -> str:
    if row.on != LOCAL:
        return f"{one_line(row.on, 24)} {one_line(row.root, 32)}"
    return "" if row.root == root else one_line(os.path.basename(row.root), 16)


def _prune(old: list[Summary], *, yes: bool) -> int:
    if not yes and not confirm(f"Delete these {len(old)}, with their logs, snapshots and checkpoints?"):
        print("Nothing was deleted.")
        return 1
    removed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    freed = 0
    for summary in old:
        size = _size(summary.folder)
        if listing.remove(summary.folder):
            removed[summary.on, summary.root].append(summary.id)
            freed += size
        else:
            print(f"Kept {one_line(summary.id, 8)}: it is in use.")
    for (on, root), ids in removed.items():
        try:
            with contextlib.closing(open_computer(config.load({"on": on}))) as computer:
                computer.forget(root, ids)
        except LazarusError as error:
            print(plain(f"The checkpoints of {root} are left. {error}"))
    deleted = sum(map(len, removed.values()))
    print(f"Deleted {deleted} sessions, {freed / 2**20:.1f} MiB, and their checkpoints.")
    return 0


def _free_abandoned(root: str, idle_seconds: float, *, yes: bool) -> None:
    """Sessions that were deleted by hand, as one in a `--session-dir` is, leave their checkpoints behind."""
    computer = open_computer(Settings())
    found = computer.abandoned(root, idle_seconds)
    sessions = count(sum(map(len, found.values())), "deleted session")
    if found and (yes or confirm(f"Free the checkpoints of {sessions}?")):
        for store, ids in found.items():
            computer.free(store, ids)
        print(f"Freed the checkpoints of {sessions}.")


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
