"""The interpreter joined to the session: cells are journalled around, watched, and their losses told."""

import math
import time
from pathlib import Path

from lazarus.agent.inbox import TICK, Emit, Inbox
from lazarus.data.messages import UserMessage
from lazarus.data.text import clip, plain
from lazarus.events import CallFinished, CallStarted, Notice, Output
from lazarus.journal import records
from lazarus.journal.session import Session, new_id
from lazarus.machine.interpreter.interpreter import Interpreter
from lazarus.machine.interpreter.jobs import Job, Report
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.interpreter.supervisor import GRACE, Services
from lazarus.providers.chatgpt import mask_stored_tokens

_LATE_OUTPUT = 2000
_AFTER_CANCEL = 0.7
"""Seconds that a cancelled turn waits for its cell. A slower one is dealt with in the background."""
_STILL_STOPPING = (
    f"The cell has not stopped yet. Unless it does within {GRACE:g} s, it is killed with the interpreter."
)


class Computer:
    def __init__(
        self, session: Session, launcher: Launcher, services: Services, inbox: Inbox, emit: Emit
    ) -> None:
        self.interpreter = Interpreter(launcher, session.state.cwd, services)
        self.output_limit = 0
        self._session = session
        self._launcher = launcher
        self._inbox = inbox
        self._emit = emit

    def start(self, code: str, timeout: float) -> Job:
        mask_stored_tokens()  # Another process may have renewed them.
        # Before dispatch: a crash must never leave an effect that the journal doesn't explain.
        self._session.sync()
        return self.interpreter.start(code, timeout, self._session.snapshots)

    def busy_with(self) -> Job | None:
        """The job that keeps a new cell from running. One that is already being stopped is waited for."""
        if (job := self.interpreter.running) and job.stopping:
            job.finished.wait()
        return self.interpreter.running

    def watch(
        self, job: Job, call_id: str, seconds: float = math.inf, *, steerable_after: float = math.inf
    ) -> None:
        """Show a job's output until it ends, `seconds` pass, or the user has something to say."""
        start = time.monotonic()
        while True:
            waited = time.monotonic() - start
            ended = job.finished.wait(max(0, min(TICK, seconds - waited)))
            if not ended and self._inbox.should_stop():
                self.stop(job)
                ended = True
            if text := job.live():
                self._emit(Output(call_id, text))
            if ended or waited + TICK >= seconds or (self._inbox.has_messages and waited >= steerable_after):
                return

    def stop(self, job: Job) -> None:
        job.cancel()
        if not job.finished.wait(_AFTER_CANCEL):
            self._emit(Notice(_STILL_STOPPING, "warning"))

    def loss(self) -> str:
        """If the worker has died, record that, and return what the model must know."""
        if (death := self.interpreter.take_loss()) is None:
            return ""
        fresh = "The next cell gets a fresh one, where revive() brings back the saved variables."
        self._emit(Notice(f"The interpreter {plain(death)}. {fresh}", "warning"))
        return self.restart(f"The interpreter {death}, and what it had started was ended.")

    def restart(self, why: str) -> str:
        from lazarus.worker.variables.format import revivable

        self._session.record(records.Restart(new_id()))
        found = revivable(self._session.folder, self._session.state.earlier_snapshots)
        lines = [
            f"{why} The state was lost: the next cell runs in a fresh interpreter, in {self.interpreter.cwd}."
        ]
        if found.sources:
            names = (f"{name} ({index.saved[name]})" for name, (_, index) in found.sources.items())
            lines.append(clip(f"revive() brings back, as last saved: {', '.join(names)}", 4000))
        if found.lost:
            lines.append(
                clip(f"Not revivable: {', '.join(f'{n} ({why})' for n, why in found.lost.items())}", 2000)
            )
        return "[" + plain("\n".join(lines + found.problems[:3])) + "]"

    def deliver_news(self) -> None:
        """Tell the model of jobs that ended unread, late output and a worker that died between cells."""
        for job in [job for job in self.interpreter.jobs.values() if job.has_news]:
            report = job.report(_LATE_OUTPUT if job.end_reported else self.output_limit)
            self._note(report, report.text)
        if lost := self.loss():
            self._session.note(lost)

    def await_running_job(self) -> bool:
        """If the model has stopped with a cell still running, wait, and hand it the result."""
        job = self.interpreter.running or next(
            (j for j in self.interpreter.jobs.values() if not j.end_reported), None
        )
        if job is None:
            return False
        call_id = self._announce("wait", "", f'{{"id": {job.id}}}')
        self.watch(job, call_id, steerable_after=0)
        report = job.report(self.output_limit)
        self._note(report, report.text)
        self.finished(call_id, report)
        return True

    def run_for_user(self, code: str) -> None:
        """The user's own cell. The model sees it, as it shares the namespace."""
        call_id = self._announce("user", code)
        said = f"[the user runs this in the interpreter]\n{code}"
        self._session.record(records.Note(UserMessage(said), code=code))
        job = self.start(code, math.inf)
        self.watch(job, call_id)
        report = job.report(self.output_limit, bare_success=True)
        self._note(report, f"[its result]\n{report.text}")
        self.finished(call_id, report)
        self.deliver_news()

    def check(self, command: str) -> Report:
        from lazarus.machine.interpreter.check import start_check

        self._session.sync()
        call_id = self._announce("check", command)
        job = start_check(self._launcher, command, Path(self._session.header.cwd))
        self.watch(job, call_id)
        job.finished.wait()
        report = job.report(self.output_limit)
        report = report._replace(text=report.text.replace("[job 0 ", "[check ", 1))
        self.finished(call_id, report)
        return report

    def inventory(self) -> str:
        if job := self.busy_with():
            listing = f"job {job.id} is still running: {job.title}"
        else:
            listing = self.interpreter.perform("inventory", self._session.snapshots, 10)
        running = self.interpreter.subprocesses()[:20]
        return "\n".join([listing, *(f"subprocess: {plain(command)}" for command in running)])

    def save(self) -> None:
        if not (self.interpreter.untouched or self.busy_with()):
            self.interpreter.perform("save", self._session.snapshots, 40)

    def rewind(self) -> list[str]:
        """Bring the namespace in line with a journal that was just undone. Returns what could not be."""
        for job in self.interpreter.jobs.values():
            job.report(_LATE_OUTPUT)  # Their news belongs to the turn that is gone.
        said = self.interpreter.perform("rewind", self._session.snapshots, 60, cwd=self._session.state.cwd)
        running = [f"Still running: {plain(command)}" for command in self.interpreter.subprocesses()]
        return [*filter(None, (*said.splitlines(), self.loss())), *running]

    def finished(self, call_id: str, report: Report) -> None:
        failed = report.state not in ("done", "running")
        images = tuple(image.path for image in report.images)
        job = report.job or None
        self._emit(
            CallFinished(call_id, report.text, failed, job, report.state, round(report.seconds, 3), images)
        )

    def _announce(self, tool: str, code: str, arguments: str = "") -> str:
        call_id = f"{tool}-{new_id()}"
        self._emit(CallStarted(call_id, tool, code, arguments))
        return call_id

    def _note(self, report: Report, text: str) -> None:
        message = UserMessage(text, report.images)
        self._session.record(records.Note(message, report.job, report.state, self.interpreter.cwd))
