"""The interactive front end.

It has three threads. On the main one the `PromptArea` reads keys and draws. On the second the `Conversation`
hands the agent's events to the `View`. On the third the `Dispatcher` runs the /commands that had to wait.
What runs beside a turn, such as /btw, gets a short-lived thread of its own.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazarus import commands
from lazarus.agent.agent import Agent
from lazarus.data.errors import DownloadNeededError, NoCredentialsError
from lazarus.data.text import plain
from lazarus.frontends import attachments
from lazarus.frontends.opening import merge_advice, open_agent, resume_command
from lazarus.server.host import HostedAgent

if TYPE_CHECKING:
    from lazarus.frontends.terminal.conversation import AgentLink, Conversation

_ENDING = (signal.SIGTERM, signal.SIGHUP)


def run(*, prompt: str | None = None, files: Sequence[str] = (), **options: Any) -> int:
    first = attachments.task(prompt, [*files, *attachments.images_in(prompt)]) if prompt else None
    if options["resume"] == "":
        from lazarus.frontends.terminal.session_commands import choose_at_start

        options["resume"] = choose_at_start()
        if options["resume"] is None:
            return 130
    for number in _endings():
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with _open(options) as agent:
        resumed = options["latest"] or options["resume"] is not None
        conversation = converse(agent, options, first, resumed=resumed)
        if conversation.detached:
            from lazarus.frontends.detached import go_on_alone

            assert isinstance(conversation.agent, HostedAgent)
            go_on_alone(conversation.agent)
            return 0
    if command := resume_command(conversation.agent.status, conversation.agent.settings):
        with contextlib.suppress(OSError):
            farewell = f"To go on: {command}\n{plain(merge_advice(conversation.agent.status))}".rstrip()
            os.write(1, os.fsencode(f"\n{farewell}\n"))
    return conversation.exit_status or 0


def converse(
    agent: "AgentLink",
    flags: dict[str, Any],
    first: commands.Task | None = None,
    *,
    resumed: bool,
    detached: bool = False,
) -> "Conversation":
    """Give the user the terminal, until they leave."""
    # These are imported only now, so that the interpreter boots meanwhile.
    from lazarus.frontends.terminal.conversation import Conversation
    from lazarus.frontends.terminal.dispatcher import Dispatcher
    from lazarus.frontends.terminal.prompt_area import PromptArea

    conversation = Conversation(agent, flags)
    conversation.detached = detached
    dispatcher = Dispatcher(conversation)
    screen = PromptArea(dispatcher)

    def on_signal(number: int, _: object) -> None:
        # The handler may have interrupted the holder of a lock, so it leaves from another thread.
        threading.Thread(target=conversation.leave, args=(128 + number,)).start()

    for number in _endings():
        signal.signal(number, on_signal)
    thread = threading.Thread(target=lambda: dispatcher.serve(first, resumed=resumed), name="dispatcher")
    try:
        screen.run(once_drawn=thread.start)
    finally:
        conversation.leave(128 + signal.SIGHUP)  # It has left already, unless the terminal is gone.
        if thread.ident:
            thread.join()
        screen.composer.save_unsent()
    if conversation.crash:
        raise conversation.crash
    return conversation


def _endings() -> list[signal.Signals]:
    return [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]


def _open(options: dict[str, Any]) -> Agent:
    try:
        return open_agent(**options)
    except (NoCredentialsError, DownloadNeededError) as problem:
        from lazarus.frontends.terminal.login import open_with_help

        return open_with_help(options, problem)
