"""A scripted model on loopback. It speaks all four wire formats, and refuses what a real provider would."""

import contextlib
import itertools
import json
import select
import socket
import threading
from collections import deque
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

from tests.support import wire_anthropic, wire_chat, wire_gemini, wire_responses
from tests.support.wire import (
    Call,
    Fail,
    InvalidError,
    Mangle,
    Raw,
    Say,
    Seen,
    Stall,
    UnsupportedError,
    check_history,
)

KEY = "sk-scripted-0123456789abcdef"
PROVIDERS = ("kimi", "openai", "anthropic", "google", "openai-legacy")
_WIRES = {
    "/chat/completions": wire_chat,
    "/responses": wire_responses,
    "/v1/messages": wire_anthropic,
    ":streamRawPredict": wire_anthropic,
    ":streamGenerateContent": wire_gemini,
}


def say(text="", *calls, thinking="", stop="end", input_tokens=None, cached_tokens=0, **served):
    """A reply. `stop` is "end", "length", "refusal", or a reason in the wire's own words."""
    if isinstance(text, Call):
        text, calls = "", (text, *calls)
    output = 1 + (len(text) + len(thinking) + sum(len(call.arguments) for call in calls)) // 4
    return Say(text, calls, thinking, stop, input_tokens, output, cached_tokens, **served)


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


def raw_call(name, text, id=""):
    return Call(name, text, id, verbatim=True)


def cell(code, **arguments):
    return say("", call("python", code=code, **arguments))


def fail(kind, *, in_stream=False, retry_after="0"):
    """One of overflow, rate_limit, quota, auth, server, image, too_large, invalid and not_found.

    An overflow names a window of 32,768 tokens, on the wires that name one.
    """
    assert kind in wire_chat.ERRORS
    return Fail(kind, in_stream, retry_after)


def refusal(message, status=400, **fields):
    """An error in a server's own words."""
    return _error(status, {"error": {"message": message, **fields}})


def stall(text="", until=None):
    """Stream `text`, then stay silent until the client leaves, or `until` is set and the reply ends."""
    return Stall(text, until)


class ModelServer:
    """Answers each request with the next step of its script. A step may be a function of the `Seen`."""

    def __init__(self, tls=None):
        self.requests: list[Seen] = []
        self.refusals: list[str] = []
        self.default = None
        self.pages = {}
        """The JSON that a GET of each path is answered with."""
        self.fetched = []
        self._steps = deque()
        self._tls = tls
        self._serials = itertools.count(1)
        self._arrived = threading.Condition()
        self._sockets = set()
        self._closed = False
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=64)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def forget_script(self):
        self._steps.clear()

    def script(self, *steps):
        self._steps.extend(steps)

    def env(self, provider="openai-legacy"):
        """The variables that point `provider` here, with its default model."""
        key, url, path, model = {
            "kimi": ("KIMI_API_KEY", "KIMI_BASE_URL", "/v1", "kimi-k3"),
            "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", "gpt-5.6-sol"),
            "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "", "claude-opus-5"),
            "google": ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "", "gemini-3.7-flash"),
            "openai-legacy": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", "scripted"),
        }[provider]
        return {key: KEY, url: self.url + path, "LAZARUS_PROVIDER": provider, "LAZARUS_MODEL": model}

    def wait_for(self, count, timeout=60):
        """Request number `count`, counted from 1, once it has arrived."""
        with self._arrived:
            assert self._arrived.wait_for(lambda: len(self.requests) >= count, timeout), "no request came"
        return self.requests[count - 1]

    def hang_up(self):
        """Drop every open connection."""
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self):
        if not self._closed:
            self._closed = True
            with socket.socket() as knock:  # Wakes the acceptor.
                knock.connect(("127.0.0.1", self.port))
            self._acceptor.join()
            self._listener.close()
            self.hang_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        while True:
            connection, address = self._listener.accept()
            if self._closed:
                return connection.close()
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection, address):
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._sockets.add(connection)
            _Handler(connection, address, self)
        self._sockets.discard(connection)
        connection.close()

    def _step(self, seen, wire):
        """What to answer, in the form of a `Raw`, or a `Stall`."""
        try:
            if b"\\ud" in seen.raw:
                json.dumps(seen.body, ensure_ascii=False).encode()  # Raises on a lone surrogate.
            wire.read(seen)
            check_history(seen.messages)
        except UnsupportedError as error:
            return _error(*wire.error("invalid", str(error)))
        except (InvalidError, LookupError, TypeError, ValueError, AttributeError) as error:
            self.refusals.append(f"{wire.NAME}: {error!r}")
            return _error(*wire.error("invalid", repr(error)))
        with self._arrived:
            step = self._steps.popleft() if self._steps else self.default
            self.requests.append(seen)
            self._arrived.notify_all()
        try:
            while callable(step):
                step = step(seen)
        except Exception as error:
            self.refusals.append(f"a step of the script raised {error!r}")
            step = None
        match step:
            case Say():
                return Raw([b"".join(self._events(step, seen, wire))])
            case Mangle():
                return Raw(step.change(self._events(step.step, seen, wire)), hang_up=step.hang_up)
            case Fail(in_stream=True):
                events = self._events(say("So far"), seen, wire)
                return Raw(
                    [*_spoken(events, "ar"), wire.error_event(step.kind)], headers={"Retry-After": "0"}
                )
            case Fail():
                return _error(*wire.error(step.kind), step.retry_after)
            case None:
                return _error(*wire.error("not_found", "The script has no more steps."))
        return step

    def _events(self, step, seen, wire):
        if step.input_tokens is None:
            # Providers charge for an image by its area, not by its bytes.
            text = len(seen.raw) - sum(len(image) * 4 // 3 for image in seen.images)
            step = replace(step, input_tokens=text // 4 + 1000 * len(seen.images))
        if '"run_python"' in json.dumps(seen.body.get("tools")):
            step = replace(step, calls=tuple(map(_as_offered, step.calls)))
        return list(wire.stream(step, seen, next(self._serials)))


def _as_offered(call):
    return replace(call, name="run_python") if call.name == "python" and not call.verbatim else call


def _error(status, body, retry_after=None):
    headers = {"Content-Type": "application/json"} | ({"Retry-After": retry_after} if retry_after else {})
    return Raw([json.dumps(body).encode()], status, headers)


def _spoken(events, text):
    """The events up to the last delta of `text`."""
    if not text:
        return []
    marks = (b'"delta": {"content"', b"output_text.delta", b'"text_delta"')
    deltas = [at for at, data in enumerate(events) if any(mark in data for mark in marks)]
    return events[: deltas[-1] + 1] if deltas else events[:-1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.fetched.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        page = self.server.pages.get(self.path, _error(404, {"error": {"message": "There is no such page."}}))
        self._send(page if isinstance(page, Raw) else _error(200, page))

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        raw = self.rfile.read(length)
        wire = next((wire for path, wire in _WIRES.items() if path in self.path), None)
        if wire is None or len(raw) < length:  # A wrong path, or a client that died while it was asking.
            return self.send_error(404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(wire.NAME, self.path, headers, raw, json.loads(raw), self.client_address[1])
        step = self.server._step(seen, wire)
        if isinstance(step, Stall):
            step = Raw(self._stalled(step, self.server._events(say(step.text or "Done."), seen, wire)))
        try:
            self._send(step)
        except OSError:
            seen.left.set()
            raise

    def _stalled(self, step, events):
        spoken = _spoken(events, step.text)
        yield from spoken
        while not (step.until and step.until.is_set()):
            if select.select([self.connection], [], [], 0.01)[0]:
                raise ConnectionResetError
        yield from events[len(spoken) :]

    def _send(self, answer):
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"} | answer.headers
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {answer.status} Scripted\r\n{head}\r\n".encode()
        chunks = (b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in answer.chunks if chunk)
        whole = itertools.chain([head], chunks, [] if answer.hang_up else [b"0\r\n\r\n"])
        for data in [b"".join(whole)] if isinstance(answer.chunks, list) else whole:
            self.wfile.write(data)
        self.close_connection = answer.hang_up
