"""From settings to an open session. Whatever can be refused is refused before anything is written."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from lazarus import config, providers
from lazarus.agent import prompt
from lazarus.agent.context import output_limit, token_limit
from lazarus.agent.goal.choosing import choose
from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.data.messages import Usage
from lazarus.data.paths import PATH_SETTINGS, project_root, working_directory, worktree_name
from lazarus.data.settings import LOCAL, Settings
from lazarus.journal import listing, records
from lazarus.journal.folder import SessionFolder, new_id
from lazarus.journal.replay import replay
from lazarus.journal.session import Session
from lazarus.journal.state import State
from lazarus.machine import open_computer
from lazarus.machine.interface import Computer, Machine, Place, Setup
from lazarus.providers.base import Provider

_CONFINEMENT = ("sandbox", "allow_network", "allow_write", "hide")


class Opened(NamedTuple):
    settings: Settings
    models: tuple[Provider, ...]
    session: Session
    machine: Machine
    warnings: list[str]


class Request(NamedTuple):
    """What the caller asked for. `cwd` is a folder of the machine's, and `chosen` holds settings."""

    cwd: str
    worktree: str | None
    chosen: Mapping[str, object]
    progress: Callable[[str], None]
    """Is told what a slow start is waiting for."""


def new(folder: Path | None, request: Request) -> Opened:
    settings = _settings(request.chosen, {})
    with contextlib.ExitStack() as on_failure:
        computer = on_failure.enter_context(contextlib.closing(open_computer(settings, request.progress)))
        place, warnings = computer.locate(request.cwd), list[str]()
        models = connect(settings, root_at_home(settings, place.root))
        choose(settings, None)  # A goal that makes no sense is refused before a worktree is made.
        if request.worktree is not None:
            tree = computer.open_worktree(place.cwd, request.worktree)
            place, warnings = tree.place, tree.warnings
        session_id = new_id()
        session = Session(folder or SessionFolder.default(session_id).path, create=True)
        on_failure.callback(session.close)
        session.problems += warnings
        opened = _set_up(session, settings, models, computer, session_id, place, request)
        on_failure.pop_all()
        return opened


def existing(folder: Path, request: Request, *, is_fork: bool = False) -> Opened:
    """`request.cwd` says where to look for a project that has moved."""
    with contextlib.ExitStack() as on_failure:
        session = on_failure.enter_context(contextlib.closing(Session(folder)))
        settings = _resumed_settings(request.chosen, session.state)
        computer = on_failure.enter_context(contextlib.closing(open_computer(settings, request.progress)))
        if session.state.header is None:  # Its line was damaged.
            session_id, place = new_id(), computer.locate(request.cwd)
        else:
            _find_project(session, computer, request, is_fork=is_fork)
            settings = _resumed_settings(request.chosen, session.state)
            session_id, place = session.header.id, Place(session.header.cwd, session.header.root)
        models = connect(settings, root_at_home(settings, place.root))
        opened = _set_up(session, settings, models, computer, session_id, place, request)
        on_failure.pop_all()
        return opened


def fork(source: Path, target: Path | None, request: Request) -> Opened:
    if request.worktree is None:
        copy, warnings = listing.fork(source, target, new_id()), list[str]()
    else:
        copy, warnings = _fork_into_worktree(source, target, request.worktree, request)
    try:
        opened = existing(copy, request, is_fork=True)
    except BaseException:
        listing.remove(copy)
        raise
    opened.machine.adopt(listing.summarise(source).id, str(source))
    opened.warnings.extend(warnings)
    return opened


def _fork_into_worktree(
    source: Path, target: Path | None, name: str, request: Request
) -> tuple[Path, list[str]]:
    """Copy the journal, and put the session's latest files into a new worktree."""
    state, session_id = replay(source)[0], new_id()
    header, named = _header_of(state), state.ledger.files.named
    settings = _resumed_settings(request.chosen, state)
    with contextlib.closing(open_computer(settings, request.progress)) as computer:
        if named:
            tree = computer.fork_worktree(header.cwd, name, named[-1].files, session_id)
        else:
            tree = computer.open_worktree(header.cwd, name)
    copy = listing.fork(source, target, session_id, root=tree.place.root)
    told = f"You now work in a copy of the project, {tree.place.root}. Leave {header.root} alone."
    with contextlib.closing(Session(copy)) as session:
        _record_move(session, header.root, tree.place.root, f"{told} Variables may still hold paths into it.")
    return copy, tree.warnings


def _header_of(state: State) -> records.Header:
    if state.header is None:
        raise UsageError("The journal's first line is damaged. Resume the session once to mend that.")
    return state.header


@contextlib.contextmanager
def stored_machine(folder: Path, state: State, *, needs_project: bool = False) -> Generator[Machine]:
    """A session's machine, for its checkpoints. This takes no lock and starts no interpreter."""
    header = _header_of(state)
    settings = config.load({}, {"on": state.settings["on"]}) if "on" in state.settings else Settings()
    with contextlib.closing(open_computer(settings)) as computer:
        if needs_project and computer.has_moved(header.root):
            raise UsageError(
                f"The project, {header.root}, is gone, so nothing was done. If it has moved, resume the"
                " session once from the new folder."
            )
        setup = Setup(header.id, header.root, state.cwd, str(folder), settings)
        with contextlib.closing(computer.open(setup)) as machine:
            yield machine


def root_at_home(settings: Settings, root: str | Path) -> Path:
    """The project as the host's own programs know it. A far side's path must name nothing here."""
    return project_root(working_directory()) if settings.is_remote else Path(root)


def _set_up(
    session: Session,
    settings: Settings,
    models: tuple[Provider, ...],
    computer: Computer,
    session_id: str,
    place: Place,
    request: Request,
) -> Opened:
    state, provider, cwd = session.state, models[0], place.cwd
    masking.learn_environment(root_at_home(settings, place.root))
    goal = choose(settings, state.goal.goal if state.goal else None)
    if settings.is_remote and (paths := {n: v for n in PATH_SETTINGS if (v := getattr(settings, n))}):
        resolved = config.checking.checked(computer.resolve_paths(paths, cwd), settings.on)
        settings = replace(settings, **{name: resolved[name] for name in paths})
    if settings.setup and (request.worktree or (state.header and worktree_name(place.root))):
        request.progress(f"Setting up {place.root}")
        computer.set_up_worktree(place.root, settings)
    setup = Setup(session_id, place.root, state.cwd or cwd, str(session.folder.path), settings)
    machine = computer.open(setup)
    warnings = [*session.problems, *machine.prepare()]
    failed_check = state.end is not None and state.end.outcome == "check_failed" and not state.goal
    if (failed_check or (state.limits.check and state.unfinished)) and not (settings.check or goal):
        flag = f"--check {shlex.quote(state.limits.check) if state.limits.check else 'COMMAND'}"
        warnings.append(
            f"The last task had not passed its check, and this run has none. Add {flag} to keep it."
        )
    if session.state.header is None:
        project = machine.describe(cwd)
        window = provider.configured_window
        sizes = prompt.sizes(token_limit(settings, window), output_limit(settings, window))
        system = prompt.system_prompt(cwd, sizes, prompt.surroundings(settings, machine.limits()), project)
        lasting = _lasting(settings, provider)
        session.record(records.Header(records.VERSION, session_id, place.root, cwd, system, lasting))
        warnings += project.warnings
    remember(session, settings, provider)
    return Opened(settings, models, session, machine, warnings)


def _find_project(session: Session, computer: Computer, request: Request, *, is_fork: bool) -> None:
    """Settle where a stored session goes on: where it was, or where its project has moved to."""
    header = session.header
    if computer.has_moved(header.root):
        latest = (session.state.end and session.state.end.files) or session.state.last_checkpoint
        root = computer.follow_move(header.root, request.cwd, latest, header.id)
        # What the sandbox hid in the old place, it must hide in the new one.
        stored = session.state.settings
        paths = {name: _moved(stored[name], header.root, root) for name in PATH_SETTINGS if name in stored}
        session.record(records.Configured(stored | paths))
        told = f"The project has moved from {header.root} to {root}."
        _record_move(session, header.root, root, told)
        session.problems.append(f"{told} The session goes on there.")
        header = session.header
    if request.worktree not in (None, worktree_name(header.root)):
        raise UsageError("A resumed session works where it did before. Add --fork, or leave out --worktree.")
    if is_fork and request.worktree is None and computer.locate(request.cwd).root != header.root:
        advice = "Add --worktree NAME for a folder of its own."
        session.problems.append(f"The fork works in {header.root}, as the original does. {advice}")


def _record_move(session: Session, old: str, new: str, told: str) -> None:
    header = session.header
    start, cwd = (_moved(path, old, new) for path in (header.cwd, session.state.cwd))
    session.record(records.Moved(new, start, cwd, header.system.replace(old, new)))
    session.note(f"[{told}]")


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, list):
        return [_moved(item, old, new) for item in cast("list[Any]", value)]
    is_inside = isinstance(value, str) and Path(value).is_relative_to(old)
    return str(new / Path(value).relative_to(old)) if is_inside else value


def _resumed_settings(chosen: Mapping[str, object], state: State) -> Settings:
    """The way to a far side may change, as when a host is renamed. But a session never changes sides."""
    was_on = state.settings.get("on", LOCAL)
    settings = _settings(chosen, {**state.settings, "on": was_on})
    if state.header and settings.is_remote != (was_on != LOCAL):
        place = "this computer" if was_on == LOCAL else was_on
        raise UsageError(
            f"That session works on {place}, and cannot move. Leave out --on, or start a new one."
        )
    return settings


def _settings(chosen: Mapping[str, object], stored: Mapping[str, object]) -> Settings:
    settings = config.load(chosen, stored)
    if settings.sandbox == "off" and chosen.get("hide") and chosen.get("sandbox") is None:
        raise UsageError("--hide hides nothing without a sandbox. Add --sandbox workspace or read-only.")
    return settings


def connect(settings: Settings, root: Path) -> tuple[Provider, ...]:
    """The session's model, and then its fallbacks."""
    models = (providers.connect(settings, root), *providers.connect_fallbacks(settings, root))
    for provider in models if settings.max_cost else ():
        if not provider.reports_cost and provider.cost(Usage(1, 0, 0, 1)) is None:
            raise UsageError(
                f"--max-cost cannot be kept: the price of {provider.model or provider.name} is unknown. Use"
                f" --max-steps or --max-time, or set prices under [providers.{provider.name}] in config.toml."
            )
    return models


def remember(session: Session, settings: Settings, provider: Provider) -> None:
    if (lasting := _lasting(settings, provider)) != session.state.settings:
        session.record(records.Configured(lasting))


def _lasting(settings: Settings, provider: Provider) -> dict[str, Any]:
    """The settings that a resume keeps. "Sandbox off" is left out, so that the config can turn it on."""
    names = ("thinking_effort", "python", *(_CONFINEMENT if settings.sandbox != "off" else ()))
    values: dict[str, Any] = {"provider": provider.name, "model": provider.model or None}
    values |= {name: getattr(settings, name) for name in names}
    values |= {"on": settings.on, "lease": settings.lease} if settings.is_remote else {}
    values |= {"fallback": settings.fallback or None}
    uses_plan = "chatgpt" in (provider.name, *(entry.partition("/")[0] for entry in settings.fallback))
    values |= {"account": settings.account} if uses_plan else {}
    return {
        name: [*value] if type(value) is tuple else value
        for name, value in values.items()
        if value is not None
    }
