"""Getting a model, for someone who has none yet. These are plain questions, asked before the prompt is up."""

import getpass
from collections.abc import Sequence
from typing import Any

from prompt_toolkit.utils import is_dumb_terminal

from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError, NoCredentialsError
from lazarus.data.masking import mask
from lazarus.data.text import plain
from lazarus.frontends.asking import confirm
from lazarus.frontends.opening import open_agent
from lazarus.frontends.terminal import login
from lazarus.frontends.terminal.picker import Choice, pick_alone
from lazarus.providers import DownloadNeededError
from lazarus.worker import programs


def open_with_help(options: dict[str, Any], problem: NoCredentialsError | DownloadNeededError) -> Agent:
    user = _User()
    if isinstance(problem, DownloadNeededError):
        return _download(options, problem)
    user.say(problem.cause or "Welcome to Lazarus. It needs a model.")
    while way := _choose(user):
        try:
            given = {name: options.get(name) for name in ("provider", "model", "account")}
            chosen = options | login.set_up(user, way, given)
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


class _User:
    interrupted = False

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


def _choose(user: _User) -> str | None:
    numbered = {str(number): way.value for number, way in enumerate(login.WAYS, 1)}
    print()
    for number, way in enumerate(login.WAYS, 1):
        print(f"  {number}  {way.label}" + (f" ({way.detail})" if way.detail else ""))
    print()
    while (answer := user.ask(f"Choose 1 to {len(numbered)}", "q leaves")) is not None:
        answer = answer.strip().lower()
        if answer == "q":
            break
        if (name := numbered.get(answer, answer)) in numbered.values():
            return name
    return None
