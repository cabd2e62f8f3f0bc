"""The part of a session's state that an undo does not take back: numbers, spending, the queue and files."""

from msgspec import Struct, field

from lazarus.commands import Work
from lazarus.data.results import Report
from lazarus.journal import records
from lazarus.journal.file_history import FileHistory

_ENDS_WORK = (records.Answer, records.Measurement, records.Wait, records.Died, records.End)


class Spent(Struct):
    """What counts against a task's budgets. `cost` is in USD, and leaves out the unpriced steps."""

    steps: int = 0
    cost: float = 0.0
    unpriced_steps: int = 0
    seconds: float = 0.0


class Ledger(Struct):
    position: int = 0
    """How many records the journal has."""
    steps: int = 0
    cost: float = 0.0
    """In USD, for the whole session, of the requests whose price is known."""
    spent: Spent = field(default_factory=Spent)
    queue: dict[str, Work] = field(default_factory=dict[str, Work])
    """The commands that were accepted and have not begun, by id."""
    open_call: str = ""
    """The id of the call that has begun and has no result yet."""
    last_call: str = ""
    """The id of the latest call that has begun."""
    files: FileHistory = field(default_factory=FileHistory)
    _results: int = 0
    _working_since: float | None = None
    _clock_offset: float = 0.0

    @property
    def next_call(self) -> str:
        """The id of the model's next call: the number of its step, and its place in that step."""
        return f"{self.steps}.{self._results + 1}"

    def sleep_before(self, record: records.Record, clock_offset: float) -> float:
        """The seconds of sleep that `record` would count as work, because no record has told of them yet."""
        return clock_offset - self._clock_offset if self._clock_offset and self._counts_time(record) else 0

    def apply(self, record: records.Record) -> None:
        self.position += 1
        self._count_spending(record)
        self.files.apply(record)
        match record:
            case records.Answer():
                self.steps += 1
                self.open_call, self._results = "", 0
            case records.Call():
                self.open_call = f"{record.tool}-{self.position}" if record.tool else self.next_call
            case records.Note() if record.code:
                self.open_call = f"user-{self.position}"
            case records.Result():
                self.open_call = ""
                self._results += 1
            case records.Checked() | records.End() | records.Note(report=Report()):
                self.open_call = ""
            case records.Queued():
                self.queue = {**self.queue, record.id: record.command}  # A copy, as other threads read it.
            case records.Dequeued():
                self._dequeue(*record.ids)
            case records.Turn() | records.Steer():
                self.open_call = ""
                self._dequeue(record.queued)
            case _:
                pass
        self.last_call = self.open_call or self.last_call

    def _dequeue(self, *ids: str) -> None:
        self.queue = {key: command for key, command in self.queue.items() if key not in ids}

    def _count_spending(self, record: records.Record) -> None:
        if isinstance(record, records.Turn):
            self.spent = self.spent if record.same_budget else Spent()
            self._working_since, self._clock_offset = record.time, record.clock_offset
        if isinstance(record, records.Slept) and self._working_since is not None:
            self._working_since += record.seconds
            self._clock_offset += record.seconds
        if isinstance(record, records.Answer | records.Spend):
            self.cost += record.cost or 0
            self.spent.cost += record.cost or 0
        if isinstance(record, records.Answer):
            self.spent.steps += 1
            self.spent.unpriced_steps += record.cost is None
        if self._working_since is not None and self._counts_time(record):
            self.spent.seconds += max(0, record.time - self._working_since)
            self._working_since = None if isinstance(record, records.End) else record.time

    def _counts_time(self, record: records.Record) -> bool:
        """Only records that end a piece of work do, so the time from a crash to a resume does not count."""
        ends_job = bool(getattr(record, "report", None)) and not self.open_call.startswith("user-")
        return self._working_since is not None and (isinstance(record, _ENDS_WORK) or ends_job)
