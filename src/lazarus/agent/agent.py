"""`Agent`: assembles the parts, and is all that a front end or another program talks to."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from lazarus import commands, config
from lazarus.agent import opening, results, undo
from lazarus.agent.diffs import Diffs
from lazarus.agent.event_log import EventLog, Subscription
from lazarus.agent.inbox import Inbox
from lazarus.agent.model import Model
from lazarus.agent.runner import Runner
from lazarus.agent.scheduler import Scheduler
from lazarus.agent.undo import UndoPlan
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.goal import GoalStatus
from lazarus.data.masking import mask
from lazarus.data.messages import Image
from lazarus.data.paths import working_directory
from lazarus.events import ApprovalRequested, Event, Notice, Totals, TurnFinished
from lazarus.journal import listing
from lazarus.journal.transcript import past_events

StrPath = str | os.PathLike[str]
_LONGEST_MESSAGE = 8 << 20


class Status(Struct, frozen=True):
    """`context` and `limit` are in tokens. `jobs` has a line for each recent job."""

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


class Agent:
    """One session with its interpreter. Get one from `open` or `resume`, and close it, or use `with`.

    There are two ways to drive it. `run`, `execute` and `hand_off` start one piece of work and return its
    events, and leaving that iteration early cancels the work. Or `send` queues commands, while any number of
    readers come and go through `subscribe`.

    While work is running, `send`, `subscribe`, `steer`, `cancel`, `answer`, `status`, `history`, `cell_diff`
    and `close` may be used from any thread, and the rest raise `UsageError`.
    """

    @classmethod
    def open(
        cls,
        cwd: StrPath | None = None,
        *,
        session_dir: StrPath | None = None,
        prices: bool = True,
        **settings: object,
    ) -> Self:
        """Start a session. `settings` are those of the config file. `prices=False` looks up no cost."""
        return cls(opening.new(working_directory(cwd), _absolute(session_dir), settings), prices)

    @classmethod
    def resume(
        cls,
        session: StrPath,
        *,
        fork: bool = False,
        session_dir: StrPath | None = None,
        prices: bool = True,
        **settings: object,
    ) -> Self:
        """Go on with a session, given its folder or the start of its id; or with a copy, in `session_dir`."""
        if session_dir and not fork:
            raise UsageError("A resumed session stays in its folder. Add --fork to copy it to --session-dir.")
        folder = listing.find(session)
        opened = (
            opening.fork(folder, _absolute(session_dir), settings)
            if fork
            else opening.existing(folder, settings)
        )
        return cls(opened, prices, resumed=True)

    def __init__(self, opened: opening.Opened, prices: bool, *, resumed: bool = False) -> None:
        self._settings, provider, self._session, self._machine, warnings = opened
        settings, session = self._settings, self._session
        self._log = EventLog(session.folder.path, session.state.ledger.position)
        emit = session.publish = self._log.publish
        self._inbox = Inbox(session, emit, approve=settings.approve)
        priced = prices or bool(settings.max_cost or session.state.goal or settings.until or settings.score)
        self._model = Model(provider, session, self._inbox, emit, priced=priced)
        self._runner = Runner(settings, session, self._machine, self._model, self._inbox, emit)
        self._runner.resume_untold = resumed
        self._scheduler = Scheduler(self._runner, self._inbox)
        self._diffs = Diffs(session, self._machine, self._inbox)
        for warning in warnings:
            emit(Notice(warning, "warning"))
        try:
            self._machine.boot()
        except BaseException:
            self.close()
            raise

    def send(self, command: commands.AnyCommand) -> None:
        """Give the agent a command. Once this returns, work that has to wait is safe in the journal."""
        if isinstance(command, commands.Cancel) and command.job is not None:
            if not any(job.job == command.job and job.state == "running" for job in self._machine.jobs()):
                raise UsageError(f"Job {command.job} is not running.")
            self._machine.cancel(command.job)
        elif isinstance(command, commands.Cancel):
            self.cancel()
        elif isinstance(command, commands.Answer):
            self._inbox.answer(command)
        elif isinstance(command, commands.SetGoal):
            self._runner.tasks.set_goal(command)
            if self._session.state.goal and not (command.until or command.score):
                # A turn that is running keeps its goal, and the next one drops it.
                with contextlib.suppress(UsageError), self._scheduler.exclusive():
                    self._runner.close_open_calls()
                    self._runner.tasks.drop_stored_goal()
        else:
            self._scheduler.enqueue(self._checked(command))

    def subscribe(self, after: int | None = None) -> Subscription:
        """The events from now on, or those after an earlier subscription's `position`. 0 gives them all."""
        return self._log.subscribe(after)

    def run(self, task: str, images: Sequence[Image] = ()) -> Iterator[Event]:
        """Give the agent a task: one turn. The last event is always a `TurnFinished`."""
        return self._scheduler.start_now(self._checked(commands.Task(task, tuple(images))), self._log)

    def execute(self, code: str) -> Iterator[Event]:
        """Run a cell of your own in the agent's interpreter. The model sees it and its output."""
        return self._scheduler.start_now(commands.Cell(code), self._log)

    def hand_off(self) -> Iterator[Event]:
        """Have the model write a handoff now, and reset the context."""
        return self._scheduler.start_now(self._checked(commands.HandOff()), self._log)

    def steer(self, text: str) -> bool:
        """Send a message that the model gets at its next step. False if no turn is there to take it."""
        command = self._checked(commands.Steer(text))
        with self._inbox.lock:
            if self._inbox.steerable:
                self._inbox.put(command)
            return self._inbox.steerable

    def cancel(self) -> None:
        """Stop the turn, and keep the interpreter. Returns at once, and is safe in a signal handler."""
        self._inbox.cancelled = True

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
        with self._scheduler.exclusive():
            old = self._model.provider
            chosen = {"provider": provider, "model": model, "thinking_effort": thinking_effort}
            settings = config.load(chosen | {"allow_download": allow_download}, self.settings)
            self._model.provider = opening.connect(settings)
            old.close()
            self._settings = settings
            self._runner.context.forget_window()
            opening.remember(self._session, settings, self._model.provider)

    def variables(self) -> str:
        """A list of what the interpreter holds, and of its subprocesses."""
        with self._scheduler.exclusive():
            self._runner.recover()
            self._runner.jobs.report_loss()
            return mask(self._runner.jobs.inventory())

    def diff(self, *, whole_session: bool = False) -> str:
        """How the files differ from before the latest turn that ran a cell, or before the session's first."""
        with self._scheduler.exclusive():
            if whole_session:
                return self._diffs.of_session()
            return mask(undo.diff(self._session, self._machine.checkpoints))

    def cell_diff(self, call_id: str) -> str | None:
        """What has changed in this turn since the last such diff. Ask after each `CallFinished`.

        None means that a later call has begun, and its diff will include this one. The diff is empty where
        there are no checkpoints, or they take too long. The turn does not wait for it.
        """
        return self._diffs.after_call(call_id)

    def plan_undo(self, *, redo: bool = False) -> UndoPlan:
        """What undoing the latest turn would do, or with `redo`, taking back the latest undo."""
        with self._scheduler.exclusive():
            self._runner.refuse_if_a_job_runs()
            self._runner.jobs.report_loss()
            self._runner.jobs.save_variables()
            running = self._machine.subprocesses()
            return undo.plan(self._session, self._machine.checkpoints, redo=redo, running=running)

    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]:
        """Return files, conversation and variables as planned. The result says what was left as it is.

        The plan's `conflicts` are left too, unless `overwrite` is set.
        """
        with self._scheduler.exclusive():
            self._runner.refuse_if_a_job_runs()
            self._runner.jobs.save_variables()
            remarks = undo.carry_out(self._session, self._machine.checkpoints, plan, overwrite=overwrite)
            remarks += self._runner.jobs.rewind_variables()
            if self._runner.resume_untold:
                self._session.note(f"[{results.RESUMED}]")
                self._runner.resume_untold = False
            undo.tell_model(self._session, remarks)
            return remarks

    def history(self) -> Iterator[Event]:
        """The conversation so far, read from the journal: with whole replies and no `TurnFinished`."""
        past = past_events(self._session.folder.path)
        return (event for _, event in past if not isinstance(event, TurnFinished))

    def notices(self) -> list[Notice]:
        """Take the warnings that came while nobody was reading, such as those from opening and closing."""
        return self._log.take_notices()

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force, from wherever they came, as keywords for `open`."""
        provider = self._model.provider
        now = {"provider": provider.name, "model": provider.model or None}
        return structs.asdict(self._settings) | now

    @property
    def status(self) -> Status:
        header, provider, settings = self._session.header, self._model.provider, self._settings
        return Status(
            session_id=header.id,
            directory=self._session.folder.path,
            root=Path(header.root),
            provider=provider.name,
            model=provider.model,
            thinking_effort=settings.thinking_effort,
            sandbox=settings.sandbox,
            approve=self._inbox.approve,
            verbose=settings.verbose,
            context=self._session.state.tokens,
            limit=self._runner.context.limit,
            totals=self._model.totals,
            jobs=tuple(map(mask, results.job_list(self._machine.jobs()))),
            busy=self._scheduler.busy,
            steerable=self._inbox.steerable,
            queued=tuple(self._inbox.queue.values()),
            question=self._inbox.question,
            goal=self._runner.tasks.goal_status(),
            unfinished=self._session.state.unfinished,
        )

    def close(self) -> None:
        """Cancel any turn, save the variables, and end the interpreter with all that it started."""
        if not self._scheduler.close():
            return
        with contextlib.ExitStack() as stack:  # These run last first, whatever the others raise.
            for part in (self._log, self._session, self._model.provider, self._machine):
                stack.callback(part.close)
            if running := self._machine.running():
                self._machine.cancel(running.job)
            with contextlib.suppress(LazarusError):
                self._runner.jobs.save_variables()
            self._runner.jobs.name_what_closing_ends()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked(self, command: commands.Work) -> commands.Work:
        if isinstance(command, commands.Continue) and not (
            self._session.state.unfinished or self._inbox.has_abandoned
        ):
            raise UsageError("There is no unfinished work to go on with. Give a task.")
        if isinstance(command, commands.HandOff) and not (
            self._session.state.request or self._scheduler.busy
        ):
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
