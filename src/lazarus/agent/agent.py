"""`Agent`: all that a front end or another program talks to.

Commands wait in a queue, and run one at a time on a thread. The thread keeps a KeyboardInterrupt out of the
loop, and lets the work go on with no reader.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from lazarus import commands, config
from lazarus.agent import jobs, opening, results, services, turn, undo
from lazarus.agent.context import Context
from lazarus.agent.diffs import Diffs
from lazarus.agent.goal import choosing
from lazarus.agent.inbox import Inbox
from lazarus.agent.monitor import Monitor
from lazarus.agent.outages import LinkWatch
from lazarus.agent.undo import UndoPlan
from lazarus.data.diff import Diff
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.goal import GoalStatus
from lazarus.data.masking import mask
from lazarus.data.messages import Image
from lazarus.data.settings import LOCAL
from lazarus.events import ApprovalRequested, Event, Notice, Totals, TurnFinished
from lazarus.journal import listing
from lazarus.journal.event_log import Subscription
from lazarus.journal.transcript import past_events, turn_finished
from lazarus.machine.interface import Browser
from lazarus.mcp.servers import Servers
from lazarus.system.awake import kept_awake

StrPath = str | os.PathLike[str]
_LONGEST_MESSAGE = 8 << 20


class Status(Struct, frozen=True):
    """`context` and `limit` are in tokens. `jobs` has a line for each recent job.

    `provider` and `model` are those in use, which may be a fallback's.
    """

    session_id: str
    directory: Path
    root: Path
    provider: str
    model: str
    thinking_effort: str | None
    sandbox: str
    approve: bool
    verbose: bool
    context: int
    limit: int
    totals: Totals
    jobs: tuple[str, ...]
    busy: bool = False
    steerable: bool = False
    """Whether a turn is running that will read a follow-up."""
    queued: tuple[commands.Work, ...] = ()
    """The commands that were accepted and have not begun, follow-ups included."""
    question: ApprovalRequested | None = None
    """The approval that the turn is waiting for."""
    goal: GoalStatus | None = None
    unfinished: bool = False
    """Whether there is a request that `commands.Continue` would go on with."""
    on: str = LOCAL
    """Where the interpreter and `root` are, as `--on` names it."""
    cwd: str = ""
    """The folder there in which the session began."""
    session_cost: float = 0.0
    """In USD, of all the session's requests that have a price. `totals` are those of this process."""
    asking: str = ""
    """The question that a cell is waiting to have answered, by the next follow-up."""


class Agent:
    """One session with its interpreter. Get one from `open` or `resume`, and close it, or use `with`.

    There are two ways to drive it. `run`, `execute` and `hand_off` start one piece of work and return its
    events, and leaving that iteration early cancels the work. Or `send` queues commands, while any number of
    readers come and go through `subscribe`.

    While work is running, `send`, `subscribe`, `steer`, `cancel`, `answer`, `status`, `history`, `ask`,
    the diffs and `close` may be used from any thread, and the rest raise `UsageError`.
    """

    @classmethod
    def open(
        cls,
        cwd: StrPath | None = None,
        *,
        session_dir: StrPath | None = None,
        prices: bool = True,
        worktree: str | None = None,
        progress: Callable[[str], None] = lambda _: None,
        **settings: object,
    ) -> Self:
        """Start a session. `settings` are those of the config file. `prices=False` looks up no cost."""
        request = opening.Request(os.fspath(cwd or ""), worktree, settings, progress)
        return cls(opening.new(_absolute(session_dir), request), prices)

    @classmethod
    def resume(
        cls,
        session: StrPath,
        *,
        fork: bool = False,
        session_dir: StrPath | None = None,
        prices: bool = True,
        cwd: StrPath | None = None,
        worktree: str | None = None,
        progress: Callable[[str], None] = lambda _: None,
        **settings: object,
    ) -> Self:
        """Go on with a session, given its folder or the start of its id; or with a copy, in `session_dir`."""
        if session_dir and not fork:
            raise UsageError("A resumed session stays in its folder. Add --fork to copy it to --session-dir.")
        folder, request = (
            listing.find(session),
            opening.Request(os.fspath(cwd or ""), worktree, settings, progress),
        )
        opened = (
            opening.fork(folder, _absolute(session_dir), request)
            if fork
            else opening.existing(folder, request)
        )
        return cls(opened, prices, resumed=True)

    def __init__(self, opened: opening.Opened, prices: bool, *, resumed: bool = False) -> None:
        settings, models, session, machine, warnings = opened
        has_goal = session.state.goal or settings.until or settings.score or settings.review
        priced = prices or bool(settings.max_cost or has_goal)
        self._context = Context(
            settings=settings,
            session=session,
            machine=machine,
            monitor=Monitor(machine, session.state.cwd),
            mcp=Servers(settings, opening.root_at_home(settings, session.header.root)),
            models=models,
            provider=models[0],
            inbox=Inbox(session, approve=settings.approve),
            reminder=services.goal_reminder,
            priced=priced,
            resume_untold=resumed,
            totals=Totals(cost=0.0 if priced else None),
        )
        self._diffs = Diffs(self._context)
        self._changed = threading.Condition(self._context.inbox.lock)
        self._busy = self._closed = False
        self._finished = 0
        """How many commands have finished."""
        self._beside = 0
        """How many callers are using the session beside the turn."""
        for warning in warnings:
            self._context.warn(warning)
        try:
            machine.boot()
            self._context.monitor.start(
                partial(services.begin, self._context), LinkWatch(self._context).react
            )
        except BaseException:
            self.close()
            raise

    def send(self, command: commands.AnyCommand) -> None:
        """Give the agent a command. Once this returns, work that has to wait is safe in the journal."""
        context = self._context
        match command:
            case commands.Cancel(job=None):
                self.cancel()
            case commands.Cancel(job=int(job)):
                if not context.monitor.refresh().is_running(job):
                    raise UsageError(f"Job {job} is not running.")
                context.monitor.cancel(job)
            case commands.Answer():
                context.inbox.answer(command)
            case commands.SetGoal():
                choosing.set_next_goal(context, command)
                if context.state.goal and not choosing.next_goal(context):
                    # A turn that is running keeps its goal, and the next one drops it.
                    with contextlib.suppress(UsageError), self._exclusive():
                        turn.close_open_calls(context)
                        turn.drop_stored_goal(context)
            case _:
                assert not isinstance(command, commands.Cancel)
                self._enqueue(self._checked(command))
                context.session.sync()

    def subscribe(self, after: int | None = None) -> Subscription:
        """The events from now on, or those after an earlier subscription's `position`. 0 gives them all."""
        return self._context.session.events.subscribe(after)

    def run(self, task: str, images: Sequence[Image] = ()) -> Iterator[Event]:
        """Give the agent a task: one turn. The last event is always a `TurnFinished`."""
        return self._send_and_follow(commands.Task(task, tuple(images)))

    def execute(self, code: str) -> Iterator[Event]:
        """Run a cell of your own in the agent's interpreter. The model sees it and its output."""
        return self._send_and_follow(commands.Cell(code))

    def hand_off(self) -> Iterator[Event]:
        """Have the model write a handoff now, and reset the context."""
        return self._send_and_follow(commands.HandOff())

    def steer(self, text: str) -> bool:
        """Send a message that the model gets at its next step. False if no turn is there to take it."""
        command = self._checked(commands.Steer(text))
        with self._changed:
            if steerable := self._context.inbox.steerable:
                self.send(command)
            return steerable

    def cancel(self) -> None:
        """Stop the turn, and keep the interpreter. Returns at once, and is safe in a signal handler."""
        self._context.inbox.cancel()

    def answer(self, allow: bool, reason: str = "", *, always: bool = False) -> None:
        """Answer an `ApprovalRequested`. The model is told the `reason` for a no."""
        self.send(commands.Answer(allow, reason, always))

    def switch(
        self,
        *,
        provider: str | None = None,
        model: str | None = None,
        thinking_effort: str | None = None,
        allow_download: bool | None = None,
    ) -> None:
        """Go on with another provider, model or effort. If that is refused, nothing changes."""
        with self._exclusive() as context:
            chosen = {"provider": provider, "model": model, "thinking_effort": thinking_effort}
            settings = config.load(chosen | {"allow_download": allow_download}, self.settings)
            root = opening.root_at_home(settings, context.session.header.root)
            old, context.models = context.models, opening.connect(settings, root)
            context.settings = settings
            context.use(context.models[0])
            for each in old:
                each.close()
            opening.remember(context.session, settings, context.provider)

    def variables(self) -> str:
        """A list of what the interpreter holds, and of its subprocesses."""
        with self._exclusive() as context:
            turn.recover(context)
            jobs.report_loss(context)
            return mask(jobs.inventory(context))

    def ask(self, question: str) -> str:
        """Ask the model on the side, even during a turn. No cell runs, and only the cost is recorded."""
        from lazarus.agent import aside

        if not question.strip():
            raise UsageError("The question is empty.")
        with self._beside_the_turn() as context:
            return aside.answer(context, question, lambda: self._closed)

    def diff(self, *, whole_session: bool = False) -> str:
        """How the files differ from before the latest turn that ran a cell, or before the session's first."""
        with self._beside_the_turn() as context:
            if whole_session:
                return self._diffs.of_session()
            return mask(undo.diff(context.session, context.machine.checkpoints))

    def cell_diff(self, call_id: str) -> str | None:
        """What has changed in this turn since the last such diff. Ask after each `CallFinished`.

        None means that a later call has begun, and its diff will include this one. The diff is empty where
        there are no checkpoints, or they take too long. The turn does not wait for it.
        """
        diff = self.cell_changes(call_id)
        return None if diff is None else diff.text

    def cell_changes(self, call_id: str) -> Diff | None:
        """`cell_diff` as data."""
        return self._diffs.after_call(call_id)

    def plan_undo(self, *, redo: bool = False) -> UndoPlan:
        """What undoing the latest turn would do, or with `redo`, taking back the latest undo."""
        with self._exclusive() as context:
            turn.refuse_if_a_job_runs(context)
            jobs.report_loss(context)
            jobs.save_variables(context)
            running = context.machine.subprocesses()
            return undo.plan(context.session, context.machine, redo=redo, running=running)

    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]:
        """Return files, conversation and variables as planned. The result says what was left as it is.

        The plan's `conflicts` are left too, unless `overwrite` is set.
        """
        with self._exclusive() as context:
            turn.refuse_if_a_job_runs(context)
            jobs.save_variables(context)
            remarks = undo.carry_out(context.session, context.machine.checkpoints, plan, overwrite=overwrite)
            remarks += jobs.rewind_variables(context)
            if context.resume_untold:
                context.session.note(f"[{results.RESUMED}]")
                context.resume_untold = False
            undo.tell_model(context.session, remarks)
            return remarks

    def history(self) -> Iterator[Event]:
        """The conversation so far, read from the journal: with whole replies and no `TurnFinished`."""
        past = past_events(self._context.session.folder.path)
        return (event for _, event in past if not isinstance(event, TurnFinished))

    def notices(self) -> list[Notice]:
        """Take the warnings that came while nobody was reading, such as those from opening and closing."""
        return self._context.session.events.take_notices()

    @property
    def browser(self) -> Browser:
        """The project's paths and skills and the jobs' logs, wherever the machine is."""
        return self._context.machine.browser

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force, from wherever they came, as keywords for `open`."""
        provider = self._context.models[0]
        now = {"provider": provider.name, "model": provider.model or None}
        return structs.asdict(self._context.settings) | now

    @property
    def status(self) -> Status:
        context = self._context
        header, inbox = context.session.header, context.inbox
        with self._changed:
            busy = self._busy
        return Status(
            session_id=header.id,
            directory=context.session.folder.path,
            root=Path(header.root),
            on=context.settings.on,
            cwd=header.cwd,
            provider=context.provider.name,
            model=context.provider.model,
            thinking_effort=context.settings.thinking_effort,
            sandbox=context.settings.sandbox,
            approve=inbox.approve,
            verbose=context.settings.verbose,
            context=context.state.tokens,
            limit=context.token_limit,
            totals=context.totals,
            jobs=tuple(map(mask, results.job_list(context.monitor.view.jobs))),
            busy=busy,
            steerable=inbox.steerable,
            queued=tuple(inbox.queue.values()),
            question=inbox.question,
            goal=choosing.status(context),
            unfinished=context.state.unfinished,
            session_cost=context.state.ledger.cost,
            asking=mask(asked.text) if (asked := inbox.open_question) else "",
        )

    def close(self) -> None:
        """Cancel any turn, save the variables, and end the interpreter with all that it started."""
        context = self._context
        with self._changed:
            was_closed, self._closed = self._closed, True
            self.cancel()
            self._changed.wait_for(lambda: not (self._busy or self._beside))
        if was_closed:
            return
        with contextlib.ExitStack() as stack:  # These run last first, whatever the others raise.
            for part in (context.session, *context.models, context.mcp, context.machine):
                stack.callback(part.close)
            stack.callback(context.monitor.stop)
            with contextlib.suppress(LazarusError):
                if running := context.monitor.view.running:
                    context.monitor.cancel(running.job)
                jobs.save_variables(context)
            with contextlib.suppress(LazarusError):
                jobs.warn_about_running_processes(context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enqueue(self, command: commands.Work) -> None:
        with self._changed:
            self._raise_if_closed()
            self._context.inbox.put(command)
            if not self._busy:
                self._claim()
                self._start_next()

    def _send_and_follow(self, command: commands.Work) -> Iterator[Event]:
        """Start a command, or refuse it if other work is running. Leaving its events early cancels it."""
        context = self._context
        with self._changed:
            self._checked(command)
            self._raise_unless_free()
            try:
                turn.close_open_calls(context)  # Their events belong to an earlier turn.
                subscription = self.subscribe()
                self._enqueue(command)
            except LazarusError as error:  # The journal cannot be written.
                return iter(
                    [turn_finished(structs.replace(turn.ending_of(error), totals=context.totals), "")]
                )
            return self._follow(subscription, self._finished + 1)

    def _follow(self, subscription: Subscription, number: int) -> Iterator[Event]:
        """The events of the command that will be the `number`th to finish."""
        try:
            for event in subscription:
                yield event
                if isinstance(event, TurnFinished):
                    return
        finally:
            subscription.close()
            with self._changed:
                if self._finished < number:
                    self.cancel()
                self._changed.wait_for(lambda: self._finished >= number)

    @contextlib.contextmanager
    def _exclusive(self) -> Generator[Context]:
        """Keep commands waiting while the caller works on the session, or refuse if one is running."""
        with self._changed:
            self._claim()
        try:
            yield self._context
        finally:
            with self._changed:
                self._start_next()

    @contextlib.contextmanager
    def _beside_the_turn(self) -> Generator[Context]:
        """Keep the session open while the caller uses it. Commands go on running."""
        with self._changed:
            self._raise_if_closed()
            self._beside += 1
        try:
            yield self._context
        finally:
            with self._changed:
                self._beside -= 1
                self._changed.notify_all()

    def _claim(self) -> None:
        self._raise_unless_free()
        self._busy = True
        self._context.inbox.forget_cancel()

    def _start_next(self) -> None:
        inbox = self._context.inbox
        if inbox.cancelled:
            inbox.drop_queue()
        if first := next(iter(inbox.queue.items()), None):
            inbox.take_follow_ups(isinstance(first[1], commands.Task | commands.Steer | commands.Continue))
            threading.Thread(target=self._work, args=first, name="agent", daemon=True).start()
        else:
            self._busy = False
        self._changed.notify_all()

    def _work(self, queued: str, command: commands.Work) -> None:
        context = self._context
        with kept_awake():
            end = turn.run(context, command, queued)
        # The lock is held so that a reader who has seen the result finds the agent free for the next task.
        with self._changed:
            context.inbox.take_follow_ups(False)
            if end.outcome != "done":
                context.inbox.drop_queue()
            self._finished += 1
            turn.announce(context, end)
            self._start_next()

    def _raise_unless_free(self) -> None:
        self._raise_if_closed()
        if self._busy:
            raise UsageError("The agent is busy. Steer it, cancel it, or wait for the turn to end.")

    def _raise_if_closed(self) -> None:
        if self._closed:
            raise UsageError("This agent is closed.")

    def _checked(self, command: commands.Work) -> commands.Work:
        state, inbox = self._context.state, self._context.inbox
        if isinstance(command, commands.Continue) and not (state.unfinished or inbox.has_abandoned):
            raise UsageError("There is no unfinished work to go on with. Give a task.")
        if isinstance(command, commands.HandOff) and not (state.request or self._busy):
            raise UsageError("There is nothing to hand off yet.")
        if isinstance(command, commands.Task | commands.Steer):
            if not command.text.strip():
                raise UsageError("The task is empty.")
            if len(command.text) > _LONGEST_MESSAGE:
                raise UsageError(
                    f"A message may be {_LONGEST_MESSAGE >> 20} MiB at most."
                    " Put the text in a file, and name that."
                )
        return command


def _absolute(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser().resolve()
