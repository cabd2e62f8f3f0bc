"""Carries out one command, and gives it a result, however it ends."""

import math
import traceback

from msgspec.structs import replace

from lazarus import commands
from lazarus.agent import prompt, results
from lazarus.agent.checkpoints import TurnCheckpoints
from lazarus.agent.context import Context
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Model
from lazarus.agent.task import Tasks
from lazarus.agent.tools import Tools
from lazarus.agent.turn import Loop
from lazarus.data import clock
from lazarus.data.errors import InterruptError, LazarusError, ProviderError, StopError, UsageError
from lazarus.data.messages import ToolResult, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import Emit
from lazarus.journal import records, transcript
from lazarus.journal.session import Session
from lazarus.journal.state import UNKNOWN_OUTCOME
from lazarus.machine.interface import Machine


class Runner:
    def __init__(
        self, settings: Settings, session: Session, machine: Machine, model: Model, inbox: Inbox, emit: Emit
    ) -> None:
        self.jobs = Jobs(session, machine, inbox, emit)
        self.jobs.while_waiting = model.keep_cache_warm
        self.context = Context(session, machine, model, self.jobs, settings, emit)
        self.resume_untold = False
        """Whether the session was resumed, and the model has not been told yet."""
        self._checkpoints = TurnCheckpoints(session, machine, inbox, emit)
        tools = Tools(session, machine, self.jobs, self._checkpoints, inbox)
        self._loop = Loop(session, model, tools, self.jobs, self.context, inbox, emit)
        self.tasks = Tasks(
            settings,
            session,
            machine,
            model,
            self._loop,
            self.jobs,
            self.context,
            self._checkpoints,
            inbox,
            emit,
        )
        self._settings = settings
        self._session = session
        self._machine = machine
        self._model = model
        self._inbox = inbox
        self._emit = emit
        self._steps_before = 0

    def run(self, command: commands.Work, queued: str) -> records.End:
        """Do the work, and whatever is raised, leave the session ready to go on. Then call `announce`."""
        started = clock.monotonic()
        self.tasks.on_record, self._steps_before = False, self._session.state.ledger.steps
        try:
            self.recover()
            self._perform(command, queued)
            end = records.End("done")
        except BaseException as error:
            end = self._ending(error)
        try:
            end = self._clean_up(end) if self.tasks.on_record else end
            self._session.sync()
        except BaseException as error:
            end = _after_failure(end, self._ending(error))
        self._inbox.deadline = math.inf
        seconds = round(clock.monotonic() - started, 3)
        cost = self._session.state.ledger.cost or None
        return replace(end, totals=self._model.totals, seconds=seconds, session_cost=cost, time=records.now())

    def announce(self, end: records.End) -> None:
        """Publish the command's `TurnFinished`, even if the journal cannot be written."""
        if self.tasks.on_record:
            try:
                self._session.record(end)
                return
            except LazarusError as error:
                end = _after_failure(end, self._ending(error))
        state = self._session.state
        text = state.last_text if state.ledger.steps > self._steps_before else ""
        self._emit(transcript.turn_finished(end, text))

    def recover(self) -> None:
        """Close the calls that a crash left open, and tell the model about the restart.

        This waits for the first command, so that opening a session only to look at it changes nothing.
        """
        self.close_open_calls()
        self._inbox.deliver_abandoned()
        if self.resume_untold:
            told = f"[{self.jobs.record_restart(results.RESUMED)}]"
            now = prompt.surroundings(self._settings, self._machine.limits())
            self._session.note(told if now in self._session.header.system else f"{told}\n{now}")
            self.resume_untold = False

    def close_open_calls(self) -> None:
        """Give a result to the calls that a crash or a full disk left open. They are never run again."""
        for call in list(self._session.state.pending):
            self._session.record(records.Result(ToolResult(call.id, UNKNOWN_OUTCOME, is_error=True)))

    def refuse_if_a_job_runs(self, *, only_cells: bool = False) -> None:
        running = self.jobs.wait_for_stopping_cell() if only_cells else self.jobs.wait_for_stopping_job()
        if running:
            raise UsageError(
                f"Job {running.job} is still running. Ask the agent to wait for it or cancel it."
            )

    def _perform(self, command: commands.Work, queued: str) -> None:
        match command:
            case commands.Task() | commands.Steer():
                self.tasks.run(UserMessage(command.text, command.images), queued)
            case commands.Continue():
                self.tasks.run(UserMessage(results.CONTINUE), queued, goes_on=True)
            case commands.Cell():
                self._inbox.remove(queued)
                self._run_cell(command.code)
            case commands.HandOff():
                self._inbox.remove(queued)
                self._hand_off()

    def _run_cell(self, code: str) -> None:
        self.refuse_if_a_job_runs(only_cells=True)
        self.jobs.report_news(self.context.output_limit)
        self.jobs.run_users_cell(code, self.context.output_limit)
        self.jobs.report_news(self.context.output_limit)
        self._inbox.raise_if_stopped()

    def _hand_off(self) -> None:
        self._model.prepare()
        self.context.begin_turn(hand_off=True)
        self._loop.run_until_reset()

    def _ending(self, error: BaseException) -> records.End:
        match error:
            case InterruptError():
                return records.End("interrupted", error="Interrupted.")
            case StopError():
                kind = None if error.kind == "other" else error.kind
                return records.End(error.outcome, error=str(error), error_kind=kind)
            case ProviderError():
                return records.End("failed", error=str(error), error_kind=error.kind, retry_at=error.retry_at)
            case LazarusError():
                return records.End("failed", error=str(error), error_kind=error.kind)
            case _:
                trace = "".join(traceback.format_exception(error, limit=-3)).strip()
                message = f"Lazarus hit a bug of its own. The session can go on. Please report this:\n{trace}"
                return records.End("failed", error=message, error_kind="internal")

    def _clean_up(self, end: records.End) -> records.End:
        """Stop what must not outlast the turn, and add the files' state to its ending."""
        with self._inbox.lock:
            self._inbox.steerable = False
        running = self._machine.running()
        if end.outcome in ("interrupted", "budget") and running and not running.stopping:
            self.jobs.stop(running.job)
        settled = self._machine.running() is None  # A job that still runs may write more files.
        files, changes = self._checkpoints.end()
        self.close_open_calls()
        if end.outcome == "done":  # The last cell's save may have ended only after the model was asked.
            self.jobs.report_unsaved(1)
        if end.outcome == "interrupted":
            self._session.note(results.INTERRUPTED)
        if end.outcome != "done":
            self._inbox.deliver_follow_ups()
        if attempts := self._session.state.goal:
            end = replace(end, score=attempts.latest_score, best_score=attempts.best_score)
        return replace(end, files=files if settled else "", changes=changes)


def _after_failure(end: records.End, failure: records.End) -> records.End:
    """The work's ending, once a later step has failed too. The first error is the one that explains most."""
    return replace(
        end,
        outcome="failed",
        error=end.error or failure.error,
        error_kind=end.error_kind or failure.error_kind,
    )
