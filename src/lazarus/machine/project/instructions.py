"""AGENTS.md: what the user and the project ask of every session."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from lazarus.data import decoding, paths
from lazarus.data.text import scrub
from lazarus.machine.project import places

LIMIT = 32 * 1024
_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
_MOST_FILES = 100
_SEARCHED_FOLDERS = 500
_LISTED_FOLDERS = 200
"""Once the search knows of this many folders, it goes no deeper."""
_NOT_SEARCHED = {"node_modules", "site-packages", "venv", "vendor", "target", "build", "dist", "__pycache__"}
_CODE = re.compile(r"(?ms)^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`")
_IMPORT = re.compile(r"(?i)(?<![^\s(*])@([^\s@]+\.(?:md|markdown))(?![\w/-]|\.\w)")


def read_instructions(
    cwd: Path, hidden: Callable[[Path], bool] = lambda _: False, *, personal: bool = True
) -> tuple[str, list[str]]:
    """The text for the system prompt, nearest file last, and warnings."""
    reader = _Reader(cwd, hidden)
    groups: list[str] = []
    # Nearest first, so that it is the farthest that the limit cuts.
    for path in filter(None, (places.find(folder, *_NAMES) for folder in places.upward(cwd))):
        groups.append("\n\n".join(reader.sections(path)))
    groups.append(reader.personal() if personal else "")
    return "\n\n".join(filter(None, reversed(groups))), reader.warnings


def read_personal() -> tuple[str, list[str]]:
    """Only the user's own instructions, for a project that is on another computer."""
    reader = _Reader(paths.config_dir(), lambda _: False)
    return reader.personal(), reader.warnings


def nested_instructions(cwd: Path, hidden: Callable[[Path], bool]) -> list[str]:
    """The instruction files below `cwd`, shallowest first. The search is bounded, as it delays the start."""
    found: list[str] = []
    queue = deque([] if cwd == Path.home() else [cwd])
    for searched in range(_SEARCHED_FOLDERS):
        if not queue:
            break
        folder = queue.popleft()
        if searched + len(queue) < _LISTED_FOLDERS:
            path = places.find(folder, *_NAMES)
            names = (n for n in places.subfolders(folder) if n[0] != "." and n not in _NOT_SEARCHED)
            queue.extend(folder / name for name in names)
        else:  # Listing a folder costs far more than asking for a few names.
            path = next((folder / name for name in _NAMES if os.access(f"{folder}/{name}", os.F_OK)), None)
        if folder != cwd and path and not hidden(path):
            found.append(str(path.relative_to(cwd)))
    return found


class _Reader:
    def __init__(self, cwd: Path, hidden: Callable[[Path], bool]) -> None:
        self.warnings: list[str] = []
        self._root = os.path.realpath(places.upward(cwd)[-1])
        self._hidden = hidden
        self._seen: set[Path] = set()
        self._room = LIMIT

    def personal(self) -> str:
        path = places.find(paths.config_dir(), "AGENTS.override.md", "AGENTS.md")
        return "\n\n".join(self.sections(path, personal=True)) if path else ""

    def sections(self, path: Path, importer: Path | None = None, *, personal: bool = False) -> Iterator[str]:
        """The file under a heading, then those that it imports. The user's own may lead anywhere."""
        if (real := Path(os.path.realpath(path))) in self._seen:
            return
        self._seen.add(real)
        try:
            if not personal:
                self._check(real, importer)
            file = decoding.read(path, 4 * LIMIT + 4)  # enough to fill the limit in any encoding
        except decoding.UnreadableError as error:
            name = f"{path}, which {importer} imports" if importer else path
            self.warnings.append(f"Skipped {name}: {error}.")
            return
        if file.guessed:
            self.warnings.append(f"{path} is not in UTF-8, and was read as {file.guessed}. Save it as UTF-8.")
        if section := self._section(path, file):
            yield section
        for name in _IMPORT.findall(_CODE.sub("", section)):
            # An import is relative to the file that holds it, wherever a link to that file may be.
            imported = Path(os.path.normpath(real.parent / os.path.expanduser(name)))
            yield from self.sections(imported, path, personal=personal)

    def _check(self, real: Path, importer: Path | None) -> None:
        """By a link or an import, a clone could have a private file sent to the provider."""
        if self._hidden(real):
            raise decoding.UnreadableError(f"the sandbox hides {real}")
        if importer is None:
            if not real.is_relative_to(self._root) and real.suffix.lower() != ".md":
                raise decoding.UnreadableError("it links out of the project, to a file that is not Markdown")
        elif not real.is_relative_to(self._root):
            raise decoding.UnreadableError("it is outside the project")
        elif real.suffix.lower() not in (".md", ".markdown"):
            raise decoding.UnreadableError("it links to a file that is not Markdown")
        elif len(self._seen) > _MOST_FILES:
            raise decoding.UnreadableError(f"at most {_MOST_FILES} files are read")

    def _section(self, path: Path, file: decoding.Decoded) -> str:
        if not (body := file.text.strip()):
            return ""
        section = scrub(f"## {path}\n\n{body}")
        size = len(section.encode())
        if size > self._room or file.cut:
            section = _shortened(section, self._room)
            fate = "cut short" if section else "left out"
            self.warnings.append(
                f"{path} was {fate}: instructions are limited to {LIMIT // 1024} KiB in all."
            )
        self._room -= size + len("\n\n")
        return section


def _shortened(section: str, room: int) -> str:
    """The start of `section` in `room` bytes, or nothing if only its heading would fit."""
    ending = "\n[Cut short. The rest is in the file.]"
    start = section.encode()[: max(0, room - len(ending))].decode(errors="ignore")
    return start + ending if start.partition("\n\n")[2] else ""
