"""What the wire formats share: fitting a history to a provider, and gathering a reply."""

import re
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from lazarus.data.messages import Image, Message, Reply, Request, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.settings import Effort
from lazarus.data.text import scrub
from lazarus.events import TextDelta, ThinkingDelta
from lazarus.providers.base import Emit
from lazarus.providers.errors import AttemptError, ServerError
from lazarus.providers.lenient_json import Json, storable

Object = dict[str, Any]
Stop = Literal["end", "length", "refusal"]
T = TypeVar("T")

REPLY_LIMIT = 8 * 2**20
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_STALE = re.compile(r"different conversation|signature|encrypted.content", re.IGNORECASE)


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
    """A request's history comes last in its body, so that each body extends the one before it."""

    path: str
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        self.model = model
        self.host = host
        self.origin = origin
        self.effort: Effort | None = effort
        self._stale: set[tuple[str, tuple[ToolCall, ...], Usage]] = set()
        self.forget()

    @abstractmethod
    def body(self, request: Request) -> Object: ...

    @abstractmethod
    def draft(self, emit: Emit) -> "Draft": ...

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def encode(self, request: Request) -> bytes:
        body = self.body(request)
        try:
            return msgspec.json.encode(body)
        except UnicodeEncodeError:
            return msgspec.json.encode(storable(body))

    def adapt(self, error: ServerError, request: Request) -> bool:
        """Learn from a refused request. True if the next one will differ, which cannot go on for ever."""
        if not _STALE.search(error.message):
            return False
        known = len(self._stale)
        replies = (message for message in request.history if isinstance(message, Reply))
        self._stale.update((reply.text, reply.calls, reply.usage) for reply in replies if reply.native)
        self.forget()
        return len(self._stale) > known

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
                _unique_id(call.id if self.valid_id.fullmatch(call.id) else "", taken),
                call.name if _NAME.fullmatch(call.name) else "invalid_name",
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


class Draft(ABC):
    """A reply that is still arriving. `stop` is None until the stream has shown the reply to be whole."""

    def __init__(self, origin: str, emit: Emit) -> None:
        self.size = 0
        self.ended = False
        self.stop: Stop | None = None
        self.usage = Usage()
        self._origin = origin
        self._text = _Deltas(TextDelta, emit)
        self._thinking = _Deltas(ThinkingDelta, emit)

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def calls(self) -> Iterable[ToolCall]: ...

    @abstractmethod
    def native(self) -> Any:
        """What must be replayed beyond the reply's text and calls, if anything."""

    def done(self) -> None:
        """The stream said `[DONE]`."""
        self.ended = True

    def feed(self, events: list[bytes]) -> bool:
        """True once the stream has no more to say."""
        for data in events:
            if self.ended:
                break
            if data.strip() == b"[DONE]":
                self.done()
                continue
            event = Json.parse(data)
            if event["error"] or event["type"].text == "error":
                raise ServerError(event)
            if event.value is None and data.strip():
                # Skipping it could take a piece out of a call's code.
                raise AttemptError("the stream held an event that is not JSON", transient=True)
            self.take(event)
        return self.ended

    def say(self, text: str) -> None:
        self._text.add(self.count(text))

    def think(self, text: str) -> None:
        self._thinking.add(self.count(text))

    def new_thought(self) -> None:
        if self._thinking.pieces:
            self.think("\n\n")

    def count(self, piece: str) -> str:
        """Everything that a draft keeps passes through here, so that an endless reply cannot fill memory."""
        self.size += len(piece)
        if self.size > REPLY_LIMIT:
            raise AttemptError(f"the reply grew past {REPLY_LIMIT >> 20} MiB")
        return piece

    def reply(self) -> Reply:
        if self.stop is None:
            raise AttemptError("the stream ended before the reply did", transient=True)
        text, thinking = self._text.finish(), self._thinking.finish()
        if self.stop != "end":
            return Reply(text, thinking, (), self.stop, self.usage, self._origin)
        taken: set[str] = set()
        calls = tuple(
            ToolCall(
                _unique_id(scrub(call.id), taken), scrub(call.name), scrub(call.arguments).strip() or "{}"
            )
            for call in self.calls()
        )
        if not calls and not text.strip():
            raise AttemptError("the model's reply was empty", costly=True)
        return Reply(text, thinking, calls, "end", self.usage, self._origin, storable(self.native()))


class _Deltas:
    """Text that is shown as it arrives. The first half of a surrogate pair waits for the second."""

    def __init__(self, event: type[TextDelta | ThinkingDelta], emit: Emit) -> None:
        self.pieces: list[str] = []
        self._event = event
        self._emit = emit
        self._held = ""

    def add(self, text: str) -> None:
        text, self._held = self._held + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._held = text[:-1], text[-1]
        if text:
            self.pieces.append(scrub(text))
            self._emit(self._event(self.pieces[-1]))

    def finish(self) -> str:
        held, self._held = self._held, ""
        self.add(scrub(held))
        return "".join(self.pieces)


def native_parts(turn: Round, is_call: str) -> Iterator[tuple[Json, ToolCall | None]]:
    """The native parts of a round, each call's stub paired with its call. Nothing, if they don't match up.

    A stub is a part whose `type`, or one of whose keys, is `is_call`. Ids and arguments are kept in the
    calls alone, so that they are stored once and mended in one place.
    """
    parts = [(part, is_call in (part["type"].text, *part.fields)) for part in turn.native.items]
    if sum(stub for _, stub in parts) == len(turn.calls):
        calls = iter(turn.calls)
        yield from ((part, next(calls) if stub else None) for part, stub in parts)


def split_usage(total_input: int, read: int, written: int, output: int) -> Usage:
    """For providers whose count of input includes the cached part."""
    return Usage(max(0, total_input - read - written), read, written, output)


def base64(image: Image) -> str:
    return b2a_base64(image.data, newline=False).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64(image)}"


def _not_blank(text: str) -> str:
    return text if text and not text.isspace() else "(empty)"


def _unique_id(wanted: str, taken: set[str]) -> str:
    number = len(taken)
    while not wanted or wanted in taken:
        number += 1
        wanted = f"call_{number}"
    taken.add(wanted)
    return wanted


def _valid_arguments(arguments: str) -> str:
    try:
        _OBJECT.decode(arguments)
    except (ValueError, RecursionError):
        return msgspec.json.encode({"invalid_json": scrub(arguments)}).decode()
    return arguments
