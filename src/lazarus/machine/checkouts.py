"""Keeping a second checkout of a project apart from the first: a worktree, or a goal's clean copy.

The user's shell is set up for their own checkout. Its variables, an editable install, or a path in a command
can all lead back there. Tests in the second checkout would then run the first one's code, and pass whatever
the model had done. So one rule applies to them all: a path into another checkout means the same place in
this one.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from lazarus.data.paths import WORKTREES_SUFFIX

_ACTIVATED = ("VIRTUAL_ENV", "CONDA_PREFIX")
_SITE_PACKAGES = (
    "lib/python*/*-packages",
    "versions/*/lib/python*/site-packages",  # These two are beside the shims of pyenv, and of asdf or mise.
    "installs/python/*/lib/python*/site-packages",
    "Library/Python/*/lib/python/site-packages",
)
_DEPENDENCIES = ("*/pyvenv.cfg", "*/*/pyvenv.cfg", "node_modules", "*/node_modules", "vendor", ".env")


class Checkout:
    """The checkout in `folder`, which must not lead back to `original` or to any worktree of that."""

    def __init__(self, folder: Path, original: Path) -> None:
        self.folder = folder.resolve()
        self.original = original.resolve()
        self._others = {self.original, *_related(self.original)} - {self.folder}
        self._editable: dict[str, list[str]] = {}

    @classmethod
    def of_worktree(cls, root: Path) -> "Checkout | None":
        """None unless `root` is a worktree that Lazarus made."""
        parent = str(root.parent)
        if parent.endswith(WORKTREES_SUFFIX) and os.path.isfile(root / ".git"):
            return cls(root, Path(parent.removesuffix(WORKTREES_SUFFIX)))
        return None

    def path(self, given: str) -> str:
        """The same place in this checkout, if `given` is an absolute path into another."""
        if os.path.isabs(given):
            path = Path(os.path.normpath(given))
            for top in (path, *path.parents):
                # The last parts are not resolved, because a `.venv/bin/python` is a link that leads outside.
                if (real := Path(os.path.realpath(top))) == self.folder:
                    break
                if real in self._others:
                    return str(self.folder / path.relative_to(top))
        return given

    def existing_path(self, given: str) -> str:
        """The same, except that what only the other checkout has, such as a folder of data, stays there."""
        moved = self.path(given)
        return given if os.path.lexists(given) and not os.path.lexists(moved) else moved

    def command(self, text: str, *, always: bool = False) -> str:
        """A shell command with `existing_path` done to its paths, as for `--check "pytest $PWD/tests"`."""
        tops = {name: top for top in self._others for name in _spellings(top)}
        names = "|".join(map(re.escape, sorted(tops, key=len, reverse=True)))

        def moved(found: re.Match[str]) -> str:
            path = f"{tops[found[1]]}{found[2]}"
            stays = self.path(path) == path or (not always and self.existing_path(path) == path)
            return found[0] if stays else f"{self.folder}{found[2]}"

        return re.sub(rf"""(?<![\w.~/-])({names})(?![\w.-])([^\s'"`;:|&()<>]*)""", moved, text)

    def environment(self, given: Mapping[str, str], python: Path | None = None) -> dict[str, str]:
        """`given` with nothing that leads back. `python` is one that is used besides those on `PATH`."""
        moved = {
            name: value if name == "HOME" else os.pathsep.join(map(self.path, value.split(os.pathsep)))
            for name, value in given.items()
        }
        for name in _ACTIVATED:
            # Such an environment is the original's. Installing from here would take it away from there.
            if (prefix := given.get(name)) and (self.path(prefix) != prefix or self._installed_in(prefix)):
                del moved[name]
                entries = moved.get("PATH", os.defpath).split(os.pathsep)
                moved["PATH"] = os.pathsep.join(entry for entry in entries if entry != f"{prefix}/bin")
        # Any other Python has to stay. But PYTHONPATH comes before what is installed in it.
        programs = [*os.get_exec_path(moved), str(python.parent if python else "")]
        programs += [str(top / ".venv/bin") for top in (self.folder, self.original)]
        prefixes = [os.path.dirname(each) for each in programs if os.path.isabs(each)]
        prefixes += [str(Path.home()), str(Path.home() / ".local")]
        if first := [folder for prefix in prefixes for folder in self._installed_in(prefix)]:
            folders = dict.fromkeys(filter(None, (moved.get("PYTHONPATH"), *first)))
            moved["PYTHONPATH"] = os.pathsep.join(folders)
        return moved

    def missing(self) -> list[str]:
        """The environments and the like that the original has and this checkout lacks."""
        names: list[str] = []
        for pattern in _DEPENDENCIES:
            with contextlib.suppress(OSError):
                found = (str(path.relative_to(self.original)) for path in self.original.glob(pattern))
                names += sorted(name.removesuffix("/pyvenv.cfg") for name in found)
        lacking = [name for name in names if not os.path.lexists(self.folder / name)]
        return [
            name
            for name in lacking
            if os.path.dirname(name) not in names and (self.folder / name).parent.is_dir()
        ]

    def _installed_in(self, prefix: str) -> list[str]:
        """This checkout's copies of the folders that editable installs under `prefix` import from another."""
        if prefix not in self._editable:
            sources = (source for source in _editable_sources(Path(prefix)) if self.path(source) != source)
            self._editable[prefix] = list(map(self.path, sources))
        return self._editable[prefix]


def _spellings(folder: Path) -> set[str]:
    """The ways in which a shell's user writes `folder`."""
    names = {str(folder)}
    shells_folder = Path(os.environ.get("PWD", "/"))  # The user may have come through a link.
    names |= {str(each) for each in (shells_folder, *shells_folder.parents) if each.resolve() == folder}
    if (home := Path.home().resolve()) in folder.parents:
        names |= {f"{start}/{folder.relative_to(home)}" for start in ("~", "$HOME", "${HOME}", Path.home())}
    return names


def _editable_sources(prefix: Path) -> Iterator[str]:
    """The folders that `pip install -e` and its like have made importable. No Python is run to find out."""
    for site_packages in (found for pattern in _SITE_PACKAGES for found in prefix.glob(pattern)):
        for file in (*site_packages.glob("*.pth"), *site_packages.glob("_*editable*.py")):
            with contextlib.suppress(OSError):
                text = os.fsdecode(file.read_bytes())
                if file.suffix == ".pth":
                    yield from re.findall(r"(?m)^/.+", text)
                else:  # An import hook, which names each package itself.
                    for package in re.findall(r"""['"](/[^'"\n]+?)(?:/__init__\.py)?['"]""", text):
                        yield os.path.dirname(package)


def _related(checkout: Path) -> Iterator[Path]:
    """The main checkout and the worktrees of the same repository."""
    with contextlib.suppress(OSError):
        common = checkout / ".git"
        if common.is_file():
            own = checkout / os.fsdecode(common.read_bytes()).removeprefix("gitdir: ").strip()
            common = (own / (own / "commondir").read_text().strip()).resolve()
        if common.name == ".git":
            yield common.parent
        for record in common.glob("worktrees/*/gitdir"):
            if place := os.fsdecode(record.read_bytes()).strip():  # It is empty while git is writing it.
                yield (record.parent / place).parent.resolve()
