"""Completing commands, skills, the words of /model, and @paths."""

import re
from collections.abc import Iterable

from prompt_toolkit.buffer import CompletionState
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from lazarus.data.errors import LazarusError
from lazarus.frontends.terminal import rows, skill_commands
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.login import known_words
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.terminal.slash import COMMANDS

_MENU_ROWS = 6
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

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        try:
            return self._completions(document.text_before_cursor)
        except LazarusError:  # The machine cannot be reached.
            return []

    def _completions(self, before: str) -> list[Completion]:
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
            agent = self._conversation.agent
            paths = agent.browser.paths(mention[1], agent.status.cwd)
            return [
                Completion(f'"{path}"' if " " in path else path, -len(mention[1]), display=path)
                for path in paths
                if path.isprintable()
            ]
        return []
