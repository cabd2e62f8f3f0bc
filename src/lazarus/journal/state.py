"""What a journal implies. A live run and a resume both get here through `State.apply`, so they agree."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from lazarus.data.messages import Image, Message, Reply, ToolCall, ToolResult, UserMessage
from lazarus.data.text import clip
from lazarus.journal import file as journal
from lazarus.journal import records

UNKNOWN_OUTCOME = (
    "[outcome unknown: the session was cut off during this call. It may have run wholly, partly or not at"
    " all, and was not run again. Check before you repeat it.]"
)
_EARLIER_BUDGET = 8000
_IMAGE_TOKENS = 1600


class Earlier(NamedTuple):
    text: str
    finished: bool


class State:
    def __init__(self) -> None:
        self.header: records.Header | None = None
        self.settings: dict[str, Any] = {}
        self.cwd = ""
        self.history: list[Message] = []
        self.pending: list[ToolCall] = []
        """The calls of the last reply that have no result yet."""
        self.tokens = 0
        """The size of the context: the provider's last count, plus an estimate of what has come since."""
        self.replies = 0
        """In the whole session, undone turns included. It makes call ids unique."""
        self.request: list[UserMessage] = []
        """The current request and its follow-ups."""
        self.earlier: list[Earlier] = []
        """As many of the user's messages before that as fit a small budget."""
        self.handoff = ""
        """The last one that the model wrote. A reset that the host makes carries it on."""
        self.checkpoint = ""
        self.last_checkpoint = ""
        """That of the latest turn that has one."""
        self.user_cells = False
        """Whether the user has run any since the turn began."""
        self.active_until = 0.0
        """The last time at which the turn is known to have been at work."""
        self.end: records.End | None = None
        self.earlier_snapshots: list[str] = []
        self.own_snapshots = ["start"]
        self.undone: list[tuple[records.Turn, records.Undo]] = []
        """The undos that can still be taken back."""

    def apply(self, record: records.Record) -> None:
        match record:
            case records.Header():
                self.header, self.settings, self.cwd = record, record.settings, record.cwd
                self.tokens += len(record.system) // 3
            case records.Configured():
                self.settings = record.settings
            case records.Turn():
                self._begin_request()
                self.request.append(record.message)
                self._add(record.message)
            case records.Steer():
                self.request.append(record.message)
                self._add(record.message)
            case records.Note():
                self.user_cells |= bool(record.code)
                self._add(record.message)
            case records.Answer():
                self._add_reply(record.reply)
            case records.Result():
                self._add_result(record.result)
            case records.Reset():
                self.history, self.pending = [], []
                self.handoff = record.handoff or self.handoff
                self.tokens = len(self.header.system) // 3 if self.header else 0
                self._add(record.message)
            case records.Trim():
                self.history = trimmed(self.history, record.keep)
            case records.Restart():
                self.earlier_snapshots = self.earlier_snapshots + self.own_snapshots
                self.own_snapshots = []
            case records.Checkpoint():
                self.checkpoint = self.last_checkpoint = record.files
            case records.End():
                self.end = record
            case records.Undo() | records.Redo():
                pass  # `replay` leaves out what they take back.
        if isinstance(record, records.Answer) or (isinstance(record, records.Result) and record.job):
            self.active_until = self.active_until if self.end else record.time
        if isinstance(record, records.Note | records.Result):
            self.cwd = record.cwd or self.cwd
        elif isinstance(record, records.Turn | records.Restart | records.Undo | records.Redo):
            self.own_snapshots.append(record.snapshot)

    def _begin_request(self) -> None:
        finished = self.end is not None and self.end.outcome == "done"
        self.earlier += [
            Earlier(clip(message.text, _EARLIER_BUDGET * 3 // 4), finished) for message in self.request
        ]
        while sum(len(entry.text) + 20 for entry in self.earlier) > _EARLIER_BUDGET:
            del self.earlier[0]
        self.request, self.checkpoint, self.end, self.undone, self.user_cells = [], "", None, [], False

    # A damaged journal may lack any record. These three keep the history valid all the same.

    def _add(self, message: Message) -> None:
        if not isinstance(message, ToolResult):
            self._settle(len(self.pending))
        self.history.append(message)
        self.tokens += _estimate(message)

    def _add_reply(self, reply: Reply) -> None:
        self.replies += 1
        if reply.text.strip() or reply.calls:
            if not self.pending and (not self.history or isinstance(self.history[-1], Reply)):
                self._add(UserMessage("[a message is missing here: the journal was damaged]"))
            self._add(reply)
            self.pending = list(reply.calls)
            self.tokens = reply.usage.total if reply.usage.input else self.tokens

    def _add_result(self, result: ToolResult) -> None:
        waiting = [call.id for call in self.pending]
        if result.call_id not in waiting:
            self._add(
                UserMessage(f"[the result of a call that is missing here]\n{result.text}", result.images)
            )
            return
        self._settle(waiting.index(result.call_id))
        del self.pending[0]
        self._add(result)

    def _settle(self, count: int) -> None:
        self.history += [ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True) for call in self.pending[:count]]
        del self.pending[:count]


def replay(folder: Path) -> tuple[State, list[str]]:
    """The state that a journal implies, and what is wrong with the journal. Holds one context at a time."""
    damaged: dict[int, bool] = {}
    undos = _Undos()
    state = _fold(undos.watch(journal.read(folder, damaged.__setitem__)))
    if undos.spans:
        replies = state.replies
        state = _fold(undos.without_undone(journal.read(folder)))
        state.replies, state.undone = replies, [(turn, undo) for _, turn, undo in undos.open]
    problems = [f"The journal's last record (line {n}) was cut short." for n, torn in damaged.items() if torn]
    if lines := [str(number) for number, torn in damaged.items() if not torn]:
        where = ", ".join(lines[:10]) + (f" and {len(lines) - 10} more" if len(lines) > 10 else "")
        problems.append(
            f"{folder / journal.NAME} is damaged at line {where}. It is kept; the rest was recovered."
        )
        state.history = trimmed(state.history, len(images_in(state.history)))
    return state, problems


def standing(folder: Path) -> Iterator[records.Record]:
    """The records of a journal, without the turns that were undone."""
    undos = _Undos()
    for _ in undos.watch(journal.read(folder)):
        pass
    return undos.without_undone(journal.read(folder))


def _fold(stream: Iterable[records.Record]) -> State:
    state = State()
    for record in stream:
        state.apply(record)
    return state


class _Undos:
    """Finds the spans of a journal that undos have taken back."""

    def __init__(self) -> None:
        self.spans: list[range] = []
        self.open: list[tuple[int, records.Turn, records.Undo]] = []

    def watch(self, stream: Iterable[records.Record]) -> Iterator[records.Record]:
        turns: list[tuple[int, records.Turn]] = []
        for index, record in enumerate(stream):
            if isinstance(record, records.Turn):
                turns.append((index, replace(record, message=UserMessage(record.message.text[:200]))))
                self.open.clear()
            elif isinstance(record, records.Undo) and turns:
                self.open.append((*turns.pop(), record))
                self.spans.append(range(self.open[-1][0], index))
            elif isinstance(record, records.Redo) and self.open:
                turns.append(self.open.pop()[:2])
                # What came between the undo and the redo goes, with the variables that it made.
                self.spans.append(range(self.spans.pop(self._span_from(turns[-1][0])).stop, index))
            yield record

    def _span_from(self, start: int) -> int:
        return max(number for number, span in enumerate(self.spans) if span.start == start)

    def without_undone(self, stream: Iterable[records.Record]) -> Iterator[records.Record]:
        for index, record in enumerate(stream):
            lasting = isinstance(record, records.Header | records.Configured)
            if lasting or not any(index in span for span in self.spans):
                yield record


def images_in(history: Sequence[Message]) -> list[Image]:
    return [image for message in history if not isinstance(message, Reply) for image in message.images]


def trimmed(history: Sequence[Message], keep: int) -> list[Message]:
    """The history with only its last `keep` images, and with no reasoning that was bound to the old one."""
    surplus = len(images_in(history)) - keep
    result: list[Message] = []
    for message in history:
        if isinstance(message, Reply):
            message = replace(message, native=None)
        elif surplus > 0 and message.images:
            gone = "".join(
                f"\n[image left out of the request: {image.path}]" for image in message.images[:surplus]
            )
            surplus, message = (
                surplus - len(message.images),
                replace(message, text=message.text + gone, images=message.images[surplus:]),
            )
        result.append(message)
    return result


def _estimate(message: Message) -> int:
    if isinstance(message, Reply):
        return (len(message.text) + len(message.thinking) + sum(len(c.arguments) for c in message.calls)) // 3
    return len(message.text.encode()) // 3 + _IMAGE_TOKENS * len(message.images)
