"""How the worker and the check command are started: their environment, interpreter and sandbox."""

import contextlib
import os
import signal
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lazarus.data import masking
from lazarus.data.errors import LazarusError
from lazarus.data.paths import cache_dir
from lazarus.data.settings import Settings
from lazarus.machine.interpreter.processes import ProcessSession
from lazarus.worker.environment import BASH, for_commands, project_venv

if TYPE_CHECKING:
    from lazarus.machine.interpreter.pythons import ProjectPython
    from lazarus.machine.sandbox import Sandbox

_BOOT = Path(__file__).resolve().parents[2] / "worker" / "boot.py"
_NON_INTERACTIVE = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    # A notice of a new version comes last, where it pushes a test run's summary out of `tail=`.
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "MPLBACKEND": "agg",
    "PYTHONUNBUFFERED": "1",
}


class Launcher:
    """The constructor raises `UsageError` if the sandbox or the Python in the settings cannot be used."""

    def __init__(self, settings: Settings, root: Path, session: Path, session_id: str = "") -> None:
        masking.learn_environment(root)  # Commands get the user's secrets, but their logs must not.
        self.root = root
        self.session = session
        # What a sandboxed cell installs must never be loaded by another session, which may have more rights.
        owner = f"project-{zlib.crc32(os.fsencode(root)):08x}"
        if settings.sandbox != "off":
            owner = f"session-{zlib.crc32(session_id.encode()):08x}"
        self.packages = cache_dir() / "cell-packages" / owner
        """Where `%pip` installs."""
        self.save_limit = settings.save_limit_mib << 20
        self._settings = settings
        self._sandbox: Sandbox | None = None
        self._python: ProjectPython | None = None
        python, needed = None, []
        if settings.python:
            from lazarus.machine.interpreter import pythons

            python = pythons.locate(settings.python)
            needed = pythons.folders(python)
        if settings.sandbox != "off":
            from lazarus.machine import sandbox

            self._sandbox = sandbox.Sandbox(settings, root, session, needed, self._writable_packages())
        if python:
            from lazarus.machine.interpreter import pythons

            try:
                self._python = pythons.ProjectPython(python, root, self._base_environment(), self._sandbox)
            except BaseException:
                self.close()
                raise

    def worker(self, control: int, calls: int, output: int) -> ProcessSession:
        # The task is not among the arguments, so that a cell's `pkill -f` cannot match it here.
        boot = [str(_BOOT), str(control), str(calls)]
        command = self._python.command(boot) if self._python else [sys.executable, "-P", *boot]
        environment = self._base_environment()
        if "PYTHONPATH" in environment:  # boot.py puts it back, once it can no longer hide our packages.
            environment["LAZARUS_PYTHONPATH"] = environment.pop("PYTHONPATH")
        return self._start(command, self.root, environment, output, output, (control, calls))

    def shell(self, command: str, cwd: Path, output: int, errors: int | None = None) -> ProcessSession:
        environment = for_commands(self._base_environment(), self.root, cwd, command)
        return self._start([BASH, "-c", command], cwd, environment, output, errors)

    def warnings(self, cwd: Path) -> list[str]:
        """Tell the user if commands do not get the environment that they have activated."""
        variables = self._base_environment()
        conda = variables.get("CONDA_PREFIX") if variables.get("CONDA_DEFAULT_ENV") != "base" else None
        active, used = variables.get("VIRTUAL_ENV") or conda, project_venv(self.root, cwd)
        if self._python or not (active and used) or os.path.realpath(active) == os.path.realpath(used):
            return []
        return [f"Commands use the project's {used}, not the activated {active}. --python chooses another."]

    def before_job(self, pid: int) -> None:
        """Bring the sandbox of the worker `pid` up to date. If this raises, the worker must be ended."""
        if self._sandbox:
            self._sandbox.restore_mounts(pid)

    def hides(self, path: Path) -> bool:
        """Whether the sandbox hides `path`. If so, the host must not read it on behalf of a cell either."""
        return self._sandbox is not None and self._sandbox.hides(path)

    def exit_status(self, status: int) -> int:
        """The worker's exit status. Bubblewrap reports death by a signal as 128 plus its number."""
        return 128 - status if self._sandbox and status - 128 in signal.valid_signals() else status

    def limits(self) -> str:
        """Sentences that tell the model about the sandbox and the project's Python, if they are in use."""
        return "\n".join(part.limits() for part in (self._python, self._sandbox) if part)

    def close(self) -> None:
        """Call this after every process that the launcher started has ended."""
        if self._sandbox:
            self._sandbox.close()
            with contextlib.suppress(OSError):  # It is removed only if nothing was installed.
                self.packages.rmdir()

    def environment(self) -> dict[str, str]:
        """The environment for programs outside the sandbox. Its PATH has no folder that a cell can write."""
        return self._base_environment() | ({"PATH": self._sandbox.search_path} if self._sandbox else {})

    def _writable_packages(self) -> list[Path]:
        try:
            cache_dir().mkdir(0o700, parents=True, exist_ok=True)
            self.packages.mkdir(parents=True, exist_ok=True)
        except OSError:  # Only `%pip` needs it, and that will say what is wrong.
            return []
        return [self.packages]

    def _base_environment(self) -> dict[str, str]:
        withheld = self._settings.key_variables - set(self._settings.pass_env)
        environment = {name: value for name, value in os.environ.items() if name not in withheld}
        if sys.prefix != sys.base_prefix:  # Otherwise `pip install` in a cell would install into Lazarus.
            own = os.path.realpath(sys.prefix)
            path = environment.get("PATH", os.defpath).split(os.pathsep)
            kept = (entry for entry in path if os.path.realpath(entry) != os.path.join(own, "bin"))
            environment["PATH"] = os.pathsep.join(kept)
            if os.path.realpath(environment.get("VIRTUAL_ENV") or "/") == own:
                del environment["VIRTUAL_ENV"]
        return environment | _NON_INTERACTIVE

    def _start(
        self,
        command: list[str],
        cwd: Path,
        environment: dict[str, str],
        output: int,
        errors: int | None,
        fds: Sequence[int] = (),
    ) -> ProcessSession:
        if self._python:
            environment = self._python.activated(environment)
        try:
            if self._sandbox:
                command, cwd = self._sandbox.wrap(command, cwd), Path("/")
            return ProcessSession(
                command, cwd=str(cwd), env=environment, output=output, errors=errors, fds=fds
            )
        except OSError as error:
            raise LazarusError(f"Cannot start {command[0]} in {cwd}: {error.strerror}.") from None
