"""Decides when the variables are saved, and brings them back for `revive()` and for an undo.

Saving after every cell would be slow, so a save is skipped if the cell cannot have reached any variable. An
undo keeps each live object that still equals its saved copy, because a copy would lose its identity.
"""

import contextlib
import io
import os
import re
import sys
import threading
import time
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import Popen
from typing import Any, cast

from .. import host
from ..helpers.shell import Process
from ..protocol import is_cell_filename
from .format import Index, Snapshot, StoredValue, empty_index, latest, revivable
from .load import Shared, load, read_links, share_as_in_format_1
from .lock import wait_for_saves
from .pickling import INTERPRETER, Pickler
from .save import Saver
from .storage import Splitter
from .write import Contents

_REACHES_ANY_NAME = re.compile(
    r"(?<![\w.])(locals|exec|eval|get_ipython|run_rest)\(|vars\(\)|__main__"
    r"|(?m:^|=)[ \t]*%%?(?!(bash|sh|pip)\b)\w"  # A magic such as `%run -i` runs code that the cell lacks.
)
_RUNS_TASKS = {"await", "async"}
_WAITING_IN = ("protocol.py", "shell.py", "selectors.py", "subprocess.py")
_FILES: Any = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)


class Memory:
    def __init__(self, namespace: dict[str, Any], limit: int) -> None:
        self.earlier: list[str] = []
        """Snapshots of interpreters that are gone, oldest first."""
        self.own: list[str] = []
        """Snapshots of this one. Only the last is written to. An undo takes names off the end."""
        self._namespace = namespace
        self._limit = limit
        self._initial_names = dict(namespace)
        self._initial_path = {*sys.path, ""}
        self._saver = Saver()
        self._seen: set[str] = set()
        self._saved: dict[str, int] = {}
        """The `id` of each variable's value at the last save."""
        self._written: list[str] = []
        """The snapshots that this interpreter has saved to, those of undone turns included."""
        self._changed_in = ""
        """The snapshot that was current when any variable last changed."""
        self._uses: dict[int, int] = {}
        """For each value, by `id`, how many cells have referred to it."""
        self._had_threads = False
        self._cannot_save = ""
        self._rest_until = 0.0
        """After a slow save in the middle of a cell, the next one waits until this time."""
        self._displaced: list[object] = []
        """Values that an undo replaced, and whose finalizers might delete what their copies still need."""

    @property
    def _folder(self) -> Path:
        return host.session / "snapshots"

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
        return [name for name in revivable(host.session, self.earlier).sources if name not in self._seen]

    def unsaved(self) -> dict[str, str]:
        """The reason for each variable that the last save left out."""
        wait_for_saves(host.session, 2)
        snapshot = latest(self._folder, self.own)
        if failure := self._cannot_save or snapshot.failure:
            return dict.fromkeys(self.variables(), failure)
        return snapshot.index.skipped

    def save_after(self, code: str, *, always: bool) -> None:
        """Save, unless nothing can have changed a variable: `sh("make")` needs no save."""
        variables = self.variables()
        if (
            self._note_changes(code, variables)
            or (always and _has_data(variables))
            or self._saver.is_behind()
        ):
            self._save(variables)

    def save_during_cell(self, frame: types.FrameType, code: str) -> None:
        """Save from a signal handler, so that a long cell's work outlasts a crash too.

        A fork can deadlock inside a library that holds a lock, or beside a thread that is computing. So it
        is done only while the cell is in its own code or waiting for a command, and has no working threads.
        """
        where = frame.f_code.co_filename
        at_rest = is_cell_filename(where) or os.path.basename(where) in _WAITING_IN
        alone = sum(not thread.daemon for thread in threading.enumerate()) == 1
        if self._saver.busy():  # This is called each second, so saving takes a fifth of the time at most.
            self._rest_until = max(self._rest_until, time.monotonic()) + 5
        elif at_rest and alone:
            variables = self.variables()
            is_due = time.monotonic() > self._rest_until or self._saved.keys() != variables.keys()
            if is_due and self._note_changes(code, variables):
                self._save(variables)

    def save_now(self) -> None:
        """Save whatever threads may have changed too, flush open files, and wait for the disk."""
        variables: dict[str, Any] = self.variables()
        for value in variables.values():
            if type(value) in _FILES:
                with contextlib.suppress(Exception):
                    value.flush()
        if self._note_changes("", variables) or _has_data(variables):
            self._save(variables)
        wait_for_saves(host.session, 30)

    def _note_changes(self, code: str, variables: dict[str, object]) -> bool:
        """Note what `code` refers to, and return whether it or a thread may have changed any variable."""
        words = set[str]()
        with contextlib.suppress(Exception):  # An odd metaclass must not end the worker.
            words = _words_reached(code, variables) if variables else words
        reaches_any = "globals" in words or _REACHES_ANY_NAME.search(code)
        used = variables.keys() if reaches_any else variables.keys() & words
        identities = {id(variables[name]) for name in used}
        self._uses = {
            key: self._uses.get(key, 0) + (key in identities) for key in map(id, variables.values())
        }
        had_threads, self._had_threads = self._had_threads, threading.active_count() > 1
        may_change = used or words & _RUNS_TASKS or had_threads or self._had_threads
        if changed := self._saved != _bindings(variables) or bool(may_change and _has_data(variables)):
            self._changed_in = self.own[-1]
        return changed

    def _stamps(self, variables: dict[str, object]) -> dict[str, str]:
        return {
            name: f"{INTERPRETER}-{key}-{self._uses.get(key, 0)}"
            for name, key in _bindings(variables).items()
        }

    def _save(self, variables: dict[str, object]) -> None:
        self._saved = _bindings(variables)
        self._seen.update(variables)
        if self.own[-1] not in self._written:
            self._written.append(self.own[-1])
        index = empty_index()._replace(
            seen=sorted(self._seen),
            path=[entry for entry in map(str, sys.path) if entry not in self._initial_path],
            stamps=self._stamps(variables),
            written=self._written[-50:],
            handles=[name for name, value in variables.items() if type(value) in (Process, Popen)],
        )
        try:
            self._saver.save(
                Contents(self._namespace, variables, index, self._folder, self.earlier, self.own, self._limit)
            )
            self._cannot_save = ""
        except OSError as error:
            # If a cell deleted the session's folder, the host makes it anew before the next one.
            if not self._cannot_save and not isinstance(error, FileNotFoundError):
                # The host learns of other failures from the folder, in which nothing can be made now.
                with contextlib.suppress(Exception):
                    print(
                        f"[Variables cannot be saved ({error.strerror}): revive() would give stale values.]"
                    )
            self._cannot_save = str(error.strerror)

    def revive(self, *names: str) -> None:
        """Bring back variables, functions and imports from before the interpreter was restarted.

        With no arguments: all that was saved, except names that are in use now. With names: just those,
        replacing what they hold. No cell is run again. Prints what came back and what did not.
        """
        found = revivable(host.session, self.earlier)
        known = [*found.sources, *found.lost]
        in_use = [] if names else [name for name in self.variables() if name in known]
        wanted = [name for name in names or known if name not in in_use]
        failed = {name: found.lost.get(name, "never saved") for name in wanted if name not in found.sources}
        values: dict[str, object] = {}
        for path, index in dict(found.sources.values()).items():
            here = [name for name in wanted if name not in failed and found.sources[name][0] == path]
            loaded = load(path, index, here, failed, {})
            if loaded and (not names or loaded.keys() == index.saved.keys()):
                share_as_in_format_1(path, index, loaded)
            values |= loaded
        self._namespace.update(values)
        print(f"revived: {', '.join(values) or 'nothing'}")
        if in_use:
            print(f"in use, so left as they are: {', '.join(in_use)}")
        stale = {name: why for name, why in found.stale.items() if name in values}
        for reason in dict.fromkeys(stale.values()):
            print(f"may be stale: {', '.join(name for name in stale if stale[name] == reason)} ({reason})")
        for name, reason in failed.items():
            print(f"not revived: {name} ({reason})")
        for problem in found.problems:
            print(problem)

    def rewind(self) -> None:
        """Make the namespace what the latest of our own snapshots holds. This is the work of an undo."""
        if self._changed_in in self.own:  # The undone turns changed no variable.
            return
        wait_for_saves(host.session, 30)
        target = latest(self._folder, self.own, self._written)
        live = self.variables()
        if target.doubt:
            print(f"The variables stay as they are, since {target.doubt}.")
        else:
            self._return_to(target, live)
        self._note_changes("", live := self.variables())
        self._changed_in = self.own[-1]
        if live or target.doubt:  # The copies have new identities, which the next undo must know.
            self._save(live)
            wait_for_saves(host.session, 5)  # Or the host would report what the older snapshot left out.

    def _return_to(self, target: Snapshot, live: dict[str, object]) -> None:
        index, now = target.index, latest(self._folder, self._written).index
        # A value that the last save could not pickle might hang or crash this process.
        candidates = [value for name, value in live.items() if name not in now.skipped]
        same = _unchanged(target.path, index, candidates, self._namespace)
        values = {
            name: same[entry.identity] for name, entry in index.entries.items() if entry.identity in same
        }
        failed = {name: why for name, why in index.skipped.items() if name not in values}
        changed = [name for name in index.saved if name not in values and name not in failed]
        values |= load(target.path, index, changed, failed, same)
        for name in live.keys() - failed.keys():
            entry = now.entries.get(name) or index.entries.get(name)
            if entry and entry.has_finalizer and values.get(name) is not live[name]:
                self._displaced.append(live[name])
            if name not in values:
                del self._namespace[name]
        self._namespace.update(values)
        self._seen = set(index.seen)
        stamps = self._stamps(live)
        for name, why in failed.items():
            if name not in stamps or stamps[name] != index.stamps.get(name):
                print(f"Variable {name} could not be taken back: {why}.")


def _has_data(variables: dict[str, object]) -> bool:
    return any(type(value) is not types.ModuleType for value in variables.values())


def _bindings(variables: dict[str, object]) -> dict[str, int]:
    return {name: id(value) for name, value in variables.items()}


def _is_closed_file(value: Any) -> bool:
    try:
        return type(value) in _FILES and value.closed
    except ValueError:  # It was detached from its buffer.
        return True


def _words_reached(code: str, variables: dict[str, object]) -> set[str]:
    """The words of a cell, and the names in the functions and classes of earlier cells that those lead to."""
    words: set[str] = set(re.findall(r"\w+", code))
    waiting = list(words & variables.keys())
    while waiting:
        new = set(_names_in(variables[waiting.pop()])) - words
        words |= new
        waiting += new & variables.keys()
    return words


def _names_in(value: Any) -> Iterator[str]:
    """The names in a cell's function, or in the methods of a cell's class or of its instance."""
    kind = cast(Any, type)(value)
    bases: Any = (value if issubclass(kind, type) else kind).__mro__
    methods: list[Any] = [
        m for base in bases if base.__module__ == "__main__" for m in base.__dict__.values()
    ]
    functions = [each for each in (value, *methods) if type(each) is types.FunctionType]
    codes = [each.__code__ for each in functions if each.__globals__.get("__name__") == "__main__"]
    while codes:
        yield from (code := codes.pop()).co_names
        codes += [constant for constant in code.co_consts if type(constant) is types.CodeType]


def _unchanged(path: Path, index: Index, candidates: list[object], namespace: dict[str, Any]) -> Shared:
    """Those `candidates` that are just as the snapshot has them, and the objects that they share."""
    live = {id(value): value for value in candidates}
    entries = {entry.identity: entry for entry in index.entries.values()}
    tables: list[Shared] = []
    for identity, value in live.items():
        with contextlib.suppress(Exception):  # The snapshot lacks it, or it can no longer be pickled.
            tables.append(_shared_objects(path, entries[identity], value, namespace) | {identity: value})
    # Two equal values may no longer share an object that they did. The one that has a copy has changed.
    originals: Shared = {}
    for key, obj in (item for table in tables for item in table.items()):
        if key not in originals or id(obj) == key:
            originals[key] = obj
    intact = [table for table in tables if all(originals[key] is obj for key, obj in table.items())]
    return {key: obj for table in intact for key, obj in table.items()}


def _shared_objects(path: Path, entry: StoredValue, value: object, namespace: dict[str, Any]) -> Shared:
    """The objects in `value` that `entry` has as shared. Raises `ValueError` if the two differ."""
    pickler = Pickler(splitter := Splitter(lambda _name, _part: None), namespace)
    pickler.dump(value)
    if splitter.finish() != entry.parts:
        raise ValueError("it has changed")
    # They are found by place, as Python makes some objects, such as a `__dict__`, only when they are pickled.
    objects = dict(pickler.objects().values()) if entry.links else {}
    with zipfile.ZipFile(path) as archive:
        return {identity: objects[place] for place, identity in read_links(archive, entry).items()}
