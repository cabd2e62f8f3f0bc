"""Choosing a model and getting access to its provider: on a first run, and with /model and /login."""

import getpass
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, Protocol, get_args
from urllib.parse import urlsplit

from prompt_toolkit.utils import is_dumb_terminal

from lazarus import config, providers
from lazarus.agent.agent import Agent
from lazarus.data import masking
from lazarus.data.errors import (
    DownloadNeededError,
    InterruptError,
    LazarusError,
    NoCredentialsError,
    UsageError,
)
from lazarus.data.masking import mask
from lazarus.data.providers import PROVIDERS, ProviderFacts
from lazarus.data.settings import Effort, Settings
from lazarus.data.text import plain
from lazarus.frontends.asking import confirm
from lazarus.frontends.opening import open_agent
from lazarus.frontends.terminal import status_rows
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.picker import Choice, pick_alone
from lazarus.providers import keys
from lazarus.providers.urls import Url
from lazarus.worker import programs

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
    detached: bool
    """Whether the session is in another process, which only a stored key can reach."""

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
        chosen["model"] = _answered(user.pick("Which model?", _listed_models(user, settings), ""))
        path = config.save({"providers": {name: table | {"model": chosen["model"]}}})
        user.say(f"Saved as the provider {name}, in {status_rows.short_path(path)}.")
    return chosen


def _listed_models(user: User, settings: Settings) -> list[Choice]:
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
    if facts.key_variables and not (user.detached or user.confirm("Store it for later runs?")):
        variable = variable or facts.key_variables[0]
        user.say(f"The key serves this run only. To make it last, set {variable} in your shell's profile.")
    else:
        keys.store(facts.name, key)
        user.say(f"The key is stored in {status_rows.short_path(keys.FILE.path())}, which only you can read.")
        if variable:
            user.say(f"In later runs {variable} wins over it, if that is set.")
    if variable:
        os.environ[variable] = key


def _answered(answer: str | None) -> str:
    if not (answer and answer.strip()):
        raise InterruptError("Nothing was set up.")
    return answer.strip()


def known_words(conversation: Conversation) -> dict[str, str]:
    """The setting that each word names. Any other word may be a model's id."""
    names = config.provider_names(config.load({}, conversation.agent.settings))
    return dict.fromkeys(names, "provider") | dict.fromkeys(get_args(Effort), "thinking_effort")


def choose_model(conversation: Conversation, argument: str) -> None:
    if argument.strip().lower() == "save":
        now = conversation.agent.settings
        chosen = {name: now[name] for name in ("provider", "model", "thinking_effort")}
        path = status_rows.short_path(config.save(chosen))
        conversation.say(f"New sessions use this model. It is saved in {path}.")
        return
    known, words = known_words(conversation), argument.split()
    chosen = {
        known.get(word.lower(), "model"): word.lower() if word.lower() in known else word for word in words
    }
    if len(chosen) < len(words):
        raise UsageError("Give at most a provider, a model and an effort, such as /model anthropic high.")
    _change(conversation, chosen)


def log_in(conversation: Conversation, argument: str) -> None:
    if way := argument.strip().lower() or conversation.pick("How will you reach a model?", WAYS):
        _switch(conversation, set_up(conversation, way, conversation.agent.settings))


def _change(conversation: Conversation, chosen: dict[str, Any]) -> None:
    """With nothing chosen, or a model that the provider does not list, the user picks from its list."""
    settings = config.load(chosen, conversation.agent.settings)
    provider = providers.facts_of(settings.provider or "", settings)
    lacks_model = not (settings.model or provider.default_model or provider.api == "chatgpt")
    try:
        if not chosen or "model" in chosen or lacks_model:
            listed, typed = _listed_models(conversation, settings), chosen.get("model", "")
            if all(each.value != typed for each in listed):
                others = {key: word for key, word in chosen.items() if key != "model"}
                _pick(conversation, others, listed, typed)
                return
        _switch(conversation, chosen)
    except NoCredentialsError as error:
        conversation.say(error.cause)
        access = set_up(conversation, provider.name, conversation.agent.settings | chosen)
        _switch(conversation, chosen | access)


def _pick(conversation: Conversation, chosen: dict[str, Any], listed: list[Choice], typed: str) -> None:
    known = {} if "provider" in chosen else known_words(conversation)
    others = [Choice(word, word, setting.replace("_", " ")) for word, setting in known.items()]
    title = f"Which model? Now: {status_rows.model_in_use(conversation.agent.status)}"
    word = conversation.pick(title, [*listed, *others], typed)
    if word in known:
        _change(conversation, chosen | {known[word]: word})
    elif word:
        _switch(conversation, chosen | {"model": word})


def _switch(conversation: Conversation, chosen: dict[str, Any]) -> None:
    try:
        conversation.agent.switch(**chosen)
    except DownloadNeededError as error:
        if not conversation.confirm(error.question):
            return
        conversation.agent.switch(**chosen, allow_download=True)
    conversation.say(status_rows.model_in_use(conversation.agent.status), "")
    conversation.say("/model save makes this the default.")


def open_with_help(options: dict[str, Any], problem: NoCredentialsError | DownloadNeededError) -> Agent:
    user = _FirstRunUser()
    if isinstance(problem, DownloadNeededError):
        return _download(options, problem)
    user.say(problem.cause or "Welcome to Lazarus. It needs a model.")
    while way := _choose_way(user):
        try:
            given = {name: options.get(name) for name in ("provider", "model", "account")}
            chosen = options | set_up(user, way, given)
            if (
                options.get("provider") not in (None, chosen["provider"])
                and chosen["model"] == given["model"]
            ):
                chosen["model"] = None  # It was meant for the other provider.
            if way == "local":
                user.say("In the session, /model save makes this the default.")
            try:
                return open_agent(**chosen)
            except DownloadNeededError as error:
                return _download(chosen, error)
        except LazarusError as error:
            user.say(f"\n{error}")
    raise problem


class _FirstRunUser:
    """The prompt is not up yet, so these are plain questions."""

    interrupted = False
    detached = False

    def say(self, text: str) -> None:
        print(plain(mask(text)))

    def ask(self, text: str, hint: str, *, secret: bool = False) -> str | None:
        try:
            return (getpass.getpass if secret else input)(f"{text.rstrip('.')} ({hint})\n? ")
        except (EOFError, UnicodeError):
            print()
            return None

    def confirm(self, text: str) -> bool:
        return confirm(text)

    def pick(self, text: str, choices: Sequence[Choice], search: str | None = None) -> str | None:
        if choices and not is_dumb_terminal():
            return pick_alone(text, choices, open_ended=search is not None)
        return self.ask(text, ", ".join(choice.label for choice in choices[:5]) or "its id")

    def run_program(self, command: list[str], /) -> bool:
        return programs.run(command, stdin=None, stdout=None, stderr=None).returncode == 0


def _download(options: dict[str, Any], needed: DownloadNeededError) -> Agent:
    if not confirm(plain(needed.question)):
        raise needed
    allowed: dict[str, Any] = options | {"allow_download": True}
    return open_agent(**allowed)


def _choose_way(user: User) -> str | None:
    numbered = {str(number): way.value for number, way in enumerate(WAYS, 1)}
    print()
    for number, way in enumerate(WAYS, 1):
        print(f"  {number}  {way.label}" + (f" ({way.detail})" if way.detail else ""))
    print()
    while (answer := user.ask(f"Choose 1 to {len(numbered)}", "q leaves")) is not None:
        answer = answer.strip().lower()
        if answer == "q":
            break
        if (name := numbered.get(answer, answer)) in numbered.values():
            return name
    return None
