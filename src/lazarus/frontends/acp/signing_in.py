"""The ways in which an editor can get its user a model."""

import asyncio
import sys
import tempfile

from acp import schema

from lazarus import providers
from lazarus.data.errors import NoCredentialsError
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import Settings
from lazarus.worker import programs


def methods(
    settings: Settings, *, has_terminal: bool
) -> list[schema.TerminalAuthMethod | schema.AuthMethodAgent]:
    """A method's id is its provider's name. A key can only be typed if the editor has a terminal for it."""
    usual = [name for name, facts in PROVIDERS.items() if facts.automatic]
    found: list[schema.TerminalAuthMethod | schema.AuthMethodAgent] = []
    for name in [settings.provider] if settings.provider else usual:
        facts = providers.facts_of(name, settings)
        title = "Sign in with ChatGPT" if name == "chatgpt" else f"Use a key for {facts.label}"
        if has_terminal and facts.api != "llama":
            found.append(schema.TerminalAuthMethod(id=name, name=title, args=["--login", name]))
        elif name == "chatgpt":
            found.append(schema.AuthMethodAgent(id=name, name=title, description="Opens your browser."))
    return found


async def in_browser(account: str) -> None:
    """Sign in to ChatGPT. A process of its own cannot read the protocol's stdin, and can be stopped."""
    command = [sys.executable, "-P", "-m", "lazarus", "auth", "login", f"--account={account}"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:  # A browser would hold a pipe open.
        login = programs.start(command, stderr=errors)
        try:
            if await asyncio.to_thread(login.wait):
                errors.seek(0)
                raise NoCredentialsError(errors.read()[-2000:].strip())
        finally:
            login.kill()
