"""When the history is replaced by one message, and noticing that the model makes no progress.

A chat cannot grow for ever, and the model knows best what must be carried over. So at the token limit it is
asked for a handoff. If it writes none, or the provider refuses the chat first, the host resets without one.
"""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from lazarus.agent import handoff, jobs, outages, prompt, results
from lazarus.agent.context import Context
from lazarus.agent.tools import FinishedCall
from lazarus.data import arguments
from lazarus.data.errors import LazarusError, ProviderError
from lazarus.data.messages import Image, Message, Reply, UserMessage
from lazarus.events import Notice, ResetReason
from lazarus.journal import records
from lazarus.journal.state import images_in
from lazarus.providers.base import SMALL_WINDOW, small_window_warning

_FRUITLESS_RESETS = 3
_NEARLY_FULL = 0.85
_DIGEST = 12_000
# Every model's window is larger than this, so a short chat need not wait for the window to be looked up.
_SURELY_FITS = 3000
_TIMES_AND_CELL_NUMBERS = re.compile(r"<cell \d+>|\b\d+\.\d+ ?s\b")


class Rewrite(NamedTuple):
    """Another history to try after a rejection. If it works, `keep` makes it the stored one."""

    description: str
    history: Sequence[Message]
    keep: Callable[[], None]


def reset_if_full(context: Context) -> None:
    """At the limit, ask the model for a handoff, then ask again, and then reset without one."""
    state, turn = context.state, context.turn
    _look_up_limits(context)
    _tell_model_its_limits(context)
    limit = context.token_limit
    if turn.fruitless_resets >= _FRUITLESS_RESETS:
        is_the_window = context.window and limit >= context.window * 3 // 4
        remedy = "give the model a larger context window" if is_the_window else "raise --loop-token-limit"
        raise LazarusError(
            f"Stopped after {_FRUITLESS_RESETS} context resets in a row with no new work between them."
            f" If {limit} tokens are too few for the task, {remedy} and resume.",
            "no_progress",
        )
    if not (turn.handoff_wanted or (state.tokens >= limit and has_steps(context))):
        if state.tokens >= limit * _NEARLY_FULL and has_steps(context) and not turn.warned_of_handoff:
            turn.warned_of_handoff = True
            context.session.note(results.HANDOFF_SOON)
        return
    if turn.handoff_requests and context.monitor.view.running and state.tokens < limit * 1.15:
        return  # The model cannot hand off until its job has ended.
    turn.handoff_requests += 1
    if turn.handoff_requests == 1:
        context.session.note(results.handoff_request(by_user=turn.handoff_wanted))
    elif turn.handoff_requests == 2:
        context.session.note(results.LAST_CALL_FOR_HANDOFF)
    else:
        _reset(context, "forced", handoff.from_host(state, min(_DIGEST, limit // 2)))


def raise_if_past_window(context: Context) -> None:
    """A fallback's window may be smaller than the chat, and some servers would cut the chat in silence."""
    _look_up_limits(context)
    if context.window and context.state.tokens >= context.window:
        message = f"The chat does not fit the context window of {context.provider.label}."
        raise ProviderError(message, "overflow", window=context.window)


def _look_up_limits(context: Context) -> None:
    if context.state.tokens <= _SURELY_FITS:
        return
    context.window = context.window or context.provider.context_window()
    if not context.settings.loop_token_limit:
        context.dearer_above = context.provider.dearer_above()
    if context.window and context.window < SMALL_WINDOW:
        context.emit_once(Notice(small_window_warning(context.window), "warning"))


def _tell_model_its_limits(context: Context) -> None:
    """The system prompt has the limits that were known at the start, and it never changes."""
    now = prompt.sizes(context.token_limit, context.output_limit)
    notes = [message.text for message in context.state.history if isinstance(message, UserMessage)]
    told = [text for text in notes if text.startswith(f"[{prompt.SIZES_OPENING}")]
    if now not in (told[-1] if told else context.session.header.system):
        context.session.note(f"[{now}]")


def shrink(context: Context, overflow: ProviderError) -> None:
    """Make the history smaller with no model call, or give up if that cannot be done."""
    state = context.state
    size = sum(len(message.text) for message in state.history)
    # A single huge result says little about the window, so the estimate alone never lowers it far.
    estimate = max(state.tokens, 4 * _SURELY_FITS)
    context.window = overflow.window or min(context.window or estimate, estimate)
    body = handoff.from_host(state, min(_DIGEST, context.token_limit // 2) if has_steps(context) else 0)
    if (
        not has_steps(context)
        and len(handoff.reset_text(state, body, "", smallest=True))
        + len(context.reminder(context.state))
        + 200
        >= size
    ):
        raise LazarusError(
            f"{overflow} The task alone is too long for this model: shorten it, or change model.",
            "overflow",
        )
    _reset(context, "overflow", body)


def shrink_if_window_ended(context: Context, cut: Sequence[Reply]) -> bool:
    """Some servers write until the window is full, and then report an output limit."""
    usage = cut[-1].usage
    # An output limit allows the same each time, and allows more than this.
    is_squeezed = len(cut) > 1 and (usage.output < 1024 or usage.output < cut[-2].usage.output)
    is_mostly_input = usage.input > max(_SURELY_FITS, 8 * usage.output)
    is_full = cut[-1].flaw == "window_full" or usage.total >= 0.98 * (context.window or math.inf)
    if not ((is_full and has_steps(context)) or (is_mostly_input and (is_full or is_squeezed))):
        return False
    window = usage.total if usage.total > _SURELY_FITS else None
    shrink(context, ProviderError("The reply filled the context window.", "overflow", window=window))
    return True


def shorter_history(context: Context) -> Rewrite | None:
    """A reset to try when a long history is rejected, since not every wording of an overflow is known."""
    state = context.state
    if state.tokens <= _SURELY_FITS or not (has_steps(context) or state.cut_short):
        return None
    body = handoff.from_host(state, min(_DIGEST, state.tokens // 2) if has_steps(context) else 0)
    # Earlier requests stay whole, unless they are most of what the provider has refused.
    earlier = sum(len(message.text) for request in state.cut_short for message in request)
    message = UserMessage(_reset_text(context, body, smallest=earlier // 4 > state.tokens // 2))
    return Rewrite(
        "with a shorter history", [message], lambda: _reset(context, "overflow", body, text=message.text)
    )


def start_fresh(context: Context, reason: Literal["plateau", "review"], body: str) -> None:
    """Reset with no handoff, so that the model looks at the work afresh. `body` has all about the goal."""
    context.turn.made_new_call = True  # The goal counts these resets itself.
    why = "for a review" if reason == "review" else "for a fresh start"
    text = handoff.reset_text(context.state, body, jobs.inventory(context), why=why)
    _reset(context, reason, body, text=text)


def observe(context: Context, calls: Sequence[FinishedCall]) -> None:
    """After the calls of a reply: notice repeats, and reset if one call was a handoff that worked."""
    handed_off = False
    for call in calls:
        if isinstance(call.arguments, arguments.Handoff):
            handed_off |= call.report is not None and call.report.state == "done"
        else:
            _notice_repeat(context, call)
    if handed_off:
        images = [image for call in calls for image in call.result.images]
        _reset(context, "handoff", handoff.from_model(calls), images)


def _notice_repeat(context: Context, call: FinishedCall) -> None:
    report, code = call.report, arguments.code_of(call.arguments)
    if report is None:
        fingerprint = hash((code, call.result.text))
    else:
        output = report.output + (report.cut.tail if report.cut else "")
        fingerprint = hash((code, report.state, _TIMES_AND_CELL_NUMBERS.sub("", output)))
    if fingerprint not in context.turn.seen_calls:
        context.turn.seen_calls.add(fingerprint)
        context.turn.repeated_calls.clear()
        context.turn.made_new_call = True
    context.turn.repeated_calls[fingerprint] += 1
    count = context.turn.repeated_calls[fingerprint]
    if count % 3 == 0 and not isinstance(call.arguments, arguments.Job):
        warning = f"The model has made the same call {count} times, with the same result."
        context.warn(warning)
        context.session.note(results.repeated_call(count))


def _reset(
    context: Context,
    reason: ResetReason,
    body: str,
    images: Sequence[Image] = (),
    text: str = "",
) -> None:
    state = context.state
    jobs.save_variables(context)
    written = body if reason == "handoff" else ""
    text = text or _reset_text(context, body, smallest=reason == "overflow" and not has_steps(context))
    if reason != "overflow":
        messages = [message for request in (*state.cut_short, state.request) for message in request]
        images = [*images_in(messages), *images]
    files = ""
    with contextlib.suppress(LazarusError):  # The user was told at the start if there are no checkpoints.
        files = context.machine.checkpoints.take()
    context.session.record(records.Reset(UserMessage(text, tuple(images)), reason, written, files))
    context.totals = replace(context.totals, loops_started=context.totals.loops_started + 1)
    if reason != "overflow":  # That one makes the chat fit the model in use.
        outages.return_to_first_model(context)
    turn = context.turn
    turn.fruitless_resets = 0 if turn.made_new_call else turn.fruitless_resets + 1
    turn.handoff_requests = 0
    turn.made_new_call = turn.warned_of_handoff = turn.handoff_wanted = False


def _reset_text(context: Context, body: str, *, smallest: bool = False) -> str:
    body = f"{context.reminder(context.state)}\n\n{body}".lstrip()
    return handoff.reset_text(context.state, body, jobs.inventory(context), smallest=smallest)


def has_steps(context: Context) -> bool:
    return any(isinstance(message, Reply) for message in context.state.history)
