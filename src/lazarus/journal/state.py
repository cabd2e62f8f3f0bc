"""What a journal implies. A live run and a resume both get here through `State.apply`, so they agree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from lazarus.data.goal import Goal
from lazarus.data.messages import Image, Message, Reply, ToolCall, ToolResult, UserMessage
from lazarus.data.text import clip
from lazarus.journal import records
from lazarus.journal.ledger import Ledger

if TYPE_CHECKING:
    from lazarus.goal.rules import Attempts

UNKNOWN_OUTCOME = (
    "[outcome unknown: the session was cut off during this call. It may have run wholly, partly or not at"
    " all, and was not run again. Check before you repeat it.]"
)
_EARLIER_BUDGET = 8000
_MOST_CUT_SHORT = 6
_IMAGE_TOKENS = 1600


class Earlier(NamedTuple):
    text: str
    finished: bool


class State:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.header: records.Header | None = None
        self.settings: dict[str, Any] = {}
        self.cwd = ""
        self.history: list[Message] = []
        self.pending: list[ToolCall] = []
        """The calls of the last reply that have no result yet."""
        self.tokens = 0
        """The size of the context: the provider's last count, plus an estimate of what has come since."""
        self.last_text = ""
        """The text of the turn's latest reply."""
        self.request: list[UserMessage] = []
        """The current request and its follow-ups."""
        self.cut_short: list[list[UserMessage]] = []
        """The unfinished requests just before it, each whole and with its follow-ups."""
        self.limits = Goal()
        """The check and the budgets of the current request."""
        self.goal: Attempts | None = None
        self._replaced_goal: Attempts | None = None
        """The goal before it, which goes on if the new one is refused."""
        self.earlier: list[Earlier] = []
        """As many of the user's messages before that as fit a small budget."""
        self.handoff = ""
        """The last handoff that the model wrote. A reset that the host makes repeats it."""
        self.checkpoint = ""
        """The project's files before this turn's first cell."""
        self.before_crash = ""
        """If this turn goes on with one that was cut off, the files before that one's first cell."""
        self.last_checkpoint = ""
        """The checkpoint of the latest turn that ran a cell."""
        self.user_cells = False
        """Whether the user has run a cell since the turn began."""
        self.turn = ""
        """The name of the current request's snapshot, by which `FileHistory` knows its turn."""
        self.end: records.End | None = None
        self.earlier_snapshots: list[str] = []
        self.own_snapshots = ["start"]
        self.undone: list[tuple[records.Turn, records.Undo]] = []
        """The undos that can still be taken back."""

    @property
    def unfinished(self) -> bool:
        """Whether there is a request whose turn crashed, or ended without being done."""
        return bool(self.request) and (self.end is None or self.end.outcome != "done")

    def apply(self, record: records.Record) -> None:
        self.ledger.apply(record)
        if self.goal:
            _apply_to_goal(self.goal, record)
        match record:
            case records.Header():
                self.header, self.settings, self.cwd = record, record.settings, record.cwd
                self.tokens += len(record.system) // 3
            case records.Configured():
                self.settings = record.settings
            case records.Moved() if self.header:
                self.header = replace(self.header, root=record.root, cwd=record.start, system=record.system)
                self.cwd = record.cwd
                # Providers bind their reasoning to the exact prompt, which has changed.
                self.history = trimmed(self.history, len(images_in(self.history)))
            case records.Turn():
                goes_on = record.same_budget and self.end is None
                self.before_crash = (self.before_crash or self.checkpoint) if goes_on else ""
                self._begin_request()
                self.limits, self.turn = record.limits, record.snapshot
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
                self.history = trimmed(self.history, record.keep, unseen_only=record.unseen_only)
            case records.Restart():
                self.earlier_snapshots = self.earlier_snapshots + self.own_snapshots
                self.own_snapshots = []
            case records.Checkpoint():
                self.checkpoint = self.last_checkpoint = record.files
            case records.End():
                self.end = record
                self.goal = None if record.outcome == "done" else self.goal
            case records.GoalSet(goal=None):
                self.goal = None
            case records.GoalSet(goal=Goal() as goal):
                self._set_goal(goal, record)
            case _:
                pass  # An undo or a redo needs no case: `replay` leaves out the records that it takes back.
        if isinstance(record, records.Note | records.Result):
            self.cwd = record.cwd or self.cwd
        elif isinstance(record, records.Turn | records.Restart | records.Undo | records.Redo):
            self.own_snapshots.append(record.snapshot)

    def _set_goal(self, goal: Goal, record: records.GoalSet) -> None:
        from lazarus.goal.rules import Attempts

        for known in (self.goal, self._replaced_goal):
            if record.continues and known and known.goal.measures_like(goal):
                self.goal = replace(known, goal=goal)
                return
        self._replaced_goal, self.goal = self.goal, Attempts(goal, record.protected)

    def _begin_request(self) -> None:
        if not self.unfinished:
            self._remember([*self.cut_short, self.request], finished=True)
            self.cut_short = []
        elif self.request not in self.cut_short:
            self.cut_short.append(self.request)
        if len(self.cut_short) > _MOST_CUT_SHORT:  # The shortest is most likely a bare "continue".
            shortest = min(self.cut_short, key=lambda request: sum(len(message.text) for message in request))
            self.cut_short.remove(shortest)
            self._remember([shortest], finished=False)
        self.request, self.undone = [], []
        self.checkpoint = self.last_text = ""
        self.end, self.user_cells = None, False

    def _remember(self, requests: list[list[UserMessage]], *, finished: bool) -> None:
        texts = (clip(message.text, _EARLIER_BUDGET * 3 // 4) for request in requests for message in request)
        self.earlier += [Earlier(text, finished) for text in texts]
        while sum(len(entry.text) + 20 for entry in self.earlier) > _EARLIER_BUDGET:
            del self.earlier[0]

    # A damaged journal may lack any record. The methods below keep the history valid all the same.

    def _add(self, message: Message) -> None:
        if not isinstance(message, ToolResult):
            self._give_up_on_calls(len(self.pending))
        self.history.append(message)
        self.tokens += _estimate(message)

    def _add_reply(self, reply: Reply) -> None:
        self.last_text = reply.text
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
        self._give_up_on_calls(waiting.index(result.call_id))
        del self.pending[0]
        self._add(result)

    def _give_up_on_calls(self, count: int) -> None:
        self.history += [ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True) for call in self.pending[:count]]
        del self.pending[:count]


def _apply_to_goal(attempts: "Attempts", record: records.Record) -> None:
    match record:
        case records.Measurement():
            attempts.add(record)
        case records.Turn() | records.Steer():
            attempts.hear_user(record.message.text)
        case records.Reset(reason="review"):
            attempts.begin_review()
        case records.Disqualified() if record.attempt < len(attempts.measurements):
            if record.cause == "withdrawn":
                attempts.withdraw(record.attempt)
            elif record.cause == "rejected":
                attempts.reject(record.attempt, record.reason)
            else:
                attempts.disqualify(record.attempt, record.reason)
        case records.End():
            attempts.end_turn()
        case _:
            pass


def images_in(history: Sequence[Message]) -> list[Image]:
    return [image for message in history if not isinstance(message, Reply) for image in message.images]


def count_seen(history: Sequence[Message]) -> int:
    """How many messages there are up to and with the last reply."""
    return max((n for n, message in enumerate(history, 1) if isinstance(message, Reply)), default=0)


def trimmed(history: Sequence[Message], keep: int, *, unseen_only: bool = False) -> list[Message]:
    """The history with only its last `keep` images, and with no reasoning that was bound to the old one."""
    start = count_seen(history) if unseen_only else 0
    surplus = len(images_in(history[start:])) - keep
    result = list(history[:start])
    for message in history[start:]:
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
