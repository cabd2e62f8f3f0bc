"""Asking the model, and recording its answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from lazarus.agent import budget, outages, resets
from lazarus.agent.context import CachedPrompt, Context
from lazarus.agent.resets import Rewrite
from lazarus.agent.tools import TOOLS
from lazarus.data import clock
from lazarus.data.errors import ProviderError
from lazarus.data.masking import StreamMasker
from lazarus.data.messages import Message, Reply, Request
from lazarus.events import (
    CallDelta,
    Emit,
    Event,
    Notice,
    RequestStarted,
    Retrying,
    TextDelta,
    ThinkingDelta,
)
from lazarus.journal import records
from lazarus.journal.state import count_seen, images_in, trimmed
from lazarus.providers.failures import deserves_retry

# In base64 this is 16 MiB, which leaves room for text under the smallest limit on a request, Gemini's 20 MiB.
IMAGE_BYTES = 12 << 20
IMAGE_COUNT = 100


def prepare(context: Context) -> None:
    """Do the provider's slow set-up, such as loading a local model, unless it is done."""
    first = context.models[0]
    if context.is_on_fallback and context.turn.on_record:
        context.emit(Notice(f"{context.provider.label} stands in for {first.label} until the next reset."))
    outages.persist(context, lambda: None)  # Each attempt begins with the set-up.
    if first.model and (remembered := context.state.settings).get("model") != first.model:
        context.session.record(records.Configured({**remembered, "model": first.model}))


def ask(context: Context) -> Reply:
    """Get a whole reply and record it. A history that the provider finds too long is reset first."""
    while True:
        try:
            reply = outages.persist(context, lambda: _request(context))
        except ProviderError as error:
            if error.kind != "overflow":
                raise
            resets.shrink(context, error)
        else:
            cost = budget.count_reply(context, reply, steps=1)
            context.session.record(records.Answer(reply, context.provider.model, cost, context.totals))
            return reply


def _request(context: Context) -> Reply:
    """One attempt at a reply from the model in use."""
    _fit_images(context)
    if context.is_on_fallback:
        resets.raise_if_past_window(context)
    context.emit(RequestStarted())
    try:
        reply = _complete(context, context.state.history)
    except ProviderError as error:
        if error.kind != "rejected":
            raise
        reply = _try_rewrites(context, error)
    if reply.stop == "refusal" and not reply.flaw and len(context.models) > 1:
        # It is paid for, but stays out of the chat that the next model reads.
        context.session.record(records.Spend(reply.usage, budget.count_reply(context, reply, steps=0)))
        raise refusal(reply)
    return reply


def refusal(reply: Reply) -> ProviderError:
    reason = "The model refused to go on" + (f" ({reply.explanation})" if reply.explanation else "")
    return ProviderError(f"{reason}. Reword the request, or change model.", "refusal", reason=reason)


def _try_rewrites(context: Context, rejection: ProviderError) -> Reply:
    """The fault may lie elsewhere, so the stored history changes only if an attempt works."""
    for attempt, rewrite in enumerate(_rewrites(context, rejection), 1):
        context.emit(Retrying(f"{rejection} Trying {rewrite.description}.", attempt, 0))
        try:
            reply = _complete(context, rewrite.history)
        except ProviderError as error:
            if error.transient or deserves_retry(error) or error.kind in ("overflow", "refusal"):
                raise
            if error.kind != "rejected":
                break
        else:
            rewrite.keep()
            return reply
    raise rejection


def _rewrites(context: Context, rejection: ProviderError) -> Iterator[Rewrite]:
    """Those that lose the least come first."""
    history = context.state.history
    trims = {"without the newest images": records.Trim(0, unseen_only=True)}
    if not re.search(r"(?i)image|size|large", str(rejection)):
        trims["without stored reasoning"] = records.Trim(len(images_in(history)))
    trims["without images and stored reasoning"] = records.Trim(0)
    tried = [history]
    for description, trim in trims.items():
        if (plainer := trimmed(history, trim.keep, unseen_only=trim.unseen_only)) not in tried:
            tried.append(plainer)
            yield Rewrite(description, plainer, partial(_keep_trim, context, trim))
    if shorter := resets.shorter_history(context):
        yield shorter


def _keep_trim(context: Context, trim: records.Trim) -> None:
    if len(images_in(context.state.history)) > trim.keep:
        context.warn("The provider rejected the images. The model gets their paths.")
    context.session.record(replace(trim, time=records.now()))


def _complete(context: Context, history: Sequence[Message]) -> Reply:
    header = context.session.header
    request = Request(header.id, header.system, TOOLS, tuple(history))
    deltas, started = _MaskedDeltas(context.emit), clock.now()
    try:
        reply = context.provider.complete(request, deltas.emit, context.should_stop)
    finally:
        deltas.flush()
    context.cached_prompt = CachedPrompt(context.provider, request, reply.usage.input, started, clock.now())
    return reply


def _fit_images(context: Context) -> None:
    history = context.state.history
    sizes = [len(image.data) for image in images_in(history)]
    if sum(sizes) <= IMAGE_BYTES and len(sizes) <= IMAGE_COUNT:
        return
    # Each trim loses the prompt cache, so trim to half the limit. Images that the model has not seen
    # yet may fill all of it.
    unseen, keep, total = len(images_in(history[count_seen(history) :])), 0, 0
    for size in reversed(sizes[-IMAGE_COUNT // 2 :]):
        if (total := total + size) > (IMAGE_BYTES if keep < unseen else IMAGE_BYTES // 2):
            break
        keep += 1
    context.session.record(records.Trim(keep))


class _MaskedDeltas:
    """Passes events on. Text, thinking and code are masked apart, since their deltas may interleave."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._tool = ""
        self._maskers: dict[Callable[[str], Event], StreamMasker] = {
            kind: StreamMasker() for kind in (TextDelta, ThinkingDelta, self._call_delta)
        }

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta):
            self._feed(type(event), event.text)
        elif isinstance(event, CallDelta):
            if event.tool != self._tool:
                self.flush()
                self._tool = event.tool
            self._feed(self._call_delta, event.code)
        else:
            self.flush()
            self._emit(event)

    def flush(self) -> None:
        for kind, masker in self._maskers.items():
            if held := masker.flush():
                self._emit(kind(held.decode(errors="replace")))

    def _feed(self, kind: Callable[[str], Event], text: str) -> None:
        if masked := self._maskers[kind].feed(text.encode(errors="replace")):
            self._emit(kind(masked.decode(errors="replace")))

    def _call_delta(self, code: str) -> Event:
        return CallDelta(self._tool, code)
