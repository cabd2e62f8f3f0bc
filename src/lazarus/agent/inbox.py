"""What reaches a running turn from outside: follow-ups, answers and a cancel."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator

import msgspec

from lazarus import commands
from lazarus.data.errors import LazarusError
from lazarus.data.masking import masked_json
from lazarus.data.messages import UserMessage
from lazarus.data.text import one_line
from lazarus.events import Answered, ApprovalRequested, Unsent
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session

TICK = 0.05
"""Seconds between looks at the inbox while waiting for something else."""


class OpenQuestion(msgspec.Struct):
    """What a cell has asked the user, and what came of it."""

    text: str
    answer: str | None = None
    declined: bool = False


class Inbox:
    """The queue itself is in the journal, so that a command that was accepted outlasts a crash."""

    def __init__(self, session: Session, *, approve: bool) -> None:
        self.lock = threading.RLock()
        self.cancelled = False
        self.steerable = False
        """Whether a turn is running and will still read follow-ups."""
        self.approve = approve
        """Whether each cell needs the user's approval. An answer of "always" turns this off."""
        self.question: ApprovalRequested | None = None
        self.can_ask = False
        """Whether the front end shows a cell's question to someone."""
        self.open_question: OpenQuestion | None = None
        self.user_is_away = False
        """Whether a cell's question went unanswered, and no message has come since."""
        self._answer_keys: set[str] = set()
        """The ids of the follow-ups that answered a cell."""
        self._answers: queue.SimpleQueue[commands.Answer] = queue.SimpleQueue()
        self._session = session
        self._abandoned = set(session.state.ledger.queue)
        """The ids of commands that must not start, such as those that waited when a process died."""
        self._cells: dict[str, commands.Cell] = {}
        """The user's cells as they were typed. The journal's copies have their secrets masked."""

    @property
    def queue(self) -> dict[str, commands.Work]:
        waiting = self._session.state.ledger.queue
        return {
            key: self._cells.get(key, each) for key, each in waiting.items() if key not in self._abandoned
        }

    @property
    def has_follow_ups(self) -> bool:
        return self.steerable and any(isinstance(command, commands.Steer) for command in self.queue.values())

    @property
    def has_urgent_follow_ups(self) -> bool:
        """An answer is no reason to stop waiting for a cell, because the cell has it too."""
        return self.has_follow_ups and any(
            isinstance(command, commands.Steer) and key not in self._answer_keys
            for key, command in self.queue.items()
        )

    @property
    def cells_between_steps(self) -> dict[str, commands.Cell]:
        cells = {key: cell for key, cell in self.queue.items() if isinstance(cell, commands.Cell)}
        return {key: cell for key, cell in cells.items() if cell.between_steps and self.steerable}

    @property
    def has_abandoned(self) -> bool:
        return any(key in self._abandoned for key in self._session.state.ledger.queue)

    def put(self, command: commands.Work) -> None:
        key = new_id()
        if isinstance(command, commands.Cell):
            self._cells[key] = command
        self.user_is_away = False
        if isinstance(command, commands.Steer) and (question := self.open_question):
            self._answer_keys.add(key)
            text = f'Answer to "{one_line(question.text, 200)}": {command.text}'
            self._session.record(records.Queued(key, commands.Steer(text, command.images)))
            question.answer, self.open_question = command.text, None
        else:
            self._session.record(records.Queued(key, command))

    def remove(self, key: str) -> None:
        if key in self.queue:
            self._session.record(records.Dequeued((key,)))
        self._cells.pop(key, None)

    def deliver_follow_ups(self) -> None:
        """Move the follow-ups that are waiting into the conversation."""
        for key, command in self.queue.items():
            if isinstance(command, commands.Steer):
                self._session.record(records.Steer(UserMessage(command.text, command.images), key))

    def deliver_abandoned(self) -> None:
        """Messages that an earlier process accepted join the conversation. A cell is never run so late."""
        for key, command in self._session.state.ledger.queue.items():
            if key in self._abandoned and isinstance(command, commands.Task | commands.Steer):
                self._session.record(records.Steer(UserMessage(command.text, command.images), key))
            elif key in self._abandoned:
                self._give_back({key: command})

    def drop_queue(self) -> None:
        if waiting := self.queue:
            self._abandoned.update(waiting)
            self._give_back(waiting)

    def _give_back(self, dropped: dict[str, commands.Work]) -> None:
        with contextlib.suppress(LazarusError):
            self._session.record(records.Dequeued(tuple(dropped)))
        self._session.events.publish(Unsent(tuple(dropped.values())))

    def close_to_follow_ups(self) -> bool:
        """Refuse further follow-ups, unless one is waiting. It is one step, so that none can slip between."""
        with self.lock:
            self.steerable = self.has_follow_ups
            return not self.steerable

    def take_follow_ups(self, taken: bool) -> None:
        with self.lock:
            self.steerable = taken

    def cancel(self) -> None:
        """This takes no lock, so it is safe in a signal handler."""
        self.cancelled = True

    def forget_cancel(self) -> None:
        self.cancelled = False

    def ask(self, question: ApprovalRequested, raise_if_stopped: Callable[[], None]) -> commands.Answer:
        """Put a question to the user, and wait for the answer."""
        self._answers = queue.SimpleQueue()
        self.question = msgspec.json.decode(masked_json(question), type=ApprovalRequested)
        self._session.events.publish(question)
        try:
            answer = None
            while answer is None:
                with contextlib.suppress(queue.Empty):
                    answer = self._answers.get(timeout=TICK)
                raise_if_stopped()
            return answer
        finally:
            self.question = None

    @contextlib.contextmanager
    def asking(self, question: OpenQuestion) -> Generator[OpenQuestion]:
        """Meanwhile the next follow-up answers `question`, and an `Answer` that says no declines it."""
        self.open_question = question
        try:
            yield question
        finally:
            with self.lock:
                self.open_question = None

    def answer(self, answer: commands.Answer) -> None:
        """The first answer to the open question counts. Any other is ignored."""
        with self.lock:
            if self.open_question and not (self.question or answer.allow or answer.id):
                self.open_question.declined, self.open_question = True, None
            question = self.question
            if question and answer.id in ("", question.id):
                self.question = None
                self.approve = not (answer.allow and answer.always)
                self._session.events.publish(Answered(question.id, answer.allow))
                self._answers.put(answer)
