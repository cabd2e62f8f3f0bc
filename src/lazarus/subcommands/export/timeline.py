"""What a journal's records add up to over time: the turns, the goals, the clock and the cost."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lazarus.data.goal import CONTINUE
from lazarus.data.messages import Usage
from lazarus.data.results import Report
from lazarus.goal.rules import Attempts
from lazarus.journal import records
from lazarus.journal.state import State


class Moment(NamedTuple):
    seconds: float
    """Of work, as budgets count it. That clock stands still between turns and after a crash."""
    position: int
    """The number of the record."""


@dataclass
class Turn:
    """A request of the user's. A turn that only goes on with the one before is a part of it."""

    task: str
    began: Moment
    follow_ups: list[str] = field(default_factory=list[str])
    end: records.End | None = None
    check: str = ""
    last_command: tuple[str, Report] | None = None
    """The last command that Lazarus ran to judge the work."""
    last_failure: tuple[str, Report] | None = None


@dataclass
class GoalRun:
    attempts: Attempts
    turn: Turn
    """The latest turn that worked on it."""
    moments: list[Moment] = field(default_factory=list[Moment])
    """When each attempt was measured."""


class Timeline:
    def __init__(self) -> None:
        self.state = State()
        self.turns: list[Turn] = []
        self.goals: list[GoalRun] = []
        self.waits: list[tuple[float, float]] = []
        """The start and the length of each wait for a provider."""
        self.waiting: records.Wait | None = None
        self.usage = Usage()
        self.costs: list[float | None] = []
        self.warnings: dict[str, None] = {}
        self.resets = 0
        self.seconds = 0.0
        self.last_active = 0.0
        self.files = ""
        """The session's latest checkpoint of the files that stayed on disk."""
        self.returned_since_reply = False
        """Whether the files went back to a checkpoint after the model's last reply."""
        self._command = ""

    @property
    def now(self) -> Moment:
        return Moment(self.seconds, self.state.ledger.position)

    def add(self, record: records.Record) -> None:
        self._advance(record)
        match record:
            case records.Turn():
                if not (self.turns and record.message.text == CONTINUE):
                    self.turns.append(Turn(record.message.text, self.now))
                self.turns[-1].end, self.turns[-1].check = None, record.limits.check or ""
            case records.Steer() if self.turns:
                self.turns[-1].follow_ups.append(record.message.text)
            case records.Answer() | records.Spend():
                self.usage += record.reply.usage if isinstance(record, records.Answer) else record.usage
                self.costs.append(record.cost)
                self.returned_since_reply &= isinstance(record, records.Spend)
            case records.Call():
                self._command = record.code if record.tool == "check" else ""
            case records.Warned():
                self.warnings[record.text] = None
            case records.Checked() if self.turns and self._command:
                turn = self.turns[-1]
                turn.last_command = (self._command, record.report)
                turn.last_failure = turn.last_command if record.report.is_error else turn.last_failure
            case records.GoalSet() | records.Measurement():
                self._follow_goal()
            case records.Reset():
                self.resets += 1
            case records.Restore():
                self.files, self.returned_since_reply = record.after, True
            case records.End() if self.turns:
                self.turns[-1].end, self.files = record, record.files or self.files
            case _:
                pass

    def _advance(self, record: records.Record) -> None:
        before = self.state.ledger.spent.seconds
        self.state.apply(record)
        passed = max(0, self.state.ledger.spent.seconds - before)
        if self.waiting and (passed or isinstance(record, records.Turn | records.Answer | records.End)):
            self.waits.append((self.seconds, min(self.waiting.seconds, passed)))
            self.waiting = None
        self.waiting = record if isinstance(record, records.Wait) else self.waiting
        self.seconds += passed
        self.last_active = record.time

    def _follow_goal(self) -> None:
        attempts = self.state.goal
        if attempts is None or not attempts.measurements or not self.turns:
            return
        # A goal that goes on in a later turn keeps its list of measurements.
        known = (run for run in self.goals if run.attempts.measurements is attempts.measurements)
        run = next(known, None) or GoalRun(attempts, self.turns[-1])
        run.attempts, run.turn = attempts, self.turns[-1]
        run.moments += [self.now] * (len(attempts.measurements) - len(run.moments))
        self.goals = [*(other for other in self.goals if other is not run), run]
