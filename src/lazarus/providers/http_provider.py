"""A model behind HTTP: sending the request, reading the stream, and reporting a failure."""

import copy
import functools
import importlib
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec.structs import replace

from lazarus.data.errors import LazarusError
from lazarus.data.messages import Reply, Request
from lazarus.data.providers import PROVIDERS
from lazarus.events import Notice
from lazarus.providers import retry
from lazarus.providers.base import Cancelled, Emit, Provider
from lazarus.providers.failures import (
    AddressError,
    AttemptError,
    InterceptedError,
    MalformedCallError,
    ServerError,
    classify,
    safe_message,
)
from lazarus.providers.lenient_json import Json
from lazarus.providers.sse import EventReader
from lazarus.providers.urls import Url, proxy_for
from lazarus.providers.wires.draft import Draft
from lazarus.providers.wires.wire import Wire

if TYPE_CHECKING:
    from lazarus.providers.http import HttpClient, Response

T = TypeVar("T")

STREAM_LIMIT = 256 * 2**20
# Keep-alive messages may mean that the model is thinking. They are believed for this many idle timeouts.
_KEEP_ALIVE_TIMEOUTS = 12
# A reply that breaks off after this many characters has probably been billed.
_COSTLY_SIZE = 4096
_IDLE_TIMEOUT = 300.0
# A laptop may need far longer to read a prompt, and Ollama holds a call back until it is whole.
_LOOPBACK_IDLE_TIMEOUT = 1800.0


class HttpProvider(Provider):
    most_retries = 20
    """This outlasts an outage of about ten minutes, since nobody may be there to resume the session."""
    backoff_growth = 2

    def __init__(self, name: str, wire: Wire, url: Url, idle_timeout: float | None) -> None:
        self.name = name
        self.model = wire.model
        self.wire = wire
        self.idle_timeout = idle_timeout or (_LOOPBACK_IDLE_TIMEOUT if url.is_loopback else _IDLE_TIMEOUT)
        self.url = url
        proxy_for(url)  # Report a malformed proxy variable now, as a mistake in the set-up.

    @functools.cached_property
    def client(self) -> "HttpClient":
        """The HTTP library is imported only once a turn begins, while the worker boots on another core."""
        from lazarus.providers.http import HttpClient

        return HttpClient(self.url, self.idle_timeout)

    def load(self) -> None:
        importlib.import_module("lazarus.providers.http")

    @abstractmethod
    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        """This is called before every attempt, and may fail it by raising `AttemptError`."""

    def classify(self, error: ServerError, *, has_images: bool = False) -> AttemptError:
        """A server's own words reach the user only through this method."""
        return classify(error, has_images=has_images)

    def advice(self, failure: AttemptError) -> str:
        """A sentence that tells the user what to do about a failure that is final."""
        return ""

    def complete(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        effort = self.wire.effort
        try:
            reply = self._adapting(request, emit, cancelled)
        except AttemptError as failure:
            self._explain(failure, request)
            # If the server has never answered, a wrong address is more likely than an outage.
            failure.most_retries = self.most_retries if self.client.has_answered else 2
            failure.backoff_growth = self.backoff_growth
            raise
        finally:
            if self.wire.effort != effort:
                instead = self.wire.effort or "its default"
                lacks = f"{self.model} does not take the thinking effort {effort}"
                emit(Notice(f"{lacks}, so it runs at {instead}."))
        return replace(reply, served_by="") if reply.served_by == self.model else reply

    def sibling(self) -> Self:
        sibling = copy.copy(self)
        sibling.wire = copy.copy(self.wire)
        sibling.wire.forget()
        vars(sibling).pop("client", None)
        return sibling

    def refresh_cache(self, request: Request, cancelled: Cancelled) -> Reply | None:
        # A sibling sends it, since a question on the side may copy this provider's wire at any moment.
        with closing(self.sibling()) as sibling, suppress(ServerError, LazarusError):
            sibling.wire.max_tokens = sibling.wire.fewest_tokens
            headers = sibling.headers(request, lambda event: None, cancelled)
            return sibling._send(request, headers, sibling.wire.draft(lambda event: None), cancelled)
        return None

    def adaptations(self) -> list[str]:
        return list(self.wire.lessons)

    def with_brief_retries(self, attempt: Callable[[], T], emit: Emit, cancelled: Cancelled) -> T:
        """For a request that is not for a reply, such as one for the list of models."""

        def explained() -> T:
            try:
                return attempt()
            except AttemptError as failure:
                self._explain(failure)
                raise

        return retry.retrying(explained, emit, cancelled, retry.BRIEF)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def _explain(self, failure: AttemptError, request: Request | None = None) -> None:
        """Add the provider's name and advice, and tell a mistake in the set-up from an outage."""
        if not self.client.has_answered:
            # A provider's own address is right, so a name that is not found there means that we are offline.
            if isinstance(failure, AddressError):
                built_in = (f"{facts.default_url}/" for facts in PROVIDERS.values())
                failure.transient = any(url.startswith(f"{self.url.origin}/") for url in built_in)
            # A reply in the history shows that the server answered an earlier process.
            if isinstance(failure, InterceptedError):
                replies = (each for each in (request.history if request else ()) if isinstance(each, Reply))
                failure.transient = any(reply.origin == self.wire.origin for reply in replies)
        failure.source = (self.name, self.model)
        failure.advice = failure.advice or self.advice(failure)

    def _adapting(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        """Send the request. If the wire can adapt it to a refusal, send it again at once."""
        before = vars(self.wire).copy()
        while True:
            headers, draft = self.headers(request, emit, cancelled), self.wire.draft(emit)
            try:
                return self._send(request, headers, draft, cancelled)
            except ServerError as error:
                has_images = any(not isinstance(each, Reply) and each.images for each in request.history)
                failure = self.classify(error, has_images=has_images)
                if isinstance(failure, MalformedCallError):
                    draft.end_with_malformed_call()
                    return draft.reply()
                if failure.kind in ("rejected", "quota") and not failure.transient and not draft.size:
                    if self.wire.adapt(error, request):
                        continue
                    # Whatever was changed did not help, so the model must not be left without it.
                    vars(self.wire).update(before)
                    self.wire.forget()
            except AttemptError as error:
                failure = error
            failure.costly |= failure.retry and draft.size > _COSTLY_SIZE
            raise failure

    def _send(self, request: Request, headers: dict[str, str], draft: Draft, cancelled: Cancelled) -> Reply:
        with self.client.request(self.wire.path, headers, self.wire.encode(request), cancelled) as response:
            self.wire.check_server(response.headers)
            return self._read(response, draft)

    def _read(self, response: "Response", draft: Draft) -> Reply:
        reader = EventReader()
        first_chunk, received, grown_at = b"", 0, time.monotonic()
        for chunk in response:
            size = draft.size
            if draft.feed(reader.feed(chunk)):
                return draft.reply()
            first_chunk = first_chunk or chunk
            received += len(chunk)
            if received > STREAM_LIMIT:
                raise AttemptError(
                    f"the server sent more than {STREAM_LIMIT >> 20} MiB without ending its reply"
                )
            if draft.size > size:
                grown_at = time.monotonic()
            elif time.monotonic() - grown_at > _KEEP_ALIVE_TIMEOUTS * self.idle_timeout:
                raise AttemptError(
                    "the server kept the stream open without replying", transient=True, costly=True
                )
        draft.feed(reader.finish())
        if first_chunk.lstrip().startswith(b"<"):
            raise InterceptedError("the server sent a web page in place of a reply")
        is_stream = "event-stream" in response.headers.get("content-type", "") or b"data:" in first_chunk
        if first_chunk.strip() and not (is_stream or draft.size or draft.stop):
            said = safe_message(
                ServerError(Json.parse(first_chunk), text=first_chunk.decode(errors="replace"))
            )
            raise AttemptError(f"the server sent this in place of a reply: {said}")
        return draft.reply()
