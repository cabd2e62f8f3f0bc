"""Reading a Chat Completions stream, in the many forms that servers give it."""

import re
from itertools import pairwise

from msgspec import Struct

from lazarus.data.messages import Reply, ToolCall
from lazarus.providers.base import Emit
from lazarus.providers.failures import AttemptError, ServerError
from lazarus.providers.lenient_json import Json
from lazarus.providers.wires.draft import MALFORMED_CALL, THINKING_TAGS, Draft, opening_tag, split_usage
from lazarus.providers.wires.wire import Object


class FinishReasons(Struct):
    """How many of a server's streams gave a finish reason, and how many looked whole without one."""

    given: int = 0
    missing: int = 0


class _PartialCall(Struct):
    arguments: list[str]
    extra: Object
    id: str = ""
    name: str = ""

    def whole(self) -> ToolCall:
        """Some servers send all the arguments so far in each piece, and not just what is new."""
        repeats = all(later.startswith(earlier) for earlier, later in pairwise(self.arguments))
        return ToolCall(self.id, self.name, "".join(self.arguments[-1:] if repeats else self.arguments))


class ChatDraft(Draft):
    def __init__(
        self, origin: str, emit: Emit, reasoning_key: str, needs_done: bool, reasons: FinishReasons
    ) -> None:
        super().__init__(origin, emit)
        self._needs_done = needs_done
        self._reasons = reasons
        self._keys = (reasoning_key, "reasoning_content", "reasoning")
        self._key = ""
        self._refused = False
        self._details: list[Object] = []
        self._chunk: Object = {}
        self._calls: list[_PartialCall] = []
        self._open: dict[int, _PartialCall] = {}
        self._held: str = ""
        self._tags: list[str] = []
        self._awaited: str | None = None
        """The tag that ends the thinking in the text. It is None until the text has shown how it starts."""

    def take(self, event: Json) -> None:
        choice = event["choices"].first
        # A server that ignores `stream` sends the whole message at once.
        self._take_delta(choice["delta"] or choice["message"])
        if usage := event["usage"] or choice["usage"]:
            self._take_usage(usage)
        self.note_service(event["model"], event["service_tier"])
        if choice["error"]:
            raise ServerError(choice)
        if event["base_resp"]["status_code"].count:  # This is MiniMax's form.
            raise ServerError(Json({"message": event["base_resp"]["status_msg"].text}))
        reason = choice["finish_reason"].text
        if re.search(MALFORMED_CALL, upstream := choice["native_finish_reason"].text):
            reason = upstream  # OpenRouter's own word for it is "error".
        if reason not in ("", "null") and self.stop in (None, "end"):
            self._reasons.given += 1
            self.finish("refusal" if self._refused else reason)

    def done(self) -> None:
        self.ended = True
        # Without a finish reason, [DONE] may be a gateway's way of closing a stream that broke. But a server
        # that counts the tokens, and twice gives no reason, never gives one.
        if self.stop is None and self.size and not self._reasons.given:
            self._reasons.missing += bool(self.usage.total)
            if self._reasons.missing < 2:
                raise AttemptError(
                    "the server gave no finish reason, so its reply may be cut short", costly=True
                )
            self.finish("refusal" if self._refused else "stop")

    def reply(self) -> Reply:
        if self._needs_done and not self.ended:
            self.stop = None
        (self.think if self._awaited else self.say)(self._held)
        return super().reply()

    def _take_usage(self, usage: Json) -> None:
        details = usage["prompt_tokens_details"]
        read = details["cached_tokens"] or usage["cached_tokens"] or usage["prompt_cache_hit_tokens"]
        self.usage = split_usage(
            usage["prompt_tokens"].count,
            read.count,
            details["cache_write_tokens"].count,
            usage["completion_tokens"].count,
        )
        if (cost := usage["cost"].amount) is not None:  # With a user's own key, the upstream bills apart.
            upstream = usage["cost_details"]["upstream_inference_cost"].amount if usage["is_byok"] else 0
            self.billed = cost + (upstream or 0)

    def _take_delta(self, delta: Json) -> None:
        if key := next((key for key in self._keys if delta[key].text), ""):
            self._key = key
            self.think(delta[key].text)
        for detail in delta["reasoning_details"].items:
            self._take_detail(detail)
        self._take_text(delta["content"].text)
        for part in delta["content"].items:
            if part["type"].text == "thinking":  # This is Mistral's form.
                signature = self.count(part["signature"].text)
                self._chunk |= {"type": "thinking"} | ({"signature": signature} if signature else {})
                self.think(
                    part["thinking"].text or "".join(each["text"].text for each in part["thinking"].items)
                )
            else:
                self._take_text(part["text"].text)
        if refusal := delta["refusal"].text:
            self._refused = True
            self.say(refusal)
        for piece in delta["tool_calls"].items:
            self._take_call(piece)

    def _take_text(self, text: str) -> None:
        """What could be the start of a tag is held back until the next piece."""
        text, self._held = self._held + text, ""
        if self._awaited is None:
            start = text.lstrip()
            opening = opening_tag(start)
            if not opening and len(text) < 64 and any(tag.startswith(start) for tag in THINKING_TAGS):
                self._held = text
                return
            self._awaited = THINKING_TAGS.get(opening, "")
            if opening:
                text, self._tags = start.removeprefix(opening), [opening, self._awaited]
        if self._awaited:
            thought, closing, text = text.partition(self._awaited)
            if closing:
                self._awaited = ""
            else:
                thought, self._held = thought[: -len(self._awaited)], thought[-len(self._awaited) :]
            self.think(thought)
        self.say(text.lstrip() if self._tags and not self.has_spoken else text)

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
            call = self._open[index] = _PartialCall([], {})
            self._calls.append(call)
            self.count(" " * 256)
        call.id = call.id or self.count(call_id)
        call.name = call.name or self.count(name)
        if arguments := piece["function"]["arguments"].source:
            call.arguments.append(arguments)
            self.write_call(id(call), call.name, arguments)
        if extra := piece["extra_content"]:  # Where Gemini's compatible endpoint puts its signatures.
            self.count(extra.source)
            call.extra = {"extra_content": extra.value}

    def calls(self) -> list[ToolCall]:
        return [call.whole() for call in self._calls]

    def native(self) -> Object | None:
        extras = {str(index): call.extra for index, call in enumerate(self._calls) if call.extra}
        native: Object = {"key": self._key, "details": self._details, "extras": extras}
        native |= {"chunk": self._chunk, "tags": self._tags}
        return {name: value for name, value in native.items() if value} or None
