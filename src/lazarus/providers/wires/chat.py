"""Chat Completions: Kimi, and the many servers that speak it more or less."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from lazarus.data.messages import Image, Request, Tool, ToolCall, UserMessage
from lazarus.data.settings import Effort
from lazarus.providers.base import Emit
from lazarus.providers.errors import AttemptError, ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.base import Draft, Object, Round, Stop, Wire, data_url, split_usage

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
}


class ChatWire(Wire):
    path = "/chat/completions"
    # Some models were trained on their own form of id, such as "functions.python:0".
    valid_id = re.compile(r"[a-zA-Z0-9_.:-]{1,40}")
    reasoning_key = ""
    """The field that every assistant message must have. Otherwise reasoning goes back as it came."""
    no_reasoning = ""
    """What that field holds when there was none. Some servers take an empty one for a missing one."""
    asks_for_usage = True
    needs_done = False

    def options(self, request: Request) -> Object:
        return {"reasoning_effort": "none" if self.effort == "off" else self.effort} if self.effort else {}

    def function(self, tool: Tool) -> Object:
        return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}

    def body(self, request: Request) -> Object:
        body: Object = {"model": self.model, "stream": True, **self.options(request)}
        if self.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if self.host == "openrouter.ai" and "anthropic/" in self.model:
            body["cache_control"] = {"type": "ephemeral"}
        if request.tools:
            body["tools"] = [{"type": "function", "function": self.function(tool)} for tool in request.tools]
        messages: list[Object] = [{"role": "system", "content": request.system}] if request.system else []
        return body | {"messages": [*messages, *self.rendered(request, self._messages)]}

    def draft(self, emit: Emit) -> Draft:
        return _ChatDraft(self, emit)

    def adapt(self, error: ServerError, request: Request) -> bool:
        said = error.message
        if self.asks_for_usage and "stream_options" in said:
            self.asks_for_usage = False
        elif not self.no_reasoning and "reasoning_content" in said and re.search("(?i)missing|must be", said):
            self.reasoning_key, self.no_reasoning = "reasoning_content", " "
            self.forget()
        else:
            return super().adapt(error, request)
        return True

    def _messages(self, turn: UserMessage | Round) -> list[Object]:
        if isinstance(turn, UserMessage):
            return [_user(turn.text, turn.images)]
        return [self._assistant(turn), *_results(turn)]

    def _assistant(self, turn: Round) -> Object:
        message: Object = {"role": "assistant"}
        if turn.text:
            message["content"] = turn.text
        if key := self.reasoning_key or turn.native["key"].text:
            message[key] = turn.thinking or self.no_reasoning
        if details := turn.native["details"]:
            message["reasoning_details"] = details.value
        if turn.calls:
            extras = turn.native["extras"]
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                | extras[str(index)].fields
                for index, call in enumerate(turn.calls)
            ]
        return message


class CompatibleWire(ChatWire):
    """Any server that the user points to. The user may name its field for reasoning."""

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        super().__init__(model, origin, effort, host)
        self.reasoning_key = os.environ.get("OPENAI_REASONING_KEY", "").strip()


class KimiWire(ChatWire):
    reasoning_key = "reasoning_content"
    needs_done = True

    def options(self, request: Request) -> Object:
        options = {"prompt_cache_key": request.conversation_id[:64]}
        if self.effort:
            nearest = {"off": "low", "medium": "high", "xhigh": "max"}
            options["reasoning_effort"] = nearest.get(self.effort, self.effort)
        return options

    def function(self, tool: Tool) -> Object:
        return super().function(tool) | {"strict": False}  # Here alone, strict is the default.


def _user(text: str, images: tuple[Image, ...]) -> Object:
    if not images:
        return {"role": "user", "content": text}
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}


def _results(turn: Round) -> Iterator[Object]:
    for result in turn.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    # Few servers take an image in a tool message.
    if images := tuple(image for result in turn.results for image in result.images):
        yield _user("The images from the results above:", images)


class _Call(Struct):
    arguments: list[str]
    extra: Object
    id: str = ""
    name: str = ""


class _ChatDraft(Draft):
    def __init__(self, wire: ChatWire, emit: Emit) -> None:
        super().__init__(wire.origin, emit)
        self._needs_done = wire.needs_done
        self._keys = (wire.reasoning_key, "reasoning_content", "reasoning")
        self._key = ""
        self._finish: Stop | None = None
        self._refused = False
        self._details: list[Object] = []
        self._calls: list[_Call] = []
        self._open: dict[int, _Call] = {}

    def take(self, event: Json) -> None:
        choice = event["choices"].first
        # A server that ignores `stream` sends the whole message at once.
        self._take_delta(choice["delta"] or choice["message"])
        if usage := event["usage"] or choice["usage"]:
            details = usage["prompt_tokens_details"]
            read = details["cached_tokens"] or usage["cached_tokens"] or usage["prompt_cache_hit_tokens"]
            self.usage = split_usage(
                usage["prompt_tokens"].count,
                read.count,
                details["cache_write_tokens"].count,
                usage["completion_tokens"].count,
            )
        reason = choice["finish_reason"].text
        if choice["error"]:
            raise ServerError(choice)
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise AttemptError("the server gave up in the middle of the reply", transient=True)
        if reason and self._finish in (None, "end"):
            self._finish = "refusal" if self._refused else _STOPS.get(reason, "end")
            self.stop = None if self._needs_done else self._finish

    def done(self) -> None:
        # Without a finish reason, [DONE] may be a gateway's way of closing a stream that broke.
        self.ended, self.stop = True, self._finish

    def _take_delta(self, delta: Json) -> None:
        if key := next((key for key in self._keys if delta[key].text), ""):
            self._key = key
            self.think(delta[key].text)
        for detail in delta["reasoning_details"].items:
            self._take_detail(detail)
        self.say(delta["content"].text or "".join(part["text"].text for part in delta["content"].items))
        if refusal := delta["refusal"].text:
            self._refused = True
            self.say(refusal)
        for piece in delta["tool_calls"].items:
            self._take_call(piece)

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block of reasoning in pieces, and wants it back whole."""
        self.count(detail.source)
        last = Json(self._details[-1] if self._details else None)
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"].text)
        same = all(last[key].value == detail[key].value for key in ("type", "index"))
        if field and same and not last["signature"]:
            joined = {field: last[field].text + detail[field].text}
            last.fields.update({key: value for key, value in detail.fields.items() if value}, **joined)
        else:
            self._details.append(detail.fields)

    def _take_call(self, piece: Json) -> None:
        index, call_id, name = piece["index"].count, piece["id"].text, piece["function"]["name"].text
        call = self._open.get(index)
        # Some servers give every call the same index, or none: a second name then starts a second call.
        if call is None or (
            name and call.name and (call_id != call.id if call_id else not piece["index"].source)
        ):
            call = self._open[index] = _Call([], {})
            self._calls.append(call)
            self.count(" " * 256)
        call.id = call.id or self.count(call_id)
        call.name = call.name or self.count(name)
        if arguments := piece["function"]["arguments"].source:
            call.arguments.append(self.count(arguments))
        if extra := piece["extra_content"]:  # Where Gemini's compatible endpoint puts its signatures.
            self.count(extra.source)
            call.extra = {"extra_content": extra.value}

    def calls(self) -> list[ToolCall]:
        return [ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls]

    def native(self) -> Object | None:
        extras = {str(index): call.extra for index, call in enumerate(self._calls) if call.extra}
        native = {"key": self._key, "details": self._details, "extras": extras}
        return {name: value for name, value in native.items() if value} or None
