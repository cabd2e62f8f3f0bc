"""The host's side of MCP: the services behind the worker's `mcp` object.

The clients live here, so they work whatever Python or sandbox the worker has.
"""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from lazarus.data import masking
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import McpServer
from lazarus.mcp.variables import expanded, is_secret

if TYPE_CHECKING:
    from lazarus.mcp.clients import Clients


class McpServices:
    """Nothing is imported or started until a cell asks something of a server."""

    def __init__(self, servers: Mapping[str, McpServer], root: Path, environment: dict[str, str]) -> None:
        self._servers = dict(servers)
        self._problems: dict[str, str] = {}
        """Why a server cannot be used. That stops neither the session nor the other servers."""
        self._root = root
        self._environment = environment
        self._clients: Clients | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._waiting: dict[int, threading.Event] = {}
        for name, server in servers.items():
            try:
                self._servers[name] = expanded(name, server, root)
            except UsageError as error:
                self._problems[name] = str(error)
            for secret in _secrets(self._servers[name]):
                masking.register(secret)

    def services(self) -> dict[str, Callable[..., object]]:
        return {"mcp_names": lambda: list(self._servers), "mcp_ask": self.ask, "mcp_cancel": self._cancel}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._clients is not None:
                self._clients.close()

    def ask(self, ticket: int, server: str, tool: str | None, arguments: dict[str, Any]) -> object:
        """Call a tool, or list the server's tools if `tool` is None."""
        if server not in self._servers:
            raise LazarusError(f"this session has no MCP server {server!r}")
        if server in self._problems:
            raise LazarusError(self._problems[server])
        cancelled = self._waiting[ticket] = threading.Event()
        try:
            with self._lock:
                if self._closed:
                    raise LazarusError("the session is closing")
                if self._clients is None:
                    from lazarus.mcp.clients import Clients

                    self._clients = Clients(self._servers, self._root, self._environment)
            return self._clients.ask(server, tool, arguments, cancelled)
        finally:
            del self._waiting[ticket]

    def _cancel(self, ticket: int) -> None:
        if cancelled := self._waiting.get(ticket):
            cancelled.set()


def _secrets(server: McpServer) -> Iterator[str | None]:
    """The values whose names suggest a secret. Masking every value would also hide paths and media types."""
    named = [*server.env.items(), *server.headers.items()]
    for value in (server.url or "", *server.env.values()):
        try:
            url = urlsplit(value)
        except ValueError:
            continue
        yield url.password
        named += parse_qsl(url.query)
    for name, value in named:
        if is_secret(name, value):
            yield re.sub(r"(?i)^(bearer|basic|token) +", "", value)
