"""The loop: ask the model, run its calls, until it is done."""

import math
import time
from collections.abc import Callable

from lazarus.agent.computer import Computer
from lazarus.agent.context import Context
from lazarus.agent.files import Files
from lazarus.agent.inbox import Emit, Inbox
from lazarus.agent.model import Model
from lazarus.agent.tools import Tools
from lazarus.data.errors import InterruptError, LazarusError, ProviderError
from lazarus.data.messages import Reply, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import FileChange, Notice, Outcome, Steered, TurnFinished, TurnStarted
from lazarus.journal import records
from lazarus.journal.session import Session, new_id

_CHECK_RETRIES = 3
_CUT_REPLIES = 3

Ending = tuple[Outcome, str]


class Loop:
    def __init__(
        self, settings: Settings, session: Session, model: Model, computer: Computer, inbox: Inbox, emit: Emit
    ) -> None:
        self.files = Files(session, inbox, emit)
        self.tools = Tools(session, computer, self.files, inbox, emit, approve=settings.approve)
        self.context = Context(session, model, computer, settings, emit)
        self._last_text = ""
        self._in_turn = False
        self._settings = settings
        self._session = session
        self._model = model
        self._computer = computer
        self._inbox = inbox
        self._emit = emit

    def turn(self, task: UserMessage) -> Ending:
        self._session.record(records.Turn(task, new_id()))
        self._in_turn = True
        self._inbox.deadline = time.monotonic() + (self._settings.max_time or math.inf)
        self.files.begin()
        header, provider = self._session.header, self._model.provider
        if not provider.model:  # An account's default, which has to be asked for.
            self._model.prepare()
        self._emit(
            TurnStarted(task.text, header.id, str(self._session.folder), provider.name, provider.model)
        )
        self._model.prepare()
        self.context.begin_turn()
        start, failed_checks, cut = self._model.totals, 0, 0
        while True:
            if spent := self._spent(self._model.totals.steps - start.steps, start.cost):
                return "budget", spent
            reply = self._step()
            cut = cut + 1 if reply.stop == "length" else 0
            if reply.stop == "refusal":
                return "failed", "The model refused to go on. Reword the request, or change model."
            if cut > _CUT_REPLIES:
                return "failed", "The model's replies keep being cut off at its output limit."
            if cut:
                self._emit(Notice("The reply was cut off at the model's output limit.", "warning"))
                self._session.note(
                    "[Your reply hit the output limit; no call in it ran. Go on, in smaller pieces.]"
                )
            elif reply.calls or self._computer.await_running_job() or self._inbox.has_messages:
                continue
            elif not self._check_passes(tell=failed_checks < _CHECK_RETRIES):
                if (failed_checks := failed_checks + 1) > _CHECK_RETRIES:
                    return "check_failed", f"The check still fails: {self._settings.check}"
            elif self._inbox.close(only_if_empty=True):
                return "done", ""

    def hand_off(self) -> Ending:
        self._model.prepare()
        self.context.begin_turn(hand_off=True)
        while self.context.wanted:
            self._inbox.raise_if_stopped()
            self._computer.await_running_job()
            self.context.tend()
            if self.context.wanted:
                self._exchange()
        return "done", ""

    def _step(self) -> Reply:
        self._inbox.raise_if_stopped()
        self._computer.deliver_news()
        self._deliver_messages()
        self.context.tend()
        return self._exchange()

    def _exchange(self) -> Reply:
        while True:
            try:
                reply = self._model.ask()
                break
            except ProviderError as error:
                if error.kind != "overflow":
                    raise
                self.context.shrink(error)
        self._last_text = reply.text
        self.context.observe(self.tools.run_pending())
        return reply

    def _deliver_messages(self) -> None:
        for message in self._inbox.take():
            self._session.record(records.Steer(message))
            self._emit(Steered(message.text))

    def _spent(self, steps: int, cost_before: float | None) -> str:
        self._inbox.raise_if_stopped()
        settings, cost = self._settings, (self._model.totals.cost or 0) - (cost_before or 0)
        if settings.max_steps and steps >= settings.max_steps:
            return f"Stopped at the budget of {settings.max_steps} step{'s' * (settings.max_steps > 1)}."
        if settings.max_cost and self._model.totals.cost is None:
            return "Stopped, as the cost of a call is unknown and so --max-cost cannot be kept."
        if settings.max_cost and cost >= settings.max_cost:
            return f"Stopped at the budget of ${settings.max_cost:g}, having spent ${cost:.4f}."
        return ""

    def _check_passes(self, *, tell: bool) -> bool:
        if not (command := self._settings.check):
            return True
        self.files.before_effects()
        report = self._computer.check(command)
        self._inbox.raise_if_stopped()
        if report.state != "done":
            advice = "Mend the cause; do not weaken the check." if tell else "The turn ends here."
            self._session.note(
                f"[The task is not done: the user's check `{command}` fails. {advice}]\n{report.text}"
            )
        return report.state == "done"

    def conduct(self, work: Callable[[], Ending]) -> None:
        """Do `work`, and however it ends, leave the session resumable and emit the last event."""
        started, self._last_text, self._in_turn = time.monotonic(), "", False
        try:
            outcome, error = work()
        except InterruptError:
            out_of_time = "budget", f"Stopped at the budget of {self._settings.max_time or 0:g} seconds."
            outcome, error = ("interrupted", "Interrupted.") if self._inbox.cancelled else out_of_time
        except LazarusError as failure:
            outcome, error = "failed", str(failure)
        finally:
            self._inbox.close()
        changes: tuple[FileChange, ...] = ()
        try:
            changes = self._end_turn(outcome) if self._in_turn else ()
            self._session.sync()
        except LazarusError as failure:
            outcome, error = "failed", error or str(failure)
        seconds = round(time.monotonic() - started, 3)
        self._emit(TurnFinished(outcome, self._last_text, error, changes, self._model.totals, seconds))

    def _end_turn(self, outcome: Outcome) -> tuple[FileChange, ...]:
        job = self._computer.interpreter.running
        if outcome in ("interrupted", "budget") and job and not job.stopping:
            self._computer.stop(job)
        running = self._computer.interpreter.running  # It may write more, so there is no last word on files.
        files, changes = self.files.end()
        self.tools.settle()
        if outcome == "interrupted":
            self._session.note("[The user interrupted this turn.]")
        self._deliver_messages()
        self._session.record(records.End(outcome, "" if running else files))
        return changes
