"""Asking the model, recording its answer, and counting what that costs."""

from collections.abc import Sequence

from msgspec.structs import replace

from lazarus.agent.inbox import Inbox
from lazarus.agent.tools import TOOLS
from lazarus.data.errors import ProviderError
from lazarus.data.masking import StreamMasker
from lazarus.data.messages import Message, Reply, Request
from lazarus.events import Emit, Event, Notice, RequestStarted, Retrying, TextDelta, ThinkingDelta, Totals
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.journal.state import images_in, trimmed
from lazarus.providers import Provider

# In base64 this is 16 MiB, which leaves room for text under the smallest limit on a request, Gemini's 20 MiB.
IMAGE_BYTES = 12 << 20
IMAGE_COUNT = 100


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

    def prepare(self) -> None:
        self.provider.prepare(self._emit, self._inbox.should_stop)
        if (remembered := self._session.state.settings).get("model") != self.provider.model:
            self._session.record(records.Configured({**remembered, "model": self.provider.model}))

    def ask(self) -> Reply:
        self._fit_images()
        self._emit(RequestStarted())
        history = self._session.state.history
        try:
            reply = self._complete(history)
        except ProviderError as error:
            if error.kind != "rejected" or (plainer := trimmed(history, 0)) == history:
                raise
            # The fault may lie elsewhere, so the stored history is trimmed only if this attempt works.
            self._emit(Retrying(f"{error} Trying without images and stored reasoning.", 1, 0))
            reply = self._complete(plainer)
            if images_in(history):
                self._emit(Notice("The provider rejected the images. The model gets their paths.", "warning"))
            self._session.record(records.Trim(0))
        self._record(reply)
        return reply

    def count_reset(self) -> None:
        self.totals = replace(self.totals, loops_started=self.totals.loops_started + 1)

    def _complete(self, history: Sequence[Message]) -> Reply:
        header = self._session.header
        request = Request(header.id, header.system, TOOLS, tuple(history))
        maskers = {TextDelta: StreamMasker(), ThinkingDelta: StreamMasker()}

        def flush() -> None:
            for kind, masker in maskers.items():
                if held := masker.flush():
                    self._emit(kind(held.decode(errors="replace")))

        def emit(event: Event) -> None:
            if not isinstance(event, TextDelta | ThinkingDelta):
                flush()
                self._emit(event)
            elif text := maskers[type(event)].feed(event.text.encode(errors="replace")):
                self._emit(type(event)(text.decode(errors="replace")))

        try:
            return self.provider.complete(request, emit, self._inbox.should_stop)
        finally:
            flush()

    def _fit_images(self) -> None:
        sizes = [len(image.data) for image in images_in(self._session.state.history)]
        if sum(sizes) <= IMAGE_BYTES and len(sizes) <= IMAGE_COUNT:
            return
        # Each trim loses the prompt cache, so trim to half the limit. Images that the model has not seen
        # yet may fill all of it.
        history = self._session.state.history
        last_reply = max((n for n, message in enumerate(history) if isinstance(message, Reply)), default=0)
        unseen, keep, total = len(images_in(history[last_reply:])), 0, 0
        for size in reversed(sizes[-IMAGE_COUNT // 2 :]):
            if (total := total + size) > (IMAGE_BYTES if keep < unseen else IMAGE_BYTES // 2):
                break
            keep += 1
        self._session.record(records.Trim(keep))

    def _record(self, reply: Reply) -> None:
        totals = self.totals
        cost = self.provider.cost(reply.usage) if self._priced else None
        total_cost = None if cost is None or totals.cost is None else totals.cost + cost
        self.totals = replace(
            totals, usage=totals.usage + reply.usage, cost=total_cost, steps=totals.steps + 1
        )
        self._session.record(records.Answer(reply, self.provider.model, cost, self.totals))
