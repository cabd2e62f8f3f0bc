"""A session in the Agent Trajectory Interchange Format: what the model was told and said, in that order."""

import hashlib
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from lazarus import __version__
from lazarus.agent.tools import TOOLS
from lazarus.data import arguments
from lazarus.data.messages import Image, ToolCall, ToolResult, Usage, UserMessage
from lazarus.journal import records

Json = dict[str, Any]

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def trajectory(stream: Iterable[records.Record], image_folder: Path | None) -> Json:
    """ATIF holds images by path. They are written to `image_folder`, or else are the session's copies."""
    builder = _Trajectory(image_folder)
    for record in stream:
        builder.add(record)
    return builder.finish()


class _Trajectory:
    def __init__(self, image_folder: Path | None) -> None:
        self._image_folder = image_folder
        self._steps: list[Json] = []
        self._session_id: str | None = None
        self._settings: Json = {}
        self._end: records.End | None = None
        self._goal_records: dict[str, list[object]] = {}
        """Goals, attempts and waits. They are no steps, because the model learns of them only from notes."""
        self._usage = Usage()
        self._costs: list[float | None] = []
        self._waiting: dict[str, tuple[Json, str]] = {}
        """For each open call: its step, and its id in the trajectory."""

    def add(self, record: records.Record) -> None:
        match record:
            case records.Header():
                self._session_id, self._settings = record.id, record.settings
                self._step(record, "system", record.system)
            case records.Configured():
                self._settings = record.settings
            case records.Turn():
                self._end = None
                self._step(record, "user", self._content(record.message))
            case records.Steer():
                self._step(record, "user", self._content(record.message))
            case records.Answer():
                self._add_reply(record)
            case records.Result():
                self._add_result(record)
            case records.Note():
                source = "user" if record.code else "system"
                self._step(record, source, self._content(record.message), extra=_job(record) or None)
            case records.Reset():
                # Harbor's convention: at such a boundary the observation replaces the history.
                boundary = {"type": "compaction", "boundary": "replace"}
                self._step(
                    record,
                    "system",
                    f"Context reset ({record.reason}).",
                    observation={"results": [{"content": self._content(record.message)}]},
                    extra={"context_management": boundary, "reason": record.reason},
                )
            case records.End():
                self._end = record
            case records.Spend():
                self._usage += record.usage
                self._costs.append(record.cost)
            case records.GoalSet() | records.Measurement() | records.Wait() | records.Warned():
                fields = msgspec.to_builtins(record) | {"after_step": len(self._steps)}
                self._goal_records.setdefault(f"{fields.pop('type')}s", []).append(fields)
            case _:
                pass

    def finish(self) -> Json:
        known = [cost for cost in self._costs if cost is not None]
        names = ("outcome", "error_kind", "score", "best_score")
        ending = {name: getattr(self._end, name, None) for name in names}
        return _present(
            schema_version="ATIF-v1.8",
            session_id=self._session_id,
            agent=_present(
                name="lazarus",
                version=__version__,
                model_name=self._settings.get("model"),
                tool_definitions=[{"type": "function", "function": tool} for tool in TOOLS],
                extra=_present(provider=self._settings.get("provider")),
            ),
            steps=self._steps,
            final_metrics=_present(
                total_prompt_tokens=self._usage.input,
                total_completion_tokens=self._usage.output,
                total_cached_tokens=self._usage.input_cache_read,
                total_cost_usd=sum(known) if known and known == self._costs else None,
                total_steps=len(self._steps),
            ),
            extra=_present(**ending, **self._goal_records),
        )

    def _add_reply(self, record: records.Answer) -> None:
        reply, usage, cost = record.reply, record.reply.usage, record.cost
        self._usage += usage
        self._costs.append(cost)
        # A provider's own ids are unique within one reply only.
        calls = {f"call-{len(self._steps) + 1}-{n}": call for n, call in enumerate(reply.calls, 1)}
        step = self._step(
            record,
            "agent",
            reply.text,
            model_name=record.model,
            reasoning_effort=self._settings.get("thinking_effort"),
            reasoning_content=reply.thinking or None,
            tool_calls=[_call(name, call) for name, call in calls.items()] or None,
            metrics=_present(
                prompt_tokens=usage.input,
                completion_tokens=usage.output,
                cached_tokens=usage.input_cache_read,
                cost_usd=cost,
                extra={"cache_creation_input_tokens": usage.input_cache_creation},
            ),
            extra=None if reply.stop == "end" else {"stop": reply.stop},
        )
        self._waiting = {call.id: (step, name) for name, call in calls.items()}

    def _add_result(self, record: records.Result) -> None:
        content, extra = self._content(record.result), {"is_error": record.result.is_error, **_job(record)}
        if waiting := self._waiting.pop(record.result.call_id, None):
            step, name = waiting
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": name, "content": content, "extra": extra})
        else:  # Its call was on a damaged line.
            self._step(record, "system", content, extra=extra)

    def _step(
        self,
        record: records.Record,
        source: Literal["system", "user", "agent"],
        message: str | list[Json],
        **fields: object,
    ) -> Json:
        moment = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds")
        step = _present(
            step_id=len(self._steps) + 1, timestamp=moment, source=source, message=message, **fields
        )
        self._steps.append(step)
        return step

    def _content(self, message: UserMessage | ToolResult) -> str | list[Json]:
        if not message.images:
            return message.text
        return [{"type": "text", "text": message.text}, *map(self._image, message.images)]

    def _image(self, image: Image) -> Json:
        if image.media_type not in _IMAGE_TYPES or not (self._image_folder or os.path.isfile(image.path)):
            return {"type": "text", "text": f"[an image ({image.media_type}) is left out here]"}
        path = image.path
        if folder := self._image_folder:
            name = f"{hashlib.sha256(image.data).hexdigest()[:16]}.{image.media_type.partition('/')[2]}"
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(image.data)
            path = f"{folder.name}/{name}"
        return {"type": "image", "source": {"media_type": image.media_type, "path": path}}


def _call(name: str, call: ToolCall) -> Json:
    fields: Json = {"tool_call_id": name, "function_name": call.name}
    try:
        return fields | {"arguments": msgspec.json.decode(call.arguments, type=Json)}
    except (msgspec.MsgspecError, RecursionError):
        given = arguments.parse(call)  # More lenient, so the call may well have run.
        understood: object = {} if isinstance(given, arguments.Invalid) else given
        return fields | {"arguments": understood, "extra": {"raw_arguments": call.arguments}}


def _job(record: records.Result | records.Note) -> Json:
    return {"job": record.job, "state": record.state} if record.job else {}


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
