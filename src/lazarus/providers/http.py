"""HTTP requests that can be cancelled at any stage.

httpcore2 blocks, so each request runs in a thread and hands its chunks over in a queue. The caller polls
that queue. To cancel, it shuts the socket down, which wakes the thread.
"""

import base64
import functools
import os
import queue
import re
import socket
import ssl
import struct
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lazarus import __version__
from lazarus.data.masking import mask
from lazarus.data.text import one_line
from lazarus.providers import http_library
from lazarus.providers.base import POLL, Cancelled, raise_if_cancelled
from lazarus.providers.failures import AddressError, AttemptError, InterceptedError, ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.urls import Url, proxy_for

_CONNECT_TIMEOUT = 15.0
# Routers silently drop idle connections, and a request on a dropped one would wait out the idle timeout.
_LONGEST_IDLE = 55.0
# A model can think for minutes without sending a byte. Probes keep the connection known to routers, and
# reveal a dead one. macOS calls the first option TCP_KEEPALIVE.
_TCP_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


class HttpClient:
    """Sends requests to one server, one at a time, and reuses the connection. It follows no redirects."""

    def __init__(self, url: Url, idle_timeout: float) -> None:
        self.has_answered = False
        self.last_address = ""
        """Of the latest request, without the login or query, either of which may hold a secret."""
        self._url = url
        self._proxy = proxy_for(url)
        self._idle_timeout = idle_timeout
        self._last: Response | None = None
        self._headers = {
            "Host": url.host_header,
            "User-Agent": f"lazarus/{__version__}",
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
        }
        if url.login:
            self._headers["Authorization"] = "Basic " + base64.b64encode(b":".join(url.login)).decode()

    @contextmanager
    def request(
        self, path: str, headers: dict[str, str], body: bytes | None, cancelled: Cancelled
    ) -> Generator["Response"]:
        """POST `body`, or GET if there is none.

        Raises `ServerError` for any status but 200, and `AttemptError` for trouble with the network.
        """
        raise_if_cancelled(cancelled)
        self.last_address = self._url.origin + self._url.path + path.partition("?")[0]
        reused = self._last.release_connection() if self._last else None
        connection = reused or _AbortableConnection(self._url, self._proxy)
        response = self._last = Response(connection, self._idle_timeout, cancelled)
        try:
            response.start(self._url.target(path), self._headers | headers, body)
            _raise_if_failed(response)
            yield response
            self.has_answered = True
        except BaseException as error:
            self.has_answered |= bool(response.status) and not isinstance(error, InterceptedError)
            if isinstance(error, ServerError):  # It may also have come from inside the stream.
                error.headers = response.headers
            self.close()
            raise

    def fetch(self, path: str, headers: dict[str, str], body: bytes | None, cancelled: Cancelled) -> bytes:
        """Like `request`, for a reply that is not streamed."""
        with self.request(path, headers, body, cancelled) as response:
            return response.read(16 * 2**20)

    def close(self) -> None:
        if self._last:
            self._last.close()
            self._last = None


def _raise_if_failed(response: "Response") -> None:
    status = response.status
    if 300 <= status < 400:
        # The login and the query are left out, as either may hold a secret.
        target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers.get("location", "another address"))
        raise InterceptedError(f"HTTP {status}: the server redirects to {one_line(mask(target), 200)}")
    if status != 200:
        text = response.read(65536).decode(errors="replace")
        if status == 403 and text.lstrip().startswith("<"):
            raise InterceptedError("HTTP 403: the server sent a web page in place of a reply")
        raise ServerError(Json.parse(text), status, text)
    if re.search("gzip|deflate|br|zstd", response.headers.get("content-encoding", "")):
        # A captive portal's page may be compressed too, so this is not final once the server has answered.
        raise InterceptedError("the server or a proxy compressed the reply, though it was asked not to")


class Response:
    """Iterate over a response to get the chunks of its body as they arrive."""

    def __init__(self, connection: "_AbortableConnection", idle_timeout: float, cancelled: Cancelled) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._connection = connection
        self._idle_timeout = idle_timeout
        self._cancelled = cancelled
        # An empty chunk marks the end of the headers, and another marks the end of the body.
        self._chunks: queue.Queue[bytes | AttemptError] = queue.Queue(64)
        self._thread_done = threading.Event()
        self._completed_at = 0.0

    def start(self, target: str, headers: dict[str, str], body: bytes | None) -> None:
        """Send the request, and wait for the status and headers."""
        threading.Thread(target=self._run, args=(target, headers, body), name="http", daemon=True).start()
        self._next_chunk()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next_chunk, b"")

    def read(self, limit: int) -> bytes:
        """As much of the body as arrives, up to about `limit` bytes."""
        body = b""
        with suppress(AttemptError):
            while len(body) < limit and (chunk := self._next_chunk()):
                body += chunk
        return body

    def release_connection(self) -> "_AbortableConnection | None":
        """Return the connection if it can carry another request, and close it otherwise."""
        self._thread_done.wait(POLL)  # The caller may have stopped reading just before the last bytes.
        if time.time() - self._completed_at < _LONGEST_IDLE:  # The wall clock counts a laptop's sleep.
            self._discard_chunks()
            return self._connection
        self.close()
        return None

    def close(self) -> None:
        self._connection.abort(reset=not self._completed_at)
        self._discard_chunks()
        if self._thread_done.is_set():  # Otherwise the thread closes the connection as it ends.
            self._connection.close()

    def _discard_chunks(self) -> None:
        """Wake the thread if it is waiting for room in the queue."""
        with suppress(queue.Empty):
            while True:
                self._chunks.get_nowait()

    def _next_chunk(self) -> bytes:
        deadline = time.monotonic() + self._idle_timeout
        while time.monotonic() <= deadline or not self._chunks.empty():
            raise_if_cancelled(self._cancelled)
            with suppress(queue.Empty):
                item = self._chunks.get(timeout=POLL)
                if isinstance(item, AttemptError):
                    raise item
                return item
        raise AttemptError(f"the server was silent for {self._idle_timeout:g} s", transient=True, costly=True)

    def _run(self, target: str, headers: dict[str, str], body: bytes | None) -> None:
        connection = self._connection
        last: bytes | AttemptError = b""
        try:
            with connection.send(target, headers, body) as response:
                self.status = response.status
                self.headers = {
                    name.decode().lower(): value.decode("latin-1") for name, value in response.headers
                }
                self._chunks.put(b"")
                for chunk in response.iter_stream():
                    if connection.aborted:
                        break
                    self._chunks.put(chunk)
            self._completed_at = time.time()
        except Exception as error:  # The caller is waiting, so every kind of error must reach it.
            last = _explain(error, connection.route)
        self._thread_done.set()
        if connection.aborted or not self._completed_at:
            connection.close()
        self._chunks.put(last)


class _AbortableConnection(http_library.SyncBackend):
    """A pool of one connection. It opens the pool's sockets itself, so that another thread can abort them."""

    def __init__(self, url: Url, proxy: Url | None) -> None:
        self.route = url.address + (f" through the proxy {proxy.address}" if proxy else "")
        self.aborted = False
        self._url = url
        self._stream: http_library.NetworkStream | None = None
        self._duplicate: socket.socket | None = None
        self._lock = threading.Lock()
        through = None
        if proxy:
            through = http_library.Proxy(_core_url(proxy, "/"), proxy.login, ssl_context=_tls_context(proxy))
        self._pool = http_library.ConnectionPool(_tls_context(url), through, network_backend=self)

    @contextmanager
    def send(
        self, target: str, headers: dict[str, str], body: bytes | None
    ) -> Generator[http_library.Response]:
        with self._pool.stream(
            "GET" if body is None else "POST",
            _core_url(self._url, target),
            headers=[*headers.items()],
            content=body,
            extensions={"timeout": {"connect": _CONNECT_TIMEOUT}},
        ) as response:
            yield response

    def connect_tcp(self, *args: Any, **kwargs: Any) -> http_library.NetworkStream:
        self._close_sockets()
        self._stream = super().connect_tcp(*args, **kwargs)
        sock: socket.socket = self._stream.get_extra_info("socket")
        with suppress(OSError):  # Some sandboxes and emulators lack these options.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_KEEP_ALIVE.items():
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        with self._lock:
            if self.aborted:
                raise ConnectionAbortedError
            self._duplicate = sock.dup()  # Starting TLS detaches the original socket object.
        return self._stream

    def abort(self, *, reset: bool) -> None:
        """Hang up. Unlike `close`, this is safe while the request's thread is using the socket.

        Without `reset`, a server that is blocked in a write may not notice for a minute.
        """
        with self._lock, suppress(OSError):
            self.aborted = True
            if self._duplicate:
                if reset:
                    self._duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self._duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._pool.close()
        self._close_sockets()

    def _close_sockets(self) -> None:
        with self._lock:
            for opened in (self._stream, self._duplicate):
                if opened:
                    opened.close()
            self._stream = self._duplicate = None


def _core_url(url: Url, target: str) -> http_library.URL:
    return http_library.URL(scheme=url.scheme, host=url.host, port=url.port, target=target)


def _tls_context(url: Url) -> ssl.SSLContext | None:
    if url.scheme != "https":
        return None
    return _load_certificates(os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None)


@functools.cache
def _load_certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        if file or folder:
            context = ssl.create_default_context(cafile=file, capath=folder)
        else:
            context = http_library.default_ssl_context()
    except OSError as error:
        raise AttemptError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be used: {error}") from None
    # Python 3.13 turned this on, and it refuses many companies' own CAs for a flaw of form. The chain, the
    # dates and the host's name are checked without it, as on earlier versions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _explain(error: Exception, route: str) -> AttemptError:
    # httpcore2 wraps the operating system's error as the argument of its own.
    cause = error.args[0] if error.args and isinstance(error.args[0], OSError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return InterceptedError(
            f"the certificate of {route} is not trusted ({cause.verify_message}); "
            "to trust a private CA, set SSL_CERT_FILE to a bundle that holds both it and the public ones"
        )
    if isinstance(cause, OSError | http_library.ProxyError):
        reason = getattr(cause, "strerror", None) or ascii(str(cause)[:80])
    else:
        reason = type(cause).__name__  # Its message may quote what was sent, which holds the key.
    is_unknown_name = isinstance(cause, socket.gaierror) and cause.errno == socket.EAI_NONAME
    is_not_tls = isinstance(cause, ssl.SSLError) and re.search("WRONG_VERSION|RECORD_LAYER", str(cause))
    kind = AddressError if is_unknown_name or is_not_tls else AttemptError
    return kind(f"the connection to {route} failed ({reason})", transient=True)
