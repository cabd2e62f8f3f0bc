"""Events, as the updates that an editor draws. Editors read text as Markdown."""

import base64
import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from acp import schema

from lazarus import events
from lazarus.agent.agent import Agent
from lazarus.data.clock import duration
from lazarus.data.results import Edit
from lazarus.data.text import count, one_line, plain, visible
from lazarus.frontends.wording import code_block, code_span, file_lines
from lazarus.goal import wording
from lazarus.journal.folder import new_id

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.UsageUpdate
)
_LIVE_OUTPUT = 4000
"""Characters. An update replaces all of a call's content, so each one carries the latest output again."""
_LOCATIONS = 50


@dataclass
class _ShownCall:
    started: events.CallStarted
    output: str = ""


class _SlowStep:
    """Shows `Progress` as a call whose title changes, once the step has taken more than a second."""

    def __init__(self) -> None:
        self._id, self._title, self._since = "", "", 0.0

    def follow(self, event: events.Event) -> Iterator[Update]:
        if not isinstance(event, events.Progress):
            if self._title:
                yield schema.ToolCallProgress(tool_call_id=self._id, status="completed")
            self._id = self._title = ""
        elif not self._id:
            self._id, self._since = f"progress-{new_id()}", time.monotonic()
        elif time.monotonic() - self._since > 1 and (title := one_line(event.text, 80)) != self._title:
            kind = schema.ToolCallProgress if self._title else schema.ToolCallStart
            self._title = title
            yield kind(tool_call_id=self._id, title=title, status="in_progress")


class Updates:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._calls: dict[str, _ShownCall] = {}
        self._message = new_id()
        self._slow_step = _SlowStep()

    def past(self, event: events.Event) -> Iterator[Update]:
        match event:
            case events.TurnStarted(task=text) | events.Steered(text=text):
                yield schema.UserMessageChunk(content=_text(text), message_id=new_id())
            case events.Replied():
                self._message = new_id()
                if event.thinking:
                    yield from self.live(events.ThinkingDelta(event.thinking))
                if event.text:
                    yield from self.live(events.TextDelta(event.text))
            case _:
                yield from self.live(event)

    def live(self, event: events.Event) -> Iterator[Update]:
        yield from self._slow_step.follow(event)
        match event:
            case events.RequestStarted():
                self._message = new_id()
            case events.TextDelta():
                yield schema.AgentMessageChunk(content=_text(event.text), message_id=self._message)
            case events.ThinkingDelta():
                thought = f"{self._message}-thought"
                yield schema.AgentThoughtChunk(content=_text(event.text), message_id=thought)
            case events.Replied():
                status = self._agent.status
                is_known = status.session_cost and event.totals.cost is not None
                cost = schema.Cost(amount=status.session_cost, currency="USD") if is_known else None
                yield schema.UsageUpdate(used=event.context, size=status.limit, cost=cost)
            case events.CallStarted():
                yield self._start(event)
            case events.Answered(allow=True):
                yield schema.ToolCallProgress(tool_call_id=event.id, status="in_progress")
            case events.Output() if call := self._calls.get(event.id):
                call.output = (call.output + event.text)[-_LIVE_OUTPUT:]
                yield schema.ToolCallProgress(
                    tool_call_id=event.id, status="in_progress", content=[*_content(call)]
                )
            case events.CallFinished() if call := self._calls.pop(event.id, None):
                call.output, edits = event.text, event.report.edits if event.report else ()
                yield schema.ToolCallProgress(
                    tool_call_id=event.id,
                    status="failed" if event.is_error else "completed",
                    content=[*_content(call), *_diffs(edits), *_images(event.images)],
                    locations=[schema.ToolCallLocation(path=e.path, line=e.line) for e in edits] or None,
                )
            case events.Retrying():
                yield self._remark(f"Retrying in {event.delay:.1f} s: {event.reason}")
            case events.Waiting():
                until = time.strftime("%a %H:%M", time.localtime(event.until))
                yield self._remark(f"Waiting {duration(event.seconds)}, until {until}: {event.reason}")
            case events.Measured():
                yield self._remark(_attempt(event))
            case events.ContextReset():
                yield self._remark(f"Context reset ({event.reason}).")
            case events.Notice():
                yield self._remark(event.text)
            case events.TurnFinished() if event.files:
                yield self._changes(event.files)
            case _:
                pass

    def question(self, call_id: str) -> schema.ToolCallUpdate:
        """The whole call again, as some clients show nothing but this when they ask."""
        call = self._calls[call_id]
        return schema.ToolCallUpdate(
            tool_call_id=call_id,
            title=_title(call.started),
            kind="execute",
            content=[*_content(call)],
            raw_input={"code": visible(call.started.code)},
        )

    def _start(self, event: events.CallStarted) -> Update:
        call = self._calls[event.id] = _ShownCall(event)
        return schema.ToolCallStart(
            tool_call_id=event.id,
            title=_title(event),
            kind="execute" if event.code else "other",
            status="pending" if event.code and self._agent.status.approve else "in_progress",
            content=[*_content(call)],
            raw_input={"code": visible(event.code)} if event.code else {"arguments": event.arguments},
        )

    def _remark(self, text: str) -> Update:
        """Show a notice as a block quote, to set it apart from the model's words."""
        self._message = new_id()
        quoted = "".join(f"> {line}\n" for line in plain(text).splitlines())
        return schema.AgentMessageChunk(content=_text(f"\n\n{quoted}\n"), message_id=new_id())

    def _changes(self, files: tuple[events.FileChange, ...]) -> Update:
        root, kept = self._agent.status.root, [file for file in files if file.kind != "deleted"]
        return schema.ToolCallStart(
            tool_call_id=f"files-{new_id()}",
            title=f"Changed {count(len(files), 'file')}",
            kind="edit",
            status="completed",
            content=[_fenced("\n".join(file_lines(files)))],
            locations=[schema.ToolCallLocation(path=visible(str(root / f.path))) for f in kept[:_LOCATIONS]],
        )


def _title(call: events.CallStarted) -> str:
    line = one_line(call.code or call.arguments, 80)
    return line if call.tool == "python" and line else f"{one_line(call.tool, 30)}: {line}"


def _attempt(event: events.Measured) -> str:
    note = "" if event.again else f" ({code_span(one_line(event.note, 80))})"
    return f"{wording.name(event)}{note}: {wording.attempt(event)}."


def _diffs(
    edits: tuple[Edit, ...],
) -> Iterator[schema.FileEditToolCallContent | schema.ContentToolCallContent]:
    """An editor wants the text before and after. Each hunk gives both, for its part of the file."""
    for edit in edits:
        if edit.diff.rpartition("\n")[2].startswith("["):  # It was cut, so its last hunk would mislead.
            yield _fenced(visible(edit.diff), "diff")
            continue
        for hunk in re.split("\n@@ ", edit.diff)[1:]:
            heading, *lines = hunk.split("\n")
            old, new = (
                "".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", mark))) for mark in "-+"
            )
            is_new_file = heading.startswith("-0,0 ")
            yield schema.FileEditToolCallContent(
                type="diff", path=edit.path, old_text=None if is_new_file else old, new_text=new
            )


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _content(call: _ShownCall) -> Iterator[schema.ContentToolCallContent]:
    if code := call.started.code:
        yield _fenced(visible(code), "sh" if call.started.tool in ("check", "holdout") else "python")
    if output := plain(call.output).strip("\n"):
        yield _fenced(output)


def _fenced(text: str, language: str = "") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=_text(code_block(text, language)))


def _images(paths: tuple[str, ...]) -> Iterator[schema.ContentToolCallContent]:
    for path in paths:
        with contextlib.suppress(OSError):
            data = base64.b64encode(Path(path).read_bytes()).decode()
            yield schema.ContentToolCallContent(
                content=schema.ImageContentBlock(data=data, mime_type="image/png")
            )
