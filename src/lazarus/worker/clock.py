"""The clock for timeouts. The host uses this too."""

import time

_LONGEST_STEP = 0.5


class AwakeClock:
    """Counts only the time in which this process runs, and not the time that it is stopped or asleep.

    Its owner calls `tick` many times a second, so a long gap between two calls means that it did not run.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last = time.monotonic()

    def tick(self) -> float:
        """Returns the seconds that were added."""
        now = time.monotonic()
        step = min(now - self._last, _LONGEST_STEP)
        self._last = now
        self.seconds += step
        return step
