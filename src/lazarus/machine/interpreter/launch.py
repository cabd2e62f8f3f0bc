"""How the worker and the check command are started: their environment, interpreter and sandbox."""

import contextlib
import copy
import os
import signal
import sys
import zlib
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lazarus.data import masking
from lazarus.data.environment import for_programs
from lazarus.data.errors import LazarusError
from lazarus.data.paths import cache_dir, worktree_name
from lazarus.data.settings import Settings
from lazarus.machine.interpreter.processes import ProcessSession
from lazarus.worker.environment import BASH, for_commands, project_venv

if TYPE_CHECKING:
    from lazarus.machine.checkouts import Checkout
    from lazarus.machine.interpreter.pythons import ProjectPython
    from lazarus.machine.sandbox import Sandbox

_BOOT = Path(__file__).resolve().parents[2] / "worker" / "boot.py"


def _worktree_at(root: Path) -> "Checkout | None":
    if not worktree_name(str(root)):
        return None
    from lazarus.machine.checkouts import Checkout

    return Checkout.of_worktree(root)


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
        self._checkout = _worktree_at(root)
        if checkout := self._checkout:
            hidden = tuple(dict.fromkeys((*settings.hide, *map(checkout.existing_path, settings.hide))))
            settings = replace(
                settings, hide=hidden, python=checkout.existing_path(settings.python or "") or None
            )
        self._settings = settings
        self._sandbox: Sandbox | None = None
        self._python: ProjectPython | None = None
        self._own_environment: dict[str, str] | None = None
        python, needed = None, list[Path]()
        if settings.python:
            from lazarus.machine.interpreter import pythons

            python = pythons.locate(settings.python)
            needed = pythons.folders(python)
        self._needed = needed
        if settings.sandbox != "off":
            from lazarus.machine import sandbox

            self._sandbox = sandbox.Sandbox(settings, root, session, needed, self._writable_packages())
        if python:
            from lazarus.machine.interpreter import pythons

            try:
                self._python = pythons.ProjectPython(python, root, self.environment, self._sandbox)
            except BaseException:
                self.close()
                raise

    @property
    def environment(self) -> dict[str, str]:
        if self._own_environment:
            return self._own_environment
        environment, python = for_programs(self._settings), self._settings.python
        if self._checkout:
            return self._checkout.environment(environment, Path(python) if python else None)
        return environment

    def redirected(self, command: str) -> str:
        """In a worktree, the user's command with its paths pointed there."""
        return self._checkout.command(command) if self._checkout else command

    def worker(self, control: int, calls: int, output: int) -> ProcessSession:
        # The task is not among the arguments, so that a cell's `pkill -f` cannot match it here.
        boot = [str(_BOOT), str(control), str(calls)]
        command = self._python.command(boot) if self._python else [sys.executable, "-P", *boot]
        command[1:1] = ["-X", "utf8"] if sys.flags.utf8_mode else []
        environment = self.environment
        if "PYTHONPATH" in environment:  # boot.py puts it back, once it can no longer hide our packages.
            environment["LAZARUS_PYTHONPATH"] = environment.pop("PYTHONPATH")
        return self._start(command, self.root, environment, output, output, (control, calls))

    def shell(
        self, command: str, cwd: Path, output: int, errors: int | None = None, script: str = ""
    ) -> ProcessSession:
        """`script` is what runs, if `command` has been rewritten."""
        environment = for_commands(self.environment, self.root, cwd, command)
        return self._start([BASH, "-c", script or command], cwd, environment, output, errors)

    @contextlib.contextmanager
    def for_holdout(self, scratch: Path) -> Generator["Launcher"]:
        """A launcher whose sandbox, if any, shows what the user hid, and can write only within `scratch`."""
        other, settings = copy.copy(self), self._settings
        with contextlib.ExitStack() as stack:
            if self._sandbox:
                from lazarus.machine.sandbox import Sandbox

                named = map(Path, (*settings.hide, *settings.allow_write))
                readable = [*self._needed, *(path for path in named if not path.is_relative_to(self.root))]
                reading = replace(settings, sandbox="read-only", allow_write=(), hide=())
                other._sandbox = Sandbox(reading, self.root, scratch / "session", readable, temp_in=scratch)
                stack.callback(other._sandbox.close)
                other._sandbox.work_on_copy(scratch / "project")
            yield other

    @contextlib.contextmanager
    def for_copy(self, root: Path, environment: dict[str, str]) -> Generator["Launcher"]:
        """A launcher for a copy of the project at `root`. Its sandbox, if any, hides the original."""
        other, settings = copy.copy(self), self._settings
        other.root, other._own_environment, other._python = root, environment, None
        with contextlib.ExitStack() as stack:
            if self._sandbox:
                from lazarus.machine.sandbox import Sandbox

                writable = tuple(p for p in settings.allow_write if not Path(p).is_relative_to(self.root))
                hidden = (*settings.hide, str(self.root))
                apart = replace(settings, sandbox="workspace", allow_write=writable, hide=hidden)
                other._sandbox = Sandbox(apart, root, self.session, ())
                stack.callback(other._sandbox.close)
            yield other

    def warnings(self, cwd: Path) -> list[str]:
        """Tell the user if commands do not get the environment that they have activated."""
        variables = self.environment
        conda = variables.get("CONDA_PREFIX") if variables.get("CONDA_DEFAULT_ENV") != "base" else None
        active, used = variables.get("VIRTUAL_ENV") or conda, project_venv(self.root, cwd)
        if self._python or not (active and used) or os.path.realpath(active) == os.path.realpath(used):
            return []
        return [f"Commands use the project's {used}, not the activated {active}. --python chooses another."]

    def start_warnings(self) -> list[str]:
        """What the sandbox cannot hide, and what a worktree lacks."""
        found = (
            [f"{lack} --setup COMMAND or .worktreeinclude can add that."] if (lack := self._lack()) else []
        )
        if self._sandbox and self._settings.hide:
            from lazarus.machine.sandbox import hiding

            found += hiding.warnings(self._settings.hide, self.root)
        return found

    def before_job(self, pid: int) -> None:
        """Bring the sandbox of the worker `pid` up to date. If this raises, the worker must be ended."""
        if self._sandbox:
            self._sandbox.restore_mounts(pid)

    def hides(self, path: Path) -> bool:
        """Whether the sandbox hides `path`. If so, the host must not read it on behalf of a cell either."""
        return self._sandbox is not None and self._sandbox.hides(path)

    def locate(self, path: Path) -> Path | None:
        """Where the host finds what a command calls `path`. None if the sandbox hides it."""
        return self._sandbox.locate(path) if self._sandbox else path

    def exit_status(self, status: int) -> int:
        """The worker's exit status. Bubblewrap reports death by a signal as 128 plus its number."""
        return 128 - status if self._sandbox and status - 128 in signal.valid_signals() else status

    def limits(self) -> str:
        """Sentences that tell the model about the sandbox, the project's Python and what a worktree lacks."""
        sentences = [part.limits() for part in (self._python, self._sandbox) if part]
        return "\n".join(filter(None, [*sentences, self._lack()]))

    def close(self) -> None:
        """Call this after every process that the launcher started has ended."""
        if self._sandbox:
            self._sandbox.close()
            with contextlib.suppress(OSError):  # It is removed only if nothing was installed.
                self.packages.rmdir()

    def _lack(self) -> str:
        missing = ", ".join(self._checkout.missing()[:10]) if self._checkout else ""
        return missing and f"This worktree lacks what the main checkout has installed or set: {missing}."

    def _writable_packages(self) -> list[Path]:
        try:
            cache_dir().mkdir(0o700, parents=True, exist_ok=True)
            self.packages.mkdir(parents=True, exist_ok=True)
        except OSError:  # Only `%pip` needs it, and that will say what is wrong.
            return []
        return [self.packages]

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
