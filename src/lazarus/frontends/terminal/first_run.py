"""Getting a model, for someone who has none yet. These are plain questions, asked before the prompt is up."""

import os
from typing import Any

from lazarus import config
from lazarus.agent.agent import Agent
from lazarus.data import masking
from lazarus.data.errors import LazarusError, NoCredentialsError
from lazarus.data.providers import PROVIDERS
from lazarus.data.text import plain
from lazarus.frontends.asking import confirm
from lazarus.frontends.opening import open_agent
from lazarus.providers import DownloadNeededError

KEYED = [name for name, facts in PROVIDERS.items() if facts.key_variables and facts.default_model]
"""The providers that need nothing but a key."""
typed_keys: set[str] = set()
"""The providers whose key was typed in this run, and so may be typed again."""
_CHOICES = {
    "chatgpt": "Sign in with ChatGPT",
    **{name: f"Use a key for {PROVIDERS[name].label}" for name in KEYED},
    "local": "Run a model on this machine",
}


def open_with_help(options: dict[str, Any]) -> Agent:
    try:
        return _open(options)
    except NoCredentialsError as error:
        missing = error
    print(plain(missing.cause) or "Welcome to Lazarus. It needs a model.")
    while provider := _choose():
        try:
            return _open(options | _set_up(provider, options))
        except LazarusError as error:
            print(f"\n{plain(masking.mask(str(error)))}")
    raise missing


def use_key(provider: str, key: str) -> str:
    """Let a typed key serve this process. Returns the advice on making it last."""
    masking.register(key)
    if not (key := "".join(plain(key).split())).isascii():
        raise LazarusError("That holds a character that no key has. Copy the key again.")
    variable = PROVIDERS[provider].key_variables[0]
    os.environ[variable] = key
    typed_keys.add(provider)
    return f"The key serves this run only. To make it last, set {variable} in your shell's profile."


def _open(options: dict[str, Any]) -> Agent:
    try:
        return open_agent(**options)
    except DownloadNeededError as error:
        if not confirm(plain(error.question)):
            raise
    options["allow_download"] = True
    return open_agent(**options)


def _choose() -> str | None:
    numbered = {str(number): name for number, name in enumerate(_CHOICES, 1)}
    print("", *(f"  {number}  {_CHOICES[name]}" for number, name in numbered.items()), "", sep="\n")
    while True:
        try:
            answer = input(f"Choose 1 to {len(numbered)}, or q to leave: ").strip().lower()
        except (EOFError, UnicodeError):
            print()
            return None
        if answer == "q":
            return None
        if (name := numbered.get(answer, answer)) in _CHOICES:
            return name


def _set_up(provider: str, options: dict[str, Any]) -> dict[str, Any]:
    """Get the provider's credentials. Returns the options that select it."""
    if provider == "chatgpt":
        from lazarus.subcommands import auth

        auth.run("login", config.load({"account": options.get("account")}).account)
    elif provider in KEYED:
        import getpass

        try:
            key = getpass.getpass("Paste the key (it is not shown): ")
        except (EOFError, UnicodeError):
            key = ""
        if not key.strip():
            raise LazarusError("No key was given.")
        print(use_key(provider, key))
    else:
        print("To make this choice last, start with --provider local.")
    if options.get("provider") in (None, provider):
        return {"provider": provider}
    return {"provider": provider, "model": None}  # Any --model was meant for the other provider.
