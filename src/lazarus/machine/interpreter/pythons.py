"""A project's own interpreter: finding out its version, and installing the worker's dependencies for it."""

import contextlib
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lazarus.data import environment, paths
from lazarus.data.errors import UsageError
from lazarus.data.text import plain
from lazarus.worker import dependencies as lending
from lazarus.worker import programs

if TYPE_CHECKING:
    from lazarus.machine.sandbox import Sandbox

# Pip evaluates markers for the Python that runs it, so it would leave out the last two for an older target.
_PACKAGES = (*lending.NEEDS, "exceptiongroup", "typing-extensions")
_PROBE = """\
import sys
sys.path[:] = filter(None, sys.path)
sys.stdout.write("\\nPython %d.%d\\n" % sys.version_info[:2])
if sys.version_info >= (3, 10):
    exec(open(sys.argv[1], "rb").read())
"""


class _ProbeResult(msgspec.Struct):
    executable: str
    tag: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]{1,100}\Z")]
    installed: dict[str, str]
    """The version of each package in the environment."""


def locate(given: str) -> Path:
    """Links are not resolved: a virtual environment's interpreter works only through its link."""
    path = Path(given)
    if os.path.isdir(path):
        path = path / "bin/python" if os.path.lexists(path / "bin/python") else path / "bin/python3"
    if not (path.is_absolute() and os.path.isfile(path) and os.access(path, os.X_OK)):
        raise UsageError(
            f"--python {given}: there is no program at {path}. Name an interpreter, such as .venv/bin/python,"
            " or a virtual environment's folder."
        )
    return path


def folders(python: Path) -> list[Path]:
    """The paths that must be readable in a sandbox for `python` to run."""
    with contextlib.suppress(OSError):
        _packages_dir().mkdir(0o700, parents=True, exist_ok=True)
    needed, target = [_packages_dir()], python.resolve()
    # A cell may have pointed the link at something hidden, so only what looks like Python is made readable.
    if any(python.parent.parent.glob("lib/python3*")):
        needed.append(python.parent.parent)
    if any(target.parent.parent.glob("lib/python3*")):
        needed += [target.parent.parent, python]
    return needed


class ProjectPython:
    def __init__(
        self, python: Path, root: Path, variables: Mapping[str, str], sandbox: "Sandbox | None"
    ) -> None:
        """With a sandbox, `python` never runs outside it: a cell may have changed it. Raises `UsageError`."""
        self._given = python
        self._environment = {**variables, "PYTHONDONTWRITEBYTECODE": "1"}
        self._sandbox = sandbox
        self.version, answer = self._probe(root)
        self.executable = Path(answer.executable or python)  # It differs if `python` is a shim.
        if sandbox:  # Installers run outside the sandbox, and look for other programs on PATH.
            self._environment["PATH"] = sandbox.search_path
        packages = _packages_dir() / f"{answer.tag}-{zlib.crc32(' '.join(_PACKAGES).encode()):08x}"
        installed = {canonicalize_name(name): version for name, version in answer.installed.items()}
        needs = [Requirement(need) for need in lending.NEEDS]
        is_equipped = all(need.name in installed for need in needs) and not _unfit(needs, installed)
        if not is_equipped and not packages.is_dir():
            self._fetch(answer.tag, packages)
        # What a cell compiled must never be run by a session that has no sandbox.
        bytecode = "/tmp/.cache/bytecode" if sandbox else str(paths.cache_dir() / "bytecode")
        self._arguments = [bytecode]
        if not is_equipped:
            lent = metadata.distributions(path=[str(packages)])
            needs += [
                Requirement(need) for each in lent for need in each.requires or () if "extra" not in need
            ]
            self._arguments += [str(packages), *_unfit(needs, installed)]

    def command(self, boot: Sequence[str]) -> list[str]:
        return [str(self.executable), "-B", *boot, *self._arguments]

    def limits(self) -> str:
        return (
            f"Cells run in the project's own Python {self.version} ({self._given}), so they can import its"
            " code and packages."
        )

    def activated(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The environment in which `python` in a shell command is this interpreter too."""
        folder, path = self.executable.parent, variables.get("PATH", os.defpath)
        activated = {**variables, "PATH": f"{folder}{os.pathsep}{path}"}
        if os.path.isfile(folder.parent / "pyvenv.cfg"):
            return activated | {"VIRTUAL_ENV": str(folder.parent)}
        return dict(variables) if str(folder) in path.split(os.pathsep) else activated

    def _probe(self, root: Path) -> tuple[str, _ProbeResult]:
        command = [str(self._given), "-B", "-c", _PROBE, os.path.realpath(lending.__file__)]
        command = self._sandbox.wrap(command, root) if self._sandbox else command
        _, output = _run(command, self._environment, 30, root)
        if found := re.search(r"^Python (\d+)\.(\d+)\n(.*)", output + "\n", re.MULTILINE):
            version = f"{found[1]}.{found[2]}"
            if (int(found[1]), int(found[2])) < (3, 10):
                raise UsageError(
                    f"--python {self._given} is Python {version}, and cells need 3.10 or later. Leave out"
                    " --python: the agent can still run the project through its shell."
                )
            with contextlib.suppress(msgspec.DecodeError):
                return version, msgspec.json.decode(found[3], type=_ProbeResult)
        raise UsageError(
            f"--python {self._given} does not work as a Python interpreter: {_tail(output)}. Name another."
        )

    def _fetch(self, tag: str, target: Path) -> None:
        """Install into a temporary folder and rename it, so that no session sees half an installation."""
        try:
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".tmp", dir=target.parent) as scratch:
                staged = Path(scratch, "packages")
                if problem := install(_PACKAGES, staged, self._pip_options(tag), self._environment):
                    raise self._cannot_fetch(problem)
                staged.rename(target)
        except OSError as error:
            if not target.is_dir():  # Otherwise another session was quicker.
                raise self._cannot_fetch(str(error)) from None

    def _pip_options(self, tag: str) -> list[str]:
        if not self._sandbox:
            return ["--python", str(self.executable), "install"]
        # That interpreter must not run here, so ours installs for it. That needs the same build.
        ours = "{}{}".format(*sys.version_info)
        if tag != lending.tag().replace(ours, self.version.replace(".", ""), 1):
            raise self._cannot_fetch("for this build of Python, that takes one start without --sandbox")
        return ["install", "--python-version", self.version]

    def _cannot_fetch(self, reason: str) -> UsageError:
        return UsageError(
            f"--python {self._given}: cannot fetch IPython, cloudpickle and Pillow for it: {reason}.\n"
            "This needs the network, once for each version of Python. Or install them in that"
            f" environment yourself: {' '.join(map(repr, lending.NEEDS))}."
        )


def install(needs: Iterable[str], target: Path, command: Sequence[str], variables: Mapping[str, str]) -> str:
    """Run pip's `command` to put wheels into the folder `target`. Returns what went wrong, if anything."""
    options = ["--quiet", "--no-user", "--only-binary", ":all:", "--target", str(target)]
    # It runs outside the project, whose settings could point pip at another registry.
    ok, output = _run([*environment.PIP, *command, *options, *needs], variables, 600, Path("/"))
    return "" if ok else _tail(output)


def _unfit(needs: Iterable[Requirement], installed: Mapping[Any, str]) -> set[str]:
    """The modules of the packages that are installed in a version that is too old or too new."""
    names = {
        name
        for need in needs
        if (version := installed.get(name := canonicalize_name(need.name)))
        and not need.specifier.contains(version, prereleases=True)
    }
    return {"pil" if name == "pillow" else name.replace("-", "_") for name in names}


def _run(command: Sequence[str], variables: Mapping[str, str], timeout: float, cwd: Path) -> tuple[bool, str]:
    try:
        done = programs.run(command, cwd=cwd, env=variables, stderr=programs.STDOUT, timeout=timeout)
    except programs.TimeoutExpired:
        return False, f"there was no answer in {timeout} seconds"
    except OSError as error:
        return False, error.strerror or str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace")


def _packages_dir() -> Path:
    return paths.cache_dir() / "packages"


def _tail(output: str) -> str:
    return " ".join(plain(output).split())[-400:].rstrip(".") or "it printed nothing"
