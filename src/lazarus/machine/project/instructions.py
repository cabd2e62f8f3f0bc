"""AGENTS.md: what the user and the project ask of every session."""

import os
from collections.abc import Callable
from pathlib import Path

from lazarus.data import decoding, paths
from lazarus.data.text import scrub
from lazarus.machine.project import places

LIMIT = 32 * 1024


def read_instructions(cwd: Path, hidden: Callable[[Path], bool] = lambda _: False) -> tuple[str, list[str]]:
    """The text for the system prompt, nearest file last, and warnings."""
    sections: list[str] = []
    warnings: list[str] = []
    room = LIMIT
    # Nearest first, so that it is the farthest that the limit cuts.
    for path in _files(cwd, hidden, warnings):
        try:
            file = decoding.read(path, 4 * LIMIT + 4)  # enough to fill the limit in any encoding
        except decoding.UnreadableError as error:
            warnings.append(f"Skipped {path}: {error}.")
            continue
        if file.guessed:
            warnings.append(f"{path} is not in UTF-8, and was read as Windows-1252. Save it as UTF-8.")
        if not (body := file.text.strip()):
            continue
        section = scrub(f"## {path}\n\n{body}")
        size = len(section.encode())
        if size > room or file.cut:
            section = _shortened(section, room)
            fate = "cut short" if section else "left out"
            warnings.append(f"{path} was {fate}: instructions are limited to {LIMIT // 1024} KiB in all.")
        room -= size + len("\n\n")
        if section:
            sections.append(section)
    return "\n\n".join(reversed(sections)), warnings


def _files(cwd: Path, hidden: Callable[[Path], bool], warnings: list[str]) -> list[Path]:
    folders = places.upward(cwd)
    root = os.path.realpath(folders[-1])
    files: dict[Path, Path] = {}
    for path in filter(None, (places.find(folder, "AGENTS.md", "CLAUDE.md") for folder in folders)):
        real = Path(os.path.realpath(path))
        if hidden(real):
            warnings.append(f"Skipped {path}: the sandbox hides {real}.")
        # By a link, a clone could have a private key sent to the provider.
        elif real.is_relative_to(root) or real.suffix.lower() == ".md":
            files.setdefault(real, path)
        else:
            warnings.append(f"Skipped {path}: it links out of the project, to a file that is not Markdown.")
    if personal := places.find(paths.config_dir(), "AGENTS.md"):
        files.setdefault(Path(os.path.realpath(personal)), personal)
    return list(files.values())


def _shortened(section: str, room: int) -> str:
    """The start of `section` in `room` bytes, or nothing if only its heading would fit."""
    ending = "\n[Cut short. The rest is in the file.]"
    start = section.encode()[: max(0, room - len(ending))].decode(errors="ignore")
    return start + ending if start.partition("\n\n")[2] else ""
