"""The text of the next message, and the history of earlier ones.

A long paste would make the draft slow and unreadable, so it is folded to a label that is edited as one unit.
Whatever leaves the draft, for the agent, an editor or the history file, is unfolded first.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from lazarus.data.masking import mask
from lazarus.data.text import count, scrub
from lazarus.worker import programs

_EDITORS = ("editor", "nano", "vi")
_SECONDS_TO_EXIT = 2
_LABEL = re.compile(r"\[paste \d+: [\d,x]+ \w+\]")
VERSION = 1
_KEPT_BYTES = 4 << 20
_OFFERED = 5000


class Pastes:
    """The texts behind the labels. A draft with a label in place of a megabyte stays quick and readable."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def fold(self, text: str, longest: int = 1000, lines: int = 10) -> str:
        if len(text) <= longest and text.count("\n") <= lines:
            return text
        found = text.rstrip("\n").count("\n") + 1
        size = count(found, "line") if found > 1 else count(len(text), "character")
        return self.label(text, size)

    def label(self, text: str, size: str) -> str:
        """A new label that stands for `text`. `size` is a figure and a word, such as "3 lines"."""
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


class InputBuffer(Buffer):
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


class _Entry(msgspec.Struct):
    version: int
    text: object = None


class InputHistory(History):
    """One JSON object a line, appended, so that several sessions can share the file."""

    def __init__(self, path: Path, pastes: Pastes) -> None:
        super().__init__()
        self.problem = ""
        self._path = path
        self._pastes = pastes
        self._stored: list[str] = []
        try:
            self._read()
        except FileNotFoundError:
            pass
        except OSError as error:
            self.problem = f"Input history is not kept: cannot use {path}: {error.strerror}."

    def add(self, text: str) -> None:
        if text.strip() and self.get_strings()[-1:] != [text]:
            self.append_string(text)

    def load_history_strings(self) -> Iterable[str]:
        return [self._pastes.fold_if_huge(text) for text in reversed(self._stored[-_OFFERED:])]

    def store_string(self, string: str) -> None:
        text = mask(scrub(self._pastes.unfold(string)))
        self._stored.append(text)
        line = json.dumps({"version": VERSION, "text": text}, ensure_ascii=False).encode()
        if self.problem or len(line) > _KEPT_BYTES // 4:
            return
        with contextlib.suppress(OSError):  # A full disk must not keep the message from being sent.
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "a+b", opener=_private) as file:
                if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                    line = b"\n" + line  # A crash left the last line unfinished.
                file.write(line + b"\n")

    def _read(self) -> None:
        with open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(0, size - _KEPT_BYTES))
            data = file.read()
        for line in data.split(b"\n"):
            with contextlib.suppress(ValueError, RecursionError):
                entry = msgspec.json.decode(line, type=_Entry)
                if entry.version > VERSION:
                    self.problem = (
                        f"Input history is not kept: {self._path} is in format version {entry.version}, "
                        f"and this release reads version {VERSION}. Upgrade Lazarus."
                    )
                elif isinstance(entry.text, str):
                    self._stored.append(entry.text)
        if size > 2 * _KEPT_BYTES and not self.problem:
            shorter = self._path.with_suffix(f".{os.getpid()}")
            with open(shorter, "wb", opener=_private) as file:
                file.write(data.partition(b"\n")[2])
            shorter.replace(self._path)


def _private(path: str, flags: int) -> int:
    descriptor = os.open(path, flags, 0o600)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, 0o600)
    return descriptor
