"""The requests that cells make of the agent. Each waits here until it is answered or withdrawn."""

import threading
from typing import NamedTuple

from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.machine.interpreter.jobs import Job

_TICK = 0.05
_WITHDRAWN = CellResponse("the cell has ended", failed=True)


class _Waiting(NamedTuple):
    cell: Job | None
    """The cell that the request belongs to, if it must end with it."""
    answered: threading.Event
    responses: list[CellResponse]

    @property
    def is_wanted(self) -> bool:
        return self.cell is None or not (self.cell.is_stopping or self.cell.finished.is_set())


class Requests:
    def __init__(self, wake_poll: threading.Event) -> None:
        self.new: list[CellRequest] = []
        """Those that no poll has given out yet."""
        self._waiting: dict[int, _Waiting] = {}
        self._wake_poll = wake_poll

    @property
    def open(self) -> tuple[int, ...]:
        return tuple(number for number, waiting in list(self._waiting.items()) if waiting.is_wanted)

    def take_new(self) -> list[CellRequest]:
        return [self.new.pop(0) for _ in range(len(self.new))]

    def ask(self, request: CellRequest, cell: Job | None) -> CellResponse:
        waiting = self._waiting[request.id] = _Waiting(cell, threading.Event(), [])
        self.new.append(request)
        self._wake_poll.set()
        while not (waiting.answered.wait(_TICK) or (cell and cell.finished.is_set())):
            pass
        self._waiting.pop(request.id, None)
        return waiting.responses[0] if waiting.responses else _WITHDRAWN

    def respond(self, request: int, response: CellResponse) -> None:
        """A cell that is being stopped gets no answer, or it could go on before its interrupt arrives."""
        if (waiting := self._waiting.get(request)) and waiting.is_wanted:
            waiting.responses.append(response)
            waiting.answered.set()

    def withdraw(self, ticket: int) -> None:
        if waiting := self._waiting.pop(ticket, None):
            waiting.answered.set()
            self._wake_poll.set()

    def withdraw_all(self) -> None:
        for ticket in list(self._waiting):
            self.withdraw(ticket)
