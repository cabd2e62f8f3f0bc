"""Gives a project's interpreter the worker's dependencies. Its own versions are used where they fit.

The host also runs this file by itself, to ask an interpreter what it is. So it has no relative imports.
"""

import contextlib
import importlib.machinery
import json
import os
import sys
from collections.abc import Collection

NEEDS = ("ipython>=8.30,<10", "cloudpickle>=3.1,<4", "pillow>=10.1,<14")


def tag() -> str:
    """Interpreters with the same tag can share compiled packages."""
    return f"{importlib.machinery.EXTENSION_SUFFIXES[0].split('.')[1]}-{os.uname().machine}"


def add_to_path(folder: str, unfit: Collection[str]) -> None:
    """Put `folder` last on the path, and first for the modules that the project has in an `unfit` version."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
            return importlib.machinery.PathFinder.find_spec(name, [folder]) if name.lower() in unfit else None

    sys.meta_path.insert(0, Finder)  # pyright: ignore[reportArgumentType]
    sys.path.append(folder)


def keep_bytecode_in(folder: str) -> None:
    """Write bytecode only to `folder`, but still read the bytecode that is beside the sources."""
    read = importlib.machinery.SourceFileLoader.get_data

    def get_data(loader: importlib.machinery.SourceFileLoader, path: str) -> bytes:
        if path.startswith(folder + os.sep) and not os.path.exists(path):
            parent, name = os.path.split(path.removeprefix(folder))
            path = os.path.join(parent, "__pycache__", name)
        return read(loader, path)

    importlib.machinery.SourceFileLoader.get_data = get_data  # pyright: ignore[reportAttributeAccessIssue]
    sys.pycache_prefix, sys.dont_write_bytecode = folder, False


def _installed() -> dict[str, str]:
    """The version of each package. Names of folders are enough, and far quicker to read than metadata."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder):
                if entry.endswith((".dist-info", ".egg-info")):
                    name, version, *_ = *entry.rpartition(".")[0].split("-"), ""
                    versions.setdefault(name, version)
    return versions


if __name__ == "__main__":
    print(json.dumps({"executable": sys.executable, "tag": tag(), "installed": _installed()}))
