"""A session as a Jupyter notebook (format 4.5). All that a job ever reported is gathered under its cell."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from lazarus.data import arguments
from lazarus.data.messages import Image, Reply, ToolCall, UserMessage
from lazarus.events import JobState
from lazarus.frontends.wording import code_block, code_span
from lazarus.journal import records, version1

Json = dict[str, Any]

_RESETS = {
    "handoff": "The model handed off",
    "forced": "The context was full, and the model wrote no handoff",
    "overflow": "The provider found the context too long",
}
_ENDINGS = {
    "failed": "The turn failed.",
    "budget": "The turn stopped at its budget.",
    "check_failed": "The turn ended with its check still failing.",
    "interrupted": "The turn was interrupted.",
}
_NO_END = "[no end is recorded: this cell had not finished, or the session was cut off]"


def notebook(stream: Iterable[records.Record]) -> Json:
    book = _Notebook()
    for record in stream:
        book.add(record)
    cells = [cell.finish() if isinstance(cell, _Cell) else cell for cell in book.cells]
    return {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python", "pygments_lexer": "ipython3"},
        },
        "cells": [{"id": f"cell-{number}", **cell} for number, cell in enumerate(cells, 1)],
    }


class _Cell:
    """A code cell whose outcome may still be arriving."""

    def __init__(self, code: str, *tags: str) -> None:
        self._code = code
        self._tags = tags
        self._job: int | None = None
        self._outputs: list[Json] = []
        self._ended = False
        self._refusal = ""

    def report(self, text: str, images: Sequence[Image], job: int, state: JobState | None) -> None:
        status = re.match(rf"(\[job {job} {state} (?:for|after) .*\])(?:\n|$)", text)
        output = text[status.end() :] if status else "" if text == "(no output)" else text
        if output:
            self._print("stdout", output)
        self._outputs += [
            {"output_type": "display_data", "data": {image.media_type: image.data}, "metadata": {}}
            for image in images
        ]
        if state not in ("running", "done") and not self._ended:
            line = status[1] if status else f"[job {job} {state}]"
            self._outputs.append(
                {"output_type": "error", "ename": state, "evalue": line, "traceback": [line]}
            )
        self._job, self._ended = job, self._ended or state != "running"

    def never_became_a_job(self, why: str) -> None:
        self._ended = True
        if why.startswith("[not run"):
            self._refusal = why
        else:
            self._print("stderr", why)

    def finish(self) -> Json:
        if self._refusal:  # As a code cell, "Run All" would run what may have been refused on purpose.
            return _markdown(f"{code_block(self._code, 'python')}\n\n{code_block(self._refusal, 'text')}")
        if not self._ended:
            self._print("stderr", _NO_END)
        return {
            "cell_type": "code",
            "execution_count": self._job,
            "metadata": {"tags": self._tags} if self._tags else {},
            "source": self._code.splitlines(keepends=True),
            "outputs": self._outputs,
        }

    def _print(self, name: str, text: str) -> None:
        if not self._outputs or self._outputs[-1].get("name") != name:
            self._outputs.append({"output_type": "stream", "name": name, "text": []})
        self._outputs[-1]["text"] += f"{text}\n".splitlines(keepends=True)


class _Notebook:
    def __init__(self) -> None:
        self.cells: list[_Cell | Json] = []
        self._jobs: dict[int, _Cell] = {}
        self._waiting: dict[str, _Cell | arguments.Job | arguments.Invalid] = {}
        self._users_cell: _Cell | None = None
        self._model = ""

    def add(self, record: records.Record) -> None:
        match record:
            case records.Header():
                started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(record.time))
                self._write(f"# Lazarus session {record.id}\n\nStarted {started} in {code_span(record.cwd)}.")
            case records.Turn():
                self._write(f"## Task\n\n{record.message.text}", record.message.images)
            case records.Steer():
                self._write(f"### Follow-up\n\n{record.message.text}", record.message.images)
            case records.Answer():
                self._add_reply(record.reply, record.model)
            case records.Result():
                self._add_result(record)
            case records.Note() if record.code:
                self._write("*The user ran:*")
                self._users_cell = _Cell(record.code, "user")
                self.cells.append(self._users_cell)
            case records.Note():
                self._add_note(record)
            case records.Reset():
                self._write(f"---\n\n**Context reset.** {_RESETS[record.reason]}. The variables stay.")
            case records.Restart():
                self._write("---\n\n**Fresh interpreter.** The variables of the cells above are gone.")
            case records.End() if record.outcome in _ENDINGS:
                self._write(f"**{_ENDINGS[record.outcome]}**")
            case _:
                pass

    def _add_reply(self, reply: Reply, model: str) -> None:
        if model != self._model:
            self._model = model
            self._write(f"*Model:* {code_span(model)}")
        if reply.text.strip():
            self._write(reply.text)
        self._waiting = {call.id: self._add_call(call) for call in reply.calls}

    def _add_call(self, call: ToolCall) -> _Cell | arguments.Job | arguments.Invalid:
        given = arguments.parse(call)
        if isinstance(given, arguments.Job | arguments.Invalid):
            return given
        cell = _Cell(given.code, "handoff") if isinstance(given, arguments.Handoff) else _Cell(given.code)
        self.cells.append(cell)
        return cell

    def _add_result(self, record: records.Result) -> None:
        message = UserMessage(record.result.text, record.result.images)
        match self._waiting.pop(record.result.call_id, None):
            case _Cell() as cell if record.job:
                self._jobs[record.job] = cell
                self._report(message, record)
            case _Cell() as cell:
                cell.never_became_a_job(message.text)
            case arguments.Job() as given if given.cursor is not None or not record.job:
                pass  # A second reading or a listing says nothing new of any cell.
            case _:
                self._report(message, record)

    def _add_note(self, record: records.Note) -> None:
        message = record.message
        if self._users_cell and record.job:
            self._jobs[record.job], self._users_cell = self._users_cell, None
            message = UserMessage(version1.note_text(message.text), message.images)
        self._report(message, record)

    def _report(self, message: UserMessage, record: records.Result | records.Note) -> None:
        if record.job and (cell := self._jobs.get(record.job)):
            cell.report(message.text, message.images, record.job, record.state)
        else:
            self._write(f"*Lazarus told the model:*\n\n{code_block(message.text, 'text')}", message.images)

    def _write(self, text: str, images: Sequence[Image] = ()) -> None:
        self.cells.append(_markdown(text, images))


def _markdown(text: str, images: Sequence[Image] = ()) -> Json:
    attached = {f"image-{number}": {image.media_type: image.data} for number, image in enumerate(images, 1)}
    text += "".join(f"\n\n![{name}](attachment:{name})" for name in attached)
    cell: Json = {"cell_type": "markdown", "metadata": {}, "source": text.splitlines(keepends=True)}
    return cell | {"attachments": attached} if attached else cell
