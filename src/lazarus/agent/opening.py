"""From settings to an open session. Whatever can be refused is refused before anything is written."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lazarus import config, providers
from lazarus.agent import prompt
from lazarus.agent.files import checkpoints_of
from lazarus.data import masking
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.messages import Usage
from lazarus.data.paths import project_root, working_directory
from lazarus.data.settings import KEY_VARIABLES, Settings
from lazarus.journal import listing, records
from lazarus.journal.session import Session, new_folder, new_id
from lazarus.machine.interpreter.launch import Launcher
from lazarus.providers.base import Provider
from lazarus.providers.chatgpt import mask_stored_tokens

_CONFINEMENT = ("sandbox", "allow_network", "allow_write", "hide")


class Opened(NamedTuple):
    settings: Settings
    provider: Provider
    session: Session
    launcher: Launcher
    warnings: list[str]


def new(cwd: Path, folder: Path | None, chosen: Mapping[str, object]) -> Opened:
    settings = _settings(chosen, {})
    provider = connect(settings)
    session_id, root = new_id(), project_root(cwd)
    if os.fsencode(cwd).decode(errors="replace") != str(cwd):
        raise UsageError(
            f"The path {str(cwd)!a} is not UTF-8, so a session cannot record it. Rename the folder."
        )
    session = Session(folder or new_folder(session_id), create=True)
    try:
        launcher = Launcher(settings, root, session.folder)
        warnings = _write_header(session, session_id, cwd, settings, provider, launcher)
    except BaseException:
        session.close()
        raise
    return Opened(settings, provider, session, launcher, warnings)


def existing(folder: Path, chosen: Mapping[str, object]) -> Opened:
    session = Session(folder)
    try:
        settings = _settings(chosen, session.state.settings)
        provider = connect(settings)
        header, warnings = session.state.header, session.problems
        root = Path(header.root) if header else project_root(working_directory())
        if not root.is_dir():
            raise UsageError(
                f"The session's project, {root}, is gone. Put it back, or link to it from there."
            )
        launcher = Launcher(settings, root, session.folder)
        if header is None:  # Its line was damaged.
            warnings += _write_header(session, new_id(), working_directory(), settings, provider, launcher)
        remember(session, settings, provider)
    except BaseException:
        session.close()
        raise
    return Opened(settings, provider, session, launcher, warnings)


def fork(source: Path, target: Path | None, chosen: Mapping[str, object]) -> Opened:
    copy = listing.fork(source, target)
    try:
        opened = existing(copy, chosen)
    except BaseException:
        listing.remove(copy)
        raise
    with contextlib.suppress(LazarusError):  # Undo then says that the files cannot come back.
        checkpoints_of(opened.session).adopt(listing.summarise(source).id)
    return opened


def _settings(chosen: Mapping[str, object], stored: Mapping[str, object]) -> Settings:
    settings = config.load(chosen, stored)
    if settings.sandbox == "off" and chosen.get("hide") and chosen.get("sandbox") is None:
        raise UsageError("--hide hides nothing without a sandbox. Add --sandbox workspace or read-only.")
    return settings


def connect(settings: Settings) -> Provider:
    for name in KEY_VARIABLES:
        masking.register(os.environ.get(name))
    mask_stored_tokens()
    provider = providers.connect(settings)
    if settings.max_cost and provider.cost(Usage(1, 0, 0, 1)) is None:
        raise UsageError(
            f"--max-cost cannot be kept: the price of {provider.model or provider.name} is unknown."
            " Use --max-steps or --max-time."
        )
    return provider


def remember(session: Session, settings: Settings, provider: Provider) -> None:
    if (lasting := _lasting(settings, provider)) != session.state.settings:
        session.record(records.Configured(lasting))


def _lasting(settings: Settings, provider: Provider) -> dict[str, Any]:
    """What a resume keeps. Budgets and the check belong to one run. "No sandbox" is never a thing to keep."""
    names = ("thinking_effort", "python", *(_CONFINEMENT if settings.sandbox != "off" else ()))
    values: dict[str, Any] = {"provider": provider.name, "model": provider.model or None}
    values |= {name: getattr(settings, name) for name in names}
    values |= {"account": settings.account} if provider.name == "chatgpt" else {}
    return {
        name: [*value] if type(value) is tuple else value
        for name, value in values.items()
        if value is not None
    }


def _write_header(
    session: Session, session_id: str, cwd: Path, settings: Settings, provider: Provider, launcher: Launcher
) -> list[str]:
    system, warnings = prompt.system_prompt(
        cwd, prompt.surroundings(settings, launcher.limits()), launcher.hides
    )
    lasting = _lasting(settings, provider)
    session.record(records.Header(records.VERSION, session_id, str(launcher.root), str(cwd), system, lasting))
    return warnings
