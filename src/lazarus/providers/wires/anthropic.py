"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct

from lazarus.data.messages import Image, Request, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.text import scrub
from lazarus.providers.base import Emit
from lazarus.providers.errors import AttemptError, ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.base import Draft, Object, Round, Stop, Wire, base64, native_parts

_CACHED = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
# The field of a block that each kind of delta adds to, which is also the delta's own field.
_GROWING = ("text", "thinking", "signature", "partial_json")


class AnthropicWire(Wire):
    path = "/v1/messages"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    max_tokens = 128_000
    """Required. This is the newest models' limit; the others name theirs when they refuse it."""
    thinks = True

    def headers(self, key: str) -> dict[str, str]:
        return super().headers(key) | {"anthropic-version": "2026-10-21"}

    def body(self, request: Request) -> Object:
        body: Object = {"model": self.model, "stream": True, "max_tokens": self.max_tokens, **_CACHED}
        if self.thinks:
            adaptive = {"type": "adaptive", "display": "summarized"}
            body["thinking"] = {"type": "disabled"} if self.effort == "off" else adaptive
        if self.effort not in (None, "off"):
            body["output_config"] = {"effort": self.effort}
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                | {"eager_input_streaming": True}  # Or a long cell is minutes of silence, taken for a stall.
                for tool in request.tools
            ]
        if request.system:
            # A mark of its own, so that this much stays cached across a reset.
            body["system"] = [{"type": "text", "text": request.system, **_CACHED}]
        messages: list[Object] = []
        for role, blocks in self.rendered(request, _turns):
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": [*blocks]})
        return body | {"messages": messages}

    def draft(self, emit: Emit) -> Draft:
        return _AnthropicDraft(self.origin, emit)

    def adapt(self, error: ServerError, request: Request) -> bool:
        """Models differ in their limits and in how they think, and say so only by refusing."""
        said = error.message
        limit = re.search(r"max_tokens: \d+ > (\d{3,9})\b", said)
        if limit and int(limit[1]) < self.max_tokens:
            self.max_tokens = int(limit[1])
        elif self.effort == "off" and "disabled" in said:
            self.effort, self.thinks = "low", True
        elif self.thinks and "adaptive" in said:
            self.thinks = False
        elif self.effort not in (None, "off") and "effort" in said:
            self.effort = "high" if self.effort in ("xhigh", "max") else None
        else:
            return super().adapt(error, request)
        return True


def _turns(turn: UserMessage | Round) -> Iterator[tuple[str, list[Object]]]:
    if isinstance(turn, UserMessage):
        yield "user", _content(turn.text, turn.images)
    else:
        yield "assistant", _assistant(turn)
        yield "user", [_result(result) for result in turn.results]


def _assistant(turn: Round) -> list[Object]:
    replayed = [_use(call) if call else block.fields for block, call in native_parts(turn, "tool_use")]
    return replayed or [*(_content(turn.text, ()) if turn.text else ()), *map(_use, turn.calls)]


def _use(call: ToolCall) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": Raw(call.arguments)}


def _result(result: ToolResult) -> Object:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "is_error": result.is_error}
    return block | {"content": _content(result.text, result.images)}


def _content(text: str, images: tuple[Image, ...]) -> list[Object]:
    sources = ({"type": "base64", "media_type": image.media_type, "data": base64(image)} for image in images)
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


class _Block(Struct):
    opening: Json
    pieces: dict[str, list[str]]

    @property
    def kind(self) -> str:
        return self.opening["type"].text

    def whole(self, field: str) -> str:
        return scrub("".join(self.pieces.get(field, ())))


class _AnthropicDraft(Draft):
    def __init__(self, origin: str, emit: Emit) -> None:
        super().__init__(origin, emit)
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._reason = ""

    def take(self, event: Json) -> None:
        match event["type"].text:
            case "message_start":
                self._take_usage(event["message"]["usage"])
            case "content_block_start":
                self._start(event["index"].count, event["content_block"])
            case "content_block_delta":
                self._grow(event["index"].count, event["delta"])
            case "message_delta":
                self._reason = event["delta"]["stop_reason"].text or self._reason
                self._take_usage(event["usage"])
            case "message_stop":
                if self._reason == "schema_enforcement_failed":
                    raise AttemptError("the model made a malformed call", costly=True)
                self.ended = True
                self.stop = _STOPS.get(self._reason, "end") if self._reason else None
            case _:
                pass

    def _start(self, index: int, opening: Json) -> None:
        self.count(opening.source.ljust(256))
        block = self._open[index] = _Block(opening, {})
        self._blocks.append(block)
        if block.kind == "thinking":
            self.new_thought()
        self._grow(index, opening)

    def _grow(self, index: int, delta: Json) -> None:
        block = self._open.get(index)
        if block is None:
            raise AttemptError("the stream continued a block that it never began", transient=True)
        for field in _GROWING:
            if piece := delta[field].text:
                block.pieces.setdefault(field, []).append(piece)
                if field == "text":
                    self.say(piece)
                elif field == "thinking":
                    self.think(piece)
                else:
                    self.count(piece)

    def _take_usage(self, usage: Json) -> None:
        self.usage = Usage(
            usage["input_tokens"].count or self.usage.input_other,
            usage["cache_read_input_tokens"].count or self.usage.input_cache_read,
            usage["cache_creation_input_tokens"].count or self.usage.input_cache_creation,
            usage["output_tokens"].count or self.usage.output,
        )

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(
                block.opening["id"].text,
                block.opening["name"].text,
                block.whole("partial_json") or block.opening["input"].source,
            )
            for block in self._blocks
            if block.kind == "tool_use"
        ]

    def native(self) -> list[Object] | None:
        blocks: list[Object] = []
        for block in self._blocks:
            if block.kind == "thinking":
                signed = {"thinking": block.whole("thinking"), "signature": block.whole("signature")}
                blocks.append({"type": "thinking", **signed})
            elif block.kind == "redacted_thinking":
                blocks.append(block.opening.fields)
            elif block.kind == "tool_use":
                blocks.append({"type": "tool_use"})
            elif block.whole("text").strip():
                blocks.append({"type": "text", "text": block.whole("text")})
        return blocks if any("thinking" in block["type"] for block in blocks) else None
