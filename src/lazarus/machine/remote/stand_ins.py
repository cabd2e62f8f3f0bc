"""The `Computer` and the `Machine` that stand for those on the far side.

Most calls only cross the link. The methods here are those that need more: what depends on the user's own
files at home, what must go on during an outage, and what must not be repeated on a new daemon. The far side
is not trusted, so the sizes of its reports are checked before they reach the journal and the model.
"""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from lazarus import rpc
from lazarus.data import masking
from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.data.settings import Settings
from lazarus.machine.interface import CellResponse, Computer, Machine, Project, Setup, Snapshots, Update, View
from lazarus.machine.project import instructions, skills
from lazarus.machine.remote.link import Link, ReplacedError
from lazarus.machine.remote.protocol import Daemon, PersonalFile
from lazarus.worker.protocol import IMAGE_BYTES, MOST_IMAGES, PNG_START

_SETTINGS_SENT = (
    "python",
    "sandbox",
    "allow_network",
    "allow_write",
    "hide",
    "save_limit_mib",
    "pass_env",
    "setup",
)
"""The rest stay at home. Those of providers and MCP servers may hold keys."""
_NEVER_REPEATED = ("machine.start_cell", "machine.start_command")
_PATIENCE = 60.0
"""Seconds for which a call waits out an outage, unless an agent is polling and decides for itself."""
_PATIENCE_TO_CLOSE = 10.0
_TICK = 0.1
_LARGEST_SKILLS = 16 << 20
_LONGEST_REMARKS = 20_000

T = TypeVar("T")


class FarSide:
    """The daemon as home sees it: one that seems never to be replaced, although its interpreter may die."""

    def __init__(self, settings: Settings, progress: Callable[[str], None]) -> None:
        self.setup: Setup | None = None
        self.has_booted = False
        self.view = View(0, "/")
        """The latest that any call has returned."""
        self.patience = _PATIENCE
        self.times_given_up = 0
        self._on = settings.on
        self.link = Link(settings, progress, self._restore)
        self.daemon = rpc.proxy(Daemon, self._call)
        self.persistent = rpc.proxy(Daemon, functools.partial(self._call, persistent=True))
        """Its calls wait for as long as the link is open."""

    def close(self) -> None:
        began = time.monotonic()
        try:
            with contextlib.suppress(ReplacedError):
                self.link.call("end", {}, None, lambda: time.monotonic() > began + _PATIENCE_TO_CLOSE)
                return
            self.link.call("end", {}, None, lambda: True)
        except LazarusError:
            pass  # The lease will end what is left there.
        finally:
            self.link.close()

    def _call(self, method: str, arguments: dict[str, Any], result: Any, *, persistent: bool = False) -> Any:
        times_given_up = self.times_given_up

        def give_up() -> bool:
            is_over = (outage := self.link.outage) is not None and outage.seconds > self.patience
            return not persistent and (is_over or self.times_given_up != times_given_up)

        while True:
            try:
                value = self.link.call(method, arguments, result, give_up)
            except ReplacedError:
                if method in _NEVER_REPEATED:
                    raise
            else:
                self._note_view(value)
                return value

    def _note_view(self, value: Any) -> None:
        last: object = value
        if type(value) is tuple and value != ():
            last = cast("tuple[object, ...]", value)[-1]
        view = last.view if isinstance(last, Update) else last
        if isinstance(view, View) and view.number > self.view.number:
            self.view = view

    def _restore(self, client: rpc.Client) -> None:
        """Bring a new daemon to where the last one was, with a dead interpreter."""
        daemon = client.proxy(Daemon)
        if self.setup:
            daemon.open(replace(self.setup, cwd=self.view.cwd))
        if self.has_booted:
            daemon.machine.prepare()
            daemon.take_over(self.view, f"was lost, as Lazarus's process on {self._on} has ended")


def connect(settings: Settings, progress: Callable[[str], None]) -> Computer:
    return cast(Computer, _RemoteComputer(FarSide(settings, progress)))


class _RemoteComputer:
    def __init__(self, far: FarSide) -> None:
        self._far = far

    def __getattr__(self, name: str) -> Any:
        return getattr(self._far.daemon.computer, name)

    def open(self, setup: Setup) -> Machine:
        setup = replace(setup, settings=_sent(setup.settings), folder="")
        self._far.daemon.open(setup)
        self._far.setup, self._far.view = setup, View(0, setup.cwd)
        return cast(Machine, _RemoteMachine(self._far))

    def set_up_worktree(self, root: str, settings: Settings) -> None:
        self._far.daemon.computer.set_up_worktree(root, _sent(settings))

    def try_cell(self, settings: Settings) -> str:
        return self._far.daemon.computer.try_cell(_sent(settings))

    def close(self) -> None:
        self._far.close()


class _RemoteMachine:
    def __init__(self, far: FarSide) -> None:
        self._far = far
        self._machine = far.daemon.machine
        self._polled: Future[Update] | None = None
        self._cancelled_in_outage: set[int] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._machine, name)

    def adopt(self, session_id: str, folder: str) -> None:
        self._machine.adopt(session_id, "")

    def describe(self, cwd: str) -> Project:
        personal, warnings = instructions.read_personal()
        self._far.daemon.keep_personal_skills(list(_personal_skills(warnings)))
        project = self._machine.describe(cwd)
        text = "\n\n".join(filter(None, (personal, project.instructions)))
        return replace(project, instructions=text, warnings=project.warnings + warnings)

    def boot(self) -> None:
        self._far.has_booted = True
        self._far.daemon.take_over(None, "")

    def close(self) -> None:
        self._far.close()

    def poll(self, seconds: float) -> Update:
        """During an outage this returns early, and the next poll goes on waiting for the same answer."""
        self._far.patience = math.inf
        self._polled = self._polled or _in_background(lambda: self._far.persistent.machine.poll(seconds))
        while not wait([self._polled], _TICK).done:
            if outage := self._far.link.outage:
                return Update(self._far.view, {}, [], outage)
        polled, self._polled = self._polled, None
        return replace(polled.result(), outage=None)

    def stop_waiting(self) -> None:
        self._far.times_given_up += 1

    def start_cell(self, code: str, timeout: float, snapshots: Snapshots) -> tuple[int | None, View]:
        try:
            return self._machine.start_cell(code, timeout, snapshots)
        except ReplacedError:
            return self._far.daemon.record_lost_job(code, is_check=False)

    def start_command(self, command: str, *arguments: Any, **options: Any) -> tuple[int, View]:
        try:
            return self._machine.start_command(command, *arguments, **options)
        except ReplacedError:
            return self._far.daemon.record_lost_job(command, is_check=True)

    def read(self, job: int, limit: int, cursor: int | None = None) -> tuple[Report, View]:
        report, view = self._machine.read(job, limit, cursor)
        return _checked(report, limit), view

    def result(self, job: int, limit: int) -> Report:
        return _checked(self._machine.result(job, limit), limit)

    def respond(self, request: int, response: CellResponse) -> None:
        """An MCP server or the journal may hold a secret of ours, which the far side must not get."""
        masked = msgspec.convert(masking.mask_strings(msgspec.to_builtins(response)), CellResponse)
        self._far.persistent.machine.respond(request, masked)

    def cancel(self, job: int) -> View:
        """A cancel that cannot be delivered now is delivered when the link is back."""
        if job not in self._cancelled_in_outage:
            cancelled = _in_background(lambda: self._far.persistent.machine.cancel(job))
            while not self._far.link.outage:
                if wait([cancelled], _TICK).done:
                    return cancelled.result()
            self._cancelled_in_outage.add(job)
        return self._far.view


def _sent(settings: Settings) -> Settings:
    return Settings(**{name: getattr(settings, name) for name in _SETTINGS_SENT})


def _in_background(call: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="far call", daemon=True).start()
    return future


def _checked(report: Report, limit: int) -> Report:
    """Each limit is one that a real machine keeps. Masking there can make a text a little longer."""
    output = len(report.output) + len(report.cut.tail if report.cut else "")
    remarks = len(report.detail) + len(report.title) + len(report.log) + len(report.last_line)
    images = [image.data for image in report.images]
    are_images_right = all(data.startswith(PNG_START) and len(data) <= IMAGE_BYTES for data in images)
    if (
        output > 2 * limit + 100
        or remarks > _LONGEST_REMARKS
        or len(images) > MOST_IMAGES
        or not are_images_right
    ):
        raise LazarusError(
            f"The far side's report of job {report.job} is outside the limits, and is not used."
        )
    return report


def _personal_skills(warnings: list[str]) -> Iterator[PersonalFile]:
    """The files of the user's own skills, as many whole skills as fit. Secrets stay at home."""
    found, remarks = skills.find_personal_skills()
    warnings += remarks
    room = _LARGEST_SKILLS
    for number, skill in enumerate(found):
        folder = Path(skill.path).parent
        paths = [path for path in folder.rglob("*") if path.is_file() and os.access(path, os.R_OK)]
        paths = [path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts)]
        if (size := sum(path.stat().st_size for path in paths)) > room:
            warnings.append(
                f"Skipped the skill {skill.path}: only {_LARGEST_SKILLS >> 20} MiB of skills are sent."
            )
            continue
        room -= size
        for path in paths:
            if masking.holds_secret(data := path.read_bytes()):
                warnings.append(f"{path} holds a secret, so it was not sent with its skill.")
            else:
                name = f"{number}/{folder.name}/{path.relative_to(folder)}"
                yield PersonalFile(name, data, os.access(path, os.X_OK))
