"""The terminal's side of a session: it shows the agent's events, sends it commands, and asks the user."""

import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from lazarus import __version__, commands, events
from lazarus.agent.agent import Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.errors import ErrorKind
from lazarus.frontends.asking import is_yes, read_answer
from lazarus.frontends.terminal import first_run, rows, status, typed
from lazarus.frontends.terminal.rows import styled
from lazarus.frontends.terminal.view import View
from lazarus.frontends.wording import count

_LIKE_A_YES = re.compile(r"\s*(y|yes|yeah|yep|ok|okay|sure|always)\b", re.IGNORECASE)
_HINTS: dict[ErrorKind | None, str] = {
    "quota": "In a session, /model PROVIDER does that.",
    "no_model": "In a session, /model MODEL does that.",
    "unavailable": "/model PROVIDER goes on with another provider.",
}


class AgentLink(Protocol):
    """All that the terminal uses of an agent. Only plain data crosses it, so a proxy can stand in."""

    @property
    def status(self) -> Status: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    def send(self, command: commands.AnyCommand) -> None: ...
    def subscribe(self) -> Iterable[events.Event]: ...
    def history(self) -> Iterable[events.Event]: ...
    def switch(
        self, *, provider: str = ..., model: str = ..., thinking_effort: str = ..., allow_download: bool = ...
    ) -> None: ...
    def variables(self) -> str: ...
    def diff(self) -> str: ...
    def plan_undo(self, *, redo: bool = False) -> UndoPlan: ...
    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]: ...
    def close(self) -> None: ...


class Question(NamedTuple):
    """The agent's request to approve the call `call_id`, or without one, a question of the terminal's."""

    text: str
    hint: str
    secret: bool = False
    call_id: str = ""


class Conversation:
    """Any thread may use it."""

    def __init__(self, agent: AgentLink) -> None:
        self.agent = agent
        self.view = View(80, verbose=agent.status.verbose, approving=lambda: self.agent.status.approve)
        self.changed: Callable[[], None] = lambda: None
        """Called whenever there is something new to draw."""
        self.held: deque[str] = deque()
        """A /command that waits for the turn to end, and the lines that were typed after it."""
        self.returned: deque[str] = deque()
        """Lines that were not sent after all, on their way back to the input."""
        self.interrupted = False
        self.exit_status: int | None = None
        self.crash: BaseException | None = None
        self.lock = threading.Condition()
        self._end_unseen = False
        self._own_question: Question | None = None
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._reader: threading.Thread | None = None

    @property
    def working(self) -> bool:
        """Whether the agent has work, or the end of its work is not on the screen yet."""
        return self.agent.status.busy or self._end_unseen

    @property
    def question(self) -> Question | None:
        asked, shown = self.agent.status.question, self.view.call
        if asked and shown and asked.id == shown.id:  # The user must see a cell before they judge it.
            lines = count(asked.code.strip("\n").count("\n") + 1, "line")
            return Question(
                f"Run this cell ({lines})?", "y(es), a(lways), or n(o) and a reason", call_id=asked.id
            )
        return self._own_question

    def greet(self) -> None:
        now, view = self.agent.status, self.view
        view.root = now.root
        title = styled("Lazarus", "bold") + styled(f" {__version__} · {status.short_path(now.root)}", "dim")
        facts = [now.provider]
        if now.sandbox != "off":
            facts.append(f"sandbox {now.sandbox}")
        if now.approve:
            facts.append("asks before each cell")
        subtitle = styled(" · ".join([*facts, "/help for commands"]), "dim")
        view.block(rows.wrap(title, view.width) + rows.wrap(subtitle, view.width))

    def follow(self) -> None:
        """Show the agent's events until it is closed, whoever gave it the work."""
        self._reader = threading.Thread(target=self._read, args=(self.agent.subscribe(),), name="events")
        self._reader.start()

    def close_agent(self) -> None:
        self.agent.close()
        if self._reader:
            self._reader.join()

    def start(self, work: commands.Work) -> None:
        with self.lock:
            if not self.working:
                self.interrupted = False
                self.doing("Working")
            only_steers_wait = all(isinstance(other, commands.Steer) for other in self.agent.status.queued)
            if isinstance(work, commands.Steer) and not only_steers_wait:
                work = commands.Task(work.text)  # A Steer would overtake what was typed before it.
            self.agent.send(work)
            self._end_unseen = True

    def interrupt(self) -> None:
        """Stop the running work. What was to follow it goes back to the input."""
        with self.lock:
            self.interrupted = True
            if not self._end_unseen:  # Otherwise they go back at the end, behind the agent's own queue.
                self.return_held()
            self.agent.send(commands.Cancel())
            self._answers.put(None)

    def leave(self, exit_status: int = 0) -> None:
        with self.lock:
            if self.exit_status is None:
                self.exit_status = exit_status
                self.interrupt()
                self.lock.notify()

    def return_held(self) -> None:
        with self.lock:
            self.returned.extend(self.held)
            self.held.clear()

    def doing(self, activity: str) -> None:
        self.view.doing(activity)
        self.changed()

    def ask(self, text: str, hint: str, *, secret: bool = False) -> str | None:
        """Wait for the user's answer. None if they interrupt."""
        with self.lock:
            if self.interrupted:
                return None
            self._own_question, self._answers = Question(text, hint, secret), queue.SimpleQueue()
        self.changed()
        answer = self._answers.get()
        self._own_question = None
        self.changed()
        return answer

    def confirm(self, text: str) -> bool:
        return is_yes(self.ask(text, "y or n") or "")

    def answer(self, question: Question, text: str) -> None:
        """The question stays open after a doubtful yes, such as "ok"."""
        answer = read_answer(text, question.call_id)
        if not question.secret and not answer.allow and _LIKE_A_YES.match(text):
            self.view.message(text)
            self.view.say("For a yes, type y alone. For a no, start with n.", "yellow")
        elif question.call_id:
            self.agent.send(answer)
        elif question == self._own_question:
            self._answers.put(text)

    def hint(self, kind: ErrorKind | None) -> None:
        """Errors name flags and variables, which cannot be changed inside a session. Say what can."""
        provider = self.agent.status.provider
        if kind == "auth" and provider in first_run.typed_keys:
            self.view.say(f"That is the key you typed. /model {provider} asks for it again.", "dim")
        elif kind in _HINTS:
            self.view.say(_HINTS[kind], "dim")

    def _read(self, subscription: Iterable[events.Event]) -> None:
        try:
            for event in subscription:
                self.view.show(event)
                with self.lock:
                    self._track(event)
                self.changed()
        except BaseException as error:
            self.crash = error
            self.leave(1)

    def _track(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted() | events.RequestStarted() | events.CallStarted():
                self._end_unseen = True
            case events.Unsent():
                self.returned.extend(map(typed.from_work, event.commands))
                self.return_held()
                self._end_unseen = False
            case events.TurnFinished():
                self.hint(event.error_kind)
                if event.outcome != "done" or self.interrupted:
                    self.return_held()
                self._end_unseen = self.interrupted = False
                self.lock.notify()
            case _:
                pass
