"""`ask()`: a cell puts a question to the user. A run must never hang on it, so every wait is bounded."""

import time

from msgspec import Struct

from lazarus.agent.context import Context
from lazarus.agent.inbox import TICK, OpenQuestion
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError
from lazarus.data.text import clip
from lazarus.journal import records
from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.providers.base import Cancelled

_USUAL_WAIT = 1800.0
_LONGEST_QUESTION = 4000
_DECIDE = "Decide for yourself, and say in your final answer what you assumed."


class _Arguments(Struct):
    question: str


def ask_user(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    inbox, text = context.inbox, clip(request.parse(_Arguments).question.strip(), _LONGEST_QUESTION)
    if not text:
        raise LazarusError("ask() needs a question")
    if inbox.open_question:
        raise LazarusError("another question is still open")
    seconds = context.settings.ask_timeout
    if seconds is None:
        seconds = _USUAL_WAIT if inbox.can_ask else 0
    # Half of the time that is left is kept for the work.
    seconds = min(seconds, (context.turn.deadline - clock.monotonic()) / 2)
    if seconds <= 0 or inbox.user_is_away or not inbox.steerable:
        return CellResponse(f"[Nobody is there to ask. {_DECIDE}]")
    give_up_at = clock.monotonic() + seconds
    with inbox.asking(OpenQuestion(text)) as question:
        context.session.record(records.Asked(text, round(seconds, 3)))
        while inbox.open_question and clock.monotonic() < give_up_at:
            if cancelled():
                raise InterruptError
            time.sleep(TICK)
    if question.answer is not None:
        return CellResponse(value=question.answer)
    inbox.user_is_away = not question.declined
    return CellResponse(f"[The user gave no answer. {_DECIDE}]")
