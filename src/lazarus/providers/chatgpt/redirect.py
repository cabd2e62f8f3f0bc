"""Catching the browser's redirect: on a loopback port, or pasted when the browser is on another machine."""

import hmac
import os
import queue
import select
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self, cast
from urllib.parse import parse_qsl, urlsplit

from lazarus.data import masking
from lazarus.data.errors import LazarusError
from lazarus.events import Notice
from lazarus.providers.base import Emit

_PATH = "/auth/callback"
_POLL = 0.05
_LONGEST_PASTE = 16_384


class Listener(ThreadingTCPServer):
    """Accepts only the redirect that carries `state`. Anything else is turned away and the wait goes on."""

    # Browsers open spare connections and leave them silent, so each has a thread that nobody waits for.
    daemon_threads = True

    def __init__(self, state: str) -> None:
        try:
            super().__init__(("127.0.0.1", 0), _Handler)
        except OSError as error:
            raise LazarusError(f"Signing in needs a port on 127.0.0.1: {error.strerror}.") from None
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.uri = f"http://{self.host}{_PATH}"
        self.caught: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self._state = state

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(_POLL,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up is no news."""

    def parameters(self, url: str) -> dict[str, str] | None:
        """The query of `url`, if it answers this attempt."""
        found = dict(parse_qsl(url.partition("?")[2].partition("#")[0]))
        if not hmac.compare_digest(found.get("state", "").encode(), self._state.encode()):
            return None
        masking.register(found.get("code"))
        return found if "code" in found or "error" in found else None

    def wait(self, seconds: float, paste_from: int | None, emit: Emit) -> dict[str, str] | None:
        """The redirect's parameters, or None once the time is up. `paste_from` is a file descriptor."""
        deadline = time.monotonic() + seconds
        line = b""
        while time.monotonic() < deadline:
            # Polled, and a byte at a time: a blocked or greedy reader would steal the next prompt's input.
            if paste_from is None or (byte := _ready_byte(paste_from)) is None:
                with suppress(queue.Empty):
                    return self.caught.get(timeout=_POLL)
            elif byte not in (b"", b"\n", b"\r"):
                line = line[:_LONGEST_PASTE] + byte
            else:
                pasted, line = line.decode(errors="replace").strip(" \t'\""), b""
                if found := self.parameters(pasted):
                    return found
                if pasted:
                    emit(
                        Notice(
                            f"That is not this sign-in's redirect. Paste the whole {self.uri}?... address."
                        )
                    )
                if not byte:
                    paste_from = None
        return None


def _ready_byte(descriptor: int) -> bytes | None:
    try:
        return os.read(descriptor, 1) if select.select([descriptor], [], [], 0)[0] else None
    except OSError:
        return b""


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        listener = cast("Listener", self.server)
        if self.headers.get("Host") != listener.host or urlsplit(self.path).path != _PATH:
            self._not_found()
        elif found := listener.parameters(self.path):
            try:
                self._answer(200, "Lazarus has ChatGPT's answer. Close this tab and go back to the terminal.")
            finally:
                listener.caught.put(found)
        else:
            self._answer(400, "This is not the sign-in that Lazarus is waiting for. Use the newest link.")

    def _not_found(self) -> None:
        self._answer(404, "Not found.")

    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_HEAD = _not_found

    def _answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The request line holds the code."""
