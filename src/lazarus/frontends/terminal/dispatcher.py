"""Decides when each typed line runs. Work goes straight to the agent; most /commands wait for the turn."""

import importlib
from collections.abc import Callable
from functools import partial

from lazarus import commands
from lazarus.data.errors import LazarusError
from lazarus.frontends.terminal import slash, typed
from lazarus.frontends.terminal.conversation import Conversation, Question


class Dispatcher:
    """`serve` has a thread of its own, as a /command may take long or ask a question."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.ended = False
        self._following = False
        self._running = False

    @property
    def busy(self) -> bool:
        conversation = self.conversation
        return self._running or conversation.offers_undo or bool(conversation.held) or conversation.working

    def submit(self, line: str) -> None:
        conversation, timing = self.conversation, slash.timing(line)
        if line.strip() == "/vars" and conversation.in_long_turn:
            timing = "at once"
        elif typed.split_slash(line)[0] == "/diff" and not conversation.working:
            timing = "when idle"  # With no turn to wait for, it keeps its place among the typed lines.
        with conversation.lock:
            # A line must not overtake an earlier /command: after /new, it is meant for the new session.
            behind_command = (
                self._running or conversation.offers_undo or conversation.held or not self._following
            )
            if timing == "when idle" or (timing == "in order" and behind_command):
                conversation.held.append(line)
                conversation.lock.notify()
                return
        self._run(line)

    def reply(self, question: Question, line: str) -> None:
        """The question stays open after a command."""
        if question.literal or typed.is_message(line):
            self.conversation.answer(question, line)
        elif slash.timing(line) == "at once":
            self._run(line)
        else:
            advice = "Answer first, or press Ctrl-C. That command cannot run during a question."
            self.conversation.say(advice, "yellow")

    def serve(self, first: commands.Task | None = None, *, resumed: bool) -> None:
        """Run the lines that had to wait, until the user leaves. Then close the agent."""
        conversation = self.conversation
        try:
            conversation.follow(resumed=resumed)
            if first:
                conversation.start(first)
            self._following = True
            if not conversation.held:  # Load this while the user types, so the first reply need not wait.
                importlib.import_module("lazarus.frontends.terminal.markdown").Highlighter("python")
            while step := self._next_step():
                step()
        except BaseException as error:
            conversation.crash = error
        try:
            conversation.doing("Closing")
            conversation.close_agent()
        finally:
            self.ended = True
            conversation.changed()

    def _next_step(self) -> Callable[[], None] | None:
        conversation, held = self.conversation, self.conversation.held
        with conversation.lock:
            self._running = False
            conversation.changed()
            while conversation.exit_status is None:
                if conversation.offers_undo:
                    self._running, conversation.offers_undo = True, False
                    return partial(self._run, "/undo", is_typed=False)
                if held and (slash.timing(held[0]) == "in order" or not conversation.working):
                    self._running, conversation.interrupted = True, False
                    conversation.doing("Working")
                    return partial(self._run, held.popleft())
                conversation.lock.wait(0.1 if held else None)  # Another client's /vars ends with no event.
            self._running = True
            return None

    def _run(self, line: str, *, is_typed: bool = True) -> None:
        conversation = self.conversation
        if is_typed and not slash.is_shown_by_events(line):
            conversation.view.message(line)
        try:
            slash.run(conversation, line)
        except LazarusError as error:
            conversation.say(str(error), "red")
            conversation.hint(error.kind)
            _, argument = typed.split_slash(line)
            if argument.strip():  # A bare command is not worth editing.
                conversation.returned.append(line)
            conversation.return_held()
        conversation.changed()
