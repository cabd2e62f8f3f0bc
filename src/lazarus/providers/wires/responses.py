"""OpenAI's Responses API, with nothing stored on the server."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar

from lazarus.data.arguments import offered_name
from lazarus.data.messages import Image, Request, Tool, ToolCall, UserMessage
from lazarus.providers.base import REASONING_DROPPED, Emit
from lazarus.providers.failures import ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires import custom_tools
from lazarus.providers.wires.draft import Draft, split_usage
from lazarus.providers.wires.wire import Object, Round, Wire, data_url, effort_name, encoded, native_parts

_CALLS = ("function_call", "custom_tool_call")
_TAKES_CUSTOM_TOOLS = r"(^|[/.])gpt-[5-9]"


class ResponsesWire(Wire):
    path = "/responses"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    session_header = "session-id"
    cache_lifetime = 1800
    fewest_tokens = 16
    quirk_signs: ClassVar = {
        "summary": r"reasoning\.summary",
        "reasoning": r"^(reasoning|reasoning\.effort|include) |'reasoning' is not supported",
        "function tools only": r"\bcustom|tools\W+\d+\W+(type|tools)|tool.type|type.{0,20}of tool|^tools ",
        "prompt_cache_key": "prompt_cache_key",
        "system prompt as instructions": r"\bdeveloper\b|message role",
    }
    namespace = ""
    """If set, the tools are offered inside a namespace of this name."""
    _offered: Sequence[Tool] = ()

    def body(self, request: Request) -> Object:
        if request.tools != self._offered:
            self._offered = request.tools
            self.forget()
        body: Object = {"model": self.model, "stream": True, "store": False}
        body |= self.optional(
            prompt_cache_key=request.conversation_id[:64], max_output_tokens=self.max_tokens
        )
        if "reasoning" not in self.quirks:
            body["reasoning"] = self.optional(effort=self.effort and effort_name(self.effort), summary="auto")
            body["include"] = ["reasoning.encrypted_content"]
        tools = [self._tool(tool) for tool in request.tools]
        if self.namespace and tools:
            tools = [
                {"type": "namespace", "name": self.namespace, "description": "Your tools.", "tools": tools}
            ]
        items: list[object] = [*self.rendered(request, lambda turn: map(encoded, self._items(turn)))]
        if "system prompt as instructions" in self.quirks:
            body["instructions"] = request.system
        elif request.system:
            # From GPT-6.2 on, `instructions` are placed after the input, where they are never cached.
            items.insert(0, {"role": "developer", "content": request.system})
        return body | {"tools": tools, "input": items}

    def draft(self, emit: Emit) -> Draft:
        return _ResponsesDraft(self.origin, emit, self._custom_options, self._note_dropped_reasoning)

    def _note_dropped_reasoning(self) -> None:
        if REASONING_DROPPED not in self.lessons:
            self.lessons += (REASONING_DROPPED,)

    def check_server(self, headers: dict[str, str]) -> None:
        # llama-server answers to any model's name, and drops custom tools with no error.
        has_custom_tools = any(self._custom_options(tool.name) is not None for tool in self._offered)
        if has_custom_tools and headers.get("server") == "llama.cpp":
            raise ServerError(Json({"error": "llama.cpp ignores custom tools"}), 400)

    def _custom_options(self, name: str) -> dict[str, str] | None:
        """The options of the tool of this name, if it is offered as a custom tool."""
        if "function tools only" in self.quirks or not re.search(_TAKES_CUSTOM_TOOLS, self.model):
            return None
        named = (tool for tool in self._offered if tool.name == offered_name(name))
        return next(map(custom_tools.options_of, named), None)

    def _tool(self, tool: Tool) -> Object:
        if (options := self._custom_options(tool.name)) is not None:
            return custom_tools.definition(tool, options)
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **function, "strict": False}

    def _items(self, turn: UserMessage | Round) -> Iterator[Object]:
        if isinstance(turn, UserMessage):
            yield {"role": "user", "content": _content(turn.text, turn.images)}
            return
        items = self._replayed(turn) or list(self._rebuilt(turn))
        yield from items
        kinds = {item["call_id"]: item["type"] for item in items if item.get("type") in _CALLS}
        for result in turn.results:
            output = _content(result.text, result.images)
            yield {"type": f"{kinds[result.call_id]}_output", "call_id": result.call_id, "output": output}

    def _replayed(self, turn: Round) -> list[Object]:
        items: list[Object] = []
        for item, call in native_parts(turn, *_CALLS):
            if item["type"].text == "reasoning":  # It may come with a status, and is refused with one.
                items.append({key: value for key, value in item.fields.items() if key != "status"})
            elif call is None:
                items.append(item.fields)
            elif item["type"].text != "custom_tool_call":
                items.append(item.fields | _function_call(call))
            elif custom := self._custom_call(call, item["input"].text):
                items.append(item.fields | custom)
            else:
                return []  # Custom tools have been refused since.
        return items

    def _rebuilt(self, turn: Round) -> Iterator[Object]:
        """With no item ids, since an id is refused without the reasoning that came before it."""
        if turn.text:
            yield {"role": "assistant", "content": turn.text}
        for call in turn.calls:
            yield (self._custom_call(call) or _function_call(call)) | self.optional(namespace=self.namespace)

    def _custom_call(self, call: ToolCall, options_line: str = "") -> Object | None:
        text = custom_tools.join(call.arguments, options_line)
        if text is None or self._custom_options(call.name) is None:
            return None
        return {"type": "custom_tool_call", "call_id": call.id, "name": call.name, "input": text}


def _function_call(call: ToolCall) -> Object:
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
    def __init__(
        self,
        origin: str,
        emit: Emit,
        options: Callable[[str], dict[str, str] | None],
        on_dropped_reasoning: Callable[[], None],
    ) -> None:
        super().__init__(origin, emit)
        self._on_dropped_reasoning = on_dropped_reasoning
        self._options = options
        self._writing = ""
        self._items: list[Json] = []
        self._streamed = False

    def take(self, event: Json) -> None:
        match event["type"].text.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._say(event["delta"].text)
            case "reasoning_summary_part.added":
                self.new_thought()
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(event["delta"].text)
            case "output_item.added":
                self._writing = event["item"]["name"].text
            case "function_call_arguments.delta":
                self.write_call(len(self._items), self._writing, event["delta"].text)
            case "custom_tool_call_input.delta":
                reader = partial(custom_tools.InputReader, self._options(self._writing) or ())
                self.write_call(len(self._items), self._writing, event["delta"].text, reader)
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
            self.say("\n\n" + text if self.has_spoken and not self._streamed else text)
            self._streamed = True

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
        # Azure may give the encrypted reasoning only here.
        sealed = {item["id"].text: item["encrypted_content"].text for item in response["output"].items}
        for item in self._items:
            if (
                item["type"].text == "reasoning"
                and sealed.get(item["id"].text)
                and not item["encrypted_content"]
            ):
                item.fields["encrypted_content"] = self.count(sealed[item["id"].text])
        # The newest models drop reasoning that follows an edit of the history, and say so only here.
        if any(each["reason"].text != "turn_boundary" for each in response["input_transformations"].items):
            self._on_dropped_reasoning()
        self.note_service(response["model"], response["service_tier"])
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
        reason = response["incomplete_details"]["reason"].text
        last = self._items[-1] if self._items else Json()
        if response["status"].text in ("failed", "cancelled"):
            self.finish("error")
        elif refused or reason in ("content_filter", "model_context_window_exceeded"):
            self.finish("refusal" if refused else reason)
        elif "incomplete" in statuses:
            self.finish("length")
        elif response["end_turn"].value is False or last["phase"].text == "commentary":
            self.finish("pause_turn")
        else:
            self.finish("stop")
        self.ended = True

    def _custom_input(self, item: Json) -> tuple[str, Object]:
        return custom_tools.split(item["input"].text, self._options(item["name"].text) or ())

    def calls(self) -> Iterator[ToolCall]:
        for item in self._items:
            if item["type"].text in _CALLS:
                is_custom = item["type"].text == "custom_tool_call"
                arguments = Json(self._custom_input(item)[1]) if is_custom else item["arguments"]
                yield ToolCall(item["call_id"].text, item["name"].text, arguments.source)

    def native(self) -> list[Object] | None:
        items: list[Object] = []
        for item in self._items:
            kind = item["type"].text
            if kind == "reasoning" and not (item["encrypted_content"] or item["content"]):
                return None  # The server kept nothing, so it would not know this item by its id.
            if kind in _CALLS:
                stub = {k: v for k, v in item.fields.items() if k not in ("call_id", "name", "arguments")}
                items.append(stub | ({"input": self._custom_input(item)[0]} if "input" in stub else {}))
            elif kind == "reasoning" or _words(item):
                items.append(item.fields)
        while items and items[-1]["type"] == "reasoning":  # Refused unless something follows it.
            items.pop()
        return items or None
