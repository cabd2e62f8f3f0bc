"""Plain text and Markdown that several front ends and subcommands show to people."""

import re
from collections.abc import Sequence

from lazarus.agent.undo import UndoPlan
from lazarus.data.text import one_line, visible
from lazarus.events import FileChange

_MOST_FILES = 50


def file_line(kind: str, path: str, added: int | None, removed: int | None) -> str:
    counts = f"  +{added} -{removed}" if added or removed else ""
    return f"{kind[0].upper()} {visible(path)}{counts}".replace("\n", " ")


def file_lines(files: Sequence[FileChange], conflicts: Sequence[str] = ()) -> list[str]:
    """A line for each changed file. Conflicts come first, so that a long list never leaves them out."""
    lines: list[str] = []
    for change in sorted(files, key=lambda change: change.path not in conflicts)[:_MOST_FILES]:
        warning = "  (conflict)" if change.path in conflicts else ""
        lines.append(file_line(change.kind, change.path, change.added, change.removed) + warning)
    if len(files) > _MOST_FILES:
        lines.append(f"and {len(files) - _MOST_FILES} more")
    return lines


def plan_lines(plan: UndoPlan) -> list[str]:
    action = "Going back to before" if plan.action == "undo" else "Bringing back"
    first_line = plan.task.strip().partition("\n")[0]
    lines = [f"{action}: {one_line(first_line, 60)}"]
    lines += [f"  {line}" for line in file_lines(plan.files, plan.conflicts)]
    return [*lines, *plan.remark.splitlines()]


def code_block(text: str, language: str = "") -> str:
    fence = _backticks(text, at_least=3)
    return f"{fence}{language}\n{text}\n{fence}"


def code_span(text: str) -> str:
    quote = _backticks(text, at_least=1)
    return f"{quote} {' '.join(text.splitlines())} {quote}"


def _backticks(text: str, at_least: int) -> str:
    """More backticks than `text` has in a row, so that it cannot close the Markdown that quotes it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)
