"""A stored conversation as events, for a front end that shows a session again."""

from collections.abc import Iterator
from pathlib import Path

from lazarus import events
from lazarus.data import arguments
from lazarus.journal import records
from lazarus.journal.state import standing


def transcript(folder: Path) -> Iterator[events.Event]:
    session_id, provider, model = "", "", ""
    waiting: dict[str, events.CallStarted] = {}
    users_cell = ""
    for number, record in enumerate(standing(folder)):
        match record:
            case records.Header() | records.Configured():
                session_id = record.id if isinstance(record, records.Header) else session_id
                provider, model = record.settings.get("provider", ""), record.settings.get("model", "")
            case records.Turn():
                yield events.TurnStarted(record.message.text, session_id, str(folder), provider, model)
            case records.Steer():
                yield events.Steered(record.message.text)
            case records.Answer(reply=reply):
                yield events.Replied(
                    reply.text, reply.thinking, reply.usage, reply.usage.total, events.Totals(), reply.stop
                )
                for n, call in enumerate(reply.calls, 1):
                    code = arguments.code_of(arguments.parse(call))
                    waiting[call.id] = events.CallStarted(
                        f"past-{number}.{n}", call.name, code, call.arguments
                    )
            case records.Result(result=result) if started := waiting.pop(result.call_id, None):
                yield started
                images = tuple(image.path for image in result.images)
                yield events.CallFinished(
                    started.id, result.text, result.is_error, record.job, record.state, 0, images
                )
            case records.Note() if record.code:
                users_cell = f"past-{number}"
                yield events.CallStarted(users_cell, "user", record.code, "")
            case records.Note() if users_cell:
                text = record.message.text.partition("\n")[2]
                yield events.CallFinished(users_cell, text, record.state != "done", record.job, record.state)
                users_cell = ""
            case records.Reset():
                yield events.ContextReset(record.reason)
            case _:
                pass
