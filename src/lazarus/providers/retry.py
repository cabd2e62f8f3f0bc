"""Trying again after a failed attempt, with growing waits in between."""

import itertools
from collections.abc import Callable
from typing import TypeVar

from lazarus.events import Retrying
from lazarus.providers.base import Cancelled, Emit, pause
from lazarus.providers.errors import AttemptError

T = TypeVar("T")

FIRST_DELAY = 0.5
LONGEST_DELAY = 60.0
LONGEST_ADVISED_WAIT = 600.0
COSTLY_RETRIES = 3


def retrying(
    attempt: Callable[[], T],
    emit: Emit,
    cancelled: Cancelled,
    *,
    retries: Callable[[], int] = lambda: 2,
    growth: int = 6,
    longest_advised: float = LONGEST_ADVISED_WAIT,
) -> T:
    """Call `attempt` until it succeeds, or raise its last `AttemptError`.

    `retries` is asked for the limit after each failure. Each wait is `growth` times the one before.
    A failure is raised at once if the server asks for a wait of more than `longest_advised` seconds.
    """
    costly_failures = 0
    numbers = itertools.count(1)
    while True:
        try:
            return attempt()
        except AttemptError as failure:
            failure.attempts = number = next(numbers)
            costly_failures += failure.costly
            is_spent = number > retries() or costly_failures > COSTLY_RETRIES
            if not failure.retry or is_spent or (failure.wait or 0) > longest_advised:
                raise
            delay = _delay(FIRST_DELAY * growth ** (number - 1), failure.wait)
            emit(Retrying(str(failure), number, delay))
        pause(delay, cancelled)


def _delay(backoff: float, advised: float | None) -> float:
    import random

    if advised == 0:
        return 0.0
    # The backoff applies even to an advised wait: a server may advise one second each time, for a limit
    # that lasts a minute.
    return round(max(advised or 0, min(backoff, LONGEST_DELAY) * random.uniform(0.75, 1)), 3)
