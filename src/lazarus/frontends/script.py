"""The front end for scripts and pipes: plain text, or JSON Lines."""

import contextlib
import io
import json
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TextIO, TypeVar

import msgspec

from lazarus import commands, events
from lazarus.agent.agent import Agent
from lazarus.data import decoding
from lazarus.data.clock import duration
from lazarus.data.errors import ErrorKind, LazarusError, UsageError
from lazarus.data.masking import mask
from lazarus.data.text import plain, scrub, visible
from lazarus.frontends import attachments
from lazarus.frontends.asking import read_answer
from lazarus.frontends.opening import merge_advice, open_agent, resume_command
from lazarus.frontends.wording import file_lines

T = TypeVar("T")

EVENTS_VERSION = 1
_EXIT_STATUS: dict[events.Outcome, int] = {
    "done": 0,
    "failed": 1,
    "budget": 3,
    "check_failed": 4,
    "interrupted": 130,
}
_LONGEST_INPUT = 8 << 20
_PREVIEW_LINES = 6
_USAGE_MARK = "LAZARUS_TOKEN_USAGE"


def run(
    *, prompt: str | None, json: bool, quiet: bool = False, files: Sequence[str] = (), **options: Any
) -> int:
    script = _Script(as_json=json, quiet=quiet)
    try:
        if options.get("resume") == "":
            raise UsageError("With no terminal to choose on, --resume needs an id. See `lazarus sessions`.")
        task = None if prompt is None else attachments.task(read_task(prompt), files)
        if task and prompt != "-" and not {"-", "/dev/stdin"} & set(files) and _stdin_has_data():
            script.tell("Warning: stdin was not read. To attach it to the task, add --file -")
        with open_agent(lifetime="script", prices=json, **options) as agent:
            tasks = iter([task]) if task else _lines(agent)
            subscription = agent.subscribe()
            status = script.serve(agent, subscription, tasks, can_ask=os.isatty(0) and prompt != "-")
    except LazarusError as error:
        if json:
            print_as_result(error)
        raise
    for event in subscription:  # What came after the last result, up to the session's close.
        if isinstance(event, events.Notice):
            script.tell(_notice_text(event))
    if (status or not quiet) and (command := resume_command(agent.status, agent.settings)):
        needs_prompt = agent.status.unfinished and not agent.status.goal  # A goal goes on by itself.
        script.tell(f"To go on: {command}{' --prompt continue' if needs_prompt else ''}")
    if advice := merge_advice(agent.status):
        script.tell(advice)
    return status


def exit_status(result: events.TurnFinished) -> int:
    return status_of(result.outcome, result.error_kind)


def status_of(outcome: events.Outcome, error_kind: ErrorKind | None) -> int:
    return 2 if error_kind == "usage" else _EXIT_STATUS[outcome]


def show_all(stream: Iterable[events.Event], *, as_json: bool) -> int | None:
    """Print the events of another process's session. Returns an exit status if stdout closed first."""
    return _Script(as_json=as_json).show_all(stream)


def print_as_result(error: LazarusError) -> None:
    """A reader of the JSON events gets a result even if no turn began."""
    message = scrub(mask(str(error)))
    show_all([events.TurnFinished("failed", "", message, (), events.Totals(), 0, error.kind)], as_json=True)


def read_task(prompt: str) -> str:
    if prompt == "-":
        if len(data := _stdin().read(_LONGEST_INPUT + 1)) > _LONGEST_INPUT:
            raise UsageError(
                f"A task may be {_LONGEST_INPUT >> 20} MiB at most. Put the text in a file, and name that."
            )
        try:
            prompt = decoding.decode(data).text
        except decoding.UnreadableError as error:
            raise UsageError(f"The task on stdin cannot be used: {error}.") from None
    if not prompt.strip():
        raise UsageError("The task is empty.")
    return prompt


def _lines(agent: Agent) -> Iterator[commands.Work]:
    """With no --prompt and no terminal, each line of input is a task. With no line, a goal goes on."""
    any_task = False
    while data := _stdin().readline(_LONGEST_INPUT + 1):
        line = data.decode(errors="replace").rstrip("\r\n")
        if line.strip() == "/quit":
            return
        if line.strip():
            any_task = True
            yield commands.Task(line)
    if not any_task and agent.status.goal and agent.status.unfinished:
        yield commands.Continue()
    elif not any_task:
        raise UsageError("No task came on stdin. Give one with --prompt, or run Lazarus in a terminal.")


def _stdin() -> BinaryIO:
    return sys.stdin.buffer if sys.stdin else io.BytesIO()  # sys.stdin is None if stdin was closed.


def _stdin_has_data() -> bool:
    """Whether stdin is a pipe, whose writer may not have begun yet, or a file with something in it."""
    with contextlib.suppress(OSError):
        info = os.fstat(0)
        return stat.S_ISFIFO(info.st_mode) or (stat.S_ISREG(info.st_mode) and info.st_size > 0)
    return False


class _Script:
    def __init__(self, *, as_json: bool, quiet: bool = False) -> None:
        self._as_json = as_json
        self._quiet = quiet
        self._agent: Agent | None = None
        self._verbose = False
        self._waiting_for_input = False
        self._stopped: int | None = None
        """The exit status, once a signal or a closed pipe has ended the run."""
        self._progress = ""

    def serve(
        self,
        agent: Agent,
        subscription: Iterator[events.Event],
        tasks: Iterator[commands.Work],
        *,
        can_ask: bool,
    ) -> int:
        self._agent, self._verbose = agent, agent.status.verbose
        if agent.status.approve and not can_ask:
            raise UsageError("--approve needs a terminal to ask on, and there is none.")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)
        status = 0
        while task := self._input(lambda: next(tasks, None)):
            agent.send(task)
            if self._stopped:  # The signal came after the task was read, and found nothing to cancel.
                agent.send(commands.Cancel())
            turn_status = self._show_turn(agent, subscription)
            status = status or turn_status
        return self._stopped or status

    def show_all(self, stream: Iterable[events.Event]) -> int | None:
        for event in stream:
            self.show(event)
            if self._stopped:
                break
        return self._stopped

    def _show_turn(self, agent: Agent, subscription: Iterator[events.Event]) -> int:
        for event in subscription:
            self.show(event)
            if isinstance(event, events.ApprovalRequested):
                question = "Run this cell? y(es), a(lways), or n(o) and a reason:"
                self._write(sys.stderr, f"{visible(event.code)}\n{question}")
                agent.send(read_answer(self._input(sys.stdin.readline) or "", event.id))
            elif isinstance(event, events.TurnFinished):
                return exit_status(event)
        return _EXIT_STATUS["interrupted"]

    def show(self, event: events.Event) -> None:
        if self._as_json:
            self._write(sys.stdout, json.dumps({"version": EVENTS_VERSION, **msgspec.to_builtins(event)}))
            return
        if self._quiet and not _is_trouble(event):
            if isinstance(event, events.TurnFinished) and event.text.strip():
                self._write(sys.stdout, plain(event.text).strip("\n"))
            return
        match event:
            case events.TurnStarted():
                self.tell(f"{event.provider} {event.model}, session {event.directory}")
            case events.Replied():
                if event.text.strip():
                    self._write(sys.stdout, _reply_text(event.text))
                self._write(sys.stdout, f"{_USAGE_MARK} {json.dumps(_usage(event.totals))}")
            case events.CallStarted():
                self.tell(f"> {event.tool}\n{self._preview(event.code or event.arguments)}")
            case events.CallFinished():
                self.tell(self._preview(event.text, "| "))
                for edit in event.report.edits if event.report else ():
                    body = edit.diff.split("\n", 2)[-1]  # Without the two lines that name the file.
                    self.tell(f"  M {edit.path}  +{edit.added} -{edit.removed}\n{self._preview(body, '  ')}")
                for path in event.images:
                    self.tell(f"  image: {path}")
            case events.Retrying():
                self.tell(f"Retrying in {event.delay:.1f}s: {event.reason}")
            case events.Waiting():
                self.tell(f"Waiting {duration(event.seconds)}: {event.reason}")
            case events.Measured():
                from lazarus.goal import wording

                self.tell(f"{wording.name(event)}: {wording.attempt(event)}")
                for line in wording.tests(event.tests) if event.tests else ():
                    self.tell(f"  {line}")
            case events.Asked():
                self.tell(
                    f"The model asks: {event.text}\nAnswer with `lazarus send` in {duration(event.seconds)}."
                )
            case events.ContextReset():
                self.tell(f"Context reset ({event.reason}).")
            case events.Notice():
                self.tell(_notice_text(event))
            case events.Progress() if event.text != self._progress:
                self._progress = event.text
                self.tell(event.text)
            case events.TurnFinished():
                if event.files:
                    self.tell("\n  ".join(["Changed files:", *file_lines(event.files)]))
                if event.error:
                    self.tell(f"lazarus: {event.error}")
            case _:
                pass

    def tell(self, text: str) -> None:
        self._write(sys.stderr, plain(text))

    def _preview(self, text: str, mark: str = "") -> str:
        lines = plain(text).strip("\n").split("\n")
        if not self._verbose:
            if (hidden := len(lines) - _PREVIEW_LINES) > 1:
                lines[_PREVIEW_LINES // 2 : -_PREVIEW_LINES // 2] = [f"… {hidden} more lines"]
            lines = [line if len(line) <= 200 else line[:199] + "…" for line in lines]
        return "\n".join(f"  {mark}{line}" for line in lines)

    def _input(self, read: Callable[[], T]) -> T | None:
        """Read from stdin. None if a signal ends the run before or during that."""
        try:
            self._waiting_for_input = True
            return None if self._stopped else read()
        except KeyboardInterrupt:
            return None
        finally:
            self._waiting_for_input = False

    def _on_signal(self, number: int, _: object) -> None:
        self._stop(128 + number)
        if self._waiting_for_input:
            raise KeyboardInterrupt

    def _stop(self, status: int) -> None:
        self._stopped = self._stopped or status
        if self._agent is not None:
            self._agent.cancel()

    def _write(self, stream: TextIO, line: str) -> None:
        try:
            stream.buffer.write(line.encode(errors="replace") + b"\n")
            stream.buffer.flush()
        except OSError as error:
            # Discard later writes and Python's last flush, which would fail too.
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if stream is sys.stdout:
                self._stop(128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else 1)
                self.tell(f"lazarus: Cannot write to stdout: {error.strerror}.")


def _is_trouble(event: events.Event) -> bool:
    """Whether even a quiet run reports the event, on stderr."""
    if isinstance(event, events.TurnFinished):
        return event.outcome != "done"
    return isinstance(event, events.Waiting | events.Asked) or (
        isinstance(event, events.Notice) and event.level != "info"
    )


def _notice_text(notice: events.Notice) -> str:
    return f"Warning: {notice.text}" if notice.level == "warning" else notice.text


def _reply_text(text: str) -> str:
    """Indent any line that could pass for the usage line. `splitlines` also breaks at U+2028 and the like."""
    lines = plain(text).strip("\n").splitlines(keepends=True)
    return "".join(f" {line}" if line.startswith(_USAGE_MARK) else line for line in lines)


def _usage(totals: events.Totals) -> dict[str, int]:
    keys = ("input", "input_other", "input_cache_read", "input_cache_creation", "output", "total")
    return {key: getattr(totals.usage, key) for key in keys} | {"loops_started": totals.loops_started}
