"""The MCP servers of one session, behind the `mcp` object of its cells."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from lazarus.data import masking
from lazarus.data.environment import for_programs
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.paths import search_path
from lazarus.data.settings import McpServer, Settings

if TYPE_CHECKING:
    from lazarus.mcp.clients import Clients

# Without braces, only a whole word in capitals counts, because a password may have a dollar sign in it.
_VARIABLE = re.compile(
    r"\$?\$\{(?:env:)?(?P<braced>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}"
    r"|(?<![\w$])\$?\$(?P<bare>[A-Z][A-Z0-9_]*)\b"
)


class ToolRequest(Struct, frozen=True):
    """A call of a tool, or with no `tool`, a request for the list of the server's tools."""

    server: str
    tool: str | None
    arguments: dict[str, Any]


class Servers:
    """Nothing is imported or started until a cell asks something of a server."""

    def __init__(self, settings: Settings, root: Path) -> None:
        self._servers = dict(settings.mcp)
        self._problems: dict[str, str] = {}
        """Why a server cannot be used. That stops neither the session nor the other servers."""
        self._root = root
        self._settings = settings
        self._clients: Clients | None = None
        self._closed = False
        self._lock = threading.Lock()
        for name, server in settings.mcp.items():
            try:
                self._servers[name] = expanded(name, server, root)
            except UsageError as error:
                self._problems[name] = str(error)
            for secret in _secrets(self._servers[name]):
                masking.register(secret)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._clients is not None:
                self._clients.close()

    def ask(self, request: ToolRequest, cancelled: Callable[[], bool]) -> object:
        if request.server not in self._servers:
            raise LazarusError(f"this session has no MCP server {request.server!r}")
        if request.server in self._problems:
            raise LazarusError(self._problems[request.server])
        with self._lock:
            if self._closed:
                raise LazarusError("the session is closing")
            if self._clients is None:
                from lazarus.mcp.clients import Clients

                self._clients = Clients(self._servers, self._root, self._environment())
        return self._clients.ask(request.server, request.tool, request.arguments, cancelled)

    def _environment(self) -> dict[str, str]:
        """Servers run outside the sandbox, so their PATH must have no folder that a cell can write to."""
        environment = for_programs(self._settings)
        if self._settings.sandbox != "off":
            environment["PATH"] = search_path(self._root, *map(Path, self._settings.allow_write))
        return environment


def is_secret(name: str, value: str) -> bool:
    """A path or an address is not one, whatever its name."""
    return bool(re.search(masking.SECRET_NAME, name)) and not value.startswith(("/", "http://", "https://"))


def expanded(name: str, server: McpServer, root: Path) -> McpServer:
    """A server with its variables filled in. They are read late, so that settings never hold them."""
    variables = {"workspaceFolder": str(root), **os.environ}

    def value_of(match: re.Match[str]) -> str:
        if match[0].startswith("$$"):
            return match[0][1:]
        variable = match["braced"] or match["bare"]
        value = variables.get(variable) or match["default"]
        if value is None and variable not in variables:
            raise UsageError(f"MCP server {name!r} needs the variable {variable}. Set it, and start again.")
        if is_secret(variable, value or ""):
            masking.register(value)
        return value or ""

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, os.path.expanduser(text) if text.startswith("~/") else text)

    env = {key: expand(value) for key, value in server.env.items()}
    variables |= env
    # What follows -c is a script, in which the shell expands its own variables.
    pairs = zip(("", *server.args), server.args, strict=False)
    return replace(
        server,
        command=server.command and expand(server.command),
        args=tuple(arg if re.fullmatch("-l?c", before) else expand(arg) for before, arg in pairs),
        env=env,
        url=server.url and expand(server.url),
        headers={key: expand(value) for key, value in server.headers.items()},
    )


def _secrets(server: McpServer) -> Iterator[str]:
    """The values whose names suggest a secret. Masking every value would also hide paths and media types."""
    for url in (server.url or "", *server.env.values()):
        yield from masking.in_endpoint_url(url)
    for name, value in (*server.env.items(), *server.headers.items()):
        if is_secret(name, value):
            yield re.sub(r"(?i)^(bearer|basic|token) +", "", value)
