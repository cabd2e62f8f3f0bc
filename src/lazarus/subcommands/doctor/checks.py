"""The checks of `lazarus doctor`: first of this computer, and then of the model.

The model is checked with a short conversation. Its calls get made-up results, so none of its code runs.
"""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from lazarus import providers
from lazarus.agent.opening import root_at_home
from lazarus.agent.tools import TOOLS
from lazarus.data import arguments
from lazarus.data.errors import InterruptError, LazarusError, ProviderError
from lazarus.data.messages import Image, Message, Reply, Request, ToolCall, ToolResult, UserMessage
from lazarus.data.paths import PATH_SETTINGS, project_root, working_directory
from lazarus.data.settings import Settings
from lazarus.data.text import one_line
from lazarus.events import CallDelta, Event, Notice, Progress, TextDelta, ThinkingDelta
from lazarus.journal.folder import new_id
from lazarus.machine import open_computer
from lazarus.machine.interface import Computer, Place
from lazarus.mcp.servers import Servers, ToolRequest
from lazarus.providers.base import REASONING_DROPPED, SMALL_WINDOW, Provider, small_window_warning
from lazarus.providers.lenient_json import Json
from lazarus.providers.retry import BRIEF, retrying


class Finding(NamedTuple):
    """After a "warn" Lazarus works, but lacks something. A "skip" could not be checked, or need not be."""

    verdict: Literal["ok", "warn", "skip", "FAIL"]
    check: str
    detail: str


def check_computer(settings: Settings, cwd: str) -> Iterator[Finding]:
    try:
        with closing(open_computer(settings, lambda text: _show_progress(Progress(text)))) as computer:
            place = computer.locate(cwd)
            if settings.is_remote:
                yield Finding("ok", "machine", f"{settings.on} answers, and has {place.cwd}.")
                paths = {name: value for name in PATH_SETTINGS if (value := getattr(settings, name))}
                settings = replace(settings, **computer.resolve_paths(paths, place.cwd))
            yield from _findings(computer, place, settings)
    except LazarusError as error:
        yield Finding("FAIL", "machine", str(error))


def _findings(computer: Computer, place: Place, settings: Settings) -> Iterator[Finding]:
    if git := computer.git_version(place.root):
        yield Finding("ok", "git", git)
    else:
        yield Finding("warn", "git", "It is missing or broken, so there are no checkpoints and no undo.")
    for warning in computer.project_warnings(place.cwd):
        yield Finding("warn", "project", warning)
    try:
        version = computer.try_cell(replace(settings, sandbox="off"))
    except LazarusError as error:
        yield Finding("FAIL", "interpreter", str(error))
        return
    yield Finding("ok", "interpreter", f"A cell ran under Python {version}.")
    yield (sandbox := _sandbox(computer, settings))
    if settings.mcp and sandbox.verdict != "FAIL":
        yield from _mcp_servers(settings, root_at_home(settings, place.root))


def _sandbox(computer: Computer, settings: Settings) -> Finding:
    is_on = settings.sandbox != "off"
    try:
        computer.try_cell(settings if is_on else replace(settings, sandbox="workspace"))
    except LazarusError as error:
        return Finding("FAIL" if is_on else "skip", "sandbox", f"{'' if is_on else 'It is off. '}{error}")
    return Finding("ok", "sandbox", "A cell ran in it." if is_on else "It is off, and would work.")


def _mcp_servers(settings: Settings, root: Path) -> Iterator[Finding]:
    with closing(Servers(settings, root)) as servers:
        for name in settings.mcp:
            try:
                tools = Json(servers.ask(ToolRequest(name, None, {}), lambda: False))["tools"].items
            except LazarusError as error:
                yield Finding("warn", "mcp", str(error))
            else:
                yield Finding("ok", "mcp", f"{name} offers {len(tools)} tools.")


# Providers cache no short prompt, so this one is padded to about 1,500 tokens.
_PADDING = "This line is here only to make the prompt long enough for a cache.\n" * 100
_SYSTEM = f"{_PADDING}\nYou are testing your tools. Do as the user says, and be brief."
_WORD = "marmalade"
_MOST_CHARACTERS = 12_000
"""Of one reply. With `_MOST_DOLLARS`, this bounds what a model that rambles can cost."""
_MOST_DOLLARS = 0.10
_FAILED_CALLS = {
    "call_as_text": "wrote its call as text",
    "malformed_call": "wrote a call that the server could not parse",
}
_NO_CALLS = (
    "Switch on tool calls in the server (llama.cpp: --jinja; vLLM: --tool-call-parser), or change model."
)


def check_model(settings: Settings) -> Iterator[Finding]:
    try:
        project = project_root(working_directory())
        with closing(providers.connect(settings, project)) as provider:
            provider.prepare(_show_progress, lambda: False)
            yield Finding("ok", "provider", f"{provider.name}, with the model {provider.model}.")
            yield from _Examination(provider).findings()
        for fallback in providers.connect_fallbacks(settings, project):
            with closing(fallback):
                yield _Examination(fallback).as_fallback()
    except LazarusError as error:
        yield Finding("FAIL", "provider", str(error))


def _show_progress(event: Event) -> None:
    if isinstance(event, Progress | Notice) and sys.stderr.isatty():
        print(f"{one_line(event.text, 70)}\x1b[K", end="\r", file=sys.stderr, flush=True)


class _Examination:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._id = new_id()
        self._history: list[Message] = []
        self._replies: list[Reply] = []
        self._spent: float | None = 0.0

    def findings(self) -> Iterator[Finding]:
        for name, step in (("tool call", self._call), ("tool result", self._result)):
            yield (finding := self._attempt(name, step, is_needed=True))
            if finding.verdict == "FAIL":
                return
        yield self._reasoning()
        yield self._attempt("image", self._image)
        yield self._attempt("reset", self._reset)
        yield self._cache()
        yield self._window()
        if changes := self._provider.adaptations():
            yield Finding("ok", "adapted", f"Requests were changed to suit the server: {'; '.join(changes)}.")
        yield self._cost()

    def as_fallback(self) -> Finding:
        """A fallback is needed when nobody is watching, so a wrong key or name should show now."""
        name = self._provider.label
        try:
            self._provider.prepare(_show_progress, lambda: False)
            return Finding("ok", "fallback", f"{name}: {self._call()}")
        except LazarusError as error:
            return Finding("warn", "fallback", f"{name}: {error}")

    def _attempt(self, name: str, step: Callable[[], str], *, is_needed: bool = False) -> Finding:
        """A step returns what it has shown, or raises."""
        if not is_needed and (self._spent or 0) > _MOST_DOLLARS:
            return Finding("skip", name, f"The checks have already cost more than ${_MOST_DOLLARS:.2f}.")
        try:
            return Finding("ok", name, step())
        except LazarusError as error:
            return Finding("FAIL" if is_needed else "warn", name, str(error))

    def _call(self) -> str:
        self._history.append(UserMessage("Call the run_python tool with this code: print(secret_word)"))
        reply = self._ask(lambda reply: bool(reply.calls), "That was no tool call. Call run_python now.")
        if not reply.calls:
            what = _FAILED_CALLS.get(reply.flaw or "", "made no call")
            raise LazarusError(f"The model {what}. {_NO_CALLS} {_quoted(reply)}")
        parsed = arguments.parse(reply.calls[0])
        if not arguments.code_of(parsed):
            raise LazarusError(f"The model's call has no code to run: {one_line(repr(reply.calls[0]), 200)}")
        return f"The model called {reply.calls[0].name}."

    def _result(self) -> str:
        reply = self._ask(_has_the_word, "Which word did the tool print? Answer with that word.")
        if not _has_the_word(reply):
            raise LazarusError(f"The model did not repeat what the tool printed. {_quoted(reply)}")
        return "The model read what the tool printed."

    def _reasoning(self) -> Finding:
        if not any(map(_has_reasoning, self._replies[:-1])):
            return Finding("skip", "reasoning", "The model gave none that could be sent back.")
        if REASONING_DROPPED in self._provider.adaptations():
            return Finding(
                "warn", "reasoning", "The server refused or dropped it, so the model loses it at each step."
            )
        return Finding("ok", "reasoning", "It was sent back, and accepted.")

    def _image(self) -> str:
        import PIL.Image

        PIL.Image.new("RGB", (64, 64), "purple").save(png := io.BytesIO(), "PNG")
        before = self._history
        self._history = [
            *before,
            UserMessage("Show the picture, and name its colour in one word."),
            Reply(calls=(ToolCall("picture01", "python", '{"code": "show_image(picture)"}'),)),
            ToolResult("picture01", "The picture is attached.", images=(Image(png.getvalue()),)),
        ]
        try:
            reply = self._send()
        except ProviderError as error:
            raise LazarusError(f"The model will get paths in place of images. {error}") from None
        finally:
            self._history = before
        if not any(colour in reply.text.lower() for colour in ("purple", "violet", "magenta")):
            raise LazarusError(
                f"The server took a purple image, but the model did not see it. {_quoted(reply)}"
            )
        return "The model named its colour."

    def _reset(self) -> str:
        self._history.append(UserMessage("Call start_new_loop, with that word in a comment as its code."))
        calls = [call for call in self._send().calls if call.name == "start_new_loop"]
        if not calls:
            raise LazarusError(
                "The model did not call start_new_loop. Lazarus will write the handoffs itself."
            )
        notes = arguments.code_of(arguments.parse(calls[0]))
        self._history = [
            UserMessage(f"Your handoff notes:\n{notes}\n\nWhich word do they hold? Call no tool.")
        ]
        if not _has_the_word(reply := self._send()):
            raise LazarusError(f"The word did not get through the model's handoff. {_quoted(reply)}")
        return "The model handed off, and went on from its notes."

    def _cache(self) -> Finding:
        usage = max((reply.usage for reply in self._replies[1:]), key=lambda usage: usage.input_cache_read)
        if usage.input_cache_read:
            return Finding(
                "ok", "cache", f"{usage.input_cache_read:,} of {usage.input:,} tokens were read from it."
            )
        if not usage.input:
            return Finding("warn", "cache", "The server counts no tokens, so no hit can be seen.")
        return Finding(
            "warn", "cache", f"No hit was reported at {usage.input:,} tokens. Some cache only longer prompts."
        )

    def _window(self) -> Finding:
        window = self._provider.context_window()
        if window is None:
            advice = (
                f"Set context_window under [providers.{self._provider.name}], or an overflow will show it."
            )
            return Finding("warn", "window", f"Its size is unknown. {advice}")
        if window < SMALL_WINDOW:
            return Finding("warn", "window", small_window_warning(window))
        return Finding("ok", "window", f"{window:,} tokens.")

    def _cost(self) -> Finding:
        tokens = sum(reply.usage.total for reply in self._replies)
        if not tokens:
            return Finding("warn", "cost", "The server counts no tokens, so --max-cost cannot be kept.")
        used = f"{len(self._replies)} replies took {tokens:,} tokens"
        if self._spent is None:
            return Finding("skip", "cost", f"{used}. The price is unknown, so --max-cost cannot be used.")
        return Finding("ok", "cost", f"{used}, and cost ${self._spent:.4f}.")

    def _ask(self, is_right: Callable[[Reply], bool], reminder: str) -> Reply:
        """A model gets a second chance, as it would in a run."""
        if is_right(reply := self._send()):
            return reply
        self._history.append(UserMessage(reminder))
        return self._send()

    def _send(self) -> Reply:
        written = 0

        def count(event: Event) -> None:
            nonlocal written
            if isinstance(event, TextDelta | ThinkingDelta | CallDelta):
                written += len(event.code if isinstance(event, CallDelta) else event.text)

        def is_too_long() -> bool:
            return written > _MOST_CHARACTERS

        request = Request(self._id, _SYSTEM, TOOLS, tuple(self._history))
        try:
            attempt = partial(self._provider.complete, request, count, is_too_long)
            reply = retrying(attempt, count, is_too_long, BRIEF)
        except InterruptError:
            raise LazarusError(f"The reply was stopped at {_MOST_CHARACTERS:,} characters.") from None
        cost = self._provider.cost_of(reply)
        self._spent = None if cost is None or self._spent is None else self._spent + cost
        self._replies.append(reply)
        self._history += [reply, *(ToolResult(call.id, _WORD) for call in reply.calls)]
        return reply


def _has_reasoning(reply: Reply) -> bool:
    """A reply's native part may also hold nothing but ids, and sealed reasoning may come with no text."""
    is_sealed = re.search(r"(?i)(signature|encrypted_content|redacted_thinking)'", repr(reply.native))
    return bool(reply.native and (reply.thinking or is_sealed))


def _has_the_word(reply: Reply) -> bool:
    return _WORD in " ".join([reply.text, *(call.arguments for call in reply.calls)]).lower()


def _quoted(reply: Reply) -> str:
    stop = "" if reply.stop == "end" else f" It stopped for {reply.stop}. {reply.explanation}"
    return f'It said: "{one_line(reply.text, 120)}"{stop}'
