"""The list of a session's steps, gathered in one pass over its records."""

import os
from dataclasses import dataclass, field

from lazarus.data import arguments
from lazarus.data.clock import duration
from lazarus.data.messages import ToolResult, UserMessage
from lazarus.data.results import Report
from lazarus.data.text import one_line
from lazarus.journal import records
from lazarus.subcommands.export.report import markup
from lazarus.subcommands.export.report.markup import Content, tag
from lazarus.subcommands.export.stored import ENDINGS, RESETS
from lazarus.subcommands.export.timeline import Timeline
from lazarus.subcommands.export.work import headline


@dataclass
class Row:
    """A line in the list of steps, and what it unfolds to. `at` is in seconds of work, as all times here."""

    number: int
    kind: str
    label: str
    title: str
    at: float
    body: list[Content]
    failures: dict[str, None] = field(default_factory=dict[str, None])
    """What went wrong in any of its calls, each in a word or two."""
    added: int = 0
    removed: int = 0
    has_image: bool = False
    verdict: Content = ""


class Story:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.rows = [Row(0, "host", "Start", "The session began", 0, [])]
        self.row_at: dict[int, Row] = {}
        """The row of each turn's start and of each measurement, by the record's position."""
        self.resets: list[tuple[Row, records.Reset]] = []
        self.context: list[tuple[float, float]] = [(0, 0)]
        """The size of the context over time."""
        self._results_due: list[list[Content]] = []
        """The part of the latest row that each unanswered call has."""

    def add(self, record: records.Record) -> None:
        self.timeline.add(record)
        seconds, state = self.timeline.seconds, self.timeline.state
        match record:
            case records.Turn(message=message) | records.Steer(message=message):
                label = "Task" if isinstance(record, records.Turn) else "Follow-up"
                row = self._row("user", label, headline(message.text, 160), tag("p.written", message.text))
                row.body += map(markup.picture, message.images)
                self.row_at[state.ledger.position] = row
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
            case records.Call(tool="check" | "holdout"):
                self.rows[-1].body.append(tag("p.caption", "Lazarus ran ", tag("code", record.code)))
            case records.Checked():
                self.rows[-1].body.append(markup.output(record.text))
            case records.Measurement():
                self.row_at[state.ledger.position] = self.rows[-1]
            case records.Wait():
                if self.rows[-1].kind != "wait":
                    self._row("wait", "Wait", record.reason)
                self.rows[-1].body.append(tag("p", f"For {duration(record.seconds)}: {record.reason}"))
            case records.Reset():
                row = self._row("reset", "Reset", RESETS[record.reason], markup.output(record.message.text))
                self.resets.append((row, record))
                self.context += [(seconds, self.context[-1][1]), (seconds, state.tokens)]
            case records.Warned():
                self.rows[-1].body.append(tag("p.notice.written", record.text))
                self.rows[-1].failures["warning"] = None
            case records.Restart():
                self._row("host", "Restart", "The interpreter is a fresh one")
            case records.Restore(action="restore"):
                self._row("host", "Restore", "The files were returned to a checkpoint")
            case records.End() if record.outcome in ENDINGS:
                self._row("host", "End", ENDINGS[record.outcome], markup.output(record.error))
            case _:
                pass

    def _row(self, kind: str, label: str, title: str, *body: Content) -> Row:
        self._results_due = []
        self.rows.append(
            Row(len(self.rows), kind, label, one_line(title, 160), self.timeline.seconds, [*body])
        )
        return self.rows[-1]

    def _add_step(self, record: records.Answer) -> None:
        reply, state = record.reply, self.timeline.state
        codes = [arguments.code_of(arguments.parse(call)) for call in reply.calls]
        shown = [
            code or f"{call.name}({call.arguments})" for code, call in zip(codes, reply.calls, strict=True)
        ]
        parts: list[list[Content]] = [[markup.python(code)] for code in shown]
        title = headline(reply.text, 160) or "; ".join(shown)
        thinking = markup.output(reply.thinking, "thinking")
        kind = "step" if reply.text.strip() else "step.cell"
        self._row(kind, f"{state.ledger.steps:,}", title, thinking, markup.prose(reply.text), parts)
        self._results_due = list(parts)
        self.context.append((self.timeline.seconds, state.tokens))

    def _result(self, message: UserMessage | ToolResult, report: Report | None) -> Content:
        row, header, parts = self.rows[-1], self.timeline.state.header, [markup.output(message.text)]
        if report.is_error if report else isinstance(message, ToolResult) and message.is_error:
            row.failures[report.state if report else "not run"] = None
        elif report and any(command.status for command in report.commands):
            row.failures["a command failed"] = None
        for edit in report.edits if report else ():
            row.added, row.removed = row.added + edit.added, row.removed + edit.removed
            path = edit.path.removeprefix(header.root + os.sep) if header else edit.path
            parts += [tag("p.caption", tag("code", path)), markup.diff(edit.diff)]
        row.has_image |= bool(message.images)
        return [*parts, *map(markup.picture, message.images)]
