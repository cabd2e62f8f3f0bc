"""The terminal's side of a session: it shows the agent's events, sends it commands, and asks the user."""

import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from lazarus import __version__, commands, events
from lazarus.agent.agent import Status
from lazarus.agent.undo import UndoPlan
from lazarus.data.diff import Diff
from lazarus.data.errors import ErrorKind, LazarusError
from lazarus.data.settings import LOCAL
from lazarus.data.text import count, one_line
from lazarus.frontends.asking import is_yes, read_answer
from lazarus.frontends.terminal import picker, rows, status_rows, typed
from lazarus.frontends.terminal.rows import styled
from lazarus.frontends.terminal.view import View
from lazarus.machine.interface import Browser

_LIKE_A_YES = re.compile(r"\s*(y|yes|yeah|yep|ok|okay|sure|always)\b", re.IGNORECASE)
_HINTS: dict[ErrorKind | None, str] = {
    "auth": "In a session, /login takes another key or signs in.",
    "quota": "In a session, /model PROVIDER does that.",
    "no_model": "In a session, /model MODEL does that.",
    "unavailable": "/model PROVIDER goes on with another provider.",
}


class Subscription(Protocol):
    def __iter__(self) -> Iterator[events.Event]: ...
    def close(self) -> None: ...


class AgentLink(Protocol):
    """All that the terminal uses of an agent. Only plain data crosses it, so a proxy can stand in."""

    @property
    def status(self) -> Status: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def browser(self) -> Browser: ...
    def send(self, command: commands.AnyCommand) -> None: ...
    def subscribe(self) -> Subscription: ...
    def history(self) -> Iterable[events.Event]: ...
    def switch(
        self, *, provider: str = ..., model: str = ..., thinking_effort: str = ..., allow_download: bool = ...
    ) -> None: ...
    def ask(self, question: str) -> str: ...
    def variables(self) -> str: ...
    def diff(self, *, whole_session: bool = False) -> str: ...
    def cell_changes(self, call_id: str) -> Diff | None: ...
    def plan_undo(self, *, redo: bool = False) -> UndoPlan: ...
    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]: ...
    def close(self) -> None: ...


class Question(NamedTuple):
    """The agent's request to approve the call `call_id`, or without one, a question of the terminal's."""

    text: str
    hint: str
    secret: bool = False
    call_id: str = ""
    literal: bool = False
    """Whether any text is the answer, even one that looks like a command or a doubtful yes."""
    choices: Sequence[picker.Choice] | None = None
    search: str | None = None
    """For `choices`: what the search starts with, if a word that is not among them may be chosen."""


class Conversation:
    """Any thread may use it."""

    def __init__(self, agent: AgentLink, flags: dict[str, Any] | None = None) -> None:
        self.agent = agent
        self.flags = flags or {}
        self.view = View(80, verbose=agent.status.verbose, approving=lambda: self.agent.status.approve)
        self.changed: Callable[[], None] = lambda: None
        """Called whenever there is something new to draw."""
        self.run_program: Callable[[list[str]], bool] = lambda _: False
        """Gives the terminal to a program until it ends, and says whether it succeeded."""
        self.held: deque[str] = deque()
        """A /command that waits for the turn to end, and the lines that were typed after it."""
        self.returned: deque[str] = deque()
        """Lines that were not sent after all, on their way back to the input."""
        self.beside: list[str] = []
        """What is being done on other threads, such as a /btw that has no answer yet."""
        self.read_only_skill = ""
        """The skill that the running turn follows, if it is meant to change no file."""
        self.offers_undo = False
        """Whether that turn changed files after all, and the user has yet to be asked about them."""
        self.interrupted = False
        self.detached = False
        """Whether the agent goes on when the user leaves, as it does after `lazarus attach` or /detach."""
        self.exit_status: int | None = None
        self.crash: BaseException | None = None
        self.lock = threading.Condition()
        self._end_unseen = False
        self._own_question: Question | None = None
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._subscription: Subscription | None = None
        self._reader: threading.Thread | None = None

    @property
    def working(self) -> bool:
        """Whether the agent has work, or the end of its work is not on the screen yet."""
        return self.agent.status.busy or self._end_unseen

    @property
    def in_long_turn(self) -> bool:
        """Whether the running turn may last days, so that /py and /vars should not wait for its end."""
        now = self.agent.status
        return now.steerable and (self.detached or now.goal is not None)

    @property
    def question(self) -> Question | None:
        asked, shown = self.agent.status.question, self.view.call
        if asked and shown and asked.id == shown.id:  # The user must see a cell before they judge it.
            lines = count(asked.code.strip("\n").count("\n") + 1, "line")
            return Question(
                f"Run this cell ({lines})?", "y(es), a(lways), or n(o) and a reason", call_id=asked.id
            )
        return self._own_question

    @property
    def title(self) -> str:
        """For the window, so that its state can be seen from another one."""
        view = self.view
        if self.question or self.agent.status.asking or (self.working and view.waiting_until):
            state = "waiting"
        else:
            state = "working" if self.working else view.outcome.replace("_", " ")
        return " · ".join(filter(None, (state, "Lazarus", view.root.name)))

    def greet(self) -> None:
        now, view = self.agent.status, self.view
        view.begin(now.root)
        place = status_rows.short_path(now.root) if now.on == LOCAL else one_line(f"{now.on} {now.root}", 200)
        title = styled("Lazarus", "bold") + styled(f" {__version__} · {place}", "dim")
        approval = "asks before each cell" if now.approve else "runs cells unasked"
        subtitle = styled(f"{now.provider} · sandbox {now.sandbox} · {approval} · /help", "dim")
        view.block(rows.wrap(title, view.width) + rows.wrap(subtitle, view.width))

    def follow(self, *, resumed: bool = False) -> None:
        """Show the agent's events until it is closed, whoever gave it the work."""
        if resumed:
            self.view.show_recent(self.agent.history())
            if not self.detached:
                self.view.say("Resumed, with a fresh interpreter. revive() brings back its variables.")
            if self.agent.status.unfinished and not self.agent.status.busy:
                self.view.say("The last request is unfinished. /continue goes on with it.")
        self._subscription = self.agent.subscribe()
        self._reader = threading.Thread(target=self._read, args=(self._subscription,), name="events")
        self._reader.start()

    def close_agent(self) -> None:
        if not self.detached:
            self.agent.close()
        elif self._subscription:
            self._subscription.close()
        if self._reader:
            self._reader.join()

    def start(self, work: commands.Work) -> None:
        with self.lock:
            if not self.working:
                self.interrupted = False
                self.doing("Working")
            would_overtake = not all(map(commands.joins_the_turn, self.agent.status.queued))
            if isinstance(work, commands.Steer) and would_overtake:
                work = commands.Task(work.text, work.images)
            elif isinstance(work, commands.Cell) and self.in_long_turn and not would_overtake:
                work = commands.Cell(work.code, between_steps=True)
            self.agent.send(work)
            self._end_unseen = True

    def run_beside(self, line: str, work: Callable[[], None]) -> None:
        """Do slow work that holds up neither the turn nor the keyboard. `line` is shown until it ends."""

        def run() -> None:
            try:
                work()
            except LazarusError as error:
                self.say(str(error), "red")
                self.hint(error.kind)
            except BaseException as error:
                self.crash = error
                self.leave(1)
            finally:
                self.beside.remove(line)
                self.changed()

        self.beside.append(line)
        threading.Thread(target=run, name="beside", daemon=True).start()

    def interrupt(self) -> None:
        """Stop the running work. What was to follow it goes back to the input."""
        with self.lock:
            self.interrupted = True
            if not self._end_unseen:  # Otherwise they go back at the end, behind the agent's own queue.
                self.return_held()
            if not (self.detached and self.exit_status is not None):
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

    def say(self, text: str, style: str = "dim") -> None:
        self.view.say(text, style)

    def ask(self, text: str, hint: str, *, secret: bool = False) -> str | None:
        return self._wait_for_answer(Question(text, hint, secret, literal=True))

    def pick(self, text: str, choices: Sequence[picker.Choice], search: str | None = None) -> str | None:
        return self._wait_for_answer(
            Question(text, picker.HINT, literal=True, choices=choices, search=search)
        )

    def confirm(self, text: str) -> bool:
        return is_yes(self._wait_for_answer(Question(text, "y or n")) or "")

    def _wait_for_answer(self, question: Question) -> str | None:
        """Wait for the user's answer. None if they interrupt."""
        with self.lock:
            if self.interrupted:
                return None
            self._own_question, self._answers = question, queue.SimpleQueue()
        self.changed()
        answer = self._answers.get()
        self._own_question = None
        self.changed()
        return answer

    def answer(self, question: Question, text: str) -> None:
        """The question stays open after a doubtful yes, such as "ok"."""
        answer = read_answer(text, question.call_id)
        if not question.literal and not answer.allow and _LIKE_A_YES.match(text):
            self.view.message(text)
            self.view.say("For a yes, type y alone. For a no, start with n.", "yellow")
        elif question.call_id:
            self.agent.send(answer)
        elif question == self._own_question:
            self._answers.put(text)

    def hint(self, kind: ErrorKind | None) -> None:
        """Errors name flags and variables, which cannot be changed inside a session. Say what can."""
        if kind in _HINTS:
            self.view.say(_HINTS[kind])

    def _read(self, subscription: Iterable[events.Event]) -> None:
        try:
            for event in subscription:
                by_user = self.view.call and self.view.call.tool == "user"  # No checkpoint comes before that.
                if isinstance(event, events.CallFinished) and not by_user:
                    self.view.show(event, self.agent.cell_changes(event.id))
                else:
                    self.view.show(event)
                with self.lock:
                    self._track(event)
                self.changed()
            if self.detached:  # The session has ended, unless the user has left already.
                self.leave()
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
                if self.read_only_skill and event.files:
                    self.say(f"/{self.read_only_skill} was meant to change no file.", "yellow")
                    self.offers_undo = not self.agent.status.busy  # Otherwise undo would take a later turn.
                self.read_only_skill = ""
                if event.outcome != "done" or self.interrupted:
                    self.return_held()
                self._end_unseen = self.interrupted = False
                self.lock.notify()
            case _:
                pass
