"""Journals of format 1 hold results as words only. This is the one place that reads those words back."""

import re

from msgspec.structs import replace

from lazarus.data.results import CommandResult, Cut, JobState, Report
from lazarus.journal import records

_STATUS = r"\[job \d+ [a-z ]+ ([\d.]+)s(?:: (.*))?\](?:\n|$)"
_GAP = r"\n\[\.\.\. (\d+) bytes left out, from byte (\d+) of (.+) \.\.\.\](?:\n|$)"
_FAILED_COMMAND = r"(?m)^\[exit status (\d{1,3})\]\Z"


def upgrade(record: records.Record) -> records.Record:
    """The record with the data that format 2 would have given it."""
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
