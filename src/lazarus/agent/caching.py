"""Keeping the provider's prompt cache alive while a long job runs.

Sending the last request again costs one read of the cache, and starts its lifetime again. Nobody knows how
long the job will take, so that is done until it has cost as much as losing the cache would. A wait then never
costs more than twice what the best choice would have.
"""

from lazarus.agent import budget
from lazarus.agent.context import CachedPrompt, Context
from lazarus.data import clock
from lazarus.data.messages import Usage
from lazarus.journal import records

_SMALLEST_CACHED = 1024
_MARGIN = 30.0
"""Seconds before the cache expires at which it is refreshed. It is also how long a refresh may take."""
# With no price, a read is taken to cost a tenth of other input, as it does at most providers.
_REFRESHES_WITHOUT_PRICE = 9


def keep_warm(context: Context) -> None:
    """Call this often during a long wait."""
    cached, lifetime = context.cached_prompt, context.provider.cache_lifetime
    if not (cached and lifetime) or clock.now() < cached.sent + lifetime - _MARGIN:
        return
    context.cached_prompt = None
    has_expired = clock.now() > cached.answered + lifetime  # The computer may have slept.
    if has_expired or not _is_still_wanted(context, cached) or not _another_refresh_pays(cached):
        return
    sent = clock.now()
    reply = cached.provider.refresh_cache(
        cached.request, lambda: context.should_stop() or clock.now() > sent + _MARGIN
    )
    if reply is None:
        return
    if reply.usage.input_cache_read:
        refreshes = cached.refreshes + 1
        context.cached_prompt = cached._replace(sent=sent, answered=clock.now(), refreshes=refreshes)
    context.session.record(records.Spend(reply.usage, budget.count_reply(context, reply, steps=0)))


def _is_still_wanted(context: Context, cached: CachedPrompt) -> bool:
    history = cached.request.history
    is_prefix = tuple(context.state.history[: len(history)]) == history
    return is_prefix and cached.provider is context.provider and cached.tokens >= _SMALLEST_CACHED


def _another_refresh_pays(cached: CachedPrompt) -> bool:
    hit = cached.provider.cost(Usage(input_cache_read=cached.tokens))
    miss = cached.provider.cost(Usage(input_cache_creation=cached.tokens))
    if hit is None or miss is None:
        return cached.refreshes < _REFRESHES_WITHOUT_PRICE
    return (cached.refreshes + 1) * hit < miss - hit
