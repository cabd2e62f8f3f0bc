"""Finding skills. The model is told their names, descriptions and paths, and reads the rest itself."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lazarus.data import decoding
from lazarus.data.text import plain
from lazarus.machine.project import frontmatter, places

INDEX_LIMIT = 32 * 1024
_FRONT_MATTER_LIMIT = 32 * 1024
_FOLDER_LIMIT = 2000
_NAME_LIMIT = 64
_DESCRIPTION_LIMIT = 1024


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: Path
    hidden: bool = False
    """Whether the model is not told of it. The user can still invoke it."""


def find_skills(
    cwd: Path, sandbox_hides: Callable[[Path], bool] = lambda _: False, *, include_hidden: bool = False
) -> tuple[list[Skill], list[str]]:
    """The skills that the model may use, or all of them, sorted by name; and warnings."""
    skills: dict[str, Skill] = {}
    warnings: list[str] = []
    visited: set[str] = set()
    folders = (*places.upward(cwd), Path.home())
    for top in (folder / tool / "skills" for folder in folders for tool in (".agents", ".claude")):
        for path in _skill_files(top, visited, warnings):
            try:
                if sandbox_hides(path):
                    raise decoding.UnreadableError("the sandbox hides it")
                skill = _read(path, warnings)
            except decoding.UnreadableError as error:
                warnings.append(f"Skipped the skill {path}: {error}.")
                continue
            # A hidden skill takes its name too, so a project can switch off one of the user's.
            winner = skills.setdefault(skill.name.lower(), skill).path
            if winner != path and winner.is_relative_to(top):
                warnings.append(f"Skipped the skill {path}: {winner} has the same name.")
    found = _hide_past_the_limit(list(skills.values()), warnings)
    return sorted((s for s in found if include_hidden or not s.hidden), key=lambda s: s.name), warnings


def _hide_past_the_limit(nearest_first: list[Skill], warnings: list[str]) -> list[Skill]:
    size = 0
    for index, skill in enumerate(nearest_first):
        if not skill.hidden:
            size += len(f"- {skill.name}: {skill.description} ({skill.path})\n".encode(errors="replace"))
        if size > INDEX_LIMIT:
            rest = nearest_first[index:]
            warnings.append(
                f"The model is not told of {sum(not s.hidden for s in rest)} skills, from {skill.path} on:"
                f" the index of skills is limited to {INDEX_LIMIT // 1024} KiB, and the nearest come first."
            )
            return nearest_first[:index] + [replace(s, hidden=True) for s in rest]
    return nearest_first


def _skill_files(top: Path, visited: set[str], warnings: list[str]) -> Iterator[Path]:
    """Every SKILL.md under `top`, shallowest first. Links are followed, and no folder is entered twice."""
    queue = deque([top] if os.path.lexists(top) else [])
    for _ in range(_FOLDER_LIMIT):
        if not queue:
            return
        folder = queue.popleft()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        if file := places.find(folder, "SKILL.md"):
            yield file
            if folder != top:
                continue  # What lies below a skill is its own material.
        try:
            queue.extend(_subfolders(folder))
        except OSError as error:
            warnings.append(f"Skipped the skills in {folder}: it cannot be read ({error.strerror}).")
    if queue:
        warnings.append(f"Stopped looking for skills in {top} after {_FOLDER_LIMIT} folders.")


def _subfolders(folder: Path) -> list[Path]:
    names = [name for name in os.listdir(folder) if not name.startswith(".") and name != "node_modules"]
    # A broken link is kept, so that it gets its warning.
    return [folder / n for n in sorted(names) if n.lower() != "skill.md" and not os.path.isfile(folder / n)]


def _read(path: Path, warnings: list[str]) -> Skill:
    file = decoding.read(path, _FRONT_MATTER_LIMIT)
    fields = {key: _one_line(value) for key, value in frontmatter.parse(plain(file.text)).items()}
    name = fields.get("name") or _one_line(path.parent.name)
    description = fields.get("description", "")
    disabled = fields.get("disable-model-invocation", "").lower() in ("true", "yes", "on", "1")
    if not description and not disabled:
        raise decoding.UnreadableError("its front matter has no description")
    if len(name) > _NAME_LIMIT:
        raise decoding.UnreadableError(f"its name is longer than {_NAME_LIMIT} characters")
    if len(description) > _DESCRIPTION_LIMIT:
        warnings.append(f"The description in {path} was cut to {_DESCRIPTION_LIMIT} characters.")
    if file.guessed and not (name + description).isascii():
        warnings.append(f"{path} is not in UTF-8, and was read as {file.guessed}. Save it as UTF-8.")
    return Skill(name, description[:_DESCRIPTION_LIMIT], path, hidden=disabled)


def _one_line(text: str) -> str:
    return " ".join(plain(text).split())
