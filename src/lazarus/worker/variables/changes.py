"""Telling which variables a cell may have changed, and which still are what a snapshot holds."""

import contextlib
import re
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from .format import Entry, Index
from .load import Shared, read_links
from .parts import Splitter
from .pickling import Pickler


def words_reached(code: str, variables: dict[str, object]) -> set[str]:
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


def unchanged(path: Path, index: Index, candidates: list[object], namespace: dict[str, Any]) -> Shared:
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


def _shared_objects(path: Path, entry: Entry, value: object, namespace: dict[str, Any]) -> Shared:
    """The objects in `value` that `entry` has as shared. Raises `ValueError` if the two differ."""
    pickler = Pickler(splitter := Splitter(lambda _name, _part: None), namespace)
    pickler.dump(value)
    if splitter.finish() != entry.parts:
        raise ValueError("it has changed")
    # They are found by place, as Python makes some objects, such as a `__dict__`, only when they are pickled.
    objects = dict(pickler.objects().values()) if entry.links else {}
    with zipfile.ZipFile(path) as archive:
        return {identity: objects[place] for place, identity in read_links(archive, entry).items()}
