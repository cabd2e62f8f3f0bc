"""A session as a Jupyter notebook (format 4.5). All that a job ever reported is gathered under its cell."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from lazarus.data import arguments
from lazarus.data.clock import duration
from lazarus.data.messages import Image, Reply, ToolCall, ToolResult, UserMessage
from lazarus.data.results import Report
from lazarus.frontends.wording import code_block, code_span
from lazarus.goal import wording
from lazarus.journal import records
from lazarus.subcommands.export.stored import ENDINGS, RESETS

Json = dict[str, Any]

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

    def add_report(self, report: Report, images: Sequence[Image]) -> None:
        output = report.output
        if cut := report.cut:
            output += (
                f"\n[{cut.size:,} bytes are left out here. The whole output is in {report.log}]\n{cut.tail}"
            )
        if output.strip():
            self._print("stdout", output.rstrip("\n"))
        self._outputs += [
            {"output_type": "display_data", "data": {image.media_type: image.data}, "metadata": {}}
            for image in images
        ]
        for edit in report.edits:
            self._outputs.append(
                {"output_type": "display_data", "data": {"text/plain": edit.diff}, "metadata": {}}
            )
        if report.is_error and not self._ended:
            detail = f": {report.detail}" if report.detail else ""
            line = f"[job {report.job} {report.state} after {report.seconds:.1f}s{detail}]"
            self._outputs.append(
                {"output_type": "error", "ename": report.state, "evalue": line, "traceback": [line]}
            )
        self._job = report.job
        self._ended |= report.state != "running"

    def end_without_a_job(self, record: records.Result) -> None:
        self._ended = True
        if record.refusal:
            self._refusal = f"[not run: {record.refusal}]"
        else:
            self._print("stderr", record.result.text)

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
                self._write(f"---\n\n**Context reset.** {RESETS[record.reason]}. The variables stay.")
            case records.Measurement():
                again = ", measured again" if record.kind == "again" else ""
                said = code_span(f"{wording.result(record)}: {record.note}")
                self._write(f"**Attempt {record.attempt}{again}.** {said}")
            case records.Wait():
                self._write(f"**A wait of {duration(record.seconds)}.** {code_span(record.reason)}")
            case records.Warned():
                self._write(f"**Warning.** {code_span(record.text)}")
            case records.Restart():
                self._users_cell = None
                self._write("---\n\n**Fresh interpreter.** The variables of the cells above are gone.")
            case records.End() if record.outcome in ENDINGS:
                self._write(f"**{ENDINGS[record.outcome]}**")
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
        match self._waiting.pop(record.result.call_id, None):
            case _Cell() as cell if record.report:
                self._jobs[record.report.job] = cell
                self._add_report(record.report, record.result)
            case _Cell() as cell:
                cell.end_without_a_job(record)
            case arguments.Job() as given if given.cursor is not None or not record.report:
                pass  # A second reading or a listing says nothing new of any cell.
            case _:
                self._add_report(record.report, record.result)

    def _add_note(self, record: records.Note) -> None:
        # The first report of an unknown job after the user's cell is that cell's.
        if self._users_cell and record.report and record.report.job not in self._jobs:
            self._jobs[record.report.job], self._users_cell = self._users_cell, None
        self._add_report(record.report, record.message)

    def _add_report(self, report: Report | None, message: UserMessage | ToolResult) -> None:
        if report and report.job in self._jobs:
            self._jobs[report.job].add_report(report, message.images)
        else:
            self._write(f"*Lazarus told the model:*\n\n{code_block(message.text, 'text')}", message.images)

    def _write(self, text: str, images: Sequence[Image] = ()) -> None:
        self.cells.append(_markdown(text, images))


def _markdown(text: str, images: Sequence[Image] = ()) -> Json:
    attached = {f"image-{number}": {image.media_type: image.data} for number, image in enumerate(images, 1)}
    text += "".join(f"\n\n![{name}](attachment:{name})" for name in attached)
    cell: Json = {"cell_type": "markdown", "metadata": {}, "source": text.splitlines(keepends=True)}
    return cell | {"attachments": attached} if attached else cell
