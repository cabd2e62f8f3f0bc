"""A model's call, checked. Anything with one sensible reading is accepted: a refusal costs a step."""

import json
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta, Struct

from lazarus.data.messages import ToolCall
from lazarus.data.text import scrub

_Seconds = Annotated[float, Meta(gt=0)]


class Python(Struct, frozen=True):
    code: str
    timeout: _Seconds = 300
    yield_after: float = 60


class Job(Struct, frozen=True):
    id: int | None = None
    wait: float = 0
    cursor: Annotated[int, Meta(ge=0)] | None = None
    cancel: bool = False


class Handoff(Struct, frozen=True):
    code: str
    timeout: _Seconds = 300


class Invalid(Struct, frozen=True):
    reason: str


Arguments = Python | Job | Handoff | Invalid
_KINDS: dict[str, type[Python | Job | Handoff]] = {"python": Python, "job": Job, "start_new_loop": Handoff}


def offered_name(tool: str) -> str:
    """The name by which the model knows a tool.

    OpenAI refuses a tool named `python`, and gpt-oss takes it for its built-in one.
    """
    return "run_python" if tool == "python" else tool


def stored_name(called: str) -> str:
    """The name that journals, events and exports use for the tool that the model called."""
    return "python" if called == "run_python" else called


def parse(call: ToolCall) -> Arguments:
    if call.name not in _KINDS:
        return Invalid(f"there is no tool {call.name[:80]!r}, only {', '.join(map(offered_name, _KINDS))}")
    try:
        given = json.loads(call.arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        return Invalid(f"the arguments are not valid JSON: {error}")
    if not isinstance(given, dict):
        return Invalid("the arguments must be a JSON object")
    fields = cast("dict[str, Any]", given).items()
    try:
        present = {
            key: scrub(value) if isinstance(value, str) else value
            for key, value in fields
            if value is not None
        }
        return msgspec.convert(present, _KINDS[call.name], strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        return Invalid(f"wrong arguments for {offered_name(call.name)}: {error}")


def code_of(arguments: Arguments) -> str:
    return arguments.code if isinstance(arguments, Python | Handoff) else ""
