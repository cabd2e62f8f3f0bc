"""From settings to an open session. Whatever can be refused is refused before anything is written."""

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lazarus import config, providers
from lazarus.agent import prompt
from lazarus.agent.context import output_limit, token_limit
from lazarus.agent.goal.choosing import choose
from lazarus.data import masking
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.messages import Usage
from lazarus.data.paths import project_root, working_directory
from lazarus.data.settings import Settings
from lazarus.journal import listing, records
from lazarus.journal.folder import SessionFolder, has_moved, new_id
from lazarus.journal.session import Session
from lazarus.machine.interface import Machine
from lazarus.machine.local import LocalMachine
from lazarus.providers.base import Provider

_CONFINEMENT = ("sandbox", "allow_network", "allow_write", "hide")


class Opened(NamedTuple):
    settings: Settings
    models: tuple[Provider, ...]
    session: Session
    machine: Machine
    warnings: list[str]


def new(cwd: Path, folder: Path | None, chosen: Mapping[str, object]) -> Opened:
    settings = _settings(chosen, {})
    session_id, root = new_id(), project_root(cwd)
    models = connect(settings, root)
    if os.fsencode(cwd).decode(errors="replace") != str(cwd):
        raise UsageError(
            f"The path {str(cwd)!a} is not UTF-8, so a session cannot record it. Rename the folder."
        )
    session = Session(folder or SessionFolder.default(session_id).path, create=True)
    try:
        return _set_up(session, settings, models, session_id, root, cwd)
    except BaseException:
        session.close()
        raise


def existing(folder: Path, chosen: Mapping[str, object]) -> Opened:
    session = Session(folder)
    try:
        if session.state.header and has_moved(session.header.root):
            from lazarus.agent import moving

            session.problems.append(moving.follow(session))
        settings = _settings(chosen, session.state.settings)
        if (header := session.state.header) is None:  # Its line was damaged.
            cwd = working_directory()
            root = project_root(cwd)
            return _set_up(session, settings, connect(settings, root), new_id(), root, cwd)
        root = Path(header.root)
        return _set_up(session, settings, connect(settings, root), header.id, root, Path(session.state.cwd))
    except BaseException:
        session.close()
        raise


def _set_up(
    session: Session, settings: Settings, models: tuple[Provider, ...], session_id: str, root: Path, cwd: Path
) -> Opened:
    state, provider = session.state, models[0]
    masking.learn_environment(root)
    goal = choose(settings, state.goal.goal if state.goal else None)
    machine = LocalMachine(settings, root, str(cwd), session.folder, session_id)
    warnings = list(session.problems)
    if settings.hide and settings.sandbox != "off":
        from lazarus.machine.sandbox import hiding

        warnings += hiding.warnings(settings.hide, root)
    failed_check = state.end is not None and state.end.outcome == "check_failed" and not state.goal
    if (failed_check or (state.limits.check and state.unfinished)) and not (settings.check or goal):
        flag = f"--check {shlex.quote(state.limits.check) if state.limits.check else 'COMMAND'}"
        warnings.append(
            f"The last task had not passed its check, and this run has none. Add {flag} to keep it."
        )
    if session.state.header is None:
        project = machine.describe(str(cwd))
        window = provider.configured_window
        sizes = prompt.sizes(token_limit(settings, window), output_limit(settings, window))
        system = prompt.system_prompt(
            str(cwd), sizes, prompt.surroundings(settings, machine.limits()), project
        )
        lasting = _lasting(settings, provider)
        session.record(records.Header(records.VERSION, session_id, str(root), str(cwd), system, lasting))
        warnings += project.warnings
    remember(session, settings, provider)
    return Opened(settings, models, session, machine, warnings)


def fork(source: Path, target: Path | None, chosen: Mapping[str, object]) -> Opened:
    copy = listing.fork(source, target)
    try:
        opened = existing(copy, chosen)
    except BaseException:
        listing.remove(copy)
        raise
    with contextlib.suppress(LazarusError):  # Undo then says that the files cannot come back.
        opened.machine.checkpoints.adopt(listing.summarise(source).id)
    return opened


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
    values |= {"fallback": settings.fallback or None}
    uses_plan = "chatgpt" in (provider.name, *(entry.partition("/")[0] for entry in settings.fallback))
    values |= {"account": settings.account} if uses_plan else {}
    return {
        name: [*value] if type(value) is tuple else value
        for name, value in values.items()
        if value is not None
    }
