"""What a journal's records come to, gathered in one pass for the report."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from lazarus.agent.goal import wording
from lazarus.data import arguments
from lazarus.data.clock import duration
from lazarus.data.messages import ToolResult, Usage, UserMessage
from lazarus.data.results import Report
from lazarus.data.text import one_line
from lazarus.journal import records
from lazarus.journal.attempts import Attempts
from lazarus.journal.state import State
from lazarus.subcommands.export.reading import ENDINGS, RESETS
from lazarus.subcommands.export.report import markup
from lazarus.subcommands.export.report.markup import Content, tag


@dataclass
class Row:
    """A line in the list of steps, and what it unfolds to. `at` is in seconds of work, as all times here."""

    number: int
    kind: str
    label: str
    title: str
    at: float
    badges: list[Content] = field(default_factory=list[Content])
    body: list[Content] = field(default_factory=list[Content])


class Attempt(NamedTuple):
    record: records.Measurement
    at: float
    row: Row
    gained: bool

    @property
    def verdict(self) -> Content:
        if (score := self.record.score) is not None:
            return tag("span.badge.good" if self.gained else "span.badge", wording.number(score))
        return tag("span.badge.good", "passes") if self.record.passed else tag("span.badge.bad", "fails")


class Story:
    def __init__(self) -> None:
        self.state = State()
        self.rows = [Row(0, "host", "Start", "The session began", 0)]
        self.tasks: list[str] = []
        self.goals: list[tuple[Attempts, list[Attempt]]] = []
        self.resets: list[tuple[Row, records.Reset]] = []
        self.context: list[tuple[float, float]] = [(0, 0)]
        self.waits: list[tuple[float, float]] = []
        self.checkpoints: list[str] = []
        self.usage = Usage()
        self.costs: list[float | None] = []
        self.seconds = 0.0
        self.latest: records.Record | None = None
        self.waiting: records.Wait | None = None
        self._results_due: list[list[Content]] = []
        """The part of the latest row that each unanswered call has."""

    def add(self, record: records.Record) -> None:
        self._advance(record)
        match record:
            case records.Turn(message=message) | records.Steer(message=message):
                label = "Task" if isinstance(record, records.Turn) else "Follow-up"
                self.tasks.append(message.text)
                self._row("user", label, message.text, tag("p.written", message.text))
                self.rows[-1].body += map(markup.picture, message.images)
            case records.Answer():
                self._add_step(record)
            case records.Result():
                place = self._results_due.pop(0) if self._results_due else self.rows[-1].body
                place.append(self._result(record.result, record.report))
            case records.Note() if record.code:
                self._row("user", "Your cell", record.code, markup.python(record.code))
            case records.Note():
                told = self._result(record.message, record.report)
                self.rows[-1].body += [tag("p.caption", "Lazarus told the model"), told]
            case records.Call(tool="check"):
                self.rows[-1].body.append(tag("p.caption", "Lazarus ran ", tag("code", record.code)))
            case records.Checked():
                self.rows[-1].body.append(markup.output(record.text))
            case records.Measurement():
                self._add_attempt(record)
            case records.Wait():
                if self.rows[-1].kind != "wait":
                    self._row("wait", "Wait", record.reason)
                self.rows[-1].body.append(tag("p", f"For {duration(record.seconds)}: {record.reason}"))
            case records.Reset():
                row = self._row("reset", "Reset", RESETS[record.reason], markup.output(record.message.text))
                self.resets.append((row, record))
                self.context += [(self.seconds, self.context[-1][1]), (self.seconds, self.state.tokens)]
            case records.Restart():
                self._row("host", "Restart", "The interpreter is a fresh one")
            case records.Restore(action="restore"):
                self._row("host", "Restore", "The files were returned to a checkpoint")
            case records.End() if record.outcome in ENDINGS:
                self._row("host", "End", ENDINGS[record.outcome], markup.output(record.error))
            case _:
                pass

    def _advance(self, record: records.Record) -> None:
        """The clock is that of the budgets, which stands still between turns and after a crash."""
        before = self.state.ledger.spent.seconds
        self.state.apply(record)
        passed = max(0, self.state.ledger.spent.seconds - before)
        if self.waiting and (passed or isinstance(record, records.Turn | records.Answer | records.End)):
            self.waits.append((self.seconds, min(self.waiting.seconds, passed)))
            self.waiting = None
        self.waiting = record if isinstance(record, records.Wait) else self.waiting
        self.seconds += passed
        self.latest = record
        if isinstance(record, records.Answer | records.Spend):
            self.usage += record.reply.usage if isinstance(record, records.Answer) else record.usage
            self.costs.append(record.cost)
        if checkpoint := getattr(record, "files", "") or getattr(record, "after", ""):
            self.checkpoints.append(checkpoint)

    def _row(self, kind: str, label: str, title: str, *body: Content) -> Row:
        self._results_due = []
        self.rows.append(Row(len(self.rows), kind, label, one_line(title, 160), self.seconds, [], [*body]))
        return self.rows[-1]

    def _add_step(self, record: records.Answer) -> None:
        reply = record.reply
        codes = [arguments.code_of(arguments.parse(call)) for call in reply.calls]
        shown = [
            code or f"{call.name}({call.arguments})" for code, call in zip(codes, reply.calls, strict=True)
        ]
        parts: list[list[Content]] = [[markup.python(code)] for code in shown]
        title = markup.headline(reply.text) or "; ".join(shown)
        thinking = markup.output(reply.thinking, "thinking")
        kind = "step" if reply.text.strip() else "step.cell"
        self._row(kind, f"{self.state.ledger.steps:,}", title, thinking, markup.prose(reply.text), parts)
        self._results_due = list(parts)
        self.context.append((self.seconds, self.state.tokens))

    def _result(self, message: UserMessage | ToolResult, report: Report | None) -> Content:
        badges, parts = self.rows[-1].badges, [markup.output(message.text)]
        if report.is_error if report else isinstance(message, ToolResult) and message.is_error:
            badges.append(tag("span.badge.bad", report.state if report else "not run"))
        if edits := report.edits if report else ():
            badges.append(markup.counts(sum(e.added for e in edits), sum(e.removed for e in edits)))
        root = self.state.header.root + os.sep if self.state.header else ""
        for edit in edits:
            parts += [tag("p.caption", tag("code", edit.path.removeprefix(root))), markup.diff(edit.diff)]
        if message.images:
            badges.append(tag("span.badge", "image"))
        return [*parts, *map(markup.picture, message.images)]

    def _add_attempt(self, record: records.Measurement) -> None:
        if (goal := self.state.goal) is None:
            return
        # A goal that goes on in a later turn keeps its list of measurements.
        is_same = self.goals and self.goals[-1][0].measurements is goal.measurements
        attempts = self.goals.pop()[1] if is_same else []
        self.goals.append((goal, attempts))
        best = next((attempt.record for attempt in reversed(attempts) if attempt.gained), None)
        gained = record.kind != "again" and (best is None or goal.rank(record) > goal.rank(best))
        attempts.append(Attempt(record, self.seconds, self.rows[-1], gained))
        if record.kind in ("cell", "done"):
            self.rows[-1].badges.append(attempts[-1].verdict)
