"""Decides when the variables are saved, and brings them back for `revive()` and for an undo."""

import contextlib
import io
import os
import re
import threading
import types
from pathlib import Path
from typing import Any

from .. import host
from ..protocol import is_cell_filename
from .format import PYTHON, Index, SnapshotError, path_of, read_index, revivable
from .load import load
from .lock import wait_for_saves
from .save import Saver

_REACHES_ANY_NAME = {"globals", "locals", "vars", "exec", "eval", "__main__", "get_ipython"}
_WAITING_IN = ("protocol.py", "shell.py", "selectors.py", "subprocess.py")
_FILES: Any = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)


class Memory:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.earlier: list[str] = []
        """Snapshots of interpreters that are gone, oldest first."""
        self.own: list[str] = []
        """Snapshots of this one. Only the last is written to. An undo takes names off the end."""
        self._namespace = namespace
        self._initial_names = dict(namespace)
        self._saver = Saver(namespace)
        self._saved: dict[str, int] = {}
        self._written: set[str] = set()
        # The snapshot that was current when any variable last changed, and when a cell last named each one.
        self._changed_in = ""
        self._named_in: dict[str, str] = {}

    def variables(self) -> dict[str, object]:
        """What cells have defined, except the closed files that `with open` leaves behind."""
        return {
            name: value
            for name, value in list(self._namespace.items())
            if type(name) is str
            and not (name.startswith("__") and name.endswith("__"))
            and not (name in self._initial_names and self._initial_names[name] is value)
            and not _is_closed_file(value)
        }

    def unrevived(self) -> list[str]:
        found = revivable(host.session, self.earlier)
        return [name for name in found.sources if name not in self._saver.seen]

    def save_after(self, code: str, *, always: bool) -> None:
        """Save, unless the cell bound no name and named no variable: `sh("make")` changes nothing."""
        variables = self.variables()
        data = {name for name, value in variables.items() if type(value) is not types.ModuleType}
        words: set[str] = set(re.findall(r"\w+", code)) if data else set()
        self._named_in |= dict.fromkeys(data & words, self.own[-1])
        if (data and always) or words & (data | _REACHES_ANY_NAME) or self._saved != _bindings(variables):
            self._changed_in = self.own[-1]
            self._save(variables)

    def save_during_cell(self, frame: types.FrameType) -> None:
        """Save from a signal handler, so that a long cell's work outlasts a crash too.

        A fork can deadlock inside a library that holds a lock, or beside a thread that is computing. So it
        is done only while the cell is in its own code or waiting for a command, and has no working threads.
        """
        where = frame.f_code.co_filename
        at_rest = is_cell_filename(where) or os.path.basename(where) in _WAITING_IN
        alone = sum(not thread.daemon for thread in threading.enumerate()) == 1
        if not (at_rest and alone) or self._saver.busy():
            return
        if self._saved != _bindings(variables := self.variables()):
            self._changed_in = self.own[-1]
            self._save(variables)

    def save_now(self) -> None:
        """Save whatever threads may have changed too, flush open files, and wait for the disk."""
        variables: dict[str, Any] = self.variables()
        for value in variables.values():
            if type(value) in _FILES:
                with contextlib.suppress(Exception):
                    value.flush()
        if any(type(value) is not types.ModuleType for value in variables.values()):
            self._save(variables)
        wait_for_saves(host.session, 30)

    def _save(self, variables: dict[str, object]) -> None:
        self._saved = _bindings(variables)
        self._written.add(self.own[-1])
        self._saver.save(path_of(host.session, self.own[-1]), variables)

    def revive(self, *names: str) -> None:
        """Bring back variables, functions and imports from before the interpreter was restarted.

        With no arguments: all that was saved, except names that are in use now. With names: just those,
        replacing what they hold. No cell is run again. Prints what came back and what did not.
        """
        found = revivable(host.session, self.earlier)
        wanted = names or [name for name in (*found.sources, *found.lost) if name not in self._namespace]
        failed = {name: found.lost.get(name, "never saved") for name in wanted if name not in found.sources}
        values: dict[str, object] = {}
        for path, index in dict(found.sources.values()).items():
            here = [name for name in wanted if name not in failed and found.sources[name][0] == path]
            values |= load(path, index, here, failed)
        self._namespace.update(values)
        print(f"revived: {', '.join(values) or 'nothing'}")
        for line in (*(f"not revived: {name} ({why})" for name, why in failed.items()), *found.problems):
            print(line)

    def rewind(self) -> None:
        """Make the namespace what the latest of our own snapshots holds. This is the work of an undo."""
        if self._changed_in in self.own:  # The undone turns changed no variable, so keep the live objects.
            return
        wait_for_saves(host.session, 30)
        try:
            path, index = self._latest_own()
        except SnapshotError as error:
            print(f"The variables stay as they are. Their snapshot cannot be used: {error}.")
            return
        untouched = {n for n in index.skipped if n in self._namespace and self._named_in.get(n) in self.own}
        failed = dict(index.skipped)
        values = load(path, index, list(index.saved), failed)
        for name in self.variables().keys() - failed.keys():
            del self._namespace[name]
        self._namespace.update(values)
        self._saved, self._changed_in = _bindings(self.variables()), self.own[-1]
        self._saver.seen = set(index.seen)
        for name in (name for name in failed if name not in untouched):
            print(f"Variable {name} could not be taken back: {failed[name]}.")

    def _latest_own(self) -> tuple[Path, Index]:
        for name in reversed(self.own):
            if index := read_index(path := path_of(host.session, name)):
                return path, index
            if name in self._written:
                raise SnapshotError("it is missing")
        return Path(), Index(PYTHON, {}, {}, [], [], [])


def _bindings(variables: dict[str, object]) -> dict[str, int]:
    return {name: id(value) for name, value in variables.items()}


def _is_closed_file(value: Any) -> bool:
    try:
        return type(value) in _FILES and value.closed
    except ValueError:  # It was detached from its buffer.
        return True
