"""A model behind HTTP: sending the request, reading the stream, and reporting a failure."""

import functools
import importlib
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from lazarus.data.errors import LazarusError, ProviderError
from lazarus.data.messages import Reply, Request
from lazarus.data.providers import PROVIDERS
from lazarus.events import Notice
from lazarus.providers.base import Cancelled, Emit, Provider
from lazarus.providers.errors import (
    AddressError,
    AttemptError,
    InterceptedError,
    ServerError,
    classify,
    safe_message,
)
from lazarus.providers.lenient_json import Json
from lazarus.providers.retry import LONGEST_ADVISED_WAIT, retrying
from lazarus.providers.sse import EventReader
from lazarus.providers.urls import Url, proxy_for
from lazarus.providers.wires.base import Wire
from lazarus.providers.wires.draft import Draft

if TYPE_CHECKING:
    from lazarus.providers.http import HttpClient, Response

T = TypeVar("T")

STREAM_LIMIT = 256 * 2**20
# Keep-alive messages may mean that the model is thinking. They are believed for this many idle timeouts.
_KEEP_ALIVE_TIMEOUTS = 12
# A reply that breaks off after this many characters has probably been billed.
_COSTLY_SIZE = 4096


class RemoteProvider(Provider):
    retries = 20
    """This outlasts an outage of about ten minutes, since nobody may be there to resume the session."""
    backoff_growth = 2

    def __init__(self, name: str, wire: Wire, url: Url, idle_timeout: float) -> None:
        self.name = name
        self.model = wire.model
        self.wire = wire
        self.idle_timeout = idle_timeout
        self.url = url
        proxy_for(url)  # Report a malformed proxy variable now, as a mistake in the set-up.

    @functools.cached_property
    def client(self) -> "HttpClient":
        """The HTTP library is imported at the first request, while the worker boots on another core."""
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
        reply = self.with_retries(
            lambda: self._adapting(request, emit, cancelled), emit, cancelled, self.retries
        )
        if self.wire.effort != effort:
            instead = self.wire.effort or "its default"
            emit(Notice(f"{self.model} does not take the thinking effort {effort}, so it runs at {instead}."))
        return reply

    def refresh_cache(self, request: Request, cancelled: Cancelled) -> Reply | None:
        usual, self.wire.max_tokens = self.wire.max_tokens, self.wire.fewest_tokens
        try:
            headers = self.headers(request, lambda event: None, cancelled)
            return self._send(request, headers, self.wire.draft(lambda event: None), cancelled)
        except (AttemptError, ServerError, LazarusError):
            return None
        finally:
            self.wire.max_tokens = usual

    def adaptations(self) -> list[str]:
        return list(self.wire.lessons)

    def with_retries(self, attempt: Callable[[], T], emit: Emit, cancelled: Cancelled, retries: int) -> T:
        """Raises `ProviderError` when they are spent."""
        try:
            return retrying(
                attempt,
                emit,
                cancelled,
                # If the server has never answered, a wrong address is more likely than an outage.
                retries=lambda: retries if self.client.has_answered and not self.caller_waits else 2,
                growth=2 if self.caller_waits else self.backoff_growth,
                longest_advised=0 if self.caller_waits else LONGEST_ADVISED_WAIT,
            )
        except AttemptError as failure:
            raise self._final_error(failure) from None

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def _final_error(self, failure: AttemptError) -> ProviderError:
        # A provider's own address is right, so a name that is not found there means that we are offline.
        is_built_in = any(f"{self.url.origin}/" in f"{facts.default_url}/" for facts in PROVIDERS.values())
        if isinstance(failure, AddressError) and not (self.client.has_answered or is_built_in):
            failure.transient = False
        note = ""
        if failure.wait and (failure.kind == "quota" or failure.wait > LONGEST_ADVISED_WAIT):
            note = f" (it asks for a wait of {failure.wait:.0f} s, until {_time_in(failure.wait)})"
        elif failure.attempts > 1 and failure.retry:
            note = f" (tried {failure.attempts} times)"
        message = f"{self.name}: {str(failure).rstrip('.')}{note}. {failure.advice or self.advice(failure)}"
        return failure.as_provider_error(message.rstrip())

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
                if failure.kind in ("rejected", "quota") and not failure.transient and not draft.size:
                    if self.wire.adapt(error, request):
                        continue
                    # Whatever was changed did not help, so the model must not be left without it.
                    vars(self.wire).update(before)
                    self.wire.forget()
            except AttemptError as error:
                failure = error
            # A reply in the history shows that the server has answered, though perhaps an earlier process.
            origins = (each.origin for each in request.history if isinstance(each, Reply))
            is_known = self.client.has_answered or self.wire.origin in origins
            if isinstance(failure, InterceptedError) and not is_known:
                failure.transient = failure.retry = False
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


def _time_in(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(seconds, 1e9)))
