"""Taking what the user sends, in order, to the agent. `serve` has a thread; the prompt's calls the rest."""

import importlib
import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lazarus import __version__, events
from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError
from lazarus.frontends.asking import read_verdict
from lazarus.frontends.terminal import commands, rows, status, switching
from lazarus.frontends.terminal.rows import styled
from lazarus.frontends.terminal.view import View
from lazarus.frontends.wording import count

_RECALLED_TURNS = 3
_RECALLED_EVENTS = 12
_LIKE_A_YES = re.compile(r"\s*(y|yes|yeah|yep|ok|okay|sure|always)\b", re.IGNORECASE)


class Question(NamedTuple):
    text: str
    hint: str
    secret: bool
    answers: "queue.SimpleQueue[str | None]"


class Conversation:
    def __init__(self, agent: Agent, *, resumed: bool) -> None:
        self.agent = agent
        self.view = View(80, verbose=agent.status.verbose)
        self.changed: Callable[[], None] = lambda: None
        """Called whenever there is something new to draw."""
        self.steering: deque[str] = deque()
        """With the agent, until its next step."""
        self.queued: deque[str] = deque()
        self.returned: deque[str] = deque()
        """Not sent after all, and to go back to the input."""
        self.question: Question | None = None
        self.busy = False
        self.steerable = False
        self.interrupted = False
        self.ended = False
        self.exit_status: int | None = None
        self.crash: BaseException | None = None
        self._resumed = resumed
        self._state = threading.Condition()

    def submit(self, text: str) -> None:
        if self.busy and commands.is_immediate(text):
            self._handle(text)
            return
        with self._state:
            self.queued.append(text)
            self._steer()
            self._state.notify()

    def reply(self, question: Question, text: str) -> None:
        """The question stays open after a command, and after what may or may not be a yes."""
        if commands.is_immediate(text):
            self._handle(text)
        elif not commands.is_message(text):
            self.view.say(
                "Answer first, or press Ctrl-C. That command cannot run during a question.", "yellow"
            )
        elif not question.secret and _LIKE_A_YES.match(text) and not read_verdict(text)[0]:
            self.view.message(text)
            self.view.say("For a yes, type y alone. For a no, start with n.", "yellow")
        else:
            question.answers.put(text)

    def interrupt(self) -> None:
        """Stop the work in hand. What was to follow it goes back to the input."""
        with self._state:
            self.interrupted = True
            self._return_queued()
            self.agent.cancel()
            if self.question:
                self.question.answers.put(None)

    def leave(self, exit_status: int = 0) -> None:
        with self._state:
            self.exit_status = exit_status if self.exit_status is None else self.exit_status
            self.interrupt()
            self._state.notify()

    def serve(self) -> None:
        try:
            self._begin()
            while (text := self._next()) is not None:
                self._handle(text)
        except BaseException as error:
            self.crash = error
        finally:
            try:
                self.agent.close()
            finally:
                self.ended = True
                self.changed()

    def greet(self) -> None:
        now, view = self.agent.status, self.view
        view.approving = now.approve
        title = styled("Lazarus", "bold") + styled(f" {__version__} · {status.short_path(now.root)}", "dim")
        facts = [now.provider, *[f"sandbox {now.sandbox}"] * (now.sandbox != "off")]
        facts += [*["asks before each cell"] * now.approve, "/help for commands"]
        view.block(rows.wrap(title, view.width) + rows.wrap(styled(" · ".join(facts), "dim"), view.width))
        for notice in self.agent.notices():
            view.show(notice)

    def doing(self, activity: str) -> None:
        self.view.doing(activity)
        self.changed()

    def ask(self, text: str, hint: str, *, secret: bool = False) -> str | None:
        """Wait for an answer. None if the user interrupts."""
        with self._state:
            if self.interrupted:
                return None
            question = self.question = Question(text, hint, secret, queue.SimpleQueue())
        self.changed()
        answer = question.answers.get()
        self.question = None
        self.changed()
        return answer

    def confirm(self, text: str) -> bool:
        return (self.ask(text, "y or n") or "").strip().lower() in ("y", "yes")

    def follow(self, stream: Iterator[events.Event]) -> None:
        for event in stream:
            with self._state:
                if self.interrupted:  # An interrupt may come before there is a turn to cancel.
                    self.agent.cancel()
                match event:
                    case events.TurnStarted():
                        self.steerable = True
                        self._steer()
                    case events.Steered() if self.steering:
                        self.steering.popleft()
                    case events.TurnFinished() if event.outcome != "done":
                        self._return_queued()
                        self.returned.extendleft(reversed(self.steering))
                        self.steering.clear()
                    case _:
                        pass
            self.view.show(event)
            if isinstance(event, events.TurnFinished) and event.outcome == "failed":
                self._hint(event.error)
            self.changed()
            if isinstance(event, events.ApprovalRequested):
                self._judge(event.code)

    def _begin(self) -> None:
        if self._resumed:
            self._recall()
            self.changed()
        if not self.queued:  # While the user types, so that the first reply need not wait for it.
            importlib.import_module("lazarus.frontends.terminal.markdown").Highlighter("python")

    def _next(self) -> str | None:
        with self._state:
            self.steerable = False
            while not self.queued and self.exit_status is None:
                self.busy = False
                self.changed()
                self._state.wait()
            self.busy, leaving = True, self.exit_status is not None
            self.interrupted = leaving
            self.doing("Closing" if leaving else "Working")
            return None if leaving else self.queued.popleft()

    def _handle(self, text: str) -> None:
        self.view.message(text)
        try:
            commands.handle(self, text)
        except LazarusError as error:
            self.view.say(str(error), "red")
            self._hint(str(error))
            if commands.is_worth_returning(text):
                self.returned.append(text)
            with self._state:
                self._return_queued()
        self.changed()

    def _hint(self, error: str) -> None:
        if hint := switching.hint(error, self.agent.status.provider):
            self.view.say(hint, "dim")

    def _steer(self) -> None:
        """Hand queued messages to a running turn. One that it refuses stays queued, and starts the next."""
        while self.queued and not self.interrupted and commands.is_message(self.queued[0]):
            try:
                if not self.agent.steer(self.queued[0]):
                    return
            except LazarusError:  # It is refused again when its turn comes, and then the user is told why.
                return
            self.steering.append(self.queued.popleft())

    def _return_queued(self) -> None:
        self.returned.extend(self.queued)
        self.queued.clear()

    def _judge(self, code: str) -> None:
        lines = count(code.strip("\n").count("\n") + 1, "line")
        answer = self.ask(f"Run this cell ({lines})?", "y(es), a(lways), or n(o) and a reason")
        if answer is None:
            return
        allow, reason, always = read_verdict(answer)
        self.view.approving = not always
        self.agent.answer(allow, reason, always=always)
        self.doing("Running")

    def _recall(self) -> None:
        """Show how a resumed session ended."""
        turns: deque[tuple[str, deque[events.Event]]] = deque(
            [("", deque(maxlen=_RECALLED_EVENTS))], _RECALLED_TURNS
        )
        seen = 0
        for event in self.agent.history():
            seen += 1
            if isinstance(event, events.TurnStarted):
                turns.append((event.task, deque(maxlen=_RECALLED_EVENTS)))
            else:
                turns[-1][1].append(event)
        if seen > sum(len(steps) + bool(task) for task, steps in turns):
            self.view.say("… only the latest steps are shown", "dim italic")
        for task, steps in turns:
            if task:
                self.view.message(task)
            while steps and isinstance(steps[0], events.CallFinished):
                steps.popleft()
            for event in steps:
                if isinstance(event, events.CallStarted) and event.tool == "user":
                    self.view.message(event.code if event.code.startswith("!") else f"/py {event.code}")
                self.view.show(event)
        self.view.say("Resumed, with a fresh interpreter. revive() brings back its variables.", "dim")
