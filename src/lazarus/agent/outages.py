"""What a turn does when its provider fails, or the link to its machine: it falls back, or it waits.

The loop that tries again is `providers/retry.py`. This file gives that loop its two remedies. A change of
model loses the prompt cache and the stored reasoning, so a fallback that has answered stays in use until the
next reset, which loses them anyway. Only `Context.models`, which the user named, are ever asked.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from lazarus.agent import jobs
from lazarus.agent.context import Context
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, ProviderError, UsageError
from lazarus.data.messages import Reply
from lazarus.events import Notice, Retrying
from lazarus.journal import records
from lazarus.machine.interface import Outage
from lazarus.providers import Provider
from lazarus.providers.base import Cancelled, raise_if_cancelled
from lazarus.providers.failures import deserves_retry
from lazarus.providers.retry import Patience, Waits, retrying

T = TypeVar("T")

_NAP = 0.2
_UNNOTICED_OUTAGE = 2.0
_SHORTEST_LINK_WAIT = 600.0
"""Seconds for which even a watched turn waits for its machine, whose cell is probably still running."""


def persist(context: Context, request: Callable[[], T]) -> T:
    """Make a request of `context.provider`, with the retries, fallbacks and waits that the turn allows."""
    turn, before, fallbacks = context.turn, context.provider, _Fallbacks(context)
    waits = Waits(turn.longest_outage, turn.deadline, partial(wait, context)) if turn.longest_outage else None
    patience = Patience(fall_back=fallbacks.choose if len(context.models) > 1 else None, waits=waits)
    try:
        return retrying(partial(_attempt, context, request), context.emit, context.should_stop, patience)
    except BaseException as error:
        # After an overflow the caller makes the chat fit this model. Otherwise no other model has helped.
        if not (isinstance(error, ProviderError) and error.kind == "overflow"):
            context.use(before)
        raise
    finally:
        if context.provider is not before:
            reason = fallbacks.failures[before].reason.rstrip(".")
            context.warn(f"Going on with {context.provider.label}. {before.label} failed: {reason}.")


def return_to_first_model(context: Context) -> None:
    """Call this at a reset. If that model is still out of reach, the next request falls back again."""
    if context.is_on_fallback:
        context.use(context.models[0])
        context.emit(Notice(f"Going back to {context.provider.label}."))


def _attempt(context: Context, request: Callable[[], T]) -> T:
    provider = context.provider
    try:
        if provider not in context.turn.prepared:
            provider.prepare(context.emit, context.should_stop)
            context.turn.prepared.add(provider)
        return request()
    except UsageError as error:
        if not context.is_on_fallback:
            raise
        # A fallback whose sign-in has ended must not stop a run that could wait for the first model.
        raise ProviderError(f"{provider.name}: {error}", "auth") from None


class _Fallbacks:
    """Goes through the models in the user's order, once between two pauses, for one request."""

    def __init__(self, context: Context) -> None:
        self.failures: dict[Provider, ProviderError] = {}
        """The latest failure of each model."""
        self._context = context
        self._tried: set[Provider] = set()

    def choose(self, failure: ProviderError) -> ProviderError | None:
        """This is `Patience.fall_back`."""
        context = self._context
        self.failures[context.provider] = failure
        if not self._another_model_may_help(failure):
            return failure
        self._tried.add(context.provider)
        for model in context.models:
            if model not in self._tried and self._may_be_back(model):
                reason = f"{failure.reason.rstrip('.')}. Trying {model.label}."
                context.emit(Retrying(reason, len(self._tried), 0))
                context.use(model)
                return None
        self._tried.clear()
        context.use(min(context.models, key=self._outlook))
        return self.failures[context.provider]

    def _another_model_may_help(self, failure: ProviderError) -> bool:
        """A wrong key or name of the first model is for the user to mend, so it is not papered over."""
        is_on_fallback = self._context.is_on_fallback
        if failure.kind == "overflow":  # A reset helps, unless the task alone is too long for this model.
            return is_on_fallback and not any(isinstance(m, Reply) for m in self._context.state.history)
        is_outage = failure.transient or deserves_retry(failure)
        return is_on_fallback or is_outage or failure.kind in ("quota", "refusal")

    def _may_be_back(self, model: Provider) -> bool:
        failure = self.failures.get(model)
        return failure is None or (failure.transient and (failure.retry_at or 0) <= clock.now())

    def _outlook(self, model: Provider) -> tuple[bool, float]:
        """The lowest is of the model that this turn has the best chance to reach again."""
        failure = self.failures[model]
        may_pass = failure.transient if self._context.turn.longest_outage else deserves_retry(failure)
        return not may_pass, (failure.retry_at or 0) if may_pass else 0


def wait(context: Context, error: ProviderError, seconds: float, cancelled: Cancelled | None = None) -> None:
    """With `cancelled`, the caller is answering a cell, so the user's cells cannot run meanwhile."""
    until = clock.now() + seconds  # By the wall clock, which goes on while a laptop sleeps.
    context.session.record(records.Wait(str(error), error.kind, round(seconds, 3), round(until, 3)))
    while (left := until - clock.now()) > 0:
        context.raise_if_stopped()
        if cancelled is None:
            jobs.run_cells_between_steps(context)
        else:
            raise_if_cancelled(cancelled)
        clock.sleep(min(left, _NAP))


class LinkWatch:
    """The link comes back by itself. This tells the user of its outages, and decides when to stop waiting."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tell_after = _UNNOTICED_OUTAGE

    def react(self, outage: Outage | None) -> LazarusError | None:
        context, turn = self._context, self._context.turn
        if outage is None:
            if self._tell_after > _UNNOTICED_OUTAGE:
                context.emit(Notice(f"The link to {context.settings.on} is back."))
            self._tell_after = _UNNOTICED_OUTAGE
            return None
        if outage.seconds >= self._tell_after:
            seconds = max(10, round(outage.seconds))
            self._tell_after = outage.seconds + seconds
            with contextlib.suppress(LazarusError):
                if turn.on_record:
                    until = round(clock.now() + seconds, 3)
                    context.session.record(records.Wait(outage.reason, "unavailable", seconds, until))
        if context.should_stop():
            return InterruptError()
        longest = (
            max(turn.longest_outage, _SHORTEST_LINK_WAIT) if turn.limits.wait is None else turn.limits.wait
        )
        is_over = outage.seconds > max(longest, _UNNOTICED_OUTAGE)
        return LazarusError(outage.reason, "unavailable") if is_over else None
