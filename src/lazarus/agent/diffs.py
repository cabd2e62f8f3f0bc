"""What each cell changed, and what the whole session did, from the checkpoints of the project's files.

The loop never waits for this. It runs on the thread of a front end that asks.
"""

import threading
import time

from lazarus.agent import undo
from lazarus.agent.context import Context
from lazarus.data.diff import Diff
from lazarus.data.errors import LazarusError
from lazarus.data.masking import mask

_SLOW = 1.0
_SLOW_IN_A_ROW = 2
"""After so many checkpoints that each took `_SLOW` seconds, the tree counts as too large."""


class Diffs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._turn: object = None
        self._before = ""
        self._latest = ("", Diff())
        """The latest call that was asked about, and its diff, as several front ends may ask."""
        self._slow_in_a_row = 0

    def after_call(self, call_id: str) -> Diff | None:
        """See `Agent.cell_diff`."""
        with self._lock:
            state, began = self._context.state, time.monotonic()
            if self._latest[0] == call_id:
                return self._latest[1]
            if not state.checkpoint or self._slow_in_a_row >= _SLOW_IN_A_ROW:
                return Diff()
            if self._turn is not state.request:
                self._turn, self._before = state.request, state.checkpoint
            if self._is_overtaken(call_id):
                return None
            try:
                now = self._context.machine.checkpoints.take(self._before, lasting=False)
                self._slow_in_a_row = self._slow_in_a_row + 1 if time.monotonic() - began > _SLOW else 0
                if self._is_overtaken(call_id):
                    return None
                before, self._before = self._before, now
                self._latest = (call_id, self._between(before, now))
            except LazarusError:
                return Diff()
            return self._latest[1]

    def of_session(self) -> str:
        """From before the session's first cell to the files as they are now."""
        store = self._context.machine.checkpoints
        turns = list(self._context.state.ledger.files.turns.values())
        if first := next((turn.before for turn in turns if turn.before), ""):
            return self._between(first, store.take(first, lasting=False)).text
        # This is empty, or says why there is no checkpoint.
        return mask(undo.diff(self._context.session, store))

    def _is_overtaken(self, call_id: str) -> bool:
        """Whether a later call may have written files. One that waits for approval has not."""
        return self._context.state.ledger.last_call != call_id and self._context.inbox.question is None

    def _between(self, before: str, after: str) -> Diff:
        return Diff() if before == after else self._context.machine.checkpoints.diff(before, after).masked()
