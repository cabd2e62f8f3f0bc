"""Completing commands, skills, the words of /model, and @paths."""

import heapq
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from prompt_toolkit.buffer import CompletionState
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from lazarus.data.paths import find_git
from lazarus.frontends.terminal import rows, skill_commands
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.login import known_words
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.terminal.slash import COMMANDS
from lazarus.worker import programs

_MOST = 50
_MENU_ROWS = 6
_SECONDS_CACHED = 5
_MENTION = re.compile(r"(?<!\S)@(\S*)\Z")


def may_complete(document: Document) -> bool:
    return document.text.startswith("/") or bool(_MENTION.search(document.text_before_cursor[-500:]))


def menu(state: CompletionState, width: int) -> list[str]:
    first = max(0, (state.complete_index or 0) - _MENU_ROWS + 1)
    column = max(len(item.display_text) for item in state.completions) + 2
    shown: list[str] = []
    for item in state.completions[first : first + _MENU_ROWS]:
        text = styled(item.display_text, "reverse" if item is state.current_completion else ACCENT)
        if meta := item.display_meta_text:
            text += styled(" " * (column - len(text)) + meta, "dim")
        shown.append(rows.paint("  ", rows.cut(text, width - 2)))
    if (more := len(state.completions) - first - _MENU_ROWS) > 0:
        shown.append(rows.paint(styled(f"  … {more} more", "dim")))
    return shown


class Completions(Completer):
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._files: list[str] = []
        self._listed = -float("inf")

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        before = document.text_before_cursor
        if re.fullmatch(r"/[a-z]*|/skill:\S*", before):
            known = {name: command.summary for name, command in COMMANDS.items() if name != "/skill:"}
            if before.startswith("/skill"):
                known |= {
                    skill_commands.command_of(s): s.description
                    for s in skill_commands.installed(self._conversation)[0]
                }
            names = (name for name in known if name.lower().startswith(before.lower()))
            return [Completion(name, -len(before), display_meta=known[name]) for name in names]
        if before.startswith("/model "):
            typed = before.rpartition(" ")[2]
            kinds = known_words(self._conversation) | {"save": "make the model in use the default"}
            words = (word for word in kinds if word.startswith(typed))
            return [
                Completion(word, -len(typed), display_meta=kinds[word].replace("_", " ")) for word in words
            ]
        if mention := _MENTION.search(before[-500:]):
            paths = list(dict.fromkeys(_in_folder(mention[1]) + self._in_repository(mention[1])))[:_MOST]
            return [
                Completion(f'"{path}"' if " " in path else path, -len(mention[1]), display=path)
                for path in paths
                if path.isprintable()
            ]
        return []

    def _in_repository(self, typed: str) -> list[str]:
        """The repository's files whose path holds `typed`, and first those whose name does."""
        if not typed:
            return []
        if time.monotonic() - self._listed > _SECONDS_CACHED:
            self._files = _repository_files(self._conversation.agent.status.root)
            self._listed = time.monotonic()
        typed = typed.lower()
        found = (path for path in self._files if typed in path.lower())
        return heapq.nsmallest(
            _MOST, found, key=lambda path: (typed not in os.path.basename(path).lower(), len(path), path)
        )


def _in_folder(typed: str) -> list[str]:
    """The paths that start with `typed`, as a shell would complete it."""
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            return sorted(
                os.path.join(folder, entry.name) + ("/" if entry.is_dir() else "")
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
    except (OSError, ValueError):
        return []


def _repository_files(root: Path) -> list[str]:
    git = [find_git(root), "-c", "core.fsmonitor=false"]  # A repository could name any program there.
    command = [*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = programs.run(command, timeout=5).stdout
    except (OSError, programs.TimeoutExpired):
        return []
    return os.fsdecode(listed).split("\0")
