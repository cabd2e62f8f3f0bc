"""The loop: ask the model and run its calls, until it has nothing more to do."""

from lazarus.agent import results
from lazarus.agent.budget import Budget
from lazarus.agent.context import Context
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Model
from lazarus.agent.tools import Tools
from lazarus.agent.waiting import Waiter
from lazarus.data.errors import ErrorKind, LazarusError, ProviderError
from lazarus.data.messages import Reply
from lazarus.events import Emit, Notice
from lazarus.journal.session import Session

_MOST_FLAWED_REPLIES = 3
# What the user is told of a reply that is neither an answer nor a step: each time, and when it goes on.
_FLAWS = {
    "length": (
        "The reply was cut off at the model's output limit.",
        "The model's replies keep being cut off at its output limit.",
    ),
    "empty": ("The model's reply was empty.", "The model's replies keep being empty. Try another model."),
    "call_as_text": (
        "The model's call arrived as text, so nothing ran.",
        "The model's calls keep arriving as text, so nothing runs. Switch on tool calls in the server"
        " (llama.cpp: --jinja; vLLM: --tool-call-parser), or change model. `lazarus doctor` tests it.",
    ),
    "paused": ("", "The model keeps stopping before it has finished. Try another model."),
    "recitation": (
        "The provider stopped the reply for reciting published text.",
        "The provider keeps stopping the replies for reciting published text. Reword the request.",
    ),
}


class Loop:
    def __init__(
        self,
        session: Session,
        model: Model,
        tools: Tools,
        jobs: Jobs,
        context: Context,
        inbox: Inbox,
        emit: Emit,
    ) -> None:
        self.waiter = Waiter(session, inbox, meanwhile=self._run_users_cells)
        self._session = session
        self._model = model
        self._tools = tools
        self._jobs = jobs
        self._context = context
        self._inbox = inbox
        self._emit = emit

    def run_until_model_stops(self, budget: Budget) -> None:
        """Return when the model has made no call, and there is no job or follow-up for it to see."""
        flawed: list[Reply] = []
        while True:
            self._inbox.raise_if_stopped()
            budget.raise_if_spent()
            self._jobs.report_news(self._context.output_limit)
            self._run_users_cells()
            self._inbox.deliver_follow_ups()
            self._context.reset_if_full()
            budget.remind_model(fresh_context=not self._context.has_steps())

            reply = self._step()

            flawed = [*flawed, reply] if reply.flaw or reply.stop != "end" else []
            waits_for_job = reply.flaw in ("empty", "paused") and self._jobs.unfinished()
            if flawed and not waits_for_job:
                self._ask_again(flawed)
            elif reply.calls:
                continue
            elif unfinished := self._jobs.unfinished():
                flawed = []
                self._jobs.wait_and_report(unfinished.job, self._context.output_limit)
            elif not self._inbox.has_follow_ups:
                return

    def run_until_reset(self) -> None:
        """Have the model hand off, because the user asked for it."""
        while self._context.handoff_wanted:
            self._inbox.raise_if_stopped()
            if unfinished := self._jobs.unfinished():
                self._jobs.wait_and_report(unfinished.job, self._context.output_limit)
            self._context.reset_if_full()
            if self._context.handoff_wanted:
                self._step()

    def _run_users_cells(self) -> None:
        self._jobs.run_cells_between_steps(self._context.output_limit)

    def _step(self) -> Reply:
        """One model call, and the calls in its reply."""
        reply = self._ask()
        # These are the calls as the model wrote them. The journal's copies have secrets masked.
        finished = [self._tools.run(call, self._context.output_limit) for call in reply.calls]
        self._context.observe(finished)
        return reply

    def _ask(self) -> Reply:
        while True:
            try:
                return self.waiter.call(lambda: self._model.ask(self._context.shorter_history))
            except ProviderError as error:
                if error.kind != "overflow":
                    raise
                self._context.shrink(error)

    def _ask_again(self, flawed: list[Reply]) -> None:
        """Tell the model what was wrong with the last of these replies in a row, or give up."""
        reply = flawed[-1]
        if reply.stop == "refusal" and not reply.flaw:
            reason = f" ({reply.explanation})" if reply.explanation else ""
            raise LazarusError(
                f"The model refused to go on{reason}. Reword the request, or change model.", "refusal"
            )
        if reply.stop == "length" and self._context.shrink_if_window_ended(flawed):
            flawed.clear()
            return
        flaw = reply.flaw if reply.flaw in _FLAWS else "length"
        warning, failure = _FLAWS[flaw]
        if len(flawed) > _MOST_FLAWED_REPLIES:
            kind: ErrorKind = "no_progress" if reply.stop == "end" else reply.stop
            raise LazarusError(failure, kind)
        if warning:
            self._emit(Notice(warning, "warning"))
        self._session.note(results.ASK_AGAIN[flaw])
