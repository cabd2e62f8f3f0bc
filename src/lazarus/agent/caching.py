"""Keeping the provider's prompt cache alive while a long job runs.

Sending the last request again costs one read of the cache, and starts its lifetime again. Nobody knows how
long the job will take, so that is done until it has cost as much as losing the cache would. A wait then never
costs more than twice what the best choice would have.
"""

from collections.abc import Sequence

from lazarus.data import clock
from lazarus.data.messages import Message, Reply, Request, Usage
from lazarus.providers.base import Cancelled, Provider

_SMALLEST_CACHED = 1024
_MARGIN = 30.0
"""Seconds before the cache expires at which it is refreshed. It is also how long a refresh may take."""
# With no price, a read is taken to cost a tenth of other input, as it does at most providers.
_REFRESHES_WITHOUT_PRICE = 9


class CachedPrompt:
    """A request of `tokens` input tokens, which was sent at the time `sent` and has just been answered."""

    def __init__(self, provider: Provider, request: Request, tokens: int, sent: float) -> None:
        self.provider = provider
        self._request = request
        self._tokens = tokens
        self._sent, self._answered = sent, clock.now()
        self._refreshes = 0
        self._lifetime = provider.cache_lifetime if tokens >= _SMALLEST_CACHED else None

    def is_due(self, history: Sequence[Message]) -> bool:
        if self._lifetime is None or clock.now() < self._sent + self._lifetime - _MARGIN:
            return False
        has_expired = clock.now() > self._answered + self._lifetime  # The machine may have slept.
        is_still_wanted = tuple(history[: len(self._request.history)]) == self._request.history
        if has_expired or not is_still_wanted or not self._another_refresh_pays():
            self._lifetime = None
        return self._lifetime is not None

    def refresh(self, cancelled: Cancelled) -> Reply | None:
        self._sent = clock.now()
        reply = self.provider.refresh_cache(
            self._request, lambda: cancelled() or clock.now() > self._sent + _MARGIN
        )
        self._answered, self._refreshes = clock.now(), self._refreshes + 1
        if reply is None or not reply.usage.input_cache_read:
            self._lifetime = None
        return reply

    def _another_refresh_pays(self) -> bool:
        hit = self.provider.cost(Usage(input_cache_read=self._tokens))
        miss = self.provider.cost(Usage(input_cache_creation=self._tokens))
        if hit is None or miss is None:
            return self._refreshes < _REFRESHES_WITHOUT_PRICE
        return (self._refreshes + 1) * hit < miss - hit
