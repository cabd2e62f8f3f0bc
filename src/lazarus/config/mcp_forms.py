"""MCP servers as READMEs and other agents write them, turned into our own `[mcp.NAME]` tables."""

import os
import shlex
from pathlib import Path
from typing import Any, cast

from lazarus.data.errors import UsageError

_Table = dict[str, Any]
_HEADINGS = ("mcp", "mcp_servers", "mcp-servers", "mcpServers", "servers")
_FORM = 'It must have the form {"mcpServers": {"NAME": {"command": "..."}}}.'
_SYNONYMS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "http_headers": "headers",
    "environment": "env",
    "tool_timeout_sec": "timeout",
    "transport": "type",
}
_NOT_NEEDED = ("type", "enabled", "disabled", "description", "autoApprove", "startup_timeout_sec")


def from_json(text: str, path: Path) -> _Table:
    """The settings in an mcp.json file. As in editors, it may have comments and trailing commas."""
    import json5

    try:
        document: Any = json5.loads(text.rstrip() or "{}")
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("<string>:", "line ")
        raise UsageError(f"Cannot use {path}, as it is not JSON: {problem}. {_FORM}") from None
    if document and not (isinstance(document, dict) and any(name in document for name in _HEADINGS)):
        raise UsageError(f"Cannot use {path}. {_FORM}")
    return {"mcp": _servers(cast("_Table", document or {}), path)}


def from_toml(config: _Table, path: Path) -> _Table:
    """The settings in the config file, with all its servers under `mcp`."""
    rest = {key: value for key, value in config.items() if key not in _HEADINGS}
    return rest if rest == config else rest | {"mcp": _servers(config, path)}


def _servers(document: _Table, path: Path) -> _Table:
    servers: _Table = {}
    for heading in _HEADINGS:
        for name, value in _table(document.get(heading, {}), f"{heading} in {path}").items():
            where = f"{heading}.{name} in {path}"
            server = _table(value, where)
            if name in servers:
                raise UsageError(f"{where} is set twice. Remove one.")
            if server.get("enabled") is not False and server.get("disabled") is not True:
                servers[name] = _in_our_words(server, where)
    return servers


def _in_our_words(given: _Table, where: str) -> _Table:
    server = {_SYNONYMS.get(key, key): value for key, value in given.items()}
    if server.get("type") == "sse":
        raise UsageError(f"{where} uses the legacy SSE transport. Give its streamable HTTP URL, and no type.")
    if variable := server.pop("bearer_token_env_var", None):
        headers = _table(server.get("headers", {}), f"headers of {where}")
        server["headers"] = headers | {"Authorization": f"Bearer ${{{variable}}}"}
    if not server.get("args") and (words := _words(server.get("command"))):
        server |= {"command": words[0], "args": words[1:]}
    return {key: value for key, value in server.items() if key not in _NOT_NEEDED}


def _words(command: object) -> list[Any]:
    """The words of a whole command line. A program whose path has a space in it is left alone."""
    if isinstance(command, list):
        return cast("list[Any]", command)
    if not isinstance(command, str) or os.path.exists(os.path.expanduser(command)):
        return []
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _table(value: object, where: str) -> _Table:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table. Give each server a heading such as [mcp.git].")
    return cast("_Table", value)
