"""Telling which variables a cell may have changed, and which still are what a snapshot holds."""

import contextlib
import re
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from ..protocol import is_cell_filename
from .format import Index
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
    codes = [each.__code__ for each in (value, *methods) if type(each) is types.FunctionType]
    while codes:
        if is_cell_filename((code := codes.pop()).co_filename):
            yield from code.co_names
            codes += [constant for constant in code.co_consts if type(constant) is types.CodeType]


def unchanged(path: Path, index: Index, candidates: list[object], namespace: dict[str, Any]) -> Shared:
    """Those `candidates` that are just as the snapshot has them, and the objects that they share."""
    live = {id(value): value for value in candidates}
    entries = {entry.identity: entry for entry in index.entries.values()}
    found: Shared = {}
    for identity in live.keys() & entries.keys():
        entry, value = entries[identity], live[identity or 0]
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
            pickler = Pickler(splitter := Splitter(lambda _name, _part: None), namespace)
            pickler.dump(value)
            if splitter.finish() != entry.parts:
                continue
            links = read_links(archive, entry)
            objects = pickler.objects() if links else {}
            if all(key in objects and objects[key][0] == place for place, key in links.items()):
                found |= {key: objects[key][1] for key in links.values()}
                found[identity] = value
    return found
