"""The three tools."""

import contextlib
import queue
from typing import NamedTuple

from lazarus.agent.computer import Computer
from lazarus.agent.files import Files
from lazarus.agent.inbox import TICK, Emit, Inbox
from lazarus.data import arguments
from lazarus.data.errors import InterruptError
from lazarus.data.messages import ToolCall, ToolResult
from lazarus.events import ApprovalRequested, CallFinished, CallStarted, JobState
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.journal.state import UNKNOWN_OUTCOME
from lazarus.machine.interpreter.jobs import Job, Report

_LONGEST_YIELD = 60
_NOT_RESET = "\n[Nothing was reset. The handoff must be Python that runs: write your notes as # comments.]"


class Step(NamedTuple):
    """A call, and what came of it."""

    arguments: arguments.Arguments
    result: ToolResult
    state: JobState | None


class _RefusedError(Exception):
    pass


class Tools:
    def __init__(
        self, session: Session, computer: Computer, files: Files, inbox: Inbox, emit: Emit, *, approve: bool
    ) -> None:
        self._session = session
        self._computer = computer
        self._files = files
        self._inbox = inbox
        self._emit = emit
        self._approve = approve

    def run_pending(self) -> list[Step]:
        """Answer each call of the last reply, in order, even if the turn is cancelled on the way."""
        state = self._session.state
        return [self._run(call, f"{state.replies}.{n}") for n, call in enumerate(list(state.pending), 1)]

    def settle(self) -> None:
        """Answer the calls that a crash or a full disk left open. They are never run again."""
        for call in list(self._session.state.pending):
            self._session.record(records.Result(ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True)))

    def _run(self, call: ToolCall, call_id: str) -> Step:
        given = arguments.parse(call)
        self._emit(CallStarted(call_id, call.name, arguments.code_of(given), call.arguments))
        try:
            self._inbox.raise_if_stopped()
            outcome, refused = self._dispatch(given, call_id), False
        except _RefusedError as refusal:
            outcome, refused = f"[not run: {refusal}]", True
        except InterruptError:
            outcome, refused = "[not run: the turn was stopped first]", True
        if isinstance(outcome, str):
            result = ToolResult(call.id, outcome, refused)
            self._session.record(records.Result(result))
            self._emit(CallFinished(call_id, outcome, refused))
        else:
            outcome = outcome._replace(text="\n".join(filter(None, (outcome.text, self._computer.loss()))))
            result = ToolResult(
                call.id, outcome.text, outcome.state not in ("done", "running"), outcome.images
            )
            self._session.record(
                records.Result(result, outcome.job, outcome.state, self._computer.interpreter.cwd)
            )
            self._computer.finished(call_id, outcome)
        return Step(given, result, None if isinstance(outcome, str) else outcome.state)

    def _dispatch(self, given: arguments.Arguments, call_id: str) -> Report | str:
        computer = self._computer
        match given:
            case arguments.Invalid():
                raise _RefusedError(given.reason)
            case arguments.Python():
                job = self._start(given.code, given.timeout, call_id)
                computer.watch(
                    job, call_id, min(max(0, given.yield_after), _LONGEST_YIELD), steerable_after=10
                )
                return job.report(computer.output_limit, bare_success=True)
            case arguments.Handoff():
                job = self._start(given.code, given.timeout, call_id)
                computer.watch(job, call_id)
                report = job.report(computer.output_limit, bare_success=True)
                return report._replace(text=report.text + _NOT_RESET * (report.state != "done"))
            case arguments.Job(id=None):
                if (given.cancel or given.wait > 0) and (job := computer.interpreter.running):
                    return self._tend(job, given, call_id)  # No other job can be meant.
                return "\n".join(computer.interpreter.listing()) or "no jobs"
            case arguments.Job():
                if job := computer.interpreter.jobs.get(given.id or 0):
                    return self._tend(job, given, call_id)
                log = computer.interpreter.folder / f"{given.id}.log"
                raise _RefusedError(
                    f"job {given.id} is gone; its log is {log}"
                    if log.exists()
                    else f"there is no job {given.id}"
                )

    def _tend(self, job: Job, given: arguments.Job, call_id: str) -> Report:
        if given.cancel:
            job.cancel()
            self._computer.watch(job, call_id)
        else:
            self._computer.watch(job, call_id, max(0, given.wait), steerable_after=0)
        limit = self._computer.output_limit
        return job.report(limit) if given.cursor is None else job.reread(given.cursor, limit)

    def _start(self, code: str, timeout: float, call_id: str) -> Job:
        if job := self._computer.busy_with():
            raise _RefusedError(f"job {job.id} is still running. Wait for it or cancel it with the job tool")
        if self._approve:
            self._ask(code, call_id)
        self._files.before_effects()
        if lost := self._computer.loss():  # The cell was written for variables that are gone.
            raise _RefusedError(lost[1:-1])
        return self._computer.start(code, timeout)

    def _ask(self, code: str, call_id: str) -> None:
        # A yes that was given before the question is no answer to it.
        self._inbox.verdicts = queue.SimpleQueue()
        self._emit(ApprovalRequested(call_id, code))
        verdict = None
        while verdict is None:
            with contextlib.suppress(queue.Empty):
                verdict = self._inbox.verdicts.get(timeout=TICK)
            self._inbox.raise_if_stopped()
        if not verdict.allow:
            raise _RefusedError("the user said no" + (f": {verdict.reason}" if verdict.reason else ""))
        self._approve = not verdict.always
