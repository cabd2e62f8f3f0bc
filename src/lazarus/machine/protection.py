"""Protected paths: they are copied when a goal starts, and put back before each measurement.

Checkpoints cannot do this, since what judges the work may be ignored by git, large, or outside the project.
"""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from lazarus.data.errors import LazarusError, UsageError
from lazarus.journal.folder import new_id

LIMIT = 1 << 30
_CACHES = ("__pycache__", ".pytest_cache")


def save(paths: Collection[str], cwd: str, root: Path, store: Path) -> str:
    """Copy `paths` into `store`. Returns the copy's id, which is also the checksum of its list of files."""
    tops: list[str] = []
    for given in paths:
        path = os.path.normpath(os.path.join(cwd, os.path.expanduser(given)))
        if not os.path.exists(path):
            raise UsageError(f"--protect {given}: there is no such file or folder in {cwd}.", "usage")
        real = os.path.realpath(path)
        if Path(cwd).is_relative_to(real) or store.resolve().is_relative_to(real):
            raise UsageError(f"--protect {given} holds the work or the session itself. Name less.", "usage")
        # If the path is a link, both the link and what it leads to are protected.
        tops += [os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)), real]
    try:
        found = [path for top in dict.fromkeys(tops) for path in _walk(top) if not _is_cache(path)]
        if sum(os.lstat(path).st_size for path in found) > LIMIT:
            raise UsageError(f"The protected paths hold more than {LIMIT >> 30} GiB. Name less.", "usage")
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = {path: _describe(path) for path in found}
        for path, (mode, checksum) in entries.items():
            if stat.S_ISREG(mode):
                shutil.copyfile(path, store / checksum)
        listing = json.dumps(
            {"version": 1, "root": os.path.realpath(root), "tops": tops, "entries": entries}
        ).encode()
        (store / hashlib.sha256(listing).hexdigest()).write_bytes(listing)
    except OSError as error:
        raise UsageError(f"The protected paths cannot be copied: {error}", "usage") from None
    return hashlib.sha256(listing).hexdigest()


def put_back(copy: str, cwd: str, root: Path, store: Path) -> list[str]:
    """Make the paths as they were, and return those that were not. What is replaced moves into `store`."""
    try:
        listing = json.loads(_verified(store, copy).read_bytes())

        def locate(path: str) -> str:  # The project may have moved.
            inside = Path(path).is_relative_to(listing["root"])
            return str(root.resolve() / Path(path).relative_to(listing["root"])) if inside else path

        wanted = {locate(path): (mode, checksum) for path, (mode, checksum) in listing["entries"].items()}
        replaced = store / f"replaced-{new_id()}"
        changed: dict[str, None] = {}
        tops = [Path(locate(top)) for top in dict.fromkeys(listing["tops"])]
        for top in tops:
            if any(folder in tops for folder in top.parents):
                continue
            for folder in reversed(top.parents):  # Writing through a link could reach any file.
                if folder.is_symlink() or folder.is_file():
                    _move(str(folder), replaced)
            for path in _walk(str(top)):
                if _is_cache(path):  # Stale bytecode could stand in for a protected module.
                    shutil.rmtree(path, ignore_errors=True)
                    continue
                now, then = _describe(path), wanted.get(path, (0, ""))
                if now != then:
                    changed[path] = None
                if stat.S_ISDIR(now[0]) and stat.S_ISDIR(then[0]):
                    _set_mode(
                        path, now[0] | stat.S_IRWXU
                    )  # The files in a read-only folder cannot be replaced.
                elif now != then:
                    _move(path, replaced)
        for path, (mode, checksum) in wanted.items():
            if not os.path.lexists(path):
                changed[path] = None
                _create(path, mode, checksum, store)
        for path, (mode, _) in reversed(wanted.items()):
            if stat.S_ISDIR(mode):
                _set_mode(path, mode)
    except OSError as error:
        raise LazarusError(
            f"The protected paths cannot be put back, so nothing was measured: {error}"
        ) from None
    return [os.path.relpath(path, cwd) for path in changed]


def _walk(path: str) -> Iterator[str]:
    """`path` and all below it, with each folder before its content. No link is followed."""
    if os.path.basename(path) == ".git" and os.path.isdir(path):  # Even `git status` writes there.
        return
    if os.path.lexists(path):
        yield path
    if os.path.isdir(path) and not os.path.islink(path) and not _is_cache(path):
        for name in sorted(os.listdir(path)):
            yield from _walk(os.path.join(path, name))


def _is_cache(path: str) -> bool:
    return os.path.basename(path) in _CACHES


def _describe(path: str) -> tuple[int, str]:
    """The mode, and a file's checksum or a link's target."""
    mode = os.lstat(path).st_mode
    if stat.S_ISREG(mode):
        with open(path, "rb") as file:
            return mode, hashlib.file_digest(file, "sha256").hexdigest()
    return mode, os.readlink(path) if stat.S_ISLNK(mode) else ""


def _verified(store: Path, checksum: str) -> Path:
    if not (store / checksum).exists() or _describe(str(store / checksum))[1] != checksum:
        raise OSError(
            f"their copy in {store} has been changed or deleted."
            " Check them, drop the goal with --no-goal, and then set it again."
        )
    return store / checksum


def _set_mode(path: str, mode: int) -> None:
    if os.lstat(path).st_mode != mode:
        os.chmod(path, stat.S_IMODE(mode))


def _move(path: str, replaced: Path) -> None:
    target = replaced / path.lstrip("/")
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.move(path, target)


def _create(path: str, mode: int, checksum: str, store: Path) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(mode):
        os.symlink(checksum, path)
    elif stat.S_ISDIR(mode):
        os.mkdir(path)
    elif stat.S_ISREG(mode):
        shutil.copyfile(_verified(store, checksum), path)
        os.chmod(path, stat.S_IMODE(mode))
