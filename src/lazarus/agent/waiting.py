"""Waiting out an outage, a rate limit or a spent plan."""

import time
from collections.abc import Callable
from typing import TypeVar

from lazarus.agent import jobs
from lazarus.agent.context import Context
from lazarus.data import clock
from lazarus.data.errors import ProviderError, StopError
from lazarus.journal import records

T = TypeVar("T")

_FIRST_DELAY = 2.0
_LONGEST_DELAY = 600.0
_NAP = 0.2


def wait_out_outages(context: Context, request: Callable[[], T]) -> T:
    """Make a request of the provider, and again after a wait for as long as its failure may pass."""
    give_up_at, backoff = None, _FIRST_DELAY
    while True:
        try:
            return request()
        except ProviderError as error:
            if not (error.transient and context.turn.longest_outage):
                raise
            give_up_at = give_up_at or clock.now() + context.turn.longest_outage
            _wait(context, error, _delay(context, error, backoff, give_up_at - clock.now()))
        backoff = min(2 * backoff, _LONGEST_DELAY)


def _delay(context: Context, error: ProviderError, backoff: float, patience: float) -> float:
    """How long to wait. Raises if no wait within the limits can help."""
    advised = max(0, error.retry_at - time.time()) if error.retry_at else 0
    if advised > context.turn.deadline - clock.monotonic():
        raise StopError("budget", f"Stopped, as the wait would outlast --max-time. {error}", error.kind)
    if patience <= 0 or advised > patience:
        error.args = (f"{error} The limit of --wait is {clock.duration(context.turn.longest_outage)}.",)
        raise error
    # A server may advise one second each time, for a limit that lasts an hour.
    return min(max(advised, backoff), patience)


def _wait(context: Context, error: ProviderError, seconds: float) -> None:
    until = clock.now() + seconds  # By the wall clock, which goes on while a laptop sleeps.
    context.session.record(records.Wait(str(error), error.kind, round(seconds, 3), round(until, 3)))
    while (left := until - clock.now()) > 0:
        context.raise_if_stopped()
        jobs.run_cells_between_steps(context)
        clock.sleep(min(left, _NAP))
