"""A model behind HTTP: sending the request, reading the stream, and reporting a failure."""

import functools
import time
from abc import abstractmethod
from typing import TYPE_CHECKING

from lazarus.data.errors import ProviderError
from lazarus.data.messages import Reply, Request
from lazarus.providers.base import Cancelled, Emit, Provider
from lazarus.providers.errors import AttemptError, ServerError, classify
from lazarus.providers.retry import LONGEST_ADVISED_WAIT, retrying
from lazarus.providers.sse import EventReader
from lazarus.providers.urls import Url, proxy_for
from lazarus.providers.wires.base import Draft, Wire

if TYPE_CHECKING:
    from lazarus.providers.http import HttpClient, Response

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
        self._url = url
        proxy_for(url)  # Report a malformed proxy variable now, as a mistake in the set-up.

    @functools.cached_property
    def client(self) -> "HttpClient":
        """The HTTP library is imported at the first request, while the worker boots on another core."""
        from lazarus.providers.http import HttpClient

        return HttpClient(self._url, self.idle_timeout)

    @abstractmethod
    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        """This is called before every attempt, and may fail it by raising `AttemptError`."""

    def classify(self, error: ServerError) -> AttemptError:
        """A server's own words reach the user only through this method."""
        return classify(error)

    def advice(self, failure: AttemptError) -> str:
        """A sentence that tells the user what to do about a failure that is final."""
        return ""

    def complete(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        try:
            return retrying(
                lambda: self._attempt(request, emit, cancelled),
                emit,
                cancelled,
                # If the server has never answered, a wrong address is more likely than an outage.
                retries=lambda: self.retries if self.client.has_answered and not self.caller_waits else 2,
                growth=self.backoff_growth,
            )
        except AttemptError as failure:
            raise self.final_error(failure) from None

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def final_error(self, failure: AttemptError) -> ProviderError:
        note = ""
        if failure.wait and failure.wait > LONGEST_ADVISED_WAIT:
            note = f" (it asks for a wait of {failure.wait:.0f} s)"
        elif failure.retry:
            note = f" (tried {failure.attempts} times)"
        message = f"{self.name}: {str(failure).rstrip('.')}{note}. {self.advice(failure)}"
        return failure.as_provider_error(message.rstrip())

    def _attempt(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        """Send the request. If the wire can adapt it to a refusal, send it again at once."""
        while True:
            headers = self.headers(request, emit, cancelled)
            body, draft = self.wire.encode(request), self.wire.draft(emit)
            try:
                with self.client.request(self.wire.path, headers, body, cancelled) as response:
                    return self._read(response, draft)
            except ServerError as error:
                failure = self.classify(error)
                if failure.kind == "rejected" and error.status != 200 and self.wire.adapt(error, request):
                    continue
            except AttemptError as error:
                failure = error
            failure.costly |= draft.size > _COSTLY_SIZE
            raise failure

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
            raise AttemptError("the server sent a web page in place of a reply")
        return draft.reply()
