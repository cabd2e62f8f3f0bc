"""A question on the side: one that the model answers without the conversation learning of it.

The request starts exactly as the turn's own do, with the same system prompt, tools and history, so that the
provider reads it from its cache. Whatever is added to it is never recorded. Only its cost is.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import partial

from lazarus.agent import budget
from lazarus.agent.context import Context
from lazarus.agent.tools import TOOLS
from lazarus.data.errors import LazarusError
from lazarus.data.masking import mask
from lazarus.data.messages import Message, Reply, Request, ToolResult, UserMessage
from lazarus.journal import records
from lazarus.journal.state import count_seen
from lazarus.providers import retry
from lazarus.providers.base import Cancelled

_PREFACE = (
    "[The user asks this on the side. Your work is not interrupted, and you will not remember this exchange."
    " Answer briefly from what is above, or say that you don't know. No tool call will be run.]"
)
_NO_RESULT_YET = "[This call has no result yet.]"
_NOT_RUN = "[Not run. Answer the question in words.]"
_TRIES = 2


def answer(context: Context, question: str, cancelled: Cancelled) -> str:
    """This may run on any thread, beside a turn."""
    header = context.session.header
    history = _with_calls_closed(tuple(context.state.history), _NO_RESULT_YET)
    history += (UserMessage(f"{_PREFACE}\n{mask(question)}"),)
    with closing(context.provider.sibling()) as provider:
        if not provider.model:  # An account's default, which no turn has looked up yet.
            provider.prepare(_ignore, cancelled)
        for _ in range(_TRIES):
            request = Request(header.id, header.system, TOOLS, history)
            attempt = partial(provider.complete, request, _ignore, cancelled)
            reply = retry.retrying(attempt, _ignore, cancelled, retry.BRIEF)
            cost = budget.count_reply(context, reply, steps=0, provider=provider)
            context.session.record(records.Spend(reply.usage, cost))
            if not reply.calls:
                break
            history = _with_calls_closed((*history, reply), _NOT_RUN)
        else:
            raise LazarusError("The model would have to run code to answer. Send the question as a message.")
    if not reply.text.strip():
        raise LazarusError(f"The model gave no answer. {reply.explanation}".strip())
    return mask(reply.text) + ("\n\n[The answer was cut off.]" if reply.stop == "length" else "")


def _with_calls_closed(history: Sequence[Message], text: str) -> tuple[Message, ...]:
    """Providers refuse a history in which a call has no result."""
    seen = count_seen(history)
    reply = history[seen - 1] if seen else None
    # Results follow their reply directly and in order, so the calls that are open are the last ones.
    open_calls = reply.calls[len(history) - seen :] if isinstance(reply, Reply) else ()
    return (*history, *(ToolResult(call.id, text) for call in open_calls))


def _ignore(_: object) -> None:
    """The reply's pieces are no events of the session."""
