"""`lazarus auth`: storing a provider's key or signing in to a ChatGPT plan, and taking either back."""

import argparse
import os
import sys
import threading
from contextlib import suppress
from typing import Literal

from lazarus import config, providers
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.masking import mask
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.events import Event, Notice, Retrying
from lazarus.providers import keys
from lazarus.providers.chatgpt import credentials
from lazarus.providers.chatgpt.credentials import PLAN_SCOPE, Account, login_command

Action = Literal["login", "status", "models", "logout"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("login", "status", "models", "logout"))
    add(
        "--provider",
        metavar="NAME",
        help="whose key; login reads it from the terminal or stdin (default: chatgpt)",
    )
    add("--account", metavar="LABEL", default="default", help="keeps several ChatGPT accounts apart")
    add("--no-browser", action="store_true", help="print the URL and take the pasted redirect")


def run(action: Action, account: str, *, provider: str | None = None, no_browser: bool = False) -> int:
    """Do `action` for that provider's key, or else for that ChatGPT account. Returns the exit status."""
    credentials.check_label(account)
    if action == "logout" and provider and provider != "chatgpt" and keys.forget(provider):
        _say(f"{provider}: the stored key is removed.")  # Its table may be gone from the config file.
        return 0
    if provider and (settings := config.load({"provider": provider})).provider != "chatgpt":
        return _run_for_key(action, settings)
    match action:
        case "login":
            _login(account, browser=not no_browser and _has_browser())
        case "status":
            status = _status(account)
            if provider is None and account == "default":
                return min([status, *(_key_status(name, Settings()) for name in keys.stored())])
            return status
        case "models":
            _models(Settings(provider="chatgpt", account=account))
        case "logout":
            _logout(account)
            if provider is None and (names := keys.stored()):
                _say(f"Keys are still stored for {', '.join(names)}. To remove one, add --provider NAME.")
    return 0


def _run_for_key(action: Action, settings: Settings) -> int:
    name = settings.provider or ""
    match action:
        case "login":
            _store_key(name, settings)
        case "status":
            return _key_status(name, settings)
        case "models":
            _models(settings)
        case "logout":
            _say(f"{name}: the stored key is removed." if keys.forget(name) else f"{name}: no key is stored.")
    return 0


def _store_key(name: str, settings: Settings) -> None:
    import getpass

    facts = providers.facts_of(name, settings)
    if facts.api == "llama" or keys.has_command(name, settings):
        raise UsageError(f"The provider {name} uses no stored key.")
    try:
        is_typed = os.isatty(0)
        typed = (
            getpass.getpass(f"Paste the key for {facts.label} (it is not shown): ") if is_typed else _piped()
        )
    except (EOFError, UnicodeError, OSError):
        typed = ""
    keys.store(name, typed)
    _say(f"The key is stored in {keys.FILE.path()}. To test it: lazarus doctor --provider {name}")
    if variable := keys.variable_in_use(facts):
        _warn(f"{variable} is set, and wins over the stored key.")


def _piped() -> str:
    return sys.stdin.buffer.read(2**16).decode("utf-8-sig") if sys.stdin else ""


def _key_status(name: str, settings: Settings) -> int:
    facts, is_stored = providers.facts_of(name, settings), name in keys.stored()
    source = "key_command" if keys.has_command(name, settings) else keys.variable_in_use(facts)
    if source:
        _say(f"{name}: the key comes from {source}{', which wins over the stored one' if is_stored else ''}.")
    elif is_stored:
        _say(f"{name}: a key is stored.")
    else:
        _say(f"{name}: no key. To store one, run `lazarus auth login --provider {name}`.")
    return 0 if source or is_stored else 1


def _say(text: str) -> None:
    print(mask(plain(text)), flush=True)


def _warn(text: str) -> None:
    print(mask(plain(text)), file=sys.stderr, flush=True)


def _report(event: Event) -> None:
    if isinstance(event, Retrying):
        _warn(f"Retrying in {event.delay:g} s: {event.reason}")
    elif isinstance(event, Notice):
        _warn(event.text)


def _one_line(text: str) -> str:
    return " ".join(plain(text).split())


def _who(account: Account) -> str:
    return _one_line(account.email or account.subject)


def _has_browser() -> bool:
    # Without a display Python would start a text browser, which takes over the terminal and cannot sign in.
    local_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return local_mac or any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))


def _paste_source(browser: bool) -> int | None:
    with suppress(OSError, ValueError):
        if sys.stdin and (not browser or sys.stdin.isatty()):
            return sys.stdin.fileno()
    return None


def _login(label: str, *, browser: bool) -> None:
    import webbrowser

    from lazarus.providers.chatgpt.sign_in import login

    def show(url: str) -> None:
        if browser:
            _say(f"Sign in to ChatGPT in your browser. If it does not open, go to:\n\n{url}\n")
            # Some ways of opening a browser return only when it is closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        else:
            _say(
                f"Open this address in a browser and sign in to ChatGPT:\n\n{url}\n\n"
                "On another machine, the browser will end at a page on 127.0.0.1 that does not load.\n"
                "Copy that page's address, paste it here and press Enter."
            )

    account = login(label, show, _report, _paste_source(browser))
    if not account.tokens or PLAN_SCOPE not in account.tokens.scopes:
        raise LazarusError(
            f"Signed in as {_who(account)}, but without permission to use your ChatGPT plan. "
            f"Run {login_command(label)} again and allow it."
        )
    flag = "" if label == "default" else f" --account {label}"
    _say(f"Signed in as {_who(account)}. To use your plan: lazarus --provider chatgpt{flag}")


def _status(label: str) -> int:
    stored = credentials.read()
    account = stored.accounts.get(label)
    status = 0
    try:
        who = _who(credentials.usable(stored, label)[0])
        _say(f"{label}: signed in as {who}, with use of the ChatGPT plan.")
    except UsageError as error:
        _say(f"{label}{f' ({_who(account)})' if account and account.subject else ''}: {error}")
        status = 1
    if others := [name for name in stored.accounts if name != label]:
        _say(f"Other labels: {', '.join(others)}")
    return status


def _models(settings: Settings) -> None:
    listed = providers.list_models(settings, _report)
    if not listed:
        _warn("The provider lists no models for this account.")
    width = max((len(_one_line(model.id)) for model in listed), default=0)
    for model in listed:
        _say(f"{_one_line(model.id):{width}}  {_one_line(model.name)}".rstrip())


def _logout(label: str) -> None:
    from lazarus.providers.chatgpt.sign_in import logout

    account = credentials.read().accounts.get(label)
    if account is None or account.tokens is None:
        _say(f"{label}: not signed in.")
        return
    trouble = logout(label, _report)
    _say(f"{label}: signed out.")
    if trouble:
        _warn(
            f"The tokens are gone from this machine, but their revocation was not confirmed ({trouble}). "
            "To be sure, disconnect Lazarus in ChatGPT's settings."
        )
