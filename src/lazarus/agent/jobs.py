"""Watches jobs on the machine, records what they report, and tells the model when the interpreter dies."""

import math
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from lazarus.agent import results
from lazarus.agent.inbox import TICK, Inbox
from lazarus.data.messages import UserMessage
from lazarus.data.results import Report
from lazarus.data.text import plain
from lazarus.events import Emit, Notice, Output
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session
from lazarus.machine.interface import CellRequest, CellResponse, Machine, Snapshots, Unsaved
from lazarus.providers import mask_stored_secrets

_LATE_OUTPUT = 2000
_AFTER_CANCEL = 0.7
"""Seconds that a cancelled turn waits for its cell. The machine deals with a slower one in the background."""
_STILL_STOPPING = (
    "The cell has not stopped yet. Unless it does in a moment, it is killed with the interpreter."
)


class Jobs:
    def __init__(self, session: Session, machine: Machine, inbox: Inbox, emit: Emit) -> None:
        self.serve: Callable[[CellRequest], CellResponse]
        """Answers what a cell asks of the agent."""
        self.while_waiting: Callable[[], None] = lambda: None
        self._session = session
        self._machine = machine
        self._inbox = inbox
        self._emit = emit
        self._told_unsaved = Unsaved({})
        self._giving_work = threading.Lock()
        """Held while the interpreter is given work, since another thread may ask for its `inventory`."""

    def start(self, code: str, timeout: float) -> int:
        mask_stored_secrets()  # Another process may have renewed them.
        self._session.sync()  # A crash must never leave an effect that the journal doesn't explain.
        with self._giving_work:
            return self._machine.start_cell(code, timeout, self._snapshots())

    def watch(self, job: int, seconds: float = math.inf, *, steerable_after: float = math.inf) -> None:
        """Show a job's output until it ends, `seconds` pass, or the user has something to say."""
        start = time.monotonic()
        while True:
            waited = time.monotonic() - start
            if self._show_output(job, max(0, min(TICK, seconds - waited))):
                return
            if self._inbox.should_stop():
                self.stop(job)
                return
            if waited + TICK >= seconds or (waited >= steerable_after and self._user_is_waiting()):
                return

    def stop(self, job: int) -> None:
        """The turn is stopping: cancel `job` and every other in the foreground. Servers are left running."""
        servers = {report.job for report in self._machine.jobs() if report.background}
        stopped = sorted({job, *(report.job for report in self.foreground())} - servers)
        for each in stopped:
            self._machine.cancel(each)
        ended = [self._show_output(each, _AFTER_CANCEL) for each in stopped]
        if not all(ended):
            self._emit(Notice(_STILL_STOPPING, "warning"))

    def foreground(self) -> list[Report]:
        """The running cell, and the commands that go on as their cells' jobs."""
        return [job for job in self._machine.jobs() if job.state == "running" and not job.background]

    def name_what_closing_ends(self) -> None:
        if commands := self._machine.subprocesses():
            names = "".join(f"\n  {plain(command)}" for command in commands[:20])
            self._emit(Notice(f"Stopping what was still running:{names}"))

    def wait_for_stopping_job(self) -> Report | None:
        """Let a job that is being stopped end. Returns a job that still runs in the foreground, if any."""
        while (running := self._machine.running()) and running.stopping:
            self._machine.wait(running.job, TICK)
        return running

    def wait_for_stopping_cell(self) -> Report | None:
        """The same, but only a cell that has the interpreter is returned."""
        running = self.wait_for_stopping_job()
        return None if running and running.released else running

    def report_news(self, limit: int) -> None:
        """Tell the model of jobs that ended unread, late output, and a worker that died between cells."""
        for summary in self._machine.unread():
            report = self._machine.read(
                summary.job, _LATE_OUTPUT if summary.late or summary.background else limit
            )
            self._note(results.job(report), report)
        self.report_loss()
        self.report_unsaved()

    def report_unsaved(self, seconds: float = 0) -> None:
        """Tell model and user of a save that failed or left a value out, once for as long as that lasts."""
        told, self._told_unsaved = self._told_unsaved, self._machine.unsaved(self._snapshots(), seconds)
        failure, names = self._told_unsaved.failure, self._told_unsaved.names
        lines = [results.save_failed(failure)] if failure and not told.failure else []
        if new := {name: reason for name, reason in names.items() if told.names.get(name) != reason}:
            lines.append(results.not_saved(new))
        for line in lines:
            self._session.note(f"[{line}]")
            self._emit(Notice(line, "warning"))

    def unfinished(self) -> Report | None:
        """A job in the foreground whose end the model has not seen."""
        running = self._machine.running()  # This comes first, or a job could end between the two looks.
        unread = (job for job in self._machine.unread() if not (job.late or job.background))
        return next(unread, running)

    def wait_and_report(self, job: int, limit: int) -> None:
        """The model has stopped while a job runs, so wait for it and hand over the result."""
        self._session.record(records.Call("wait", arguments=f'{{"id": {job}}}'))
        self.watch(job, steerable_after=0)
        report = self._machine.read(job, limit)
        self._note(results.job(report), report)

    def run_users_cell(self, code: str, limit: int) -> None:
        """The model is told of it, because they share the namespace."""
        self._session.record(records.Note(UserMessage(results.users_cell(code)), code=code))
        job = self.start(code, math.inf)
        self.watch(job)
        report = self._machine.read(job, limit)
        self._note(results.cell(report), report)

    def run_cells_between_steps(self, limit: int) -> None:
        for key, cell in self._inbox.cells_between_steps.items():
            if self._interpreter_is_free():
                self._inbox.remove(key)
                self.run_users_cell(cell.code, limit)
                self.report_loss()
                self._inbox.raise_if_stopped()

    def run_check(self, command: str, limit: int, timeout: float = 3600) -> Report:
        """Run a command that judges the work. If a cell asked for it, it is shown as part of that call."""
        is_own_call = not self._session.state.ledger.open_call
        if is_own_call:
            self._session.record(records.Call("check", command))
        self._session.sync()
        job = self._machine.start_command(command, self._session.header.cwd, timeout)
        self.watch(job)
        self._machine.wait(job, 60)  # A command that was cancelled is killed within moments.
        report = self._machine.read(job, limit)
        if is_own_call:
            self._session.record(records.Checked(results.job(report), report))
        return report

    def take_loss(self) -> str:
        """If the worker has died, record that, and return what the model must know."""
        if (death := self._machine.take_loss()) is None:
            return ""
        fresh = "The next cell gets a fresh one, where revive() brings back the saved variables."
        self._emit(Notice(f"The interpreter {plain(death)}. {fresh}", "warning"))
        return self.record_restart(results.died(death))

    def report_loss(self) -> None:
        if lost := self.take_loss():
            self._session.note(f"[{lost}]")

    def record_restart(self, why: str) -> str:
        """Record that the interpreter is a fresh one, and return what the model must know."""
        self._session.record(records.Restart(new_id()))
        return results.fresh_interpreter(why, self._machine.cwd, self._machine.revivable(self._snapshots()))

    def inventory(self) -> str:
        with self._giving_work:
            if running := self.wait_for_stopping_cell():
                variables = f"job {running.job} is still running: {running.title}"
            else:
                variables = self._machine.list_variables(self._snapshots())
        jobs = [
            job for job in self._machine.jobs() if job.state == "running" and (job.background or job.released)
        ]
        return results.inventory(variables, jobs, self._machine.subprocesses())

    def save_variables(self) -> None:
        with self._giving_work:
            if not self.wait_for_stopping_cell():
                self._machine.save_variables(self._snapshots())

    def rewind_variables(self) -> list[str]:
        """After an undo, make the namespace match the journal. Returns what could not be taken back."""
        for summary in self._machine.unread():
            self._machine.read(summary.job, _LATE_OUTPUT)  # This news belongs to the turn that is gone.
        remarks = self._machine.rewind_variables(self._snapshots(), self._session.state.cwd)
        remarks += [f"Still running: {plain(command)}" for command in self._machine.subprocesses()]
        return list(filter(None, [*remarks, self.take_loss()]))

    def _user_is_waiting(self) -> bool:
        has_cell = bool(self._inbox.cells_between_steps) and self._interpreter_is_free()
        return has_cell or self._inbox.has_follow_ups

    def _interpreter_is_free(self) -> bool:
        running = self._machine.running()
        return running is None or running.released

    def _show_output(self, job: int, seconds: float) -> bool:
        """Wait briefly, publish any new output, serve any request, and return whether the job has ended."""
        progress = self._machine.wait(job, seconds)
        if progress.output and (call_id := self._session.state.ledger.open_call):
            self._emit(Output(call_id, progress.output))
        if progress.request and not (progress.ended or self._inbox.should_stop()):
            self._machine.respond(job, self.serve(progress.request))
        if not progress.ended:
            self.while_waiting()
        return progress.ended

    def _note(self, text: str, report: Report) -> None:
        message, stored = UserMessage(text, report.images), replace(report, images=())
        self._session.record(
            records.Note(message, report.job, report.state, self._machine.cwd, report=stored)
        )

    def _snapshots(self) -> Snapshots:
        state = self._session.state
        return Snapshots(state.earlier_snapshots, state.own_snapshots)
