"""Reading a model's calls: as they stream in, when a gateway has mangled them, and when they come as text."""

import json
import re
from contextlib import suppress
from typing import Any

from lazarus.data.arguments import stored_name
from lazarus.data.messages import ToolCall
from lazarus.data.text import scrub
from lazarus.providers.lenient_json import Json

_PREFIX = r"(?:functions|default_api)\."
_TOOL = rf"(?:{_PREFIX})?(?:run_python|python|job|start_new_loop)\b"
_ARGUMENTS = r'"(?:arguments|parameters|input|args)"'
# How each family of models writes a call, which is what arrives when the server does not parse it.
_CALL_AS_TEXT = (
    # Markup, with a tool's name soon after it.
    r"(?is)(?:<[|\uff5c]?(?:\w+:)?(?:tool.call|tool_use|function(?:=|_call)|invoke name=|dsml)"
    r"|<\|?start_(?:action|function_call)|\[tool_(?:calls|request)\]|\bto=(?=functions\.)"
    rf"|```tool_(?:code|call)).{{0,200}}?(?<![a-z]){_TOOL}"
    # Markup that can only be a call, even if the model has made up the tool.
    r"|<\|python_tag\|>|<\|channel\|>\w+ to=|<tool_call>\s*(?:\Z|\{|<function=)"
    # JSON, with the name before the arguments or after them.
    rf'|\{{\s*(?:"type":\s*"function",\s*)?"(?:name|tool|function)":\s*"{_TOOL}",\s*{_ARGUMENTS}'
    rf'|\{{\s*{_ARGUMENTS}:\s*\{{\s*"code":\s*"'
    # A line that starts with the tool's name, and goes on with its arguments.
    rf"|(?:\A|\n)(?:\[|Action: )?{_TOOL}"
    r'(?:\(\s*code\s*=|(?:\(|\[ARGS\]|\nAction Input: )?\s*\{\s*"code")'
)
# A report may quote such markup. But some models fence their calls, so a block that ends the reply counts.
_QUOTED = r"(?s)(```+).*?\1(?P<last>\s*\Z)?|`[^`\n]+`"
_JUNK = r"(?:[\s,\]}]|```(?:json)?|<\|\w+\|>|</?\w+>)*"


class CodeReader:
    """Turns the pieces of a call's JSON arguments into the pieces of its `code`."""

    def __init__(self) -> None:
        self._pending = ""
        self._has_begun = self._has_ended = False

    def feed(self, piece: str) -> str:
        if self._has_ended:
            return ""
        self._pending += piece
        if not self._has_begun:
            opening = re.search(r'(?<!\\)"code"\s*:\s*"', self._pending)
            self._pending = self._pending[opening.end() if opening else -64 :]
            self._has_begun = bool(opening)
        whole = re.match(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+', self._pending)
        if not (self._has_begun and whole):
            return ""
        self._pending = self._pending[whole.end() :]
        # What is left is the closing quote, half an escape, or an escape that is not valid.
        self._has_ended = self._pending.startswith('"') or len(self._pending) > 5
        return json.loads(f'"{whole[0]}"', strict=False)


def mended(call: ToolCall) -> ToolCall:
    """The call without what a gateway has added, if only one call can have been meant."""
    name = re.sub(f"^{_PREFIX}", "", scrub(call.name)).partition("<|")[0].strip()
    arguments = scrub(call.arguments).strip() or "{}"
    found = _objects_in(arguments)
    meant = [each for each in found if each] or found
    if meant and all(each == meant[0] for each in meant) and Json.parse(arguments).value != meant[0]:
        arguments = Json(meant[0]).source
    return ToolCall(call.id, stored_name(name), arguments)


def _objects_in(text: str, depth: int = 0) -> list[dict[str, Any]]:
    """The JSON objects that `text` is a row of, each unwrapped. Nothing, if it holds anything else."""
    objects: list[dict[str, Any]] = []
    junk, decoder, at = re.compile(_JUNK), json.JSONDecoder(strict=False), 0
    with suppress(ValueError, RecursionError):
        while (skipped := junk.match(text, at)) and skipped.end() < len(text) and depth < 4:
            raw, at = decoder.raw_decode(text, skipped.end())
            value = Json(raw)
            if len(value.items) == 1:
                value = value.first
            elif value.fields.keys() - {"name"} in ({"arguments"}, {"parameters"}):
                value = value["arguments"] or value["parameters"]
            inner = _objects_in(value.text, depth + 1) if value.text else [value.fields]
            if not inner or (value and not (value.text or value.fields)):
                return []
            objects += inner
        return objects
    return []


def holds_a_call(text: str) -> bool:
    """Whether the text of a reply is a call that the server has failed to recognise."""
    unquoted = re.sub(_QUOTED, lambda quote: "" if quote["last"] is None else quote[0], text)
    return bool(re.search(_CALL_AS_TEXT, unquoted))


def unique_id(wanted: str, taken: set[str], form: str = "call_{}") -> str:
    if found := re.fullmatch(r"(functions\.\w+:)\d+", wanted):  # Kimi's K2 models know only this form.
        form = found[1] + "{}"
    number = len(taken)
    while not wanted or wanted in taken:
        number += 1
        wanted = form.format(number)
    taken.add(wanted)
    return wanted
