"""What requests cost, how much one task may spend, and telling the model what is left."""

import math

from msgspec.structs import replace

from lazarus.agent import results
from lazarus.agent.context import Context
from lazarus.data import clock
from lazarus.data.errors import StopError
from lazarus.data.goal import Goal
from lazarus.data.messages import Reply
from lazarus.data.text import count
from lazarus.providers.base import Provider

_TENTHS = 10


def begin(context: Context, limits: Goal) -> None:
    """Call this after the turn's record, which says whether earlier turns' spending counts too."""
    seconds_left = (limits.max_time or math.inf) - context.state.ledger.spent.seconds
    context.turn.limits = limits
    context.turn.deadline = clock.monotonic() + seconds_left


def count_reply(
    context: Context, reply: Reply, *, steps: int, provider: Provider | None = None
) -> float | None:
    """Add a reply to the totals, and return its cost. It came from `provider`, or else the one in use."""
    cost = reply.billed
    if cost is None and context.priced:
        cost = (provider or context.provider).cost_of(reply)
    with context.inbox.lock:  # A question on the side is counted on another thread.
        totals = context.totals
        total_cost = None if cost is None or totals.cost is None else totals.cost + cost
        context.totals = replace(
            totals, usage=totals.usage + reply.usage, cost=total_cost, steps=totals.steps + steps
        )
    return cost


def raise_if_spent(context: Context) -> None:
    """Call this before each model call. Time is not checked here, since every wait watches the deadline."""
    limits, spent = context.turn.limits, context.state.ledger.spent
    if limits.max_steps and spent.steps >= limits.max_steps:
        raise StopError("budget", f"Stopped at the budget of {count(limits.max_steps, 'step')}.")
    if limits.max_cost and spent.unpriced_steps:
        raise StopError(
            "budget", "Stopped, as the cost of a call is unknown and so --max-cost cannot be kept."
        )
    if limits.max_cost and spent.cost >= limits.max_cost:
        raise StopError(
            "budget", f"Stopped at the budget of ${limits.max_cost:g}, having spent ${spent.cost:.4f}."
        )


def out_of_time(context: Context) -> StopError:
    return StopError("budget", f"Stopped at the budget of {context.turn.limits.max_time or 0:g} seconds.")


def left(context: Context) -> str:
    """What is left, in words. Empty if there is no budget."""
    return ", ".join(words for words, _ in _parts(context))


def remind_model(context: Context, *, fresh_chat: bool) -> None:
    """Say what is left: at the start, in a fresh chat, and after each tenth. The last is a warning."""
    if not (parts := _parts(context)):
        return
    turn = context.turn
    tenths = min(math.ceil(share * _TENTHS) for _, share in parts)
    if turn.limits.max_steps and turn.limits.max_steps - context.state.ledger.spent.steps <= 2:
        tenths = 1
    if fresh_chat or turn.tenths_told is None or tenths < turn.tenths_told:
        turn.tenths_told = tenths
        context.session.note(results.budget_left(left(context), nearly_spent=tenths <= 1))


def _parts(context: Context) -> list[tuple[str, float]]:
    """For each limit, what is left in words, and as a share of the whole."""
    limits, spent = context.turn.limits, context.state.ledger.spent
    parts: list[tuple[str, float]] = []
    if limits.max_time:
        seconds = context.turn.deadline - clock.monotonic()
        parts.append((clock.duration(seconds), seconds / limits.max_time))
    if limits.max_cost:
        cost = max(0, limits.max_cost - spent.cost)
        parts.append((f"${cost:.2f}", cost / limits.max_cost))
    if limits.max_steps:
        steps = limits.max_steps - spent.steps
        parts.append((count(steps, "step"), steps / limits.max_steps))
    return parts
