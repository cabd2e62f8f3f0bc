"""Google's generateContent."""

import re
from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import quote

from msgspec import Raw

from lazarus.data.messages import Image, Request, ToolCall, ToolResult, UserMessage
from lazarus.data.settings import Effort
from lazarus.providers.base import Emit
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.draft import Draft, split_usage
from lazarus.providers.wires.wire import Object, Round, Wire, base64, native_parts

# What Google accepts in place of a signature, for a call that Gemini did not make.
_PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"


class GeminiWire(Wire):
    models_path = "/v1beta/models"
    nearest_levels: ClassVar = {"off": "low", "max": "xhigh"}
    lower_levels: ClassVar = {"xhigh": "high"}
    quirk_signs: ClassVar = {"toolConfig": r"tool.?config|function.?calling.?config|\bvalidated\b"}

    def __init__(self, model: str, origin: str, effort: Effort | None, host: str = "") -> None:
        if effort in ("xhigh", "max") and re.search(r"gemini-[1-3]\b", model):  # XHIGH came with Gemini 4.
            effort = "high"
        super().__init__(model, origin, effort, host)
        name = quote(model.removeprefix("models/"), safe="", errors="replace")
        self.path = f"/v1beta/models/{name}:streamGenerateContent?alt=sse"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def body(self, request: Request) -> Object:
        thinking = {"includeThoughts": True} | self.optional(
            thinkingLevel=self.effort and self.effort.upper()
        )
        body: Object = {
            "generationConfig": self.optional(thinkingConfig=thinking, maxOutputTokens=self.max_tokens)
        }
        if request.system:
            body["systemInstruction"] = {"parts": [{"text": request.system}]}
        if request.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in request.tools
            ]
            body["tools"] = [{"functionDeclarations": declarations}]
            if re.search(r"gemini-[3-9]", self.model):
                # The server then holds the model to the schemas, so that fewer calls are malformed.
                body |= self.optional(toolConfig={"functionCallingConfig": {"mode": "VALIDATED"}})
        contents: list[Object] = []
        for role, parts in self.rendered(request, _turns):
            last = contents[-1] if contents else None
            # Since 3.6, Gemini refuses a turn in which anything follows the function responses.
            if last and last["role"] == role and "functionResponse" not in last["parts"][-1]:
                last["parts"] += parts
            elif parts:
                contents.append({"role": role, "parts": [*parts]})
        return body | {"contents": contents}

    def draft(self, emit: Emit) -> Draft:
        return _GeminiDraft(self.origin, emit)


def _turns(turn: UserMessage | Round) -> Iterator[tuple[str, list[Object]]]:
    if isinstance(turn, UserMessage):
        yield "user", [{"text": turn.text}, *map(_picture, turn.images)]
    else:
        yield "model", _model_parts(turn)
        yield "user", list(map(_response, turn.calls, turn.results))


def _model_parts(turn: Round) -> list[Object]:
    parts = [
        part.fields | _call(call) if call else part.fields
        for part, call in native_parts(turn, "functionCall")
    ]
    parts = parts or [*([{"text": turn.text}] if turn.text else []), *map(_call, turn.calls)]
    if first := next((part for part in parts if "functionCall" in part), None):
        first.setdefault("thoughtSignature", _PLACEHOLDER_SIGNATURE)
    return parts


def _call(call: ToolCall) -> Object:
    return {"functionCall": {"id": call.id, "name": call.name, "args": Raw(call.arguments)}}


def _response(call: ToolCall, result: ToolResult) -> Object:
    outcome = {"error" if result.is_error else "output": result.text}
    pictures = {"parts": list(map(_picture, result.images))} if result.images else {}
    return {"functionResponse": {"id": call.id, "name": call.name, "response": outcome, **pictures}}


def _picture(image: Image) -> Object:
    return {"inlineData": {"mimeType": image.media_type, "data": base64(image)}}


class _GeminiDraft(Draft):
    """There is no end marker, and usage may follow the finish reason, so the stream is read to its end."""

    def __init__(self, origin: str, emit: Emit) -> None:
        super().__init__(origin, emit)
        self._parts: list[Object] = []
        self._unsigned: list[str] = []
        self._calls: list[ToolCall] = []

    def take(self, event: Json) -> None:
        candidate = event["candidates"].first
        for part in candidate["content"]["parts"].items:
            self._take_part(part)
        if usage := event["usageMetadata"]:
            output = usage["candidatesTokenCount"].count + usage["thoughtsTokenCount"].count
            cached = usage["cachedContentTokenCount"].count
            self.usage = split_usage(usage["promptTokenCount"].count, cached, 0, output)
            self.note_service(event["modelVersion"], usage["serviceTier"] or usage["trafficType"])
        if reason := candidate["finishReason"].text:
            self.explanation = candidate["finishMessage"].text
            self.finish(reason)
        if reason := event["promptFeedback"]["blockReason"].text:
            self.stop, self.explanation = (
                "refusal",
                event["promptFeedback"]["blockReasonMessage"].text or reason,
            )

    def _take_part(self, part: Json) -> None:
        """A signature goes back on the part it came on. Text without one is joined up."""
        signature, text = self.count(part["thoughtSignature"].text), part["text"].text
        signed = {"thoughtSignature": signature} if signature else {}
        if call := part["functionCall"]:
            self.count(" " * 256)
            self.write_call(len(self._calls), call["name"].text, call.source)
            self._calls.append(ToolCall(call["id"].text, call["name"].text, call["args"].source))
            self._keep({"functionCall": {}, **signed})
            return
        thought = {"thought": True} if part["thought"] else {}
        (self.think if thought else self.say)(text)
        if signed:
            self._keep({"text": text, **thought, **signed})
        elif text and not thought:
            self._unsigned.append(text)

    def _keep(self, *parts: Object) -> None:
        if self._unsigned:
            self._parts.append({"text": "".join(self._unsigned)})
            self._unsigned.clear()
        self._parts.extend(parts)

    def calls(self) -> list[ToolCall]:
        return self._calls

    def native(self) -> list[Object] | None:
        self._keep()
        return self._parts if any("thoughtSignature" in part for part in self._parts) else None
