"""`lazarus sessions`: list them, and prune old ones."""

import argparse
import contextlib
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.data.text import one_line
from lazarus.frontends.asking import confirm
from lazarus.journal import listing
from lazarus.journal.listing import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "prune"), default="list")
    add("--all", dest="everywhere", action="store_true", help="those of every project, not only this one")
    add(
        "--older-than", type=float, default=30, metavar="DAYS", help="prune those idle this long (default 30)"
    )
    add("--yes", action="store_true", help="prune without asking")


def run(action: str, *, everywhere: bool, older_than: float, yes: bool) -> int:
    if not older_than >= 0:
        raise UsageError("--older-than takes a number of days, 0 or more.")
    root = "" if everywhere else str(project_root(working_directory()))
    found = [summary for summary in listing.summaries() if everywhere or summary.root == root]
    where = "" if everywhere else " of this project (--all takes in every project)"
    if action == "prune":
        _free_abandoned(root, time.time() - older_than * 86400, yes=yes)
        found = [summary for summary in found if time.time() - summary.modified >= older_than * 86400]
        where = f" idle for {older_than:g} days{where}"
    if not found:
        print(f"No sessions{where}.")
        return 0
    width = shutil.get_terminal_size((160, 0)).columns
    for summary in found:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.modified))
        project = f"{one_line(os.path.basename(summary.root), 16):16}  " if everywhere else ""
        start = f"{one_line(summary.id, 8):8}  {when}  {project}"
        print(start + one_line(summary.task, max(20, width - len(start))))
    return _prune(found, yes=yes) if action == "prune" else 0


def _prune(old: list[Summary], *, yes: bool) -> int:
    from lazarus.machine.checkpoints import forget

    if not yes and not confirm(f"Delete these {len(old)}, with their logs, snapshots and checkpoints?"):
        print("Nothing was deleted.")
        return 1
    removed: defaultdict[str, list[str]] = defaultdict(list)
    freed = 0
    for summary in old:
        size = _size(summary.folder)
        if listing.remove(summary.folder):
            removed[summary.root].append(summary.id)
            freed += size
        else:
            print(f"Kept {one_line(summary.id, 8)}: it is in use.")
    for root, ids in removed.items():
        with contextlib.suppress(LazarusError):
            forget(Path(root), ids)
    deleted = sum(map(len, removed.values()))
    print(f"Deleted {deleted} sessions, {freed / 2**20:.1f} MiB, and their checkpoints.")
    return 0


def _free_abandoned(root: str, before: float, *, yes: bool) -> None:
    """Sessions that were deleted by hand, as one in a `--session-dir` is, leave their checkpoints behind."""
    from lazarus.machine.checkpoints import upkeep

    found = upkeep.abandoned(Path(root) if root else None, before)
    count = sum(map(len, found.values()))
    if count and (yes or confirm(f"Free the checkpoints of {count} sessions whose folders are gone?")):
        for store, ids in found.items():
            upkeep.free(store, ids)
        print(f"Freed the checkpoints of {count} sessions whose folders are gone.")


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
