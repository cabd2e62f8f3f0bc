"""Loads a project's modules from source, and warns when one changes on disk after it was imported."""

import os
import re
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType

from . import host
from .environment import project_venv

_loaded: dict[str, tuple[str, tuple[int, ...]]] = {}
_warned: set[str] = set()


def watch() -> None:
    cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.abspath(loader.path)
        ours = fullname.partition(".")[0] == __package__
        if ours or "site-packages" in path or path.startswith(os.path.dirname(os.__file__) + os.sep):
            return cached_code(loader, fullname)
        # Bytecode is checked by size and whole seconds, which a quick edit can leave unchanged.
        _loaded[fullname] = path, _version(path)
        return compile(loader.get_data(path), path, "exec", dont_inherit=True)

    os.environ.setdefault("PYTHONDONTWRITEBYTECODE", "1")  # For the cells' own subprocesses.
    SourceFileLoader.get_code = get_code  # pyright: ignore[reportAttributeAccessIssue]


def warn_of_stale_modules() -> None:
    stale = [name for name, (path, version) in list(_loaded.items()) if _version(path) != version]
    for name in stale:
        del _loaded[name]
    if stale := [name for name in stale if name in sys.modules]:
        print(
            f"[changed on disk since import, so stale in this interpreter: {', '.join(stale[:10])}."
            " Use importlib.reload(), or better, check through sh()]"
        )


def warn_of_shadowed_modules(code: str) -> None:
    """Someone who works on `rich` and imports it here gets the copy that Lazarus runs on."""
    for name in set(re.findall(r"(?m)^\s*(?:import|from) (\w+)", code)) - _warned:
        file = getattr(sys.modules.get(name), "__file__", None)
        places = [f"{host.root}/{top}{name}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")]
        if isinstance(file, str) and any(map(os.path.isfile, places)) and os.path.abspath(file) not in places:
            _warned.add(name)
            print(f"[{name} here is {file}, not the project's own. Run the project's code through sh()]")


def missing_module_hint() -> str:
    venv = project_venv(host.root)
    if host.is_project_python or (venv and os.path.realpath(venv) == os.path.realpath(sys.prefix)):
        return "[`%pip install NAME` installs for cells only, and leaves the project's environment as it is]"
    project = f"{venv}/bin/python" if venv else "`python3` on PATH"
    return (
        f"[cells run in {sys.executable}; the project's Python is {project}. Run the project's code there,"
        " through sh(). `%pip install NAME` installs for cells only. With the user's --python, cells run in"
        " the project's Python]"
    )


def _version(path: str) -> tuple[int, ...]:
    try:
        info = os.stat(path)
    except OSError:
        return ()
    return info.st_mtime_ns, info.st_size, info.st_ino
