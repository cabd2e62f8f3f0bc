"""The rules for what a sandbox may read and write, and the bubblewrap options that enforce them."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from lazarus.data.errors import UsageError

Access = Literal["read", "write", "hidden", "temp", "dev", "proc"]
_ROOT = Path("/")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def links_to(path: Path) -> list[Path]:
    """The symbolic links that are followed on the way to `path`."""
    found: list[Path] = []
    queue = [path]
    while queue:
        path = queue.pop()
        for step in (path, *path.parents):
            if os.path.islink(step) and (link := real(step.parent) / step.name) not in found:
                found.append(link)
                queue.append(link.parent / os.readlink(link))
    return found


class Mounts:
    """A file follows the nearest rule at or above it. A later rule for a path replaces an earlier one.

    Links are resolved when a rule is made and never again, so a cell gains nothing by changing one.
    """

    def __init__(self, temp: Path) -> None:
        self._temp = temp
        self._rules: dict[Path, Access] = {_ROOT: "read", Path("/dev"): "dev", Path("/proc"): "proc"}
        self._links: dict[Path, str] = {}
        self._replacements: dict[Path, Path] = {}

    def set(self, access: Access, *paths: Path) -> None:
        for path in paths:
            self._rules[real(path)] = access
            if access in ("read", "write"):
                self._links |= {link: os.readlink(link) for link in links_to(path)}

    def replace(self, path: Path, folder: Path) -> None:
        """Show `folder`, which may be written, in the place of `path`."""
        self._rules[path], self._replacements[path] = "write", folder

    def access(self, path: Path) -> Access:
        return self._rules[self._nearest_rule(path)]

    def locate(self, path: Path) -> Path | None:
        """Where `path` is outside the sandbox, which has a /tmp of its own. None if it is hidden."""
        if path.is_relative_to(self._temp):
            return path
        if self.access(path) == "temp":
            return self._temp / path.relative_to(self._nearest_rule(path))
        return path if self.access(path) in ("read", "write") else None

    def writable(self) -> list[Path]:
        kinds = ("write", "temp", "dev")
        return [path for path, access in self._rules.items() if access in kinds and os.path.isdir(path)]

    def options(self, also_hidden: Iterable[Path] = ()) -> list[str]:
        rules = self._rules_to_mount(dict.fromkeys(also_hidden, "hidden"))
        options: list[str | Path] = []
        remounts: list[str | Path] = ["--remount-ro", "/proc"]  # Otherwise root could set sysctls.
        for path, access in sorted(rules.items()):
            if path in self._replacements:
                options += "--bind", self._replacements[path], path
            elif access == "read":
                options += "--ro-bind", path, path
            elif access == "write":
                options += self._bind_pinned(path)
            elif access == "temp":
                options += "--bind", self._temp, path
            elif access != "hidden":
                options += f"--{access}", path
            elif os.path.isdir(path):
                options += "--tmpfs", path
                remounts += "--remount-ro", path
            else:
                options += "--ro-bind", os.devnull, path  # Devices are off on this mount, so opening fails.
        for link, target in self._links.items():
            above = next(folder for folder in link.parents if folder in rules)
            if rules[above] == "hidden":
                options += "--symlink", target, link
            elif rules[above] == "temp" and not os.path.lexists(self._temp / link.name):
                os.symlink(target, self._temp / link.name)
        return [str(word) for word in options + remounts]

    def missing(self, pid: int) -> list[tuple[Access, str]]:
        """The restrictions with no mount in `pid`'s sandbox. A file replaced from outside loses its mount."""
        table = Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")[:-1]
        escaped = (line.split(b" ")[4] for line in table)
        mounted = {os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), e)) for e in escaped}
        return [
            (access, path)
            for access, path in self._restrictions
            if path not in mounted and os.path.exists(path) and os.path.realpath(path) == path
        ]

    @functools.cached_property
    def _restrictions(self) -> list[tuple[Access, str]]:
        return [
            (access, str(path))
            for path, access in self._rules.items()
            if self._needs_mount(path, access)
            and (access == "hidden" or (access == "read" and self.access(path.parent) == "write"))
        ]

    def _exists(self, path: Path) -> bool:
        try:
            return path.exists()
        except PermissionError:
            if self.access(path.parent) == "write":  # A cell could chmod the folder and reach `path`.
                raise UsageError(
                    f"The sandbox cannot protect {path}: a folder above it is closed. Use chmod u+rwx."
                ) from None
            return False

    def _needs_mount(self, path: Path, access: Access) -> bool:
        parent_access = self.access(path.parent)
        if access == "hidden":
            return parent_access in ("read", "write")
        return access != "read" or parent_access != "read"

    def _nearest_rule(self, path: Path) -> Path:
        return next(above for above in (path, *path.parents) if above in self._rules)

    def _rules_to_mount(self, more: dict[Path, Access]) -> dict[Path, Access]:
        rules: dict[Path, Access] = {_ROOT: "read"}
        for path, access in (self._rules | more).items():
            if not self._needs_mount(path, access) or (access == "hidden" and real(path) != path):
                continue
            if real(path) != path:
                raise UsageError(
                    f"The sandbox cannot start: {path} has been replaced by a link. Put it back."
                )
            if self._exists(path):
                rules[path] = access
        # Bubblewrap creates a mount point's parent folders. It must not do that where a cell can put a link.
        for path in [*rules, *self._links]:
            if self._rules[temp := self._nearest_rule(path.parent)] == "temp" and path.parent != temp:
                rules.setdefault(temp / path.relative_to(temp).parts[0], "hidden")
        return rules

    def _bind_pinned(self, top: Path) -> Iterator[str | Path]:
        """Bind `top` so that a cell cannot rename a folder that leads to another rule's path.

        A mount point cannot be renamed, so each such folder is mounted on itself. `top` is then mounted again
        over them, so that moving a file between these folders stays within one mount.
        """
        below = [path for path in self._rules if self._nearest_rule(path.parent) == top]
        on_the_way = {folder for path in below for folder in path.parents if top in folder.parents}
        pins = sorted(folder for folder in on_the_way if os.path.isdir(folder) and real(folder) == folder)
        for folder in (top, *pins, top) if pins else (top,):
            yield from ("--bind", folder, folder)
