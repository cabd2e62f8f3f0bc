"""What cells can import: the project's modules, and the packages that `%pip` installs.

A long-lived interpreter keeps a module as it was when it was imported, so the model is warned when one
changes on disk. `%pip` installs into a virtual environment in Lazarus's cache, so that neither Lazarus nor
the project is changed.
"""

import importlib
import os
import re
import shlex
import site
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from IPython.core.error import UsageError

from . import host, programs
from .environment import project_venv

_loaded: dict[str, tuple[str, tuple[int, ...]]] = {}
_warned: set[str] = set()
_OTHER_PLACE = re.compile(r"-t|--(target|prefix|root|user|python|system)(=.*)?")
# Compiling every module takes most of an installation's time, and a cell imports only some of them.
_OPTIONS = {"install": ["--no-compile"], "uninstall": ["--yes"]}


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


def pip(line: str) -> None:
    """Run pip for cells only: `%pip install NAME`, `%pip uninstall NAME`, `%pip list`."""
    words = shlex.split(re.sub(r"\s#.*", "", line))
    if any(map(_OTHER_PLACE.fullmatch, words)):
        raise UsageError("%pip installs for cells only. To install anywhere else, use sh().")
    if not (host.packages / "bin/python").exists():
        _create()
    installs = words[:1] == ["install"]
    status, output = _run(_installer(words))
    lines = output.splitlines()
    if status:
        raise UsageError("\n".join(["%pip failed:", *lines[-20:]]))
    make_importable()
    summary = [line for line in lines if line.startswith(("Successfully installed", " + "))]
    print("\n".join((summary or ["Installed."]) if installs else lines))
    if installs:
        _warn_of_other_versions(words)


def _create() -> None:
    for link in host.packages.glob("bin/python*"):  # They lead to a Python that has since been removed.
        link.unlink()
    status, output = _run([sys.executable, "-I", "-m", "venv", "--without-pip", str(host.packages)])
    if status:
        raise UsageError(f"%pip cannot make {host.packages}: {output.strip()}")


def _installer(words: list[str]) -> list[str]:
    options = _OPTIONS.get(words[0], []) if words else []
    return [*host.pip, "--python", str(host.packages / "bin/python"), *words, *options]


def make_importable() -> None:
    """The folder comes after the interpreter's own packages, so that nothing in it can break Lazarus."""
    if _site_packages().is_dir():
        site.addsitedir(str(_site_packages()))
        importlib.invalidate_caches()
    if "" in sys.path:  # The current directory stays last.
        sys.path[:] = [*filter(None, sys.path), ""]


def _warn_of_other_versions(words: list[str]) -> None:
    from importlib import metadata

    asked = {re.split(r"[^\w.-]", word)[0].lower().replace("-", "_") for word in words}
    for package in metadata.distributions(path=[str(_site_packages())]):
        name = package.name.lower().replace("-", "_")
        loaded = getattr(sys.modules.get(name), "__version__", None)
        if name in asked and (used := loaded or metadata.version(name)) != package.version:
            print(f"[cells still use {name} {used}, which they had first. Use sh() for {package.version}]")


def _site_packages() -> Path:
    return host.packages / "lib" / Path(os.__file__).parent.name / "site-packages"


def _run(words: list[str]) -> tuple[int, str]:
    """The exit status and the output."""
    done = programs.run(words, stderr=programs.STDOUT)
    return done.returncode, done.stdout.decode(errors="replace")
