"""Finding skills. The model is told their names, descriptions and paths, and reads the rest itself."""

import os
import re
import textwrap
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from lazarus.data import decoding
from lazarus.data.text import plain
from lazarus.machine.interface import Skill
from lazarus.machine.project import places

INDEX_LIMIT = 32 * 1024
_FRONT_MATTER_LIMIT = 32 * 1024
_FOLDER_LIMIT = 2000
_NAME_LIMIT = 64
_DESCRIPTION_LIMIT = 1024
_FENCE = re.compile(r"(?:-{3,}|\.\.\.)\s*")
_ENTRY = re.compile(r"^([\w-][\w -]*):(.*(?:\n(?![\w-][\w -]*:|#).*)*)", re.MULTILINE)


def find_skills(
    cwd: Path,
    sandbox_hides: Callable[[Path], bool] = lambda _: False,
    *,
    include_hidden: bool = False,
    personal: Path | None = None,
) -> tuple[list[Skill], list[str]]:
    """The skills that the model may use, or all of them, sorted by name; and warnings.

    `personal` is a folder with copies of the user's own skills, which are otherwise in the home folder.
    """
    tops = _tops(*places.upward(cwd)) + ([personal] if personal else _tops(Path.home()))
    found, warnings = _skills_in(tops, sandbox_hides)
    found = _hide_past_the_limit(found, warnings)
    return sorted((s for s in found if include_hidden or not s.hidden), key=lambda s: s.name), warnings


def find_personal_skills() -> tuple[list[Skill], list[str]]:
    return _skills_in(_tops(Path.home()), lambda _: False)


def _tops(*folders: Path) -> list[Path]:
    return [folder / tool / "skills" for folder in folders for tool in (".agents", ".claude")]


def _skills_in(tops: list[Path], sandbox_hides: Callable[[Path], bool]) -> tuple[list[Skill], list[str]]:
    skills: dict[str, Skill] = {}
    warnings: list[str] = []
    visited: set[str] = set()
    for top in tops:
        for path in _skill_files(top, visited, warnings):
            try:
                if sandbox_hides(path):
                    raise decoding.UnreadableError("the sandbox hides it")
                skill = _read(path, warnings)
            except decoding.UnreadableError as error:
                warnings.append(f"Skipped the skill {path}: {error}.")
                continue
            # A hidden skill takes its name too, so a project can switch off one of the user's.
            winner = Path(skills.setdefault(skill.name.lower(), skill).path)
            if winner != path and winner.is_relative_to(top):
                warnings.append(f"Skipped the skill {path}: {winner} has the same name.")
    return list(skills.values()), warnings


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
    fields = {key: _one_line(value) for key, value in front_matter(plain(file.text)).items()}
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
    return Skill(name, description[:_DESCRIPTION_LIMIT], str(path), hidden=disabled)


def front_matter(text: str) -> dict[str, str]:
    """The top-level values as text, under keys in lower case with dashes.

    It is read leniently, because much of it is written by hand and is not quite YAML.
    """
    block = _block(text)
    entries = _yaml(block)
    # One line that isn't YAML, such as a description with ": " in it, must not spoil the others.
    for key, rest in _ENTRY.findall(block):
        if not isinstance(entries.get(key := key.strip()), str):
            value = _yaml(f"key: {rest}").get("key")
            entries[key] = value if isinstance(value, str) else _unquoted(rest.strip())
    return {
        "-".join(key.lower().replace("_", " ").split()): value
        for key, value in entries.items()
        if isinstance(value, str)
    }


def _block(text: str) -> str:
    first, *lines = text.lstrip().replace("\xa0", " ").expandtabs(2).split("\n")
    if not _FENCE.fullmatch(first):
        raise decoding.UnreadableError(
            "it does not start with front matter (a line of ---, then name and description)"
        )
    # An indented fence is part of a value, unless there is no other.
    for candidates in (lines, [line.lstrip() for line in lines]):
        for end, line in enumerate(candidates):
            if _FENCE.fullmatch(line):
                return textwrap.dedent("\n".join(lines[:end]))
    raise decoding.UnreadableError("its front matter is not closed by a line of ---")


def _yaml(text: str) -> dict[str, object]:
    import yaml

    # The scanner's time is quadratic in the depth of brackets, and no real front matter has so many.
    if text.count("[") + text.count("{") > 200:
        return {}
    try:
        # This loader builds no objects, and leaves `no` and `1.10` as they are written.
        value: Any = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return {}
    return cast("dict[str, object]", value) if isinstance(value, dict) else {}


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _one_line(text: str) -> str:
    return " ".join(plain(text).split())
