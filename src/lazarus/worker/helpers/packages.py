"""`%pip`: packages for cells, in a virtual environment in Lazarus's cache that cells can import from."""

import importlib
import os
import re
import shlex
import shutil
import site
import sys
from pathlib import Path

from IPython.core.error import UsageError

from .. import host, programs
from ..dependencies import pip_commands

_OTHER_PLACE = re.compile(r"-t|--(target|prefix|root|user|python|system)(=.*)?")
# Compiling every module takes most of an installation's time, and a cell imports only some of them.
_OPTIONS = {"install": ["--no-compile"], "uninstall": ["--yes"]}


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
    python = str(host.packages / "bin/python")
    for pip in pip_commands(python, os.environ.get("PATH")):
        if _run([*pip, "--version"])[0] == 0:
            options = _OPTIONS.get(words[0], []) if words else []
            return [*pip, "--no-input", "--disable-pip-version-check", *words, *options]
    if shutil.which("uv"):
        return ["uv", "pip", *words, "--python", python]
    raise UsageError("%pip needs pip or uv, and there is neither.")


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
