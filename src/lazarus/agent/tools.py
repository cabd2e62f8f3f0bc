"""The three tools: their schemas, and what each call does."""

from typing import NamedTuple

from msgspec.structs import replace

from lazarus.agent import checkpoints, jobs, results
from lazarus.agent.context import Context
from lazarus.data import arguments, masking
from lazarus.data.errors import InterruptError, LazarusError
from lazarus.data.messages import Reply, Tool, ToolCall, ToolResult
from lazarus.data.results import Report
from lazarus.events import ApprovalRequested
from lazarus.journal import records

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


def run(context: Context, call: ToolCall) -> FinishedCall:
    """Run a call and record its result. A cancel gets one too."""
    context.session.record(records.Call())
    given = arguments.parse(call)
    try:
        context.raise_if_stopped()
        text, report = _dispatch(context, given)
    except _RefusedError as refusal:
        record = _refused(call, str(refusal))
    except InterruptError:
        record = _refused(call, "the turn was stopped first")
    else:
        record = _result(context, call, text, report)
    context.session.record(record)
    return FinishedCall(given, record.result, record.report)


def _dispatch(context: Context, given: arguments.Arguments) -> tuple[str, Report | None]:
    match given:
        case arguments.Python():
            return _python(context, given)
        case arguments.Job():
            return _job(context, given)
        case arguments.Handoff():
            return _start_new_loop(context, given)
        case arguments.Invalid():
            raise _RefusedError(given.reason)


def _python(context: Context, given: arguments.Python) -> tuple[str, Report]:
    job = _start(context, given.code, given.timeout)
    jobs.watch(context, job, min(max(0, given.yield_after), _LONGEST_YIELD), steerable_after=_UNDISTURBED)
    jobs.release(context, job, _RELEASE if given.yield_after > 0 else 0)
    report = context.monitor.read(job, context.output_limit)
    return results.cell(report), report


def _job(context: Context, given: arguments.Job) -> tuple[str, Report | None]:
    job = given.id
    if job is None:
        unfinished, view = jobs.unfinished(context), context.monitor.view
        if not (unfinished and len(view.foreground) <= 1 and (given.cancel or given.wait > 0)):
            return "\n".join(results.job_list(view.jobs)) or "no jobs", None
        job = (view.running or unfinished).job  # No other job can be meant.
    if all(known.job != job for known in context.monitor.view.jobs):
        try:
            context.machine.job(job)
        except LazarusError as unknown:
            raise _RefusedError(unknown) from None
        context.monitor.refresh()
    if given.cancel:
        context.monitor.cancel(job)
        jobs.watch(context, job)
    else:
        jobs.watch(context, job, max(0, given.wait), steerable_after=0)
    report = context.monitor.read(job, context.output_limit, given.cursor)
    return results.job(report), report


def _start_new_loop(context: Context, given: arguments.Handoff) -> tuple[str, Report]:
    """This only runs the cell. The history is reset once every call of the reply has a result."""
    job = _start(context, given.code, given.timeout)
    jobs.watch(context, job)
    report = context.monitor.read(job, context.output_limit)
    text = results.cell(report)
    return text if report.state == "done" else f"{text}\n{results.NOT_RESET}", report


def _start(context: Context, code: str, timeout: float) -> int:
    shown = (message.text for message in context.state.history if not isinstance(message, Reply))
    if copied := masking.copied_back(code, shown):
        raise _RefusedError(
            f"in `{copied}`, the mark stands for a secret that you cannot see. Edit around it, or let code"
            ' read the real value. If you do mean the mark itself, write "[mask" + "ed]"'
        )
    if running := jobs.wait_for_stopping_cell(context):
        jobs.release(context, running.job, _RELEASE_FOR_NEXT_CELL)
    if running := jobs.wait_for_stopping_cell(context):
        raise _RefusedError(f"job {running.job} is still running. Wait for it or cancel it with the job tool")
    if context.inbox.approve:
        question = ApprovalRequested(context.state.ledger.open_call, code)
        answer = context.inbox.ask(question, context.raise_if_stopped)
        if not answer.allow:
            raise _RefusedError("the user said no" + (f": {answer.reason}" if answer.reason else ""))
    checkpoints.wait_for_first(context)
    if (job := jobs.start(context, code, timeout)) is None:  # It was written for variables that are gone.
        raise _RefusedError(jobs.pop_worker_crash(context))
    return job


def _result(context: Context, call: ToolCall, text: str, report: Report | None) -> records.Result:
    if report is None:
        return records.Result(ToolResult(call.id, text))
    if lost := jobs.pop_worker_crash(context):
        text += f"\n[{lost}]"
    result = ToolResult(call.id, text, report.is_error, report.images)
    return records.Result(
        result, report.job, report.state, context.monitor.view.cwd, replace(report, images=())
    )


def _refused(call: ToolCall, reason: str) -> records.Result:
    return records.Result(ToolResult(call.id, results.not_run(reason), is_error=True), refusal=reason)
