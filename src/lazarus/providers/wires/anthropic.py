"""Anthropic's Messages API."""

import re
from collections.abc import Callable, Iterator
from typing import ClassVar

from msgspec import Raw, Struct

from lazarus.data.messages import Image, Request, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.text import scrub
from lazarus.providers.base import Emit
from lazarus.providers.failures import AttemptError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.draft import Draft
from lazarus.providers.wires.wire import Object, Round, Wire, base64, native_parts

_MARK = {"type": "ephemeral"}
# The field of a block that each kind of delta adds to, which is also the delta's own field.
_GROWING = ("text", "thinking", "signature", "partial_json")


class AnthropicWire(Wire):
    path = "/v1/messages"
    models_path = "/v1/models"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    cache_lifetime = 300
    default_max_tokens = 128_000
    """Required. This is the newest models' limit; the others name theirs when they refuse it."""
    lower_levels: ClassVar = {"off": "low", "xhigh": "high", "max": "high"}
    quirk_signs: ClassVar = {
        "thinking": "adaptive",
        "old version": "anthropic.version|api version",
        "one key header": "both .?authorization",
        "eager_input_streaming": "eager_input_streaming",
        "mark the last block": "cache_control",
        "cache_control": "cache_control",
        "output_config": r"output_config\b(?!\.)",
    }
    _last_usage = Usage()

    def headers(self, key: str) -> dict[str, str]:
        version = "2023-06-01" if "old version" in self.quirks else "2026-10-21"
        headers = super().headers(key) | {"anthropic-version": version}
        # Anthropic takes either header. Foundry and some gateways take only this one, and others only Bearer.
        if key and self.host != "api.anthropic.com" and "one key header" not in self.quirks:
            headers["x-api-key"] = key
        return headers

    def body(self, request: Request) -> Object:
        body: Object = {"model": self.model, "stream": True, "max_tokens": self.max_tokens}
        mark, is_off = self.optional(cache_control=_MARK), self.effort == "off"
        body |= self.optional(
            thinking={"type": "disabled"} if is_off else {"type": "adaptive", "display": "summarized"},
            output_config=self.effort and not is_off and {"effort": self.effort},
        )
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                | self.optional(eager_input_streaming=True)  # Or a long cell is minutes of silence.
                for tool in request.tools
            ]
        if request.system:
            # A mark of its own, so that this much stays cached across a reset.
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        messages: list[Object] = []
        for role, blocks in self.rendered(request, _turns):
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": [*blocks]})
        if "mark the last block" in self.quirks:
            messages[-1]["content"][-1] = messages[-1]["content"][-1] | mark
        else:
            body |= mark
        return body | {"messages": messages}

    def draft(self, emit: Emit) -> Draft:
        return _AnthropicDraft(self.origin, emit, self._watch_cache)

    def _watch_cache(self, usage: Usage) -> None:
        """A gateway that ignores the request's own mark caches the system prompt, and never any more."""
        last, self._last_usage = self._last_usage, usage
        is_stuck = (
            0 < usage.input_cache_read == last.input - last.input_other and not usage.input_cache_creation
        )
        if is_stuck and usage.input_other > max(4096, last.input_other):
            self.quirks |= {"mark the last block"}


def _turns(turn: UserMessage | Round) -> Iterator[tuple[str, list[Object]]]:
    if isinstance(turn, UserMessage):
        yield "user", _content(turn.text, turn.images)
        return
    yield "assistant", _assistant(turn)
    yield "user", [_result(result) for result in turn.results]
    # A result that is an error may hold only text.
    if images := tuple(image for result in turn.results if result.is_error for image in result.images):
        yield "user", _content("The images from the results above:", images)


def _assistant(turn: Round) -> list[Object]:
    replayed = [_use(call) if call else block.fields for block, call in native_parts(turn, "tool_use")]
    return replayed or [*(_content(turn.text, ()) if turn.text else ()), *map(_use, turn.calls)]


def _use(call: ToolCall) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": Raw(call.arguments)}


def _result(result: ToolResult) -> Object:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "is_error": result.is_error}
    return block | {"content": _content(result.text, () if result.is_error else result.images)}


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
    def __init__(self, origin: str, emit: Emit, on_usage: Callable[[Usage], None]) -> None:
        super().__init__(origin, emit)
        self._on_usage = on_usage
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._reason = ""

    def take(self, event: Json) -> None:
        match event["type"].text:
            case "message_start":
                self._take_usage(event["message"]["usage"])
                # Its `service_tier` is for capacity that was paid for beforehand. `speed` changes the price.
                self.note_service(event["message"]["model"], event["message"]["usage"]["speed"])
            case "content_block_start":
                self._start(event["index"].count, event["content_block"])
            case "content_block_delta":
                self._grow(event["index"].count, event["delta"])
            case "message_delta":
                self._reason = event["delta"]["stop_reason"].text or self._reason
                self._take_usage(event["usage"])
                if details := event["delta"]["stop_details"]:
                    self.explanation = ": ".join(
                        filter(None, (details["category"].text, details["explanation"].text))
                    )
            case "message_stop":
                self.ended = True
                self._on_usage(self.usage)
                if self._reason:
                    self.finish(self._reason)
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
                elif field == "partial_json":
                    self.write_call(index, block.opening["name"].text, piece)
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
