"""The three tools: their schemas, and what each call does."""

from typing import NamedTuple

from msgspec.structs import replace

from lazarus.agent import results
from lazarus.agent.checkpoints import TurnCheckpoints
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.data import arguments
from lazarus.data.errors import InterruptError
from lazarus.data.messages import Tool, ToolCall, ToolResult
from lazarus.data.results import Report
from lazarus.events import ApprovalRequested
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.machine.interface import Machine

_CODE = {"code": {"type": "string"}, "timeout": {"type": "number", "description": "Seconds; default 300"}}
TOOLS = (
    Tool(
        "python",
        "Run a cell. If it outlasts yield_after it goes on as a job. One cell runs at a time.",
        {
            "type": "object",
            "properties": {**_CODE, "yield_after": {"type": "number", "description": "0-60 s; default 60"}},
            "required": ["code"],
        },
    ),
    Tool(
        "job",
        "Get a job's new output. With no id, list jobs.",
        {
            "type": "object",
            "properties": {
                "id": {"type": "integer"},
                "wait": {"type": "number", "description": "Most seconds to wait for its end"},
                "cursor": {"type": "integer", "description": "Reread from this byte"},
                "cancel": {"type": "boolean"},
            },
        },
    ),
    Tool(
        "start_new_loop",
        "Run a handoff cell, then replace this chat with the task, that code and its output."
        " Put notes in comments. Variables stay.",
        {"type": "object", "properties": _CODE, "required": ["code"]},
    ),
)
_LONGEST_YIELD = 60
_UNDISTURBED = 10
"""Seconds for which a new cell is waited for even if the user has sent a follow-up."""
_RELEASE = 0.5
_RELEASE_FOR_NEXT_CELL = 3
"""Seconds that a cell gets to reach its last command and free the interpreter, before another is refused."""


class FinishedCall(NamedTuple):
    arguments: arguments.Arguments
    result: ToolResult
    report: Report | None


class _RefusedError(Exception):
    """The call is not run. The message is the reason, for the model."""


class Tools:
    def __init__(
        self, session: Session, machine: Machine, jobs: Jobs, checkpoints: TurnCheckpoints, inbox: Inbox
    ) -> None:
        self._session = session
        self._machine = machine
        self._jobs = jobs
        self._checkpoints = checkpoints
        self._inbox = inbox

    def run(self, call: ToolCall, limit: int) -> FinishedCall:
        """Run a call and record its result, with `limit` bytes of output at most. A cancel gets one too."""
        self._session.record(records.Call())
        given = arguments.parse(call)
        try:
            self._inbox.raise_if_stopped()
            text, report = self._dispatch(given, limit)
        except _RefusedError as refusal:
            record = _refused(call, str(refusal))
        except InterruptError:
            record = _refused(call, "the turn was stopped first")
        else:
            record = self._result(call, text, report)
        self._session.record(record)
        return FinishedCall(given, record.result, record.report)

    def _dispatch(self, given: arguments.Arguments, limit: int) -> tuple[str, Report | None]:
        match given:
            case arguments.Python():
                return self._python(given, limit)
            case arguments.Job():
                return self._job(given, limit)
            case arguments.Handoff():
                return self._start_new_loop(given, limit)
            case arguments.Invalid():
                raise _RefusedError(given.reason)

    def _python(self, given: arguments.Python, limit: int) -> tuple[str, Report]:
        job = self._start(given.code, given.timeout)
        self._jobs.watch(job, min(max(0, given.yield_after), _LONGEST_YIELD), steerable_after=_UNDISTURBED)
        self._machine.release(job, _RELEASE if given.yield_after > 0 else 0)
        report = self._machine.read(job, limit)
        return results.cell(report), report

    def _job(self, given: arguments.Job, limit: int) -> tuple[str, Report | None]:
        job, unfinished = given.id, self._jobs.unfinished()
        is_only_one = len(self._jobs.foreground()) <= 1
        if job is None and unfinished and is_only_one and (given.cancel or given.wait > 0):
            job = (self._machine.running() or unfinished).job  # No other job can be meant.
        if job is None:
            return "\n".join(results.job_list(self._machine.jobs())) or "no jobs", None
        if all(known.job != job for known in self._machine.jobs()):
            log = self._machine.log_of(job)
            raise _RefusedError(f"job {job} is gone; its log is {log}" if log else f"there is no job {job}")
        if given.cancel:
            self._machine.cancel(job)
            self._jobs.watch(job)
        else:
            self._jobs.watch(job, max(0, given.wait), steerable_after=0)
        report = self._machine.read(job, limit, given.cursor)
        return results.job(report), report

    def _start_new_loop(self, given: arguments.Handoff, limit: int) -> tuple[str, Report]:
        """This only runs the cell. `Context` resets the history once every call of the reply has a result."""
        job = self._start(given.code, given.timeout)
        self._jobs.watch(job)
        report = self._machine.read(job, limit)
        text = results.cell(report)
        return text if report.state == "done" else f"{text}\n{results.NOT_RESET}", report

    def _start(self, code: str, timeout: float) -> int:
        if running := self._jobs.wait_for_stopping_cell():
            self._machine.release(running.job, _RELEASE_FOR_NEXT_CELL)
        if running := self._jobs.wait_for_stopping_cell():
            raise _RefusedError(
                f"job {running.job} is still running. Wait for it or cancel it with the job tool"
            )
        if self._inbox.approve:
            answer = self._inbox.ask(ApprovalRequested(self._session.state.ledger.open_call, code))
            if not answer.allow:
                raise _RefusedError("the user said no" + (f": {answer.reason}" if answer.reason else ""))
        self._checkpoints.wait_until_taken()
        if lost := self._jobs.take_loss():  # The cell was written for variables that are gone.
            raise _RefusedError(lost)
        return self._jobs.start(code, timeout)

    def _result(self, call: ToolCall, text: str, report: Report | None) -> records.Result:
        if report is None:
            return records.Result(ToolResult(call.id, text))
        if lost := self._jobs.take_loss():
            text += f"\n[{lost}]"
        result = ToolResult(call.id, text, report.is_error, report.images)
        return records.Result(result, report.job, report.state, self._machine.cwd, replace(report, images=()))


def _refused(call: ToolCall, reason: str) -> records.Result:
    return records.Result(ToolResult(call.id, results.not_run(reason), is_error=True), refusal=reason)
