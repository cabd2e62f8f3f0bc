"""The interactive front end.

The main thread belongs to the `Prompt`, which reads keys and draws. A second thread runs the `Conversation`,
which drives the agent and hands its events to the `View`.
"""

import contextlib
import os
import signal
import sys
import threading
from typing import Any

from lazarus.frontends.opening import resume_command
from lazarus.frontends.terminal import first_run

_ENDING = (signal.SIGTERM, signal.SIGHUP)


def run(**options: Any) -> int:
    endings = [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]
    for number in endings:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with first_run.open_with_help(options) as agent:
        # Only now, so that the interpreter boots meanwhile.
        from lazarus.frontends.terminal.conversation import Conversation
        from lazarus.frontends.terminal.prompt import Prompt

        conversation = Conversation(agent, resumed=options["latest"] or options["resume"] is not None)
        prompt = Prompt(conversation)
        for number in endings:  # On a thread, as the handler may have interrupted the holder of a lock.
            signal.signal(
                number, lambda n, _: threading.Thread(target=conversation.leave, args=(128 + n,)).start()
            )
        thread = threading.Thread(target=conversation.serve, name="conversation")
        try:
            prompt.run(once_drawn=thread.start)
        finally:
            conversation.leave(128 + signal.SIGHUP)  # It has left already, unless the terminal is gone.
            if thread.ident:
                thread.join()
            prompt.composer.save_unsent()
    if conversation.crash:
        raise conversation.crash
    if command := resume_command(conversation.agent.status):
        with contextlib.suppress(OSError):
            os.write(1, os.fsencode(f"\nTo go on: {command}\n"))
    return conversation.exit_status or 0
