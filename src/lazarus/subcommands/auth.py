"""`lazarus auth`: signing in to a ChatGPT plan, and out again."""

import argparse
import os
import sys
import threading
from contextlib import closing, suppress
from typing import Literal

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.masking import mask
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.events import Event, Notice, Retrying
from lazarus.providers.chatgpt import credentials
from lazarus.providers.chatgpt.credentials import PLAN_SCOPE, Account, login_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("login", "status", "models", "logout"))
    parser.add_argument("--account", metavar="LABEL", default="default", help="keeps several accounts apart")
    parser.add_argument(
        "--no-browser", action="store_true", help="print the URL and take the pasted redirect"
    )


def run(
    action: Literal["login", "status", "models", "logout"], account: str, *, no_browser: bool = False
) -> int:
    """Do `action` for the account with that label, and return the exit status."""
    credentials.check_label(account)
    match action:
        case "login":
            _login(account, browser=not no_browser and _has_browser())
        case "status":
            return _status(account)
        case "models":
            _models(account)
        case "logout":
            _logout(account)
    return 0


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

    from lazarus.providers.chatgpt.login import login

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


def _models(label: str) -> None:
    from lazarus.providers.chatgpt.provider import PlanProvider

    with closing(PlanProvider(Settings(account=label))) as provider:
        listed = [model for model in provider.models(_report, lambda: False) if model.listed]
    if not listed:
        _warn("ChatGPT lists no models for this account.")
    width = max((len(_one_line(model.slug)) for model in listed), default=0)
    for model in listed:
        _say(f"{_one_line(model.slug):{width}}  {_one_line(model.display_name)}".rstrip())


def _logout(label: str) -> None:
    from lazarus.providers.chatgpt.login import logout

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
