"""How many steps, how much money and how much time one task may take."""

import math
import time

from lazarus.data.errors import StopError
from lazarus.data.settings import Settings
from lazarus.journal.state import Ledger


class Budget:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.deadline = time.monotonic() + (settings.max_time or math.inf)
        self._settings = settings
        self._ledger = ledger
        self._steps_before = ledger.steps
        self._cost_before = ledger.cost
        self._unpriced_before = ledger.unpriced_steps

    def raise_if_spent(self) -> None:
        """Call this before each model call. Time is not checked here, since the inbox watches `deadline`."""
        max_steps, max_cost = self._settings.max_steps, self._settings.max_cost
        cost = self._ledger.cost - self._cost_before
        if max_steps and self._ledger.steps - self._steps_before >= max_steps:
            raise StopError("budget", f"Stopped at the budget of {max_steps} step{'s' * (max_steps > 1)}.")
        if max_cost and self._ledger.unpriced_steps > self._unpriced_before:
            raise StopError(
                "budget", "Stopped, as the cost of a call is unknown and so --max-cost cannot be kept."
            )
        if max_cost and cost >= max_cost:
            raise StopError("budget", f"Stopped at the budget of ${max_cost:g}, having spent ${cost:.4f}.")
