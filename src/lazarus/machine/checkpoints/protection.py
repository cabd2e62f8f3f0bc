"""Protected paths: they are copied when a goal starts, and put back before each measurement.

Checkpoints cannot hold that copy, since what judges the work may be ignored by git, large, or outside the
project. The user may go on working on those paths, so the protector looks at them whenever work starts or
ends, and adds the user's changes to the copy. The rules for whose a change is are those of `ownership`, with
the doubt turned round: there a change stays unless it is shown to be the model's, and here it stays only if
it is shown to be someone else's. Whatever is replaced moves into the session's folder, so nothing is lost.
"""

import hashlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from lazarus.data.errors import LazarusError, UsageError
from lazarus.journal.folder import new_id
from lazarus.machine.checkpointing import Protected, PutBack
from lazarus.machine.checkpoints import activity, branches, files, ownership, selection
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.scanning import is_settled, stamp
from lazarus.machine.checkpoints.selection import Layout, Rule, Selection
from lazarus.machine.checkpoints.session_store import SessionStore
from lazarus.machine.checkpoints.store import Metadata

LIMIT = 1 << 30
FILE_PREFIX = "protected-1-"
_VERSION = 2
_ABSENT = (0, "")

Author = Literal["user", "model", "run", "host"]
_Entry = tuple[int, str]
"""A path's mode, and a file's checksum or a link's target."""


class _Listing(Struct):
    """The list of a copy's files. Its checksum is the copy's id. Version 1 has `tops` in place of rules."""

    version: int
    root: str
    entries: dict[str, _Entry]
    protect: list[Rule] = []
    only: list[Rule] = []
    layout: Layout = msgspec.field(default_factory=Layout)
    tops: list[str] = []


class _Changes(Struct):
    """What has happened to the protected paths since they were copied, up to `time`."""

    root: str
    time: float
    accepted: dict[str, _Entry] = {}
    """The user's changes."""
    created_by_runs: set[str] = set()
    tampered: set[str] = set()
    """The paths that may have been changed by the model, and have not been put back yet."""


def save(session: SessionStore, protect: Sequence[str], only: Sequence[str], cwd: str) -> Protected:
    root, copies = os.path.realpath(session.root), session.protected_copies
    rules = {given: selection.parse(given, cwd) for given in protect}
    for given, parsed in rules.items():
        whole = [rule.base for rule in parsed if not (rule.pattern or rule.is_negated)]
        if any(place.resolve().is_relative_to(base) for place in (Path(cwd), copies) for base in whole):
            raise UsageError(f"--protect {given} holds the work or the session itself. Name less.", "usage")
    listing = _Listing(_VERSION, root, {}, [rule for given in protect for rule in rules[given]])
    listing.only = [rule for given in only for rule in selection.parse(given, cwd)]
    if only and os.path.isdir(f"{root}/.git"):  # A line there would make any new file an ignored one.
        listing.protect.append(Rule(f"{root}/.git/info/exclude"))
    try:
        covered = Selection(root, listing.protect, listing.only, None, lambda: session.scan(session.open()))
        paths, listing.layout = covered.paths(), covered.at_start
        if sum(os.lstat(path).st_size for path in paths) > LIMIT:
            raise UsageError(f"The protected paths hold more than {LIMIT >> 30} GiB. Protect less.", "usage")
        copies.mkdir(mode=0o700, parents=True, exist_ok=True)
        listing.entries = {path: _copied(path, copies) for path in paths}
        encoded = _encode(listing)
        (copies / (copy := hashlib.sha256(encoded).hexdigest())).write_bytes(encoded)
    except (OSError, CheckpointError) as error:
        raise UsageError(f"The protected paths cannot be copied: {error}", "usage") from None
    _write_changes(session, copy, _Changes(root, time.time()))
    marked = [path + "/" * stat.S_ISDIR(mode) for path, (mode, _) in listing.entries.items()]
    wanted = (given for given, parsed in rules.items() if not parsed[0].is_negated)
    return Protected(
        copy, tuple(each for each in wanted if not any(map(selection.matcher(rules[each]), marked)))
    )


class Protector:
    """Keeps the paths of one copy as they should be. It raises `OSError` if it cannot."""

    def __init__(self, session: SessionStore, copy: str, *, may_be_the_users: bool) -> None:
        """With `may_be_the_users`, what has changed while the session was not at work is accepted."""
        self.copy = copy
        self._session = session
        self._copies = session.protected_copies
        self._root = os.path.realpath(session.root)
        self._lock = threading.Lock()
        listing = msgspec.convert(json.loads(_verified(self._copies, copy).read_bytes()), _Listing)
        if listing.version > _VERSION:
            raise OSError(f"their copy is in format {listing.version}. Upgrade Lazarus.")
        self._wanted = {self._located(path, listing.root): entry for path, entry in listing.entries.items()}
        self._rules, only = (
            [msgspec.structs.replace(rule, base=self._located(rule.base, listing.root)) for rule in rules]
            for rules in ([*listing.protect, *map(Rule, listing.tops)], listing.only)
        )
        self._selection = Selection(
            self._root, self._rules, only, listing.layout, lambda: session.scan(session.open())
        )
        self._checksums: dict[str, tuple[bytes, _Entry]] = {}
        self._kept: list[str] = []
        self._changes = _Changes(self._root, time.time())
        self._git = self._read_git()
        self._git_at_start = self._git
        earlier = self._read_changes()
        self._stamps = self._read_stamps()
        if earlier and may_be_the_users:
            doubted = self._differing() - self._changes.tampered
            self._accept(ownership.changed_while_idle(activity.periods(session.path, earlier), doubted))

    @property
    def paths(self) -> list[str]:
        return [path for path, (mode, _) in self._wanted.items() if not stat.S_ISDIR(mode)]

    def look(self, author: Author) -> None:
        """Note what has changed since the last look as the work of `author`."""
        with self._lock, suppress(OSError, LazarusError):  # What is not accepted here is put back later.
            self._look(author)

    def put_back(self, author: Author, cwd: str, is_output: Callable[[str], bool]) -> PutBack:
        """No copy is kept of a replaced file that `is_output`, as each run would add another."""
        with self._lock:
            self._look(author)
            replaced, changed = self._copies / f"replaced-{new_id()}", dict[str, None]()
            for rule in self._rules:  # Through a link, other files would stand in for the protected ones.
                for folder in reversed(Path(rule.base, "any" if rule.pattern else "").parents):
                    if folder.is_symlink() and not rule.is_negated:
                        _move(str(folder), replaced)
            # These come first, because they decide what else can be seen.
            self._stamps = self._read_stamps()
            first = {path for path in self._differing() if self._hides_others(path)}
            changed.update(dict.fromkeys(self._repair(first, replaced, is_output)))
            if first:
                self._selection.forget_ignore_rules()
                self._stamps = self._read_stamps()
            changed.update(dict.fromkeys(self._repair(self._differing(), replaced, is_output)))
            for cache in self._selection.caches:  # Stale bytecode could stand in for a protected module.
                shutil.rmtree(cache, ignore_errors=True)
            if changed:
                files.remove_bytecode(b"/", map(os.fsencode, changed))
                self._stamps = self._read_stamps()
            self._changes.tampered.clear()
            self._save_changes()
            kept, self._kept = self._kept, []
            named = [path for path in changed if path in self._wanted or not is_output(path)]
            paths, kept = (_relative(each, cwd) for each in (named, kept))
            return PutBack(paths, kept, str(replaced) if replaced.exists() else "")

    def _look(self, author: Author) -> None:
        before, self._stamps = self._stamps, self._read_stamps()
        changed = {path for path, _ in before.items() ^ self._stamps.items()}
        if any(path.endswith(selection.IGNORE_FILES) for path in changed):
            self._selection.forget_ignore_rules()
            self._stamps = self._read_stamps()
            changed = {path for path, _ in before.items() ^ self._stamps.items()}
        if not changed:
            return
        old_git, self._git = self._git, self._read_git()
        theirs = changed
        if author != "user":
            pulled = branches.brought_in(os.fsencode(self._root), self._git_at_start, old_git, self._git)
            theirs = changed & {os.path.join(self._root, os.fsdecode(path)) for path in pulled}
        if author == "run":
            self._changes.created_by_runs |= changed - before.keys() - self._wanted.keys()
        elif author == "model":
            self._changes.created_by_runs -= changed
        self._changes.tampered |= changed - self._changes.created_by_runs
        self._accept(theirs)

    def _accept(self, paths: Collection[str]) -> None:
        above = {str(folder) for path in paths if path in self._stamps for folder in Path(path).parents}
        for path in sorted({*paths, *(above & self._stamps.keys() - self._wanted.keys())}):
            entry = _copied(path, self._copies) if path in self._stamps else _ABSENT
            if entry != self._wanted.get(path, _ABSENT) and not stat.S_ISDIR(entry[0]):
                self._kept.append(path)
            self._want(path, entry)
            self._changes.tampered.discard(path)
            self._changes.created_by_runs.discard(path)
        self._save_changes()

    def _want(self, path: str, entry: _Entry) -> None:
        self._changes.accepted[path] = self._wanted[path] = entry
        if entry == _ABSENT:
            del self._wanted[path]

    def _read_stamps(self) -> dict[str, bytes]:
        """A folder's stamp is only its mode, since its times change with its content."""
        paths = self._selection.paths()
        hidden = self._wanted.keys() - paths  # Git may have come to ignore them.
        paths += [path for path in hidden if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)]
        stamps: dict[str, bytes] = {}
        for path in paths:
            with suppress(OSError):
                status = os.lstat(path)
                stamps[path] = b"%o" % status.st_mode if stat.S_ISDIR(status.st_mode) else stamp(status)
        return stamps

    def _differing(self) -> set[str]:
        paths = (self._stamps.keys() - self._changes.created_by_runs) | self._wanted.keys()
        return {path for path in paths if path not in self._wanted or self._entry(path) != self._wanted[path]}

    def _entry(self, path: str) -> _Entry:
        """A file is read again only if its stamp has changed, or was too recent to be trusted."""
        if path not in self._stamps:
            return _ABSENT
        if (known := self._checksums.get(path)) and known[0] == self._stamps[path]:
            return known[1]
        try:
            status, entry = os.lstat(path), _describe(path)
        except OSError:
            return _ABSENT
        if is_settled(status, time.time_ns()):
            self._checksums[path] = (stamp(status), entry)
        return entry

    def _hides_others(self, path: str) -> bool:
        return path.endswith(selection.IGNORE_FILES) or stat.S_ISDIR(self._wanted.get(path, _ABSENT)[0])

    def _repair(self, paths: Iterable[str], replaced: Path, is_output: Callable[[str], bool]) -> list[str]:
        """Make `paths` as they are wanted. Returns them, but for new folders that hold something."""
        ordered = sorted(paths, key=lambda path: (path not in self._stamps, path.split("/")))
        modes = {folder: _unlock(folder) for folder in sorted(set(map(os.path.dirname, ordered)))}
        folders = [path for path in ordered if path in self._stamps and stat.S_ISDIR(os.lstat(path).st_mode)]
        for path in ordered:
            if path in self._stamps and path not in folders:
                os.unlink(path) if is_output(path) else _move(path, replaced)
        for folder in reversed(folders):
            if folder not in self._wanted:
                with suppress(OSError):
                    os.rmdir(folder)
        missing = sorted((path for path in ordered if path in self._wanted), key=lambda path: path.split("/"))
        for path in missing:
            self._create(path, replaced)
        modes |= {path: self._wanted[path][0] for path in missing if stat.S_ISDIR(self._wanted[path][0])}
        for folder, mode in sorted(modes.items(), reverse=True):
            if mode and os.path.isdir(folder) and os.lstat(folder).st_mode != mode:
                os.chmod(folder, stat.S_IMODE(mode))
        return [
            path
            for path in ordered
            if path in self._wanted or not (path in folders and os.path.lexists(path))
        ]

    def _create(self, path: str, replaced: Path) -> None:
        mode, checksum = self._wanted[path]
        for place in [*reversed(Path(path).parents), *[Path(path)] * stat.S_ISDIR(mode)]:
            if place.is_symlink() or place.is_file():  # Writing through a link could reach any file.
                _move(str(place), replaced)
            if not place.exists():
                place.mkdir()
        if os.path.lexists(path) and not stat.S_ISDIR(mode):
            _move(path, replaced)
        if stat.S_ISLNK(mode):
            os.symlink(checksum, path)
        elif stat.S_ISREG(mode):
            shutil.copyfile(_verified(self._copies, checksum), path)
            os.chmod(path, stat.S_IMODE(mode))

    def _located(self, path: str, old_root: str) -> str:
        """The project may have moved."""
        is_inside = path == old_root or path.startswith(f"{old_root}/")
        return self._root + path.removeprefix(old_root) if is_inside else path

    def _read_git(self) -> Metadata:
        with suppress(CheckpointError):
            return Metadata({}, {}, {}, {}, branches.read(os.fsencode(self._root), None))
        return Metadata({}, {}, {}, {})

    def _read_changes(self) -> float:
        """Take up the changes that an earlier turn noted. Returns their time, or 0 if there is no record."""
        try:
            old = msgspec.convert(
                json.loads((self._session.path / f"{FILE_PREFIX}{self.copy}").read_bytes()), _Changes
            )
        except (OSError, ValueError, msgspec.ValidationError):
            return 0.0
        for path, entry in old.accepted.items():
            self._want(self._located(path, old.root), entry)
        self._changes.created_by_runs = {self._located(path, old.root) for path in old.created_by_runs}
        self._changes.tampered = {self._located(path, old.root) for path in old.tampered}
        return old.time

    def _save_changes(self) -> None:
        self._changes.time = time.time()
        _write_changes(self._session, self.copy, self._changes)


def _write_changes(session: SessionStore, copy: str, changes: _Changes) -> None:
    """They are kept with the checkpoints, where a cell in the sandbox cannot write."""
    session.write(f"{FILE_PREFIX}{copy}", _encode(changes))


def _relative(paths: Iterable[str], cwd: str) -> tuple[str, ...]:
    return tuple(os.path.relpath(path, cwd) for path in dict.fromkeys(paths))


def _encode(value: object) -> bytes:
    """Unlike msgspec, the standard library can write a name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def _describe(path: str) -> _Entry:
    mode = os.lstat(path).st_mode
    if stat.S_ISREG(mode):
        with open(path, "rb") as file:
            return mode, hashlib.file_digest(file, "sha256").hexdigest()
    return mode, os.readlink(path) if stat.S_ISLNK(mode) else ""


def _copied(path: str, copies: Path) -> _Entry:
    """The copy is described, and not the file, which may be changing."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISREG(mode):
        return _describe(path)
    checksum = _describe(shutil.copyfile(path, f"{copies}/copy.tmp"))[1]
    os.replace(copies / "copy.tmp", copies / checksum)
    return mode, checksum


def _verified(copies: Path, checksum: str) -> Path:
    if not (copies / checksum).exists() or _describe(str(copies / checksum))[1] != checksum:
        raise OSError(
            f"their copy in {copies} has been changed or deleted."
            " Check them, drop the goal with --no-goal, and then set it again."
        )
    return copies / checksum


def _unlock(folder: str) -> int:
    """The files in a read-only folder cannot be replaced. Returns the mode that it had, or 0."""
    with suppress(OSError):
        if stat.S_ISDIR(mode := os.lstat(folder).st_mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)
            return mode
    return 0


def _move(path: str, replaced: Path) -> None:
    target = replaced / path.lstrip("/")
    if os.path.lexists(target):
        target = target.with_name(f"{target.name}.{new_id()}")
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.move(path, target)
