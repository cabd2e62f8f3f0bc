"""The SDK's two transports, with what they lack: a server's last words, and its end when the host dies."""

import asyncio
import contextlib
import os
import re
import subprocess
from collections.abc import AsyncGenerator, Callable, Generator
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from lazarus.data.masking import mask
from lazarus.data.settings import McpServer
from lazarus.data.text import plain
from lazarus.worker.protocol import MESSAGE_LIMIT

# The SDK gives a server its own session, but tells neither its pid nor its exit status: this shell does.
# It then ends the group, or a child that holds the pipes would make a dead server look slow.
_WRAPPER = 'echo "group $$" >&2; "$@"; echo "[exit status $?]" >&2; kill -s KILL 0'
# A line means that the server has had its time to stop. The end of input means that the host has died.
_WATCHDOG = 'read _ || { kill -s TERM -- "-$0"; sleep 1; }; kill -s KILL -- "-$0"'
_KEPT = 1 << 14
_SHOWN = 1500


class Stderr:
    """Keeps the end of a server's stderr, and sets a watchdog on the process group that it names."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._tail = b""
        self._watchdog: subprocess.Popen[bytes] | None = None

    @property
    def text(self) -> str:
        return plain(mask(self._tail.decode(errors="replace")))[-_SHOWN:].strip()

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
                self._watchdog.communicate(b"\n")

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
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, group[1].decode()],
                cwd="/",
                env={"PATH": os.environ.get("PATH", os.defpath)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._tail = (self._tail + chunk)[-_KEPT:]


@contextlib.asynccontextmanager
async def over_stdio(
    server: McpServer, root: Path, environment: dict[str, str], stderr: Stderr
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
    async def name_a_refusal(response: httpx2.Response) -> None:
        """The SDK would report it with no status."""
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise PermissionError(f"HTTP {response.status_code}; check the server's headers setting")

    hooks = {"response": [name_a_refusal]}
    async with (
        httpx2.AsyncClient(headers=server.headers, timeout=None, event_hooks=hooks) as http,
        streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=MESSAGE_LIMIT,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
