"""Run as a script: loads this folder as a package under a name that no project's package can shadow.

Its arguments are the descriptors of the two channels. Under a project's own interpreter it also gets a folder
for bytecode and, if that interpreter lacks our dependencies, a folder that has them and the names of the
modules that must come from there.
"""

import gc
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

PACKAGE = "_lazarus"  # Snapshots refer to classes by this name.


def _load(name: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{name}")


def _restore_pythonpath() -> list[str]:
    """The host held back the user's PYTHONPATH, so that it comes after our packages. Commands get it."""
    if (value := os.environ.pop("LAZARUS_PYTHONPATH", None)) is None:
        return []
    os.environ["PYTHONPATH"] = value
    return [os.path.abspath(entry) for entry in value.split(os.pathsep) if entry]


def _adapt_to_project_python(bytecode: str, packages: str = "", *unfit: str) -> None:
    _load("dependencies").keep_bytecode_in(bytecode)
    if sys.prefix != sys.base_prefix:
        _load("environment").chosen_venv = Path(sys.prefix)
    if not packages:
        return
    _load("dependencies").add_to_path(packages, unfit)
    path, loaded = list(sys.path), set(sys.modules)
    try:
        _load("main_loop")
    except Exception:  # One of the project's packages breaks IPython. Try again with ours first.
        for name in sys.modules.keys() - loaded:
            del sys.modules[name]
        sys.path.insert(0, packages)
        _load("main_loop")
        sys.path[:] = path


if __name__ == "__main__":
    gc.disable()  # Importing makes little garbage, and is faster without the collector.
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    control, calls, *folders = sys.argv[1:]
    users_path = _restore_pythonpath()
    if folders:
        _adapt_to_project_python(*folders)
        _load("host").is_project_python = True
    sys.path.extend(users_path)
    runner = _load("main_loop").JobRunner(int(control), int(calls))
    if folders:  # The project's Python sees the variable as it usually does, unless that would hide Pillow.
        sys.path.sort(key=lambda entry: entry not in users_path or os.path.isdir(f"{entry}/PIL"))
    sys.path.append("")
    sys.argv[:] = [""]
    gc.freeze()
    gc.enable()
    runner.serve()
