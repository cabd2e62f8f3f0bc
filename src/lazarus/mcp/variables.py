"""Environment variables in a server's settings. They are read late, so that settings never hold them."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.data.settings import McpServer

# Without braces, only a whole word in capitals counts, because a password may have a dollar sign in it.
_VARIABLE = re.compile(
    r"\$?\$\{(?:env:)?(?P<braced>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}"
    r"|(?<![\w$])\$?\$(?P<bare>[A-Z][A-Z0-9_]*)\b"
)


def is_secret(name: str, value: str) -> bool:
    """A path or an address is not one, whatever its name."""
    return bool(re.search(masking.SECRET_NAME, name)) and not value.startswith(("/", "http://", "https://"))


def expanded(name: str, server: McpServer, root: Path) -> McpServer:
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
