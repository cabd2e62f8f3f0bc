"""Rebuilding the data that journals of older formats lack.

Format 1 holds results as words only, so their data is read back from the words. In formats 1 and 2, only the
times of the records tell when a turn was at work.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from lazarus.data.results import CommandResult, Cut, JobState, Report
from lazarus.journal import records

_STATUS = r"\[job \d+ [a-z ]+ ([\d.]+)s(?:: (.*))?\](?:\n|$)"
_GAP = r"\n\[\.\.\. (\d+) bytes left out, from byte (\d+) of (.+) \.\.\.\](?:\n|$)"
_FAILED_COMMAND = r"(?m)^\[exit status (\d{1,3})\]\Z"


def upgrade(record: records.Record) -> records.Record:
    """The record with the data that the present format would have given it."""
    match record:
        case records.Result(report=None, job=int(job), state=str(state)):
            return replace(record, report=_report(record.result.text, job, state))
        case records.Note(report=None, job=int(job), state=str(state)):
            return replace(record, report=_report(note_text(record.message.text), job, state))
        case records.Result(job=None, refusal="") if record.result.text.startswith("[not run: "):
            return replace(record, refusal=record.result.text.removeprefix("[not run: ").removesuffix("]"))
        case _:
            return record


def note_text(text: str) -> str:
    """A job's report, without the heading that it had in a note about the user's own cell."""
    return text.removeprefix("[its result]\n")


def _report(text: str, job: int, state: JobState) -> Report:
    report = Report(job, state)
    if status := re.match(_STATUS, text):
        report = replace(report, seconds=float(status[1]), detail=status[2] or "")
        text = text[status.end() :]
    elif text == "(no output)":
        text = ""
    if failed := re.search(_FAILED_COMMAND, text):
        report = replace(report, commands=(CommandResult("", int(failed[1])),))
    if gap := re.search(_GAP, text):
        report = replace(report, cut=Cut(int(gap[2]), int(gap[1]), text[gap.end() :]), log=gap[3])
        text = text[: gap.start()]
    return replace(report, output=text)


class OldTimes(Struct):
    """When a turn of format 1 or 2 was at work. Since then, the machine keeps that record itself."""

    start: float
    last_seen: float
    busy: list[tuple[float, float]] = []
    written: dict[str, list[float]] = {}
    """When each file that the turn added or modified was last changed or moved."""
    _busy_since: float = 0.0
    _previous: float = 0.0
    _running: set[int] = set()

    @property
    def periods(self) -> list[tuple[float, float]]:
        """A record's time is rounded to a millisecond."""
        spans = [*self.busy, (self._busy_since or self.start, self.last_seen)]
        return [(start, end + 0.001) for start, end in spans]

    def apply(self, record: records.Record) -> None:
        match record:
            case records.Note(job=int(job)) | records.Result(job=int(job)):
                self._running.discard(job)
                if record.state == "running":
                    self._running.add(job)
                if isinstance(record, records.Result):
                    self.last_seen = record.time
            case records.Restart():
                self._running.clear()
            case records.Answer() | records.Wait():
                self.last_seen = record.time
                if not self._running:
                    self.busy.append((self._busy_since or self.start, self._previous))
                    self._busy_since = record.time
            case records.Written():
                self.written = record.times
            case records.End() if record.files:
                self.last_seen = record.time
            case _:
                pass
        self._previous = record.time
