"""OpenAI's custom tools, which take code as it is. In JSON, source code takes 14% more tokens.

A custom tool takes one string, so a call's other arguments go on a first line such as `# timeout=600`.
Everywhere but on the wire, the call is an ordinary one with JSON arguments.
"""

import json
import re
from collections.abc import Collection

from lazarus.data.messages import Tool
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.calls import CodeReader
from lazarus.providers.wires.wire import Object

_OPTION = r"(\w+) ?[=:] ?(\d+(?:\.\d+)?|true|false)s?"
_OPTIONS_LINE = rf"(?i)#(?:[ ,;]*+{_OPTION})+[ \r]*\n"


def options_of(tool: Tool) -> dict[str, str] | None:
    """Each argument but the code, with its description. None if the tool takes no code."""
    properties = Json(tool.parameters)["properties"]
    options = {name: properties[name]["description"].text for name in properties.fields if name != "code"}
    return options if properties["code"] else None


def definition(tool: Tool, options: dict[str, str]) -> Object:
    listed = "; ".join(f"{name} ({meaning})" if meaning else name for name, meaning in options.items())
    usage = f" Optional first line: `# name=value name=value`, with {listed}." if options else ""
    return {
        "type": "custom",
        "name": tool.name,
        "description": f"{tool.description} Input: plain Python, no JSON.{usage}",
    }


def split(text: str, known: Collection[str]) -> tuple[str, Object]:
    """The line of options that starts a call's input, if one does, and all the call's arguments."""
    if (given := Json.parse(text))["code"].text:  # The model wrote JSON out of habit.
        return "", given.fields
    line = re.match(_OPTIONS_LINE, text)
    pairs = re.findall(_OPTION, line[0].lower()) if line else []
    options = {name: Json.parse(value).value for name, value in pairs}
    if line is None or not options.keys() <= set(known):
        return "", {"code": text}
    return line[0], {"code": text[line.end() :], **options}


def join(arguments: str, line: str = "") -> str | None:
    """The input that stands for a call's arguments, given the `line` that it came with. None if none does."""
    given = Json.parse(arguments)
    if not isinstance(given["code"].value, str):
        return None
    options = " ".join(
        f"{name}={json.dumps(value)}" for name, value in given.fields.items() if name != "code"
    )
    return (line or (f"# {options}\n" if options else "")) + given["code"].text


class InputReader(CodeReader):
    """Passes a call's input on as it arrives, without its line of options."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._start: str | None = ""

    def feed(self, piece: str) -> str:
        if self._start is None:
            return piece
        start = self._start = self._start + piece
        if start[:1] in ("", "#") and "\n" not in start and len(start) < 200:
            return ""
        self._start = None
        return start.removeprefix(split(start, self._known)[0])
