"""A project's own interpreter: finding out what it is, and fetching the packages that the worker borrows."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from lazarus.data import paths
from lazarus.data.errors import UsageError
from lazarus.data.text import plain
from lazarus.worker import dependencies as lending

if TYPE_CHECKING:
    from lazarus.machine.sandbox.sandbox import Sandbox

# Pip judges markers by the Python that it runs on, so for an older one it would leave out the last two.
_PACKAGES = (*lending.NEEDS, "exceptiongroup", "typing-extensions")
_PROBE = """\
import sys
sys.path[:] = filter(None, sys.path)
sys.stdout.write("\\nPython %d.%d\\n" % sys.version_info[:2])
if sys.version_info >= (3, 10):
    exec(open(sys.argv[1], "rb").read())
"""


class _Answer(msgspec.Struct):
    executable: str
    tag: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]{1,100}\Z")]
    equipped: bool


def locate(given: str) -> Path:
    """Links are kept: a virtual environment's interpreter is a link, and works only by that name."""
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
    """What a sandbox must show for `python` to run."""
    with contextlib.suppress(OSError):
        _shelf().mkdir(0o700, parents=True, exist_ok=True)
    prefixes = (python.parent.parent, python.resolve().parent.parent)
    # A cell may have pointed the link at something hidden, so only what looks like Python is shown.
    named, actual = (any(prefix.glob("lib/python3*")) for prefix in prefixes)
    return [_shelf(), *([prefixes[0]] if named else []), *([prefixes[1], python] if actual else [])]


class ProjectPython:
    def __init__(
        self, python: Path, root: Path, environment: Mapping[str, str], sandbox: "Sandbox | None"
    ) -> None:
        """With a sandbox, `python` never runs outside it: a cell may have changed it. Raises `UsageError`."""
        self._given = python
        self._environment = {**environment, "PYTHONDONTWRITEBYTECODE": "1"}
        self._sandbox = sandbox
        self.version, answer = self._probe(root)
        self.executable = Path(answer.executable or python)  # It differs if `python` is a shim.
        if sandbox:  # Installers run outside it, and run other programs in their turn.
            self._environment["PATH"] = sandbox.search_path
        lent = _shelf() / f"{answer.tag}-{zlib.crc32(' '.join(_PACKAGES).encode()):08x}"
        if not answer.equipped and not lent.is_dir():
            self._fetch(answer.tag, lent)
        # What a cell compiled must never be run by a session that has no sandbox.
        bytecode = "/tmp/.cache/bytecode" if sandbox else str(paths.cache_dir() / "bytecode")
        self._folders = [bytecode] if answer.equipped else [bytecode, str(lent)]

    def command(self, boot: Sequence[str]) -> list[str]:
        return [str(self.executable), "-B", *boot, *self._folders]

    def limits(self) -> str:
        return (
            f"Cells run in the project's own Python {self.version} ({self._given}), so they can import its"
            " code and packages."
        )

    def activated(self, environment: Mapping[str, str]) -> dict[str, str]:
        """So that `python` in a command is this one too."""
        folder, path = self.executable.parent, environment.get("PATH", os.defpath)
        first = {"PATH": f"{folder}{os.pathsep}{path}"}
        if os.path.isfile(folder.parent / "pyvenv.cfg"):
            return {**environment, **first, "VIRTUAL_ENV": str(folder.parent)}
        return {**environment, **({} if str(folder) in path.split(os.pathsep) else first)}

    def _probe(self, root: Path) -> tuple[str, _Answer]:
        command = [str(self._given), "-B", "-c", _PROBE, os.path.realpath(lending.__file__)]
        _, said = self._run(self._sandbox.wrap(command, root) if self._sandbox else command, 30, root)
        if found := re.search(r"^Python (\d+)\.(\d+)\n(.*)", said + "\n", re.MULTILINE):
            version = f"{found[1]}.{found[2]}"
            if (int(found[1]), int(found[2])) < (3, 10):
                raise UsageError(
                    f"--python {self._given} is Python {version}, and cells need 3.10 or later. Leave out"
                    " --python: the agent can still run the project through its shell."
                )
            with contextlib.suppress(msgspec.DecodeError):
                return version, msgspec.json.decode(found[3], type=_Answer)
        raise UsageError(
            f"--python {self._given} does not work as a Python interpreter: {_ending(said)}. Name another."
        )

    def _fetch(self, tag: str, target: Path) -> None:
        """Into a folder of its own that is then renamed, so that others see all of it or none."""
        try:
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".tmp", dir=target.parent) as scratch:
                staged = Path(scratch, "packages")
                options = ["--quiet", "--only-binary", ":all:", "--target", str(staged)]
                ok, said = self._run([*self._installer(tag), *options, *_PACKAGES], 600)
                if not ok:
                    raise self._cannot_fetch(_ending(said))
                staged.rename(target)
        except OSError as error:
            if not target.is_dir():  # Otherwise another session was quicker.
                raise self._cannot_fetch(str(error)) from None

    def _installer(self, tag: str) -> list[str]:
        python, options = str(self.executable), []
        if self._sandbox:  # Our own Python stands in, which it can for another version of the same build.
            ours = "{}{}".format(*sys.version_info)
            if tag != lending.tag().replace(ours, self.version.replace(".", ""), 1):
                raise self._cannot_fetch("for this build of Python, that takes one start without --sandbox")
            python, options = sys.executable, ["--python-version", self.version]
        if uv := shutil.which("uv", path=self._environment.get("PATH")):
            # Copies, as a hard link would share its bytes with a project's environment.
            options += ["--link-mode", "copy", *([] if self._sandbox else ["--compile-bytecode"])]
            return [uv, "pip", "install", "--python", python, *options]
        for pip in self._pips(python):
            if self._run([*pip, "--version"], 60)[0]:
                return [*pip, "install", "--no-input", "--no-user", "--disable-pip-version-check", *options]
        raise self._cannot_fetch("there is neither uv nor pip")

    def _pips(self, python: str) -> Iterator[list[str]]:
        yield [python, "-I", "-B", "-m", "pip"]
        yield [sys.executable, "-I", "-B", "-m", "pip", "--python", python]
        for wheel in Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"):
            yield [python, "-I", "-B", str(wheel / "pip")]
        if pip := shutil.which("pip3", path=self._environment.get("PATH")):
            yield [pip, "--python", python]

    def _run(self, command: Sequence[str], timeout: float, cwd: Path = Path("/")) -> tuple[bool, str]:
        """By default not in the project, whose settings could send an installer to another registry."""
        try:
            done = subprocess.run(
                command,
                cwd=cwd,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return False, f"there was no answer in {timeout} seconds"
        except OSError as error:
            return False, error.strerror or str(error)
        return done.returncode == 0, done.stdout.decode(errors="replace")

    def _cannot_fetch(self, reason: str) -> UsageError:
        return UsageError(
            f"--python {self._given}: cannot fetch IPython, cloudpickle and Pillow for it: {reason}.\n"
            "This needs uv or pip and the network, once for each version of Python. Or install them in that"
            f" environment yourself: {' '.join(map(repr, lending.NEEDS))}."
        )


def _shelf() -> Path:
    return paths.cache_dir() / "packages"


def _ending(output: str) -> str:
    return " ".join(plain(output).split())[-400:].rstrip(".") or "it printed nothing"
