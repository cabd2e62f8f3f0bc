"""The user's earlier inputs, kept in a file."""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from prompt_toolkit.history import History

from lazarus.data.masking import mask
from lazarus.data.text import scrub
from lazarus.frontends.terminal.draft import Pastes

VERSION = 1
_KEPT_BYTES = 4 << 20
_OFFERED = 5000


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
