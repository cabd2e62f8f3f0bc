"""Checking this computer: git, the interpreter, the sandbox, the project's instructions and MCP servers."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.errors import LazarusError
from lazarus.data.paths import project_root, search_path, working_directory
from lazarus.data.settings import SandboxMode, Settings
from lazarus.journal.folder import SessionFolder, new_id
from lazarus.journal.session import Session
from lazarus.machine.interface import Snapshots
from lazarus.machine.local import LocalMachine
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.skills import find_skills
from lazarus.mcp.servers import Servers, ToolRequest
from lazarus.providers.lenient_json import Json
from lazarus.subcommands.doctor.finding import Finding
from lazarus.worker import programs

_CELL_SECONDS = 120


def check(settings: Settings) -> Iterator[Finding]:
    cwd = working_directory()
    root = project_root(cwd)
    yield _git(root)
    for warning in read_instructions(cwd)[1] + find_skills(cwd)[1]:
        yield Finding("warn", "project", warning)
    try:
        version = _run_cell(settings, "off")
    except LazarusError as error:
        yield Finding("FAIL", "interpreter", str(error))
        return
    yield Finding("ok", "interpreter", f"A cell ran under Python {version}.")
    yield (sandbox := _sandbox(settings))
    if settings.mcp and sandbox.verdict != "FAIL":
        try:
            yield from _mcp_servers(settings, root)
        except LazarusError as error:
            yield Finding("FAIL", "mcp", str(error))


def _git(root: Path) -> Finding:
    try:
        said = programs.run(["git", "--version"], env={"PATH": search_path(root)}, timeout=60).stdout
    except (OSError, programs.TimeoutExpired):
        said = b""
    if not said:
        return Finding("warn", "git", "It is missing or broken, so there are no checkpoints and no undo.")
    return Finding("ok", "git", said.decode(errors="replace"))


def _sandbox(settings: Settings) -> Finding:
    is_on = settings.sandbox != "off"
    try:
        _run_cell(settings, settings.sandbox if is_on else "workspace")
    except LazarusError as error:
        return Finding("FAIL" if is_on else "skip", "sandbox", f"{'' if is_on else 'It is off. '}{error}")
    return Finding("ok", "sandbox", "A cell ran in it." if is_on else "It is off, and would work.")


@contextmanager
def _scratch_session() -> Generator[SessionFolder]:
    with tempfile.TemporaryDirectory() as scratch, closing(Session(Path(scratch), create=True)) as session:
        yield session.folder


def _run_cell(settings: Settings, sandbox: SandboxMode) -> str:
    """Start an interpreter in an empty folder, and return its version."""
    with _scratch_session() as session, tempfile.TemporaryDirectory() as empty:
        root = Path(empty).resolve()
        machine = LocalMachine(replace(settings, sandbox=sandbox), root, str(root), session, new_id())
        with closing(machine):
            code = "import platform; print(platform.python_version())"
            job, view = machine.start_cell(code, _CELL_SECONDS, Snapshots([], ["doctor"]))
            assert job is not None
            while view.is_running(job):
                view = machine.poll(_CELL_SECONDS).view
            report = machine.result(job, 2000)
    if report.state != "done":
        raise LazarusError(f"A cell did not finish ({report.state}). {report.output}")
    return report.output.strip()


def _mcp_servers(settings: Settings, root: Path) -> Iterator[Finding]:
    with closing(Servers(settings, root)) as servers:
        for name in settings.mcp:
            try:
                tools = Json(servers.ask(ToolRequest(name, None, {}), lambda: False))["tools"].items
            except LazarusError as error:
                yield Finding("warn", "mcp", str(error))
            else:
                yield Finding("ok", "mcp", f"{name} offers {len(tools)} tools.")
