"""OpenAI's Responses API, with nothing stored on the server."""

import re
from collections.abc import Iterator
from typing import get_args

from lazarus.data.messages import Image, Request, ToolCall, UserMessage
from lazarus.data.settings import Effort
from lazarus.providers.base import Emit
from lazarus.providers.errors import ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.base import Draft, Object, Round, Wire, data_url, native_parts, split_usage

_LEVELS: tuple[Effort, ...] = get_args(Effort)


class ResponsesWire(Wire):
    path = "/responses"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    namespace = ""
    """If set, the tools are offered inside a namespace of this name."""
    reasons = True
    summarises = True
    _lowered = False

    def body(self, request: Request) -> Object:
        body: Object = {
            "model": self.model,
            "stream": True,
            "store": False,
            "prompt_cache_key": request.conversation_id[:64],
        }
        if self.reasons:
            effort = {"effort": effort_name(self.effort)} if self.effort else {}
            body["reasoning"] = effort | ({"summary": "auto"} if self.summarises else {})
            body["include"] = ["reasoning.encrypted_content"]
        items = [*self.rendered(request, self._items)]
        return body | {"instructions": request.system, "tools": self._tools(request), "input": items}

    def draft(self, emit: Emit) -> Draft:
        return _ResponsesDraft(self.origin, emit)

    def adapt(self, error: ServerError, request: Request) -> bool:
        """Models differ in whether they reason and at which levels, and say so only by refusing."""
        before = (self.reasons, self.summarises, self.effort)
        parameter, said = error.error["param"].text, error.message
        offered: list[Effort] = [
            level for level in _LEVELS if f"'{effort_name(level)}'" in said.partition("Supported values")[2]
        ]
        if parameter == "reasoning.summary":
            self.summarises = False
        elif parameter == "reasoning.effort" and self.effort and offered and not self._lowered:
            self.effort, self._lowered = nearest_effort(self.effort, offered), True
        elif parameter in ("reasoning", "reasoning.effort", "include"):
            self.reasons = False
        return before != (self.reasons, self.summarises, self.effort) or super().adapt(error, request)

    def _tools(self, request: Request) -> list[Object]:
        tools: list[Object] = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
            | {"strict": False}
            for t in request.tools
        ]
        if self.namespace and tools:
            return [
                {"type": "namespace", "name": self.namespace, "description": "Your tools.", "tools": tools}
            ]
        return tools

    def _items(self, turn: UserMessage | Round) -> Iterator[Object]:
        if isinstance(turn, UserMessage):
            yield {"role": "user", "content": _content(turn.text, turn.images)}
            return
        yield from list(self._replayed(turn)) or self._rebuilt(turn)
        for result in turn.results:
            output = _content(result.text, result.images)
            yield {"type": "function_call_output", "call_id": result.call_id, "output": output}

    def _replayed(self, turn: Round) -> Iterator[Object]:
        for item, call in native_parts(turn, "function_call"):
            if item["type"].text == "reasoning":  # It may come with a status, and is refused with one.
                yield {key: value for key, value in item.fields.items() if key != "status"}
            else:
                yield item.fields | _call(call) if call else item.fields

    def _rebuilt(self, turn: Round) -> Iterator[Object]:
        """With no item ids, since an id is refused without the reasoning that came before it."""
        if turn.text:
            yield {"role": "assistant", "content": turn.text}
        for call in turn.calls:
            yield _call(call) | ({"namespace": self.namespace} if self.namespace else {})


def nearest_effort(wanted: Effort, offered: list[Effort]) -> Effort:
    return min(offered, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)))


def effort_name(effort: Effort) -> str:
    return "none" if effort == "off" else effort


def _call(call: ToolCall) -> Object:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _content(text: str, images: tuple[Image, ...]) -> str | list[Object]:
    if not images:
        return text
    pictures = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *pictures]


def _words(item: Json) -> str:
    parts = item["content"].items if item["type"].text == "message" else []
    return "".join(part["text"].text or part["refusal"].text for part in parts)


class _ResponsesDraft(Draft):
    def __init__(self, origin: str, emit: Emit) -> None:
        super().__init__(origin, emit)
        self._items: list[Json] = []
        self._streamed = False
        self._spoken = False

    def take(self, event: Json) -> None:
        match event["type"].text.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._say(event["delta"].text)
            case "reasoning_summary_part.added":
                self.new_thought()
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(event["delta"].text)
            case "function_call_arguments.delta":
                self.count(event["delta"].text)
            case "output_item.done":
                self._keep(event["item"])
            case "completed" | "incomplete" as ending:
                self._end(event["response"], ending)
            case "failed":
                raise ServerError(Json({"error": event["response"]["error"].value or "the response failed"}))
            case _:
                pass

    def _say(self, text: str) -> None:
        if text:
            self.say("\n\n" + text if self._spoken and not self._streamed else text)
            self._streamed = self._spoken = True

    def _keep(self, item: Json) -> None:
        self.count(item.source.ljust(256))
        self._items.append(item)
        if item["type"].text == "message":
            if not self._streamed:
                self._say(_words(item))
            self._streamed = False

    def _end(self, response: Json, ending: str) -> None:
        if not self._items:
            for item in response["output"].items:
                self._keep(item)
        usage, details = response["usage"], response["usage"]["input_tokens_details"]
        self.usage = split_usage(
            usage["input_tokens"].count,
            details["cached_tokens"].count,
            details["cache_write_tokens"].count,
            usage["output_tokens"].count,
        )
        refused = any(
            part["type"].text == "refusal" for item in self._items for part in item["content"].items
        )
        statuses = (ending, response["status"].text, *(item["status"].text for item in self._items))
        if refused or response["incomplete_details"]["reason"].text == "content_filter":
            self.stop = "refusal"
        else:
            self.stop = "length" if "incomplete" in statuses else "end"
        self.ended = True

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(item["call_id"].text, item["name"].text, item["arguments"].source)
            for item in self._items
            if item["type"].text == "function_call"
        ]

    def native(self) -> list[Object] | None:
        items: list[Object] = []
        for item in self._items:
            kind = item["type"].text
            if kind == "reasoning" and not (item["encrypted_content"] or item["content"]):
                return None  # The server kept nothing, so it would not know this item by its id.
            if kind == "function_call":
                items.append(
                    {k: v for k, v in item.fields.items() if k not in ("call_id", "name", "arguments")}
                )
            elif kind == "reasoning" or _words(item):
                items.append(item.fields)
        while items and items[-1]["type"] == "reasoning":  # Refused unless something follows it.
            items.pop()
        return items or None
