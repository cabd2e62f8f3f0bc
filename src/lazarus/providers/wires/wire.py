"""What the wire formats share: fitting a history to a provider, and adapting to what a server refuses."""

import re
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lazarus.data.arguments import offered_name
from lazarus.data.messages import Image, Message, Reply, Request, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.settings import Effort
from lazarus.data.text import scrub
from lazarus.providers.base import REASONING_DROPPED, Emit
from lazarus.providers.failures import ServerError
from lazarus.providers.lenient_json import Json, storable
from lazarus.providers.wires.calls import unique_id
from lazarus.providers.wires.draft import Draft

Object = dict[str, Any]
T = TypeVar("T")

_LEVELS: tuple[Effort, ...] = get_args(Effort)
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_ABOUT_EFFORT = r"effort|thinking.?level|does not support thinking"
_OUTPUT_LIMIT = r"(?:max_tokens: \d+ > |supports at most |max_tokens is \[1, |(can only afford) )(\d{4,9})\b"
_STALE = r"different conversation|signature|encrypted.content"


class Round(Struct):
    """A reply and its results, fit to send: ids, names and arguments are valid, and no text is blank.

    `native` and `thinking` are empty unless the reply came from this very wire.
    """

    text: str
    thinking: str
    native: Json
    calls: list[ToolCall]
    results: list[ToolResult]


class Wire(ABC):
    """A request's history comes last in its body, so that each body extends the one before it.

    Servers differ in what they take, and say so only by refusing. `adapt` learns from that. What it learns
    is kept in attributes that are never changed in place, so that a copy of them can be put back.
    """

    path: str
    models_path = "/models"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")
    session_header = ""
    reports_cost = False
    cache_lifetime: float | None = None
    default_max_tokens: int | None = None
    fewest_tokens = 1
    nearest_levels: ClassVar[dict[Effort, Effort]] = {}
    """What is sent for the levels of effort that this API is known to lack."""
    lower_levels: ClassVar[dict[Effort, Effort]] = {}
    """What is tried when a level is refused and no other is named. Otherwise the effort is left out."""
    quirk_signs: ClassVar[dict[str, str]] = {}
    """Each way to change a request, and the words of an error, in lower case, that call for it.

    A name of one word is that of a field to leave out.
    """

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        self.model = model
        self.host = host
        self.origin = origin
        self.effort: Effort | None = effort and self.nearest_levels.get(effort, effort)
        self.max_tokens = self.default_max_tokens
        self.extra_body: Object = {}
        self.names_model = True
        self.reasoning_key = ""
        """For Chat Completions: a field that every assistant message must have."""
        self.quirks: frozenset[str] = frozenset()
        self.lessons: tuple[str, ...] = ()
        """What `adapt` has changed, in words for a bug report."""
        self._wanted: Effort | None = effort
        self._refused_levels: frozenset[str] = frozenset()
        self._stale: frozenset[tuple[str, tuple[ToolCall, ...], Usage]] = frozenset()
        self.forget()

    @abstractmethod
    def body(self, request: Request) -> Object: ...

    @abstractmethod
    def draft(self, emit: Emit) -> Draft: ...

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def check_server(self, headers: dict[str, str]) -> None:
        """Raise `ServerError` if a response's headers show a server that ignores a part of the request."""
        return

    def optional(self, **fields: object) -> Object:
        """Those of the fields that have a value, and are not named by a quirk of this server."""
        return {name: value for name, value in fields.items() if value and name not in self.quirks}

    def encode(self, request: Request) -> bytes:
        tools = tuple(replace(tool, name=offered_name(tool.name)) for tool in request.tools)
        body = _merged(self.body(replace(request, tools=tools)), self.extra_body)
        if not self.names_model:
            body.pop("model", None)
        return _encode(body)

    def adapt(self, error: ServerError, request: Request) -> bool:
        """Learn from a refused request. True if the next one will differ, which cannot go on for ever."""
        said = f"{error.error['param'].text} {error.message}"[:20_000].lower()
        refused, quirks = (self.encode(request), self.headers("key")), self.quirks
        while lesson := self._learn(said, request):
            self.forget()
            if (self.encode(request), self.headers("key")) != refused:
                self.lessons += (lesson,)
                return True
        self.quirks = quirks
        return False

    def _learn(self, said: str, request: Request) -> str:
        """Make one more change that the words of an error call for, and describe it."""
        limit = re.search(_OUTPUT_LIMIT, said)
        if limit and (self.max_tokens is None or int(limit[2]) < self.max_tokens):
            # What a balance affords shrinks with every request, so leave some room.
            self.max_tokens = int(limit[2]) * 9 // 10 if limit[1] else int(limit[2])
            return f"at most {self.max_tokens} tokens of output"
        is_off = self.effort == "off" and "disabled" in said
        if is_off and (lowest := self.lower_levels.get("off")):
            # This refusal also mentions adaptive thinking and other levels, which the model does have.
            self._refused_levels |= {"off"}
            self.effort = lowest
            return f"effort {lowest}"
        refused = self.effort if is_off or re.search(_ABOUT_EFFORT, said) else None
        if refused:
            self._refused_levels |= {refused}
        named: list[Effort] = [level for level in _LEVELS if re.search(rf"\b{effort_name(level)}\b", said)]
        offered: list[Effort] = [level for level in named if level not in self._refused_levels]
        signs = (name for name, words in self.quirk_signs.items() if re.search(words, said))
        quirk = next((name for name in signs if name not in self.quirks), None)
        replies = (message for message in request.history if isinstance(message, Reply) and message.native)
        signed = {(reply.text, reply.calls, reply.usage) for reply in replies}
        if quirk and not (refused and offered):
            self.quirks |= {quirk}
            return quirk if " " in quirk else f"no {quirk}"
        if refused:
            wanted = self._wanted or refused
            self.effort = nearest_effort(wanted, offered) if offered else self.lower_levels.get(refused)
            return f"effort {self.effort or 'left out'}"
        if re.search(_STALE, said) and not signed <= self._stale:
            self._stale |= signed
            return REASONING_DROPPED
        return ""

    def call_id(self, given: str, taken: set[str]) -> str:
        return unique_id(given if self.valid_id.fullmatch(given) else "", taken)

    def rendered(self, request: Request, render: Callable[[UserMessage | Round], Iterable[T]]) -> Sequence[T]:
        """All that `render` makes of the history. It is kept for the next request, so change none of it.

        What a message becomes depends only on those before it, so only the new ones need the work.
        """
        history, known = request.history, len(self._history)
        continues_a_round = len(history) > known and isinstance(history[known], ToolResult)
        if continues_a_round or history[:known] != self._history:
            self.forget()
        turns = self._rounds(history[len(self._history) :], taken := set(self._taken))
        self._rendered += [item for turn in turns for item in render(turn)]
        self._history, self._taken = history, taken
        return self._rendered

    def forget(self) -> None:
        """Call this when messages are to be rendered in another way than before."""
        self._history: Sequence[Message] = ()
        self._rendered: list[Any] = []
        self._taken: set[str] = set()

    def _rounds(self, messages: Sequence[Message], taken: set[str]) -> list[UserMessage | Round]:
        fitted: list[UserMessage | Round] = []
        latest = Round("", "", Json(), [], [])
        for message in messages:
            if isinstance(message, UserMessage):
                fitted.append(UserMessage(_not_blank(message.text), message.images))
            elif isinstance(message, Reply):
                latest = self._round(message, taken)
                fitted.append(latest)
            else:
                call_id = latest.calls[len(latest.results)].id
                latest.results.append(
                    ToolResult(call_id, _not_blank(message.text), message.is_error, message.images)
                )
        return fitted

    def _round(self, reply: Reply, taken: set[str]) -> Round:
        calls = [
            ToolCall(
                self.call_id(call.id, taken),
                offered_name(call.name) if _NAME.fullmatch(call.name) else "invalid_name",
                _valid_arguments(call.arguments),
            )
            for call in reply.calls
        ]
        text = "" if calls and not reply.text.strip() else _not_blank(reply.text)
        if reply.origin != self.origin or (
            self._stale and (reply.text, reply.calls, reply.usage) in self._stale
        ):
            return Round(text, "", Json(), calls, [])
        return Round(text, reply.thinking, Json(reply.native), calls, [])


def encoded(item: Object) -> msgspec.Raw:
    """A part of the history as JSON, so that each later request need only copy it."""
    return msgspec.Raw(_encode(item))


def _encode(value: Object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(storable(value))


def native_parts(turn: Round, *is_call: str) -> Iterator[tuple[Json, ToolCall | None]]:
    """The native parts of a round, each call's stub paired with its call. Nothing, if they don't match up.

    A stub is a part whose `type`, or one of whose keys, is in `is_call`. Ids and arguments are kept in the
    calls alone, so that they are stored once and mended in one place.
    """
    parts = [(part, not {part["type"].text, *part.fields}.isdisjoint(is_call)) for part in turn.native.items]
    if sum(stub for _, stub in parts) == len(turn.calls):
        calls = iter(turn.calls)
        yield from ((part, next(calls) if stub else None) for part, stub in parts)


def nearest_effort(wanted: Effort, offered: Sequence[Effort]) -> Effort:
    return min(offered, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)))


def effort_name(effort: Effort) -> str:
    return "none" if effort == "off" else effort


def base64(image: Image) -> str:
    return b2a_base64(image.data, newline=False).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64(image)}"


def _not_blank(text: str) -> str:
    return text if text and not text.isspace() else "(empty)"


def _merged(body: Object, extra: Object) -> Object:
    """New fields come first, so that the history stays last."""
    merged = {name: value for name, value in extra.items() if name not in body} | body
    for name in extra.keys() & body.keys():
        ours, theirs = Json(body[name]), Json(extra[name])
        merged[name] = _merged(ours.fields, theirs.fields) if ours.fields and theirs.fields else theirs.value
    return merged


def _valid_arguments(arguments: str) -> str:
    try:
        _OBJECT.decode(arguments)
    except (ValueError, RecursionError):
        return msgspec.json.encode({"invalid_json": scrub(arguments)}).decode()
    return arguments
