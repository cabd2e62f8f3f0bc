"""Getting access to a provider, and choosing among its models. The first run and /login both ask this."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any, Protocol
from urllib.parse import urlsplit

from lazarus import config, providers
from lazarus.data import masking
from lazarus.data.errors import InterruptError, LazarusError, NoCredentialsError, UsageError
from lazarus.data.providers import PROVIDERS, ProviderFacts
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.frontends.terminal.picker import Choice
from lazarus.frontends.terminal.status import short_path
from lazarus.providers import keys
from lazarus.providers.urls import Url

_KEYED = [facts for facts in PROVIDERS.values() if facts.key_variables and facts.needs_key == "always"]
WAYS = [
    Choice("chatgpt", "Sign in with ChatGPT"),
    *(Choice(facts.name, f"Use a key for {facts.label}") for facts in _KEYED),
    Choice("local", "Run a model on this machine"),
    Choice("server", "Use your own server", "Ollama, LM Studio, vLLM"),
]


class User(Protocol):
    """A question gives None, or False, if the user cancels it."""

    interrupted: bool

    def say(self, text: str) -> None: ...
    def ask(self, text: str, hint: str, *, secret: bool = False) -> str | None: ...
    def confirm(self, text: str) -> bool: ...
    def pick(self, text: str, choices: Sequence[Choice], search: str | None = None) -> str | None: ...
    def run_program(self, command: list[str], /) -> bool: ...


def set_up(user: User, way: str, given: dict[str, Any]) -> dict[str, Any]:
    """`way` is one of `WAYS`, or any provider. Returns the settings that select it, on top of `given`."""
    name, table = _ask_for_server(user) if way == "server" else (way, {})
    chosen: dict[str, Any] = {"provider": name}
    settings = config.load(chosen | {"providers": {name: table} if table else None}, given)
    facts = providers.facts_of(name := settings.provider or name, settings)
    if name == "chatgpt":
        command = [sys.executable, "-P", "-m", "lazarus", "auth", "login", "--account", settings.account]
        if not user.run_program(command):
            raise LazarusError("You were not signed in.")
    elif keys.has_command(name, settings):
        raise UsageError(f"The provider {name} gets its key from key_command. Choose it with /model {name}.")
    elif name != "local" and (not table or user.confirm("Does it need a key?")):
        _take_key(user, facts)
    if table or not (settings.model or facts.default_model or name == "chatgpt"):
        chosen["model"] = _answered(user.pick("Which model?", models(user, settings), ""))
        path = config.save({"providers": {name: table | {"model": chosen["model"]}}})
        user.say(f"Saved as the provider {name}, in {short_path(path)}.")
    return chosen


def models(user: User, settings: Settings) -> list[Choice]:
    """Some servers list none, so the user must always be able to type an id."""
    try:
        listed = providers.list_models(settings, cancelled=lambda: user.interrupted)
    except (NoCredentialsError, InterruptError):
        raise
    except LazarusError as error:
        user.say(f"The models cannot be listed, so type one's id. {error}")
        return []
    return [Choice(model.id, model.id, _describe(model)) for model in listed]


def _describe(model: providers.ModelInfo) -> str:
    window = f"{model.window // 1000}k context" if model.window else ""
    price = f"${model.input_price:g} in, ${model.output_price or 0:g} out" if model.input_price else ""
    return " · ".join(filter(None, (window, price, model.name)))


def _ask_for_server(user: User) -> tuple[str, dict[str, str]]:
    """A name for it, and its table in the config file."""
    url = _answered(user.ask("What is its address?", "such as http://localhost:11434/v1")).rstrip("/")
    Url.parse(url, "That address")
    parts = urlsplit(url)
    name = re.sub("[^a-z0-9]+", "-", f"{parts.hostname}-{parts.port or ''}").strip("-")[:64]
    return name, {"api": "chat", "base_url": url if parts.path else f"{url}/v1"}


def _take_key(user: User, facts: ProviderFacts) -> None:
    key = _answered(user.ask(f"Paste the key for {facts.label}.", "it is not shown", secret=True))
    masking.register(key := "".join(plain(key).split()))
    if not key.isascii():
        raise LazarusError("That holds a character that no key has. Copy the key again.")
    variable = keys.variable_in_use(facts)
    if facts.key_variables and not user.confirm("Store it for later runs?"):
        variable = variable or facts.key_variables[0]
        user.say(f"The key serves this run only. To make it last, set {variable} in your shell's profile.")
    else:
        keys.store(facts.name, key)
        user.say(f"The key is stored in {short_path(keys.FILE.path())}, which only you can read.")
        if variable:
            user.say(f"In later runs {variable} wins over it, if that is set.")
    if variable:
        os.environ[variable] = key


def _answered(answer: str | None) -> str:
    if not (answer and answer.strip()):
        raise InterruptError("Nothing was set up.")
    return answer.strip()
