"""The text of the next message, in which a long paste is folded to a label that is edited as one unit."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from lazarus.data.text import count
from lazarus.worker import programs

_EDITORS = ("editor", "nano", "vi")
_SECONDS_TO_EXIT = 2
_LABEL = re.compile(r"\[paste \d+: [\d,]+ \w+\]")


class Pastes:
    """The texts behind the labels. A draft with a label in place of a megabyte stays quick and readable."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def fold(self, text: str, longest: int = 1000, lines: int = 10) -> str:
        if len(text) <= longest and text.count("\n") <= lines:
            return text
        found = text.rstrip("\n").count("\n") + 1
        size = count(found, "line") if found > 1 else count(len(text), "character")
        label = f"[paste {len(self._texts) + 1}: {size}]"
        self._texts[label] = text
        return label

    def fold_if_huge(self, text: str) -> str:
        return self.fold(text, 20_000, 200)

    def unfold(self, text: str) -> str:
        return _LABEL.sub(lambda label: self._texts.get(label[0], label[0]), text)

    def widen(self, text: str, start: int, end: int) -> tuple[int, int]:
        """The span, with the whole of any label that it cuts into."""
        for label in _LABEL.finditer(text):
            if label[0] in self._texts and label.start() < end and start < label.end():
                start, end = min(start, label.start()), max(end, label.end())
        return start, end

    def damaged(self, text: str) -> str | None:
        """A label of which `text` has only the start or the end."""
        rest = _LABEL.sub(lambda label: "" if label[0] in self._texts else label[0], text).lower()
        for label in self._texts:
            start, _, end = label.partition(":")
            if re.search(rf"{re.escape(start)}(?!\d)|:{re.escape(end)}", rest):
                return label
        return None


class Draft(Buffer):
    def __init__(self, pastes: Pastes, ended: Callable[[], bool], **options: Any) -> None:
        super().__init__(**options)
        self._pastes = pastes
        self._ended = ended
        self.in_editor = False

    def edit(self) -> None:
        def come_back(_: object) -> None:
            self.document = Document(self._pastes.fold_if_huge(self.text))
            self.in_editor = False

        self.document = Document(self._pastes.unfold(self.text))
        self.open_in_editor().add_done_callback(come_back)
        self.in_editor = True

    def delete_before_cursor(self, count: int = 1) -> str:
        return self._cut(max(0, self.cursor_position - count), self.cursor_position)

    def delete(self, count: int = 1) -> str:
        return self._cut(self.cursor_position, self.cursor_position + count)

    def insert_text(
        self, data: str, overwrite: bool = False, move_cursor: bool = True, fire_event: bool = True
    ) -> None:
        _, self.cursor_position = self._pastes.widen(self.text, self.cursor_position, self.cursor_position)
        super().insert_text(data, overwrite, move_cursor, fire_event)

    def _cut(self, start: int, end: int) -> str:
        if start >= end:
            return ""
        start, self.cursor_position = self._pastes.widen(self.text, start, end)
        return super().delete_before_cursor(self.cursor_position - start)

    def _open_file_in_editor(self, filename: str) -> bool:
        """Unlike prompt_toolkit's, this ends the editor if Lazarus must exit. True means read the file."""
        for command in filter(None, (os.environ.get("VISUAL"), os.environ.get("EDITOR"), *_EDITORS)):
            with contextlib.suppress(OSError, ValueError):
                # What an ended editor had saved goes to the history, like any unsent draft.
                return run_program([*shlex.split(command), filename], self._ended) in (0, None)
        return False


def run_program(command: list[str], must_end: Callable[[], bool]) -> int | None:
    """Run a program that takes over the terminal. Returns its exit status, or None if it had to be ended."""
    program = programs.start(command, stdin=None, stdout=None, stderr=None)
    while not must_end():
        with contextlib.suppress(programs.TimeoutExpired):
            return program.wait(0.1)
    program.terminate()
    with contextlib.suppress(programs.TimeoutExpired):
        program.wait(_SECONDS_TO_EXIT)
    program.kill()
    program.wait()
    return None
