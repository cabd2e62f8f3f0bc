"""Chat Completions: Kimi, and the many servers that speak it more or less."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from msgspec import Raw

from lazarus.data.messages import Image, Request, Tool, UserMessage
from lazarus.data.settings import Effort
from lazarus.providers.base import Emit
from lazarus.providers.wires.calls import unique_id
from lazarus.providers.wires.chat_stream import ChatDraft, FinishReasons
from lazarus.providers.wires.draft import Draft
from lazarus.providers.wires.wire import Object, Round, Wire, data_url, effort_name, encoded

# The names under which the makers of these models serve them. They have a switch for thinking.
_HAS_THINKING_SWITCH = r"(glm-|deepseek-|kimi-k2)[^/:]*"


class ChatWire(Wire):
    path = "/chat/completions"
    # Some models were trained on their own form of id, such as "functions.python:0".
    valid_id = re.compile(r"[a-zA-Z0-9_.:-]{1,40}")
    needs_done = False
    quirk_signs: ClassVar = {
        "reasoning is required": r"(?s)(?=.*reasoning_content).*(missing|must be)",
        "content is required": r"\bcontent\b.{0,80}(required|missing|null|must be a string)"
        r"|(required|missing|no attribute).{0,80}\bcontent\b",
        "roles alternate": r"unexpected role .?user|roles must alternate|expected last role",
        "short ids": r"length of 9|\b9 (alphanumeric|letters|characters)|\{9\}",
        "use max_completion_tokens": r"max_completion_tokens.? instead",
        "stream_options": "stream_options",
        "prompt_cache_key": "prompt_cache_key",
        "cache_control": "cache_control",
        "tool_stream": "tool_stream",
        "thinking": r"\b(clear_)?thinking\b",
    }

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        super().__init__(model, origin, effort, host)
        self._finish_reasons = FinishReasons()

    def options(self, request: Request) -> Object:
        options: Object = {"reasoning_effort": self.effort and effort_name(self.effort)}
        if re.fullmatch(_HAS_THINKING_SWITCH, self.model):
            if self.model.startswith("glm-"):
                # Otherwise GLM sends a long call only once it is whole, and forgets its earlier reasoning.
                options |= {"tool_stream": True, "thinking": {"type": "enabled", "clear_thinking": False}}
            if self.effort == "off" and "thinking" not in self.quirks:
                options |= {"reasoning_effort": None, "thinking": {"type": "disabled"}}
        return self.optional(**options)

    def function(self, tool: Tool) -> Object:
        return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}

    def body(self, request: Request) -> Object:
        body: Object = {"model": self.model, "stream": True, **self.options(request)}
        body |= self.optional(stream_options={"include_usage": True})
        limit = "max_completion_tokens" if "use max_completion_tokens" in self.quirks else "max_tokens"
        body |= self.optional(**{limit: self.max_tokens})
        if request.tools:
            body["tools"] = [{"type": "function", "function": self.function(tool)} for tool in request.tools]
        messages: list[Object] = [{"role": "system", "content": request.system}] if request.system else []
        history = self.rendered(request, self._messages)
        sent = _alternating(history) if "roles alternate" in self.quirks else (each for _, each in history)
        return body | {"messages": [*messages, *sent]}

    def draft(self, emit: Emit) -> Draft:
        return ChatDraft(self.origin, emit, self.reasoning_key, self.needs_done, self._finish_reasons)

    def call_id(self, given: str, taken: set[str]) -> str:
        if "short ids" in self.quirks:  # Mistral's tokenizers take nine letters or digits.
            return unique_id(given if re.fullmatch("[a-zA-Z0-9]{9}", given) else "", taken, "call{:05}")
        return super().call_id(given, taken)

    def _messages(self, turn: UserMessage | Round) -> list[tuple[str, Raw]]:
        """Each message comes after its role."""
        if isinstance(turn, UserMessage):
            messages = [_user(turn.text, turn.images)]
        else:
            messages = [self._assistant(turn), *_results(turn)]
        return [(message["role"], encoded(message)) for message in messages]

    def _assistant(self, turn: Round) -> Object:
        """Reasoning goes back in the form that it came in."""
        message: Object = {"role": "assistant"}
        if turn.text or "content is required" in self.quirks:
            message["content"] = turn.text
        if chunk := turn.native["chunk"]:
            thought = chunk.fields | {"thinking": [{"type": "text", "text": turn.thinking}]}
            message["content"] = [thought, *([{"type": "text", "text": turn.text}] if turn.text else [])]
        elif tags := turn.native["tags"].items:
            message["content"] = f"{tags[0].text}{turn.thinking}{tags[-1].text}\n\n{turn.text}".rstrip()
        if "reasoning is required" in self.quirks:  # Such a server takes an empty field for a missing one.
            message["reasoning_content"] = turn.thinking or " "
        elif key := self.reasoning_key or turn.native["key"].text:
            message[key] = turn.thinking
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


class KimiWire(ChatWire):
    needs_done = True
    cache_lifetime = 300

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        nearest: dict[Effort | None, Effort] = {"medium": "high", "xhigh": "max"}
        if not re.fullmatch(_HAS_THINKING_SWITCH, model):
            nearest["off"] = "low"
        level: Effort | None = nearest.get(effort) or effort
        super().__init__(model, origin, level, host)
        self.reasoning_key, self.quirks = "reasoning_content", frozenset({"use max_completion_tokens"})

    def options(self, request: Request) -> Object:
        return self.optional(prompt_cache_key=request.conversation_id[:64]) | super().options(request)

    def function(self, tool: Tool) -> Object:
        return super().function(tool) | {"strict": False}  # Here alone, strict is the default.


class OpenRouterWire(ChatWire):
    session_header = "x-session-id"  # It keeps a session on one upstream, and so on one cache.
    reports_cost = True

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        super().__init__(model, origin, effort, host)
        self.cache_lifetime = 300 if "anthropic/" in model else None

    def options(self, request: Request) -> Object:
        return self.optional(
            reasoning=self.effort and {"effort": effort_name(self.effort)},
            cache_control="anthropic/" in self.model and {"type": "ephemeral"},
        )


def _alternating(messages: Sequence[tuple[str, Raw]]) -> Iterator[Object | Raw]:
    """For a template that lets the user speak only after the assistant."""
    previous = "assistant"
    for role, message in messages:
        if role == "user" and previous != "assistant":
            yield {"role": "assistant", "content": "OK."}
        yield message
        previous = role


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
