"""Putting each agent into a cache folder as its users get it, and weighing what that takes."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NODE = 24
_PYTHON = Path(sys.executable).resolve()


class BenchmarkError(Exception):
    """A figure cannot be had, or could not be trusted."""


class Installed(NamedTuple):
    version: str
    folder: Path
    program: Path
    runtime: Path
    """The Python or Node that runs it."""


def output_of(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    except OSError as error:
        raise BenchmarkError(f"Cannot run {command[0]}: {error.strerror}. Is it installed?") from None
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()


def from_checkout(cache: Path, source: Path) -> Installed:
    """A wheel of `source` as it is now. Other dependencies get another environment, so none is left over."""
    folder = cache / f"lazarus-{zlib.crc32(bytes(source) + (source / 'pyproject.toml').read_bytes()):08x}"
    with tempfile.TemporaryDirectory() as wheels:
        output_of("uv", "build", "--wheel", "--python", _PYTHON, "--out-dir", wheels, source)
        _uv_install(folder, "--reinstall-package", "lazarus", *Path(wheels).glob("*.whl"))
    version = output_of(folder / "bin/lazarus", "--version").split()[-1]
    if (source / ".git").exists():
        version += f" ({output_of('git', 'describe', '--always', '--dirty', cwd=source)})"
    return Installed(version, folder, folder / "bin/lazarus", _PYTHON)


def from_pypi(cache: Path, package: str, version: str, program: str) -> Installed:
    folder = cache / f"{program}-{version}"
    if not (folder / ".complete").exists():
        _uv_install(folder, f"{package}=={version}")
        (folder / ".complete").touch()
    return Installed(version, folder, folder / "bin" / program, (folder / "bin/python").resolve())


def pandas(cache: Path, version: str = "3.1.2") -> Path:
    """A folder for a cell to put on its path, so that the agent's own environment stays as users get it."""
    folder = cache / f"pandas-{version}-python{sys.version_info.minor}"
    output_of("uv", "pip", "install", "--python", _PYTHON, "--target", folder, f"pandas=={version}")
    return folder


def from_npm(cache: Path, package: str, version: str, program: str) -> Installed:
    folder, node = cache / f"{program}-{version}", _node(cache)
    if not (folder / ".complete").exists():
        env = {**os.environ, "PATH": f"{node.parent}:{os.environ['PATH']}"}
        output_of("npm", "install", "--global", "--prefix", folder, f"{package}@{version}", env=env)
        (folder / ".complete").touch()
    return Installed(version, folder, folder / "bin" / program, node)


def _uv_install(folder: Path, *what: str | Path) -> None:
    if (folder / "bin/python").resolve() != _PYTHON:
        output_of("uv", "venv", "--clear", "--no-project", "--python", _PYTHON, folder)
    output_of("uv", "pip", "install", "--python", folder, "--compile-bytecode", *what)


def _node(cache: Path) -> Path:
    if (found := shutil.which("node")) and output_of(found, "--version").startswith(f"v{NODE}."):
        return Path(found).resolve()
    if not (node := cache / f"node-{NODE}/bin/node").exists():
        if not shutil.which("micromamba"):
            raise BenchmarkError(f"The peers need Node {NODE}. Put it, or micromamba, on PATH.")
        channel = ("--override-channels", "--channel", "conda-forge")
        output_of("micromamba", "create", "--yes", "--prefix", node.parents[1], *channel, f"nodejs={NODE}")
    return node


def sizes(installed: Installed) -> tuple[int, int, int]:
    """Bytes: without Python's bytecode, with it, and with the runtime too."""
    files = set(_files(installed.folder))
    runtime = {installed.runtime}
    runtime |= {Path(p).resolve() for p in re.findall(r"=> (/\S+)", output_of("ldd", installed.runtime))}
    if installed.runtime.name.startswith("python"):
        library = Path(sysconfig.get_path("stdlib"))
        unused = re.compile(r"^(site-packages|test|config-[^/]*)/|\.opt-\d\.pyc$")
        runtime |= {path for path in _files(library) if not unused.search(str(path.relative_to(library)))}
    return _weigh({path for path in files if path.suffix != ".pyc"}), _weigh(files), _weigh(files | runtime)


def _files(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _weigh(files: set[Path]) -> int:
    return sum({info.st_ino: info.st_size for info in map(os.lstat, files)}.values())
