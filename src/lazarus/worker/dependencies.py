"""Gives a project's interpreter the worker's dependencies. Its own versions are used where they fit.

The host also runs this file by itself, to ask an interpreter what it is. So it has no relative imports.
"""

import importlib.machinery
import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

NEEDS = ("ipython>=8.30,<10", "cloudpickle>=3.1,<4", "pillow>=10.1,<14")


def tag() -> str:
    """Interpreters with the same tag can share compiled packages."""
    return f"{importlib.machinery.EXTENSION_SUFFIXES[0].split('.')[1]}-{os.uname().machine}"


def add_to_path(folder: str) -> None:
    """Put `folder` last on the path, and first for packages that the project has in an unfit version."""
    from importlib import metadata  # It is slow to load, and most workers never need it.

    ours = metadata.distributions(path=[folder])
    needs = [*NEEDS, *(need for package in ours for need in package.requires or () if "extra" not in need)]
    unfit = {"pil" if name == "pillow" else name for name in _unmet(needs, missing=False)}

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


def pip_commands(python: str, path: str | None) -> Iterator[list[str]]:
    """The ways to run pip for the interpreter `python`. Any of them may turn out not to work."""
    yield [python, "-I", "-B", "-m", "pip"]
    yield [sys.executable, "-I", "-B", "-m", "pip", "--python", python]
    if pip := shutil.which("pip3", path=path):
        yield [pip, "--python", python]
    # This comes last because it is slow: a wheel has no bytecode.
    for wheel in Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"):
        yield [python, "-I", "-B", str(wheel / "pip")]


def _unmet(needs: Iterable[str], *, missing: bool) -> set[str]:
    """The packages whose installed version does not fit. With `missing`, also those not installed."""
    from importlib import metadata

    names: set[str] = set()
    for need in needs:
        name = re.split(r"[^\w.-]", need)[0].lower().replace("-", "_")
        try:
            version = _numbers(metadata.version(name) or "")
        except metadata.PackageNotFoundError:
            if missing:
                names.add(name)
            continue
        for sign, bound in re.findall(r"(>=?|<)\s*(\d[\d.]*)", need.partition(";")[0]):
            if (version < _numbers(bound)) != (sign == "<"):
                names.add(name)
    return names


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0, 0][:3]


if __name__ == "__main__":
    answer = {"executable": sys.executable, "tag": tag(), "equipped": not _unmet(NEEDS, missing=True)}
    print(json.dumps(answer))
