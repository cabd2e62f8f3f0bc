"""How many steps, how much money and how much time one task may take, and telling the model what is left."""

import math

from lazarus.agent import results
from lazarus.data import clock
from lazarus.data.errors import StopError
from lazarus.data.goal import Goal
from lazarus.data.text import count
from lazarus.journal.session import Session

_TENTHS = 10


class Budget:
    """Make one after the turn's record, which says whether earlier turns' spending counts too."""

    def __init__(self, limits: Goal, session: Session) -> None:
        self._limits = limits
        self._session = session
        self.deadline = clock.monotonic() + (limits.max_time or math.inf) - session.state.ledger.spent.seconds
        self._last_told: int | None = None

    def raise_if_spent(self) -> None:
        """Call this before each model call. Time is not checked here, since the inbox watches `deadline`."""
        steps, cost, spent = self._limits.max_steps, self._limits.max_cost, self._session.state.ledger.spent
        if steps and spent.steps >= steps:
            raise StopError("budget", f"Stopped at the budget of {count(steps, 'step')}.")
        if cost and spent.unpriced_steps:
            raise StopError(
                "budget", "Stopped, as the cost of a call is unknown and so --max-cost cannot be kept."
            )
        if cost and spent.cost >= cost:
            raise StopError("budget", f"Stopped at the budget of ${cost:g}, having spent ${spent.cost:.4f}.")

    def out_of_time(self) -> StopError:
        return StopError("budget", f"Stopped at the budget of {self._limits.max_time or 0:g} seconds.")

    def left(self) -> str:
        """What is left, in words. Empty if there is no budget."""
        return ", ".join(words for words, _ in self._parts())

    def remind_model(self, *, fresh_context: bool) -> None:
        """Say what is left: at the start, in a fresh context, and after each tenth. The last is a warning."""
        if not (parts := self._parts()):
            return
        tenths = min(math.ceil(share * _TENTHS) for _, share in parts)
        max_steps = self._limits.max_steps
        if max_steps and max_steps - self._session.state.ledger.spent.steps <= 2:
            tenths = 1
        if fresh_context or self._last_told is None or tenths < self._last_told:
            self._last_told = tenths
            self._session.note(results.budget_left(self.left(), nearly_spent=tenths <= 1))

    def _parts(self) -> list[tuple[str, float]]:
        """For each limit, what is left in words, and as a share of the whole."""
        limits, spent = self._limits, self._session.state.ledger.spent
        parts: list[tuple[str, float]] = []
        if limits.max_time:
            seconds = self.deadline - clock.monotonic()
            parts.append((clock.duration(seconds), seconds / limits.max_time))
        if limits.max_cost:
            cost = max(0, limits.max_cost - spent.cost)
            parts.append((f"${cost:.2f}", cost / limits.max_cost))
        if limits.max_steps:
            steps = limits.max_steps - spent.steps
            parts.append((count(steps, "step"), steps / limits.max_steps))
        return parts
