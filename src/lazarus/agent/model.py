"""Asking the model, recording its answer, and counting what that costs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from lazarus.agent.caching import CachedPrompt
from lazarus.agent.inbox import Inbox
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
    Totals,
)
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.journal.state import count_seen, images_in, trimmed
from lazarus.providers import Provider

# In base64 this is 16 MiB, which leaves room for text under the smallest limit on a request, Gemini's 20 MiB.
IMAGE_BYTES = 12 << 20
IMAGE_COUNT = 100


class Fallback(NamedTuple):
    """Another history to try after a rejection. If it works, `keep` makes it the stored one."""

    description: str
    history: Sequence[Message]
    keep: Callable[[], None]


class Model:
    def __init__(
        self, provider: Provider, session: Session, inbox: Inbox, emit: Emit, *, priced: bool
    ) -> None:
        self.provider = provider
        self.totals = Totals(cost=0.0 if priced else None)
        self._priced = priced
        self._session = session
        self._inbox = inbox
        self._emit = emit
        self._cached: CachedPrompt | None = None

    def prepare(self) -> None:
        self.provider.project = Path(self._session.header.root)
        self.provider.prepare(self._emit, self._inbox.should_stop)
        if (remembered := self._session.state.settings).get("model") != self.provider.model:
            self._session.record(records.Configured({**remembered, "model": self.provider.model}))

    def ask(self, last_resort: Callable[[], Fallback | None]) -> Reply:
        self._fit_images()
        self._emit(RequestStarted())
        try:
            reply = self._complete(self._session.state.history)
        except ProviderError as error:
            if error.kind != "rejected":
                raise
            reply = self._fall_back(error, last_resort)
        cost = self._count(reply, steps=1)
        self._session.record(records.Answer(reply, self.provider.model, cost, self.totals))
        return reply

    def keep_cache_warm(self) -> None:
        """Call this often during a long wait. It refreshes the prompt cache for as long as that pays."""
        cached, history = self._cached, self._session.state.history
        if not (cached and cached.provider is self.provider and cached.is_due(history)):
            return
        if reply := cached.refresh(self._inbox.should_stop):
            self._session.record(records.Spend(reply.usage, self._count(reply, steps=0)))

    def count_reset(self) -> None:
        self.totals = replace(self.totals, loops_started=self.totals.loops_started + 1)

    def _fall_back(self, rejection: ProviderError, last_resort: Callable[[], Fallback | None]) -> Reply:
        """The fault may lie elsewhere, so the stored history changes only if an attempt works."""
        for attempt, fallback in enumerate(self._fallbacks(rejection, last_resort), 1):
            self._emit(Retrying(f"{rejection} Trying {fallback.description}.", attempt, 0))
            try:
                reply = self._complete(fallback.history)
            except ProviderError as error:
                if error.transient or error.kind in ("overflow", "refusal"):
                    raise
                if error.kind != "rejected":
                    break
            else:
                fallback.keep()
                return reply
        raise rejection

    def _fallbacks(
        self, rejection: ProviderError, last_resort: Callable[[], Fallback | None]
    ) -> Iterator[Fallback]:
        """Those that lose the least come first."""
        history = self._session.state.history
        trims = {"without the newest images": records.Trim(0, unseen_only=True)}
        if not re.search(r"(?i)image|size|large", str(rejection)):
            trims["without stored reasoning"] = records.Trim(len(images_in(history)))
        trims["without images and stored reasoning"] = records.Trim(0)
        tried = [history]
        for description, trim in trims.items():
            if (plainer := trimmed(history, trim.keep, unseen_only=trim.unseen_only)) not in tried:
                tried.append(plainer)
                yield Fallback(description, plainer, partial(self._keep_trim, trim))
        if shorter := last_resort():
            yield shorter

    def _keep_trim(self, trim: records.Trim) -> None:
        if len(images_in(self._session.state.history)) > trim.keep:
            self._emit(Notice("The provider rejected the images. The model gets their paths.", "warning"))
        self._session.record(replace(trim, time=records.now()))

    def _complete(self, history: Sequence[Message]) -> Reply:
        header = self._session.header
        request = Request(header.id, header.system, TOOLS, tuple(history))
        deltas, started = _MaskedDeltas(self._emit), clock.now()
        try:
            reply = self.provider.complete(request, deltas.emit, self._inbox.should_stop)
        finally:
            deltas.flush()
        self._cached = CachedPrompt(self.provider, request, reply.usage.input, started)
        return reply

    def _fit_images(self) -> None:
        history = self._session.state.history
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
        self._session.record(records.Trim(keep))

    def _count(self, reply: Reply, *, steps: int) -> float | None:
        """Add a reply to the totals, and return its cost."""
        totals, cost = self.totals, reply.billed
        if cost is None and self._priced:
            cost = self.provider.cost(reply.usage)
        total_cost = None if cost is None or totals.cost is None else totals.cost + cost
        self.totals = replace(
            totals, usage=totals.usage + reply.usage, cost=total_cost, steps=totals.steps + steps
        )
        return cost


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
