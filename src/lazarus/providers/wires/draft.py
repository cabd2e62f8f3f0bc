"""A reply that is still arriving, and whether it ended well."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec.structs import replace

from lazarus.data.messages import Flaw, Reply, ToolCall, Usage
from lazarus.data.text import one_line, scrub
from lazarus.events import CallDelta, Event, TextDelta, ThinkingDelta
from lazarus.providers.base import Emit
from lazarus.providers.failures import AttemptError, ServerError
from lazarus.providers.lenient_json import Json, storable
from lazarus.providers.wires.calls import CodeReader, holds_a_call, mended, unique_id

Stop = Literal["end", "length", "refusal"]

REPLY_LIMIT = 8 * 2**20
# The reasons for which servers end a reply, in lower case. One that is not here is never taken for success.
_ENDINGS: dict[tuple[Stop, Flaw | None], str] = {
    ("end", None): "stop end end_turn eos eos_token stop_sequence completed",
    ("end", "call_as_text"): "tool_calls tool_call tool_use function_call",  # A flaw only if no call came.
    ("end", "paused"): "pause_turn",
    ("length", None): "length max_tokens continuation",
    ("length", "window_full"): "model_length model_context_window_exceeded",
    ("refusal", None): "refusal content_filter sensitive safety prohibited_content blocklist spii language"
    " image_safety model_armor guardrail_intervened",
    ("refusal", "recitation"): "recitation",
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")
MALFORMED_CALL = r"(?i)malformed_function_call|unexpected_tool_call"
_STANDARD_TIERS = ("default", "standard", "auto", "on_demand", "unspecified")


class Draft(ABC):
    """`stop` is None until the stream has shown the reply to be whole."""

    def __init__(self, origin: str, emit: Emit) -> None:
        self.size = 0
        self.ended = False
        self.stop: Stop | None = None
        self.flaw: Flaw | None = None
        self.explanation = ""
        self.usage = Usage()
        self.billed: float | None = None
        self._served_by = self._service_tier = ""
        self._emit = emit
        self._cells: dict[object, tuple[CodeReader, _Deltas]] = {}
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
            if event["error"] or "error" in (event["type"].text, event["object"].text):
                raise ServerError(event)
            if event.value is None and data.strip():
                # Skipping it could take a piece out of a call's code.
                raise AttemptError("the stream held an event that is not JSON", transient=True)
            self.take(event)
        return self.ended

    @property
    def has_spoken(self) -> bool:
        return bool(self._text.pieces)

    def say(self, text: str) -> None:
        self._text.add(self.count(text))

    def think(self, text: str) -> None:
        self._thinking.add(self.count(text))

    def write_call(
        self, key: object, tool: str, piece: str, reader: Callable[[], CodeReader] = CodeReader
    ) -> None:
        """Show the code in the next `piece` of a call's arguments. `key` tells the calls apart."""
        if key not in self._cells:
            name = mended(ToolCall("", tool, "")).name
            self._cells[key] = reader(), _Deltas(lambda code: CallDelta(name, code), self._emit)
        code, deltas = self._cells[key]
        deltas.add(code.feed(self.count(piece)))

    def finish(self, reason: str) -> None:
        """Take the server's reason for ending the reply."""
        if re.search(MALFORMED_CALL, reason):
            self.stop, self.flaw = "end", "malformed_call"
            return
        word = reason.lower()
        ending = next((ending for ending, words in _ENDINGS.items() if word in words.split()), None)
        if word in _BROKEN_OFF:
            raise AttemptError(f"the server gave up in the middle of the reply ({word})", transient=True)
        if ending is None:
            raise AttemptError(f"the model stopped with {one_line(reason, 60)}", costly=True)
        self.stop, self.flaw = ending
        if self.stop == "refusal" and word != "refusal":
            self.explanation = self.explanation or reason

    def end_with_malformed_call(self) -> None:
        """The server has reported, as an error of its own, that it could not parse the model's call."""
        self.stop, self.flaw, self.ended = "end", "malformed_call", True

    def note_service(self, model: Json, tier: Json) -> None:
        """Take the model and the service tier that the server says it used, since the price follows them."""
        self._served_by = model.text or self._served_by
        self._service_tier = tier.text or self._service_tier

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
        thinking, text = _thinking_and_text(self._thinking.finish(), self._text.finish())
        calls: list[ToolCall] = []
        flaw, native = self.flaw, None
        billed = self.billed
        if flaw == "malformed_call":
            # Like any failed attempt, one that the server does not count is taken to be free.
            billed = billed if self.usage.total else 0.0
        elif self.stop == "end":
            taken: set[str] = set()
            for call in self.calls():
                calls.append(replace(mended(call), id=unique_id(scrub(call.id), taken)))
            flaw = None if calls else _flaw_of(text) or flaw
            native = None if flaw == "empty" else storable(self.native())
        explanation = one_line(self.explanation, 600)
        tier = one_line(scrub(self._service_tier), 40).lower().removeprefix("on_demand_")  # Vertex's prefix.
        return Reply(
            text,
            thinking,
            tuple(calls),
            self.stop,
            self.usage,
            self._origin,
            native,
            flaw,
            explanation,
            billed,
            one_line(scrub(self._served_by), 200),
            "" if tier in _STANDARD_TIERS else tier,
        )


def _flaw_of(text: str) -> Flaw | None:
    """What is wrong with a reply that has this text and no call."""
    if not text.strip():
        return "empty"
    return "call_as_text" if holds_a_call(text) else None


class _Deltas:
    """Text that is shown as it arrives. The first half of a surrogate pair waits for the second."""

    def __init__(self, event: Callable[[str], Event], emit: Emit) -> None:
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


def split_usage(total_input: int, read: int, written: int, output: int) -> Usage:
    """For providers whose count of input includes the cached part."""
    return Usage(max(0, total_input - read - written), read, written, output)


# A server that has no parser for the model's thinking leaves it in the text, between these tags.
THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}


def opening_tag(text: str) -> str:
    return next((tag for tag in THINKING_TAGS if text.startswith(tag)), "")


def _thinking_and_text(thinking: str, text: str) -> tuple[str, str]:
    """The thinking and the text, once any thinking at the start of the text has moved over."""
    if opening := opening_tag(text.lstrip()):
        thought, _, rest = text.lstrip().removeprefix(opening).partition(THINKING_TAGS[opening])
        return thinking + thought, rest.lstrip()
    # A template may open the thinking itself, so that only its end is in the text.
    thought, *rest = re.split(r"(?m)</think>$", text, maxsplit=1)
    if not rest or thinking or "<think>" in thought or thought.count("```") % 2:
        return thinking, text
    return thought, rest[0].lstrip()
