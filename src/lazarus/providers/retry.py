"""The one loop that tries again after a failed request.

A provider makes one attempt, and says of a failure whether it may pass. What happens next depends on who
is asking. There are three remedies, and the loop takes the first that the caller's `Patience` allows:

1. Retry soon, with growing pauses. This is all that a watched run does, so it goes on for some minutes.
2. Go on with another model, if the user has named one.
3. Wait, for hours if need be, and then start again from the first remedy.

A caller that has one of the later remedies retries only briefly before it uses them.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from lazarus.data import clock
from lazarus.data.errors import ProviderError, StopError
from lazarus.events import Retrying
from lazarus.providers.base import Cancelled, Emit, pause
from lazarus.providers.failures import LONGEST_ADVISED_PAUSE, AttemptError

T = TypeVar("T")

FIRST_DELAY = 0.5
_LONGEST_DELAY = 60.0
_FIRST_WAIT = 2.0
_LONGEST_WAIT = 600.0
_FEW_RETRIES = 2
_COSTLY_RETRIES = 3


class Waits(Struct, frozen=True):
    """How a caller waits out an outage."""

    longest_outage: float
    deadline: float
    """When the caller's time is up, on the monotonic clock."""
    sleep: Callable[[ProviderError, float], None]


class Patience(Struct, frozen=True):
    """What a caller does about a failure. By default it retries as often as the provider allows."""

    retries: float = math.inf
    longest_advised: float = LONGEST_ADVISED_PAUSE
    """There is no retry if the server asks for a pause of more seconds than this."""
    fall_back: Callable[[ProviderError], ProviderError | None] | None = None
    """Makes the next attempt go to another model, and returns None. If every model has failed, it chooses the
    one that is likely to be back first, and returns that model's failure."""
    waits: Waits | None = None


WATCHED = Patience()
BRIEF = Patience(_FEW_RETRIES, longest_advised=20)
"""For a request that someone is waiting on, and that is no part of a turn."""
# A change of model loses the prompt cache, so a rate limit that passes within a minute is sat out.
_BEFORE_FALLING_BACK = Patience(_FEW_RETRIES, longest_advised=_LONGEST_DELAY)
_BEFORE_WAITING = Patience(_FEW_RETRIES, longest_advised=0)


def retrying(attempt: Callable[[], T], emit: Emit, cancelled: Cancelled, patience: Patience = WATCHED) -> T:
    """Call `attempt` until it succeeds, or raise the `ProviderError` for which there is no remedy left."""
    outage = _Outage(patience)
    while True:
        try:
            return attempt()
        except ProviderError as error:
            failure = error
        outage.count(failure)
        delay = outage.retry_delay(failure, _BEFORE_FALLING_BACK) if patience.fall_back else None
        if delay is None and patience.fall_back:
            failure = patience.fall_back(failure)
        if failure is None:
            continue
        if delay is None:
            delay = outage.retry_delay(failure, _BEFORE_WAITING if patience.waits else patience)
        if delay is not None and isinstance(failure, AttemptError):
            emit(Retrying(failure.reason, failure.attempts, delay))
            pause(delay, cancelled)
        elif failure.transient and patience.waits:
            patience.waits.sleep(failure, outage.wait_seconds(failure, patience.waits))
        else:
            if isinstance(failure, AttemptError):
                failure.most_retries = 0  # This loop may run inside the attempt of another.
            raise failure


class _Outage:
    """The failures since the last success. Each model's are counted apart, and anew after each wait."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._failures: Counter[tuple[str, str]] = Counter()
        self._costly_failures: Counter[tuple[str, str]] = Counter()
        self._next_wait = _FIRST_WAIT
        self._give_up_at: float | None = None

    def count(self, failure: ProviderError) -> None:
        if isinstance(failure, AttemptError) and failure.retry and failure.most_retries:
            self._failures[failure.source] += 1
            self._costly_failures[failure.source] += failure.costly
            failure.attempts = self._failures[failure.source]

    def retry_delay(self, failure: ProviderError, limits: Patience) -> float | None:
        """The seconds before the next retry, or None if there is to be none."""
        import random

        if not (isinstance(failure, AttemptError) and failure.retry):
            return None
        # No wait helps a failure that is not transient, so it gets all its retries whoever is asking.
        most = min(failure.most_retries, limits.retries if failure.transient else math.inf)
        is_spent = failure.attempts > most or self._costly_failures[failure.source] > _COSTLY_RETRIES
        if is_spent or (failure.wait or 0) > limits.longest_advised:
            return None
        if failure.wait == 0:
            return 0.0
        growth = failure.backoff_growth if limits is self._patience else 2
        backoff = min(FIRST_DELAY * growth ** (failure.attempts - 1), _LONGEST_DELAY)
        # The backoff applies even to an advised pause: a server may advise one second each time, for a limit
        # that lasts a minute.
        return round(max(failure.wait or 0, backoff * random.uniform(0.75, 1)), 3)

    def wait_seconds(self, failure: ProviderError, waits: Waits) -> float:
        """How long the next wait is. Raises if no wait within the limits can help."""
        self._give_up_at = self._give_up_at or clock.now() + waits.longest_outage
        left = self._give_up_at - clock.now()
        advised = max(0, (failure.retry_at or 0) - clock.now())
        if advised > waits.deadline - clock.monotonic():
            message = f"Stopped, as the wait would outlast --max-time. {failure}"
            raise StopError("budget", message, failure.kind)
        if left <= 0 or advised > left:
            message = f"{failure} The limit of --wait is {clock.duration(waits.longest_outage)}."
            kind = "quota" if failure.kind == "quota" else "unavailable"
            raise ProviderError(message, kind, transient=True, retry_at=failure.retry_at)
        backoff, self._next_wait = self._next_wait, min(2 * self._next_wait, _LONGEST_WAIT)
        self._failures.clear()
        self._costly_failures.clear()
        return min(max(advised, backoff), left)
