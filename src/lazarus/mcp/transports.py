"""The SDK's two transports, extended to keep a server's stderr and to end the server when the host dies."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, Callable, Generator
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from lazarus.data.masking import mask
from lazarus.data.settings import McpServer
from lazarus.data.text import plain
from lazarus.system.watchdog import Watchdog
from lazarus.worker.protocol import MESSAGE_LIMIT

# The SDK starts a server in its own process group, but reports neither its pid nor its exit status, so this
# shell prints both. It then kills the group: a child that holds the pipes would make a dead server look slow.
_WRAPPER = 'echo "group $$" >&2; "$@"; echo "[exit status $?]" >&2; kill -s KILL 0'
_LOOPBACK = r"localhost|::1|0\.0\.0\.0|127(\.\d+){3}"
_KEPT_BYTES = 1 << 14
_SHOWN_CHARACTERS = 1500


class StderrReader:
    """Keeps the end of a server's stderr, and sets a watchdog on the process group that it names."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._tail = b""
        self._watchdog: Watchdog | None = None

    @property
    def text(self) -> str:
        return plain(mask(self._tail.decode(errors="replace")))[-_SHOWN_CHARACTERS:].strip()

    @contextlib.contextmanager
    def reading(self) -> Generator[TextIO]:
        source, sink = os.pipe()
        os.set_blocking(source, False)
        loop = asyncio.get_running_loop()
        loop.add_reader(source, self._read, source)
        try:
            with open(sink, "w") as file:
                yield file
        finally:
            self._read(source)
            loop.remove_reader(source)
            os.close(source)
            if self._watchdog is not None:
                self._watchdog.kill_group()

    def _read(self, source: int) -> None:
        try:
            chunk = os.read(source, 1 << 16)
        except BlockingIOError:
            return
        if not chunk:
            asyncio.get_running_loop().remove_reader(source)
            self._on_end()
        elif self._watchdog is None and (group := re.search(rb"(?m)^group (\d+)\n", chunk)):
            chunk = chunk[group.end() :]
            self._watchdog = Watchdog(int(group[1]), graceful=True)
        self._tail = (self._tail + chunk)[-_KEPT_BYTES:]


@contextlib.asynccontextmanager
async def over_stdio(
    server: McpServer, root: Path, environment: dict[str, str], stderr: StderrReader
) -> AsyncGenerator[Any]:
    command = ["-c", _WRAPPER, "sh", server.command or "", *server.args]
    parameters = StdioServerParameters(
        command="/bin/sh", args=command, env=environment | server.env, cwd=root
    )
    with stderr.reading() as sink:
        async with stdio_client(parameters, sink) as streams:
            sink.close()  # From now on, the pipe ends when the server does.
            yield streams


@contextlib.asynccontextmanager
async def over_http(server: McpServer) -> AsyncGenerator[Any]:
    async def raise_if_refused(response: httpx2.Response) -> None:
        """The SDK would report a refusal without its HTTP status."""
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise PermissionError(f"HTTP {response.status_code}; check the server's headers setting")

    hooks = {"response": [raise_if_refused]}
    # A client that is given a transport ignores the environment's proxies, which cannot reach our loopback.
    direct = (
        httpx2.AsyncHTTPTransport() if re.fullmatch(_LOOPBACK, httpx2.URL(server.url or "").host) else None
    )
    async with (
        httpx2.AsyncClient(headers=server.headers, timeout=None, event_hooks=hooks, transport=direct) as http,
        streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=MESSAGE_LIMIT,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
