"""Which paths `--protect` and `--only` cover.

Both take git's patterns, but also paths that git's patterns cannot name: absolute ones, and those outside the
project. So each is split into a real folder and a pattern below it, and all are matched against absolute
paths. A search does not enter the folders that git ignores, unless a pattern names them. Otherwise
`--protect tests` would cover the tests of every installed package.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from msgspec import Struct
from pathspec import PathSpec

from lazarus.data.errors import UsageError
from lazarus.machine.checkpoints.git import CheckpointError
from lazarus.machine.checkpoints.scanning import Scan

IGNORE_FILES = ("/.gitignore", "/.git/info/exclude")
_CACHES = ("__pycache__", ".pytest_cache")
_WILDCARD = re.compile(r"[*?[\\]")


class Rule(Struct, frozen=True, array_like=True):
    """Matches `pattern` below the real path `base`, or with no pattern, `base` and all that is in it."""

    base: str
    pattern: str = ""
    is_negated: bool = False

    def line(self) -> str:
        base = _escaped(self.base)
        return ("!" if self.is_negated else "") + (os.path.join(base, self.pattern) if self.pattern else base)


class Layout(Struct):
    """What a scan found. Paths are relative to the root, and an ignored folder ends in a slash."""

    folders: set[str] = set()
    ignored: set[str] = set()


def parse(given: str, cwd: str) -> list[Rule]:
    """A path that exists means itself, even if its name has a wildcard in it."""
    is_negated = given.startswith("!") and not os.path.lexists(os.path.join(cwd, given))
    text = os.path.expanduser(given[is_negated:])
    if not text:
        raise UsageError(f"{given!r} names no path.", "usage")
    if text.startswith("/") and not os.path.lexists("/" + text.split("/")[1]):
        text = f".{text}"  # To git, a leading slash means the folder itself.
    path = os.path.normpath(os.path.join(cwd, text))
    is_plain = os.path.lexists(path) or not _WILDCARD.search(text)
    rules: list[Rule] = []
    if is_plain:  # If it is a link, both the link and what it leads to are meant.
        link = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        rules += [Rule(each, "", is_negated) for each in dict.fromkeys((link, os.path.realpath(path)))]
    if "/" not in text.rstrip("/") and text.rstrip("/") not in (".", ".."):
        rules.append(Rule(os.path.realpath(cwd), f"**/{_escaped(text) if is_plain else text}", is_negated))
    elif not is_plain:
        parts = text.split("/")
        fixed = next(number for number, part in enumerate(parts) if _WILDCARD.search(part))
        base = os.path.join(cwd, "/".join([*parts[:fixed], "."]))
        rules.append(Rule(os.path.realpath(base), "/".join(parts[fixed:]), is_negated))
    try:
        matcher(rules)
    except (ValueError, re.error) as error:
        raise UsageError(f"{given!r} is not a pattern that git would take: {error}", "usage") from None
    return rules


def matcher(rules: Iterable[Rule]) -> Callable[[str], bool]:
    """The last rule that matches a path decides. A folder's path must end in a slash."""
    spec = PathSpec.from_lines("gitignore", [rule.line() for rule in rules])
    return lambda path: spec.match_file(path.replace("\n", "?"))


class Selection:
    """`at_start` is the layout when the goal was set. `scan` lists the project as it is now."""

    def __init__(
        self,
        root: str,
        protect: list[Rule],
        only: list[Rule],
        at_start: Layout | None,
        scan: Callable[[], Scan],
    ) -> None:
        self._root = os.path.join(root, "")
        self._protect = protect
        self._has_only = bool(only)
        self._is_protected = functools.cache(matcher(protect))
        self._may_change = functools.cache(matcher(only))
        self._scan = scan
        self._layout: Layout | None = None
        self._listed: set[str] = set()
        self._excluded: set[str] = set()
        self._is_scan_fresh = False
        self.caches: set[str] = set()
        """The folders of bytecode that the last search met among the protected paths."""
        self.at_start = at_start or Layout()
        if at_start is None and (only or any(rule.pattern for rule in protect)):
            self._rescan()
            self.at_start = self._layout or Layout()

    def forget_ignore_rules(self) -> None:
        self._layout = None

    def paths(self) -> list[str]:
        """The covered paths that exist, with each folder before its content. No link is followed."""
        self._is_scan_fresh, self.caches = False, set()
        found: dict[str, None] = {}
        for rule in self._protect:
            parent = rule.base if rule.pattern else os.path.dirname(rule.base)
            if not rule.is_negated and os.path.realpath(parent) == parent and os.path.lexists(rule.base):
                depth = -1 if "**" in rule.pattern else len(list(filter(None, rule.pattern.split("/"))))
                found.update(
                    dict.fromkeys(self._search(rule.base, _is_folder(rule.base), depth, is_base=True))
                )
        if self._has_only:
            found.update(dict.fromkeys(self._outside_only(self._root)))
        return sorted(found.keys() - self._excluded, key=lambda path: path.split("/"))

    def _search(self, path: str, is_folder: bool, depth: int, *, is_base: bool = False) -> Iterator[str]:
        """Looks `depth` folders down, or with a negative one, without limit."""
        name, is_match = os.path.basename(path), self._is_protected(path + "/" * is_folder)
        # Even `git status` writes in .git, and Finder writes in each folder that it shows.
        if name == ".DS_Store" or (is_folder and name == ".git") or path in self._excluded:
            return
        if name in _CACHES:
            self.caches.update([path] * (is_match and is_folder))
            return
        if is_match:
            yield path
        if is_folder and (is_match or (depth and (is_base or not self._is_skipped(path)))):
            for entry in _entries(path):
                yield from self._search(entry.path, entry.is_dir(follow_symlinks=False), depth - bool(depth))

    def _is_skipped(self, folder: str) -> bool:
        name = folder.removeprefix(self._root)
        if name == folder or name in self.at_start.folders:
            return False
        return f"{name}/" in self.at_start.ignored or self._ignored_as(f"{name}/") == f"{name}/"

    def _outside_only(self, folder: str) -> Iterator[str]:
        """What git ignores may change. A new ignore file must not hide itself and its neighbours, though."""
        is_old = folder.removeprefix(self._root) in self.at_start.folders
        for entry in _entries(folder):
            name = entry.path.removeprefix(self._root)
            if entry.name in (*_CACHES, ".DS_Store", ".git") or entry.path in self._excluded:
                continue
            if entry.is_dir(follow_symlinks=False):
                if not self._is_skipped(entry.path):
                    yield from self._outside_only(entry.path)
            elif name in self.at_start.ignored or self._may_change(entry.path):
                continue
            elif (is_old and entry.name == ".gitignore") or not self._ignored_as(name):
                yield entry.path

    def _ignored_as(self, name: str) -> str:
        """`name` or the folder above it that git ignores, if any. Git is asked only about new paths."""
        places = [*(name[: match.end()] for match in re.finditer("/", name)), name]
        is_known = self._layout and (name in self._listed or not self._layout.ignored.isdisjoint(places))
        if not (is_known or self._is_scan_fresh):
            self._rescan()
        if self._layout is None:
            return name
        return next((place for place in places if place in self._layout.ignored), "")

    def _rescan(self) -> None:
        self._is_scan_fresh = True
        try:
            scan = self._scan()
        except CheckpointError:
            # A plain name still covers the path of that name, in a project that is too large to search.
            searches = (re.sub(r"^\*\*/|\\.", "", rule.pattern) for rule in self._protect)
            if self._has_only or any(map(_WILDCARD.search, searches)):
                raise
            self._layout = None
            return
        self._layout = Layout(
            *({*map(os.fsdecode, paths)} for paths in (scan.metadata.folders, scan.metadata.ignored))
        )
        self._listed = {*map(os.fsdecode, scan.found), *(f"{folder}/" for folder in self._layout.folders)}
        self._excluded = set(map(os.fsdecode, scan.excluded))


def _escaped(name: str) -> str:
    return re.sub(r"[][*?\\ ]", r"\\\g<0>", name.replace("\n", "?"))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _entries(folder: str) -> list["os.DirEntry[str]"]:
    with suppress(OSError), os.scandir(folder) as listing:
        return list(listing)
    return []
