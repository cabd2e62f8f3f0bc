"""The loop: ask the model and run its calls, until it has nothing more to do."""

from lazarus.agent import results
from lazarus.agent.budget import Budget
from lazarus.agent.context import Context
from lazarus.agent.inbox import Inbox
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Model
from lazarus.agent.tools import Tools
from lazarus.agent.waiting import Waiter
from lazarus.data.errors import LazarusError, ProviderError
from lazarus.data.messages import Reply
from lazarus.events import Emit, Notice
from lazarus.journal.session import Session

_MOST_CUT_REPLIES = 3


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
        self.waiter = Waiter(session, inbox)
        self._session = session
        self._model = model
        self._tools = tools
        self._jobs = jobs
        self._context = context
        self._inbox = inbox
        self._emit = emit

    def run_until_model_stops(self, budget: Budget) -> None:
        """Return when the model has made no call, and there is no job or follow-up for it to see."""
        cut_replies = 0
        while True:
            self._inbox.raise_if_stopped()
            budget.raise_if_spent()
            self._jobs.report_news(self._context.output_limit)
            self._inbox.deliver_follow_ups()
            self._context.reset_if_full()
            budget.remind_model(fresh_context=not self._context.has_steps())

            reply = self._step()

            if reply.stop == "refusal":
                raise LazarusError(
                    "The model refused to go on. Reword the request, or change model.", "refusal"
                )
            cut_replies = cut_replies + 1 if reply.stop == "length" else 0
            if cut_replies:
                self._ask_for_shorter_replies(cut_replies)
            elif reply.calls:
                continue
            elif unfinished := self._jobs.unfinished():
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
                return self.waiter.call(self._model.ask)
            except ProviderError as error:
                if error.kind != "overflow":
                    raise
                self._context.shrink(error)

    def _ask_for_shorter_replies(self, cut_replies: int) -> None:
        if cut_replies > _MOST_CUT_REPLIES:
            raise LazarusError("The model's replies keep being cut off at its output limit.", "length")
        self._emit(Notice("The reply was cut off at the model's output limit.", "warning"))
        self._session.note(results.CUT_REPLY)
