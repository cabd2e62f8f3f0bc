"""`mcp`: the user's MCP servers as objects, and their tools as functions. The host talks to them.

The objects hold only plain data, so snapshots save and load them without starting a server.
"""

import base64
import contextlib
import json
import keyword
import os
import re
from collections.abc import Collection
from typing import Any

from .. import host

Json = dict[str, Any]
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}
_RESULTS = "Results are Python values: dict or list for JSON, str for text, bytes for an image."
_listed: dict[str, dict[str, Json]] = {}
"""Each server's tools as last listed, so that a call takes one round trip."""


class McpError(RuntimeError):
    """A tool reported an error, or its server could not be asked."""


class _Namespace:
    """Members by attribute or by item. It has no public name of its own that could hide one."""

    def _names(self, wanted: str = "") -> Collection[str]:
        raise NotImplementedError

    def _member(self, name: str) -> Any:
        raise NotImplementedError

    def _find(self, wanted: str, error: type[Exception]) -> Any:
        names = self._names(wanted)
        for name in [wanted] if wanted in names else names:
            if wanted in (name, _identifier(name)):
                return self._member(name)
        import difflib

        if nearest := difflib.get_close_matches(wanted, list(names), 3):
            raise error(f"{self} has no {wanted!r}. Did you mean {' or '.join(nearest)}?")
        raise error(f"{self} has no {wanted!r}. It has: {', '.join(names) or 'nothing'}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Pickle and IPython probe for such names, and must start no server.
            raise AttributeError(name)
        return self._find(name, AttributeError)

    def __getitem__(self, name: str) -> Any:
        return self._find(name, LookupError)

    def __iter__(self) -> Any:
        return iter(self._names())

    def __dir__(self) -> list[str]:
        return [_identifier(name) for name in self._names()]


class Servers(_Namespace):
    def _names(self, wanted: str = "") -> Collection[str]:
        return host.ask("mcp_servers", {})

    def _member(self, name: str) -> "Server":
        return Server(name)

    def __str__(self) -> str:
        return "mcp"

    def __repr__(self) -> str:
        return f"<MCP servers: {', '.join(dir(self)) or 'none are configured'}>"

    @property
    def __doc__(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return f"help(mcp.SERVER) lists its tools, and help(mcp.SERVER.TOOL) gives a schema.\n{_RESULTS}"


class Server(_Namespace):
    def __init__(self, name: str) -> None:
        self._name = name

    def _list(self) -> str:
        """Ask for the tools, which may change. Returns the server's instructions."""
        listing = _ask(self._name, None, {})
        _listed[self._name] = {tool["name"]: tool for tool in listing["tools"]}
        return listing["instructions"]

    def _names(self, wanted: str = "") -> Collection[str]:
        if not any(wanted in (name, _identifier(name)) for name in _listed.get(self._name, ())):
            self._list()
        return _listed[self._name]

    def _member(self, name: str) -> "Tool":
        return Tool(self._name, _listed[self._name][name])

    def __str__(self) -> str:
        return f"mcp.{_identifier(self._name)}"

    def __repr__(self) -> str:
        return f"<{self}: {', '.join(dir(self))}>"

    @property
    def __doc__(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        lines = [self._list()]
        for tool in _listed[self._name].values():
            summary = tool.get("description", "").strip().partition("\n")[0][:120]
            lines.append(_signature(tool) + (summary and f"  # {summary}"))
        return "\n".join([*lines, _RESULTS]).strip()


class Tool:
    def __init__(self, server: str, definition: Json) -> None:
        self._server = server
        self._definition = definition

    @property
    def schema(self) -> Json:
        return self._definition["inputSchema"]

    def __call__(self, /, *positional: object, **arguments: object) -> Any:
        by_position = dict(zip(_parameters(self.schema), positional, strict=False))
        if len(by_position) < len(positional) or by_position.keys() & arguments.keys():
            raise TypeError(f"too many or repeated arguments for {self!r}")
        # What JSON in UTF-8 cannot carry is refused here: in the host, it would break the connection.
        given = json.dumps(by_position | arguments, default=_path, allow_nan=False, ensure_ascii=False)
        result = _ask(self._server, self._definition["name"], json.loads(given.encode()))
        if result.get("isError"):
            said = "\n".join(block.get("text", "") for block in result["content"]).strip()
            raise McpError(f"{self._definition['name']} failed: {said or result.get('structuredContent')}")
        return _value(result)

    def __repr__(self) -> str:
        return f"mcp.{_identifier(self._server)}.{_signature(self._definition)}"

    @property
    def __doc__(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        tool = self._definition
        schemas = [
            f"{key}: {json.dumps(tool[key], ensure_ascii=False)}"
            for key in ("inputSchema", "outputSchema")
            if key in tool
        ]
        return "\n".join(filter(None, [_signature(tool), tool.get("description", "").strip(), *schemas]))


def _ask(server: str, tool: str | None, arguments: Json) -> Any:
    try:
        return host.ask("mcp", {"server": server, "tool": tool, "arguments": arguments})
    except host.HostError as error:
        reason = str(error)
    raise McpError(reason)


def _path(value: Any) -> str:
    if not hasattr(value, "__fspath__"):
        raise TypeError(f"an MCP tool takes JSON values and paths, not {value.__class__.__name__}")
    return os.fsdecode(value)


def _value(result: Json) -> Any:
    blocks: list[Json] = result["content"]
    values = [_block(block) for block in blocks]
    if (structured := result.get("structuredContent")) is not None:
        # Servers wrap what is not an object in {"result": ...}, and then leave the wrapper out of the text.
        with contextlib.suppress(LookupError, TypeError):
            if len(structured) == 1 and structured not in values:
                structured = _parsed(structured["result"])
        others = (value for value, block in zip(values, blocks, strict=True) if block["type"] != "text")
        values = [structured, *others]
    return values[0] if len(values) == 1 else values or None


def _block(block: Json) -> Any:
    block = block.get("resource", block)
    if "text" in block:
        return _parsed(block["text"])
    encoded = block.get("data", block.get("blob"))
    return block if encoded is None else base64.b64decode(encoded)


def _parsed(text: Any) -> Any:
    """Only objects and arrays: a text such as the commit 1234e56 is valid JSON by accident."""
    if isinstance(text, str) and text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _identifier(name: str) -> str:
    """The spelling that works after a dot."""
    word = re.sub(r"\W", "_", name)
    word = word if word[:1].isalpha() else f"x{word}"
    return f"{word}_" if keyword.iskeyword(word) else word


def _parameters(schema: Json) -> Json:
    """The required ones first."""
    properties: Json = schema.get("properties") or {}
    return dict(sorted(properties.items(), key=lambda item: item[0] not in (schema.get("required") or ())))


def _signature(tool: Json) -> str:
    schema, parts = tool["inputSchema"], list[str]()
    for name, given in _parameters(schema).items():
        about: Json = {} if isinstance(given, bool) else given
        default = repr(about["default"]) if "default" in about else "..."
        required = name in (schema.get("required") or ())
        parts.append(f"{name}: {_annotation(about)}" + ("" if required else f" = {default}"))
    return f"{_identifier(tool['name'])}({', '.join(parts)})"


def _annotation(schema: Any) -> str:
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # A server may send any schema.
        if "enum" in schema:
            return " | ".join(map(repr, schema["enum"]))
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(map(_annotation, options))
        if schema["type"] == "array" and "items" in schema:
            return f"list[{_annotation(schema['items'])}]"
        kinds = schema["type"]
        return " | ".join(_TYPES[kind] for kind in ([kinds] if isinstance(kinds, str) else kinds))
    return "Any"
