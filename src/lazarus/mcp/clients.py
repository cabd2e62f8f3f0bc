"""The SDK's clients, on an event loop of their own."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import Implementation

from lazarus import __version__
from lazarus.data.errors import LazarusError
from lazarus.data.masking import mask
from lazarus.data.settings import McpServer
from lazarus.mcp.transports import StderrReader, over_http, over_stdio

START_SECONDS = 60.0
"""The least time that a server gets to start, however short its timeout: `uvx` and `npx` may install it."""

# With no handler, the SDK's complaints about a server would be printed across the user's terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Clients:
    def __init__(self, servers: Mapping[str, McpServer], root: Path, environment: dict[str, str]) -> None:
        self._servers = servers
        self._root = root
        self._environment = environment
        self._connections: dict[str, _Connection] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="mcp", daemon=True)
        self._thread.start()

    def ask(
        self, name: str, tool: str | None, arguments: dict[str, Any], cancelled: Callable[[], bool]
    ) -> Any:
        if not cancelled():
            future = asyncio.run_coroutine_threadsafe(self._ask(name, tool, arguments), self._loop)
            while not cancelled() and self._thread.is_alive():
                if concurrent.futures.wait([future], 0.05).done:
                    return future.result()
            future.cancel()
        raise LazarusError("the call was cancelled")

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        async def until_closed() -> None:
            await self._closing.wait()
            await asyncio.gather(*(connection.close() for connection in self._connections.values()))

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    async def _ask(self, name: str, tool: str | None, arguments: dict[str, Any]) -> Any:
        if self._closing.is_set():
            raise LazarusError("the session is closing")
        if name not in self._connections:
            self._connections[name] = _Connection(self._servers[name], self._root, self._environment)
        connection = self._connections[name]
        try:
            return await connection.ask(tool, arguments)
        except _ConnectionLostError as error:
            await connection.close()
            if self._connections.get(name) is connection:
                del self._connections[name]
            stderr = f" Its last stderr:\n{text}" if (text := connection.stderr.text) else ""
            message = f"MCP server {name!r} {error}. The next call starts afresh.{stderr}"
        except Exception as error:
            message = f"MCP server {name!r} failed {tool or 'to list its tools'}: {_describe(error)}"
        raise LazarusError(mask(message))


class _ConnectionLostError(Exception):
    """The connection cannot be used again."""


class _Connection:
    """One task keeps it open, because the SDK's client must be closed by the task that opened it."""

    def __init__(self, server: McpServer, root: Path, environment: dict[str, str]) -> None:
        self._server = server
        self._client: Client | None = None
        self._failure = ""
        self._start_finished = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.stderr = StderrReader(on_end=self._scope.cancel)
        self._task = asyncio.create_task(self._keep_open(root, environment))

    async def ask(self, tool: str | None, arguments: dict[str, Any]) -> Any:
        client = await self._connected()
        try:
            async with asyncio.timeout(self._server.timeout):
                if tool is None:
                    return {"instructions": client.instructions or "", "tools": await _list_tools(client)}
                return _as_json(await client.call_tool(tool, arguments))
        except TimeoutError:
            what = f"gave no answer in {self._server.timeout:g} s (its timeout setting)"
        except (ConnectionClosedError, SessionNotFoundError) as error:
            what = f"was lost ({_describe(error.__cause__ or error)})"
        raise _ConnectionLostError(f"{what}; {tool} may or may not have taken effect" if tool else what)

    async def close(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def _connected(self) -> Client:
        seconds = max(self._server.timeout, START_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._start_finished.wait(), seconds)
        if not self._start_finished.is_set():
            raise _ConnectionLostError(f"did not start in {seconds:g} s")
        if self._client is None:
            failed = "could not be reached" if self._server.url else "did not start"
            raise _ConnectionLostError(f"{failed} ({self._failure})" if self._failure else failed)
        if self._scope.cancel_called:
            raise _ConnectionLostError("has ended since its last call, and did not get this one")
        return self._client

    async def _keep_open(self, root: Path, environment: dict[str, str]) -> None:
        server = self._server
        try:
            client = Client(
                over_http(server) if server.url else over_stdio(server, root, environment, self.stderr),
                client_info=Implementation(name="lazarus", version=__version__),
                cache=None,
                validate_tool_results=False,  # The tool has run, so keep its result even if it is invalid.
            )
            with self._scope:
                async with client as self._client:
                    self._start_finished.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = _describe(error)
        finally:
            self._scope.cancel()
            self._start_finished.set()


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        tools += map(_as_json, page.tools)
        if not page.next_cursor or page.next_cursor in cursors:
            return tools
        cursors.append(page.next_cursor)


def _as_json(model: Any) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _describe(error: BaseException) -> str:
    while inner := getattr(error, "exceptions", None):
        error = inner[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return str(error) if isinstance(error, MCPError) else f"{type(error).__name__}: {error}".rstrip(": ")
