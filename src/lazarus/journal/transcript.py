"""The events that a journal's records stand for. A live run and a replay both get them from `apply`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lazarus import events
from lazarus.data import arguments
from lazarus.data.messages import Image
from lazarus.data.results import Report
from lazarus.journal import file as journal
from lazarus.journal import records, version1
from lazarus.journal.replay import Undos
from lazarus.journal.state import State

if TYPE_CHECKING:
    from lazarus.goal.rules import Attempts

_STALE_ANSWER = (
    "[This answer was written before Lazarus returned the files to an earlier attempt, so some of the work"
    " that it describes is no longer there.]"
)


def apply(record: records.Record, state: State, folder: Path) -> list[events.Event]:
    """Apply `record` to `state`, and return its events."""
    found: list[events.Event | None] = []
    call_id = state.ledger.open_call
    if isinstance(record, records.Result) and not call_id and state.pending:
        # No record marks the start of this call: the journal is in format 1, or a crash came first.
        call_id = state.ledger.next_call
        found.append(_model_call(call_id, state))
    state.apply(record)
    found.append(_event(record, state, folder, call_id))
    return [event for event in found if event]


def past_events(folder: Path) -> Iterator[tuple[int, events.Event]]:
    """The events of a stored session, each after its record's number. Undone turns are left out."""
    undos, state = Undos.of(folder), State()
    for index, record in enumerate(journal.read(folder)):
        found = apply(record, state, folder)
        if undos.keeps(index, record):
            yield from ((state.ledger.position, event) for event in found)


def turn_finished(end: records.End, text: str) -> events.TurnFinished:
    if end.goal and end.goal.stale_answer and text.strip():
        text = f"{_STALE_ANSWER}\n\n{text}"
    return events.TurnFinished(
        end.outcome,
        text,
        end.error,
        end.changes,
        end.totals,
        end.seconds,
        end.error_kind,
        end.retry_at,
        end.score,
        end.best_score,
        end.gain,
        end.goal,
    )


def measured(record: records.Measurement, attempts: "Attempts | None") -> events.Measured:
    """`attempts` has the record in it already, and so has the verdict of one that format 2 stored without."""
    judged = (
        attempts.measurements[-1] if attempts and attempts.measurements and record.kind != "again" else record
    )
    return events.Measured(
        record.attempt,
        record.note,
        record.score,
        attempts.best_score if attempts else None,
        record.passed,
        record.problem,
        record.files,
        again=record.kind == "again",
        verdict=judged.verdict or "same",
        noise=attempts.noise if attempts else None,
        put_off=record.put_off,
        tests=record.tests,
    )


def _event(record: records.Record, state: State, folder: Path, call_id: str) -> events.Event | None:
    """`state` has the record in it already. `call_id` is the call that was open before it."""
    match record:
        case records.Turn():
            session_id = state.header.id if state.header else ""
            provider, model = state.settings.get("provider", ""), state.settings.get("model", "")
            return events.TurnStarted(record.message.text, session_id, str(folder), provider, model)
        case records.Steer():
            return events.Steered(record.message.text)
        case records.Answer(reply=reply):
            return events.Replied(
                reply.text, reply.thinking, reply.usage, state.tokens, record.totals, reply.stop
            )
        case records.Call(tool="") if state.pending:
            return _model_call(state.ledger.open_call, state)
        case records.Call() if record.tool:
            return events.CallStarted(state.ledger.open_call, record.tool, record.code, record.arguments)
        case records.Note() if record.code:
            return events.CallStarted(state.ledger.open_call, "user", record.code, "")
        case records.Result(result=result, report=Report() as report) if call_id:
            return _job_result(call_id, result.text, report, result.images)
        case records.Result(result=result) if call_id:
            return events.CallFinished(call_id, result.text, result.is_error, refusal=record.refusal)
        case records.Note(message=message, report=Report() as report) if call_id:
            return _job_result(call_id, version1.note_text(message.text), report, message.images)
        case records.Checked() if call_id:
            return _job_result(call_id, record.text, record.report, ())
        case records.Wait():
            return events.Waiting(record.reason, record.kind, record.seconds, record.until)
        case records.Asked():
            return events.Asked(record.text, record.seconds)
        case records.Warned():
            return events.Notice(record.text, "warning")
        case records.Measurement():
            return measured(record, state.goal) if not state.goal or state.goal.goal.has_commands else None
        case records.Reset():
            return events.ContextReset(record.reason)
        case records.End():
            return turn_finished(record, state.last_text)
        case _:
            return None


def _model_call(call_id: str, state: State) -> events.CallStarted:
    call = state.pending[0]
    return events.CallStarted(call_id, call.name, arguments.code_of(arguments.parse(call)), call.arguments)


def _job_result(call_id: str, text: str, report: Report, images: tuple[Image, ...]) -> events.CallFinished:
    paths = tuple(image.path for image in images)
    return events.CallFinished(
        call_id, text, report.is_error, report.job or None, report.state, report.seconds, paths, report
    )
