"""`Agent`: assembles the parts, and is all that a front end or another program talks to."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from lazarus import config, mcp
from lazarus.agent import opening, prompt, undo
from lazarus.agent.computer import Computer
from lazarus.agent.inbox import Inbox, Verdict
from lazarus.agent.loop import Ending, Loop
from lazarus.agent.model import Model
from lazarus.agent.streaming import Stream
from lazarus.agent.undo import UndoPlan
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.masking import mask
from lazarus.data.messages import Image, UserMessage
from lazarus.data.paths import working_directory
from lazarus.events import Event, Notice, Totals
from lazarus.journal import listing
from lazarus.machine.interpreter.supervisor import Services

StrPath = str | os.PathLike[str]
_RESUMED = "The session was resumed, and old job ids and subprocesses are gone."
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


class Agent:
    """One session with its interpreter. Get one from `open` or `resume`, and close it, or use `with`.

    `run`, `execute` and `hand_off` start at once and return their events, the last of which is always a
    `TurnFinished`. Leaving the iteration early cancels. One of them runs at a time; meanwhile `steer`,
    `cancel`, `answer` and `status` may be used from any thread, and the rest raise `UsageError`.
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
        self._settings, provider, self._session, self._launcher, warnings = opened
        self._restart_untold = resumed
        self._inbox = Inbox()
        self._stream = Stream(self._inbox)
        self._resources = contextlib.ExitStack()
        emit = self._stream.emit
        self._model = Model(
            provider, self._session, self._inbox, emit, priced=prices or bool(self._settings.max_cost)
        )
        self._computer = Computer(self._session, self._launcher, self._services(), self._inbox, emit)
        self._loop = Loop(self._settings, self._session, self._model, self._computer, self._inbox, emit)
        for warning in warnings:
            emit(Notice(warning, "warning"))
        try:
            self._computer.interpreter.boot()
        except BaseException:
            self.close()
            raise

    def run(self, task: str, images: Sequence[Image] = ()) -> Iterator[Event]:
        """Give the agent a task: one turn."""
        message = _message(task, images)
        return self._start(lambda: self._loop.turn(message), steerable=True)

    def steer(self, text: str) -> bool:
        """Send a message that the model gets at its next step. False if no turn is there to take it."""
        return self._inbox.put(_message(text))

    def cancel(self) -> None:
        """Stop the turn, and keep the interpreter. Returns at once, and is safe in a signal handler."""
        self._inbox.cancelled = True

    def answer(self, allow: bool, reason: str = "", *, always: bool = False) -> None:
        """Answer an `ApprovalRequested`. The model is told the `reason` for a no."""
        self._inbox.verdicts.put(Verdict(allow, reason, always))

    def execute(self, code: str) -> Iterator[Event]:
        """Run a cell of your own in the agent's interpreter. The model sees it and its output."""

        def work() -> Ending:
            self._refuse_if_a_job_runs()
            self._computer.deliver_news()
            self._computer.run_for_user(code)
            self._inbox.raise_if_stopped()
            return "done", ""

        return self._start(work)

    def hand_off(self) -> Iterator[Event]:
        """Have the model write a handoff now, and reset the context."""
        if not self._session.state.request:
            raise UsageError("There is nothing to hand off yet.")
        return self._start(self._loop.hand_off)

    def switch(
        self,
        *,
        provider: str | None = None,
        model: str | None = None,
        thinking_effort: str | None = None,
        allow_download: bool | None = None,
    ) -> None:
        """Go on with another provider, model or effort. If that is refused, nothing changes."""
        with self._stream.exclusive():
            now = self._model.provider
            chosen = {"provider": provider, "model": model, "thinking_effort": thinking_effort}
            settings = config.load(chosen | {"allow_download": allow_download}, self.settings)
            self._model.provider = opening.connect(settings)
            now.close()
            self._settings = settings
            self._loop.context.forget_window()
            opening.remember(self._session, settings, self._model.provider)

    def variables(self) -> str:
        """A list of what the interpreter holds, and of its subprocesses."""
        with self._stream.exclusive():
            self._wake()
            self._notice_a_loss()
            return mask(self._computer.inventory())

    def diff(self) -> str:
        """How the files differ from before the latest turn that ran a cell."""
        with self._stream.exclusive():
            return mask(undo.diff(self._session))

    def plan_undo(self, *, redo: bool = False) -> UndoPlan:
        """What undoing the latest turn would do, or with `redo`, taking back the latest undo."""
        with self._stream.exclusive():
            self._refuse_if_a_job_runs()
            self._notice_a_loss()
            return undo.plan(self._session, redo=redo)

    def undo(self, plan: UndoPlan, *, overwrite: bool = False) -> list[str]:
        """Return files, conversation and variables as planned. The result says what was left as it is.

        The plan's `conflicts` are left too, unless `overwrite` is set.
        """
        with self._stream.exclusive():
            self._refuse_if_a_job_runs()
            if not self._restart_untold:
                self._computer.save()
            remarks = undo.carry_out(self._session, plan, overwrite=overwrite)
            remarks += self._computer.rewind()
            if self._restart_untold:
                self._session.note(f"[{_RESUMED}]")
            self._restart_untold = False
            undo.tell_model(self._session, remarks)
            return remarks

    def history(self) -> Iterator[Event]:
        """The conversation so far, read from the journal: with whole replies and no `TurnFinished`."""
        from lazarus.journal.transcript import transcript

        return transcript(self._session.folder)

    def notices(self) -> list[Notice]:
        """Take the warnings that would otherwise open the next turn's events."""
        with self._stream.exclusive():
            return [event for event in self._stream.waiting() if isinstance(event, Notice)]

    @property
    def settings(self) -> dict[str, Any]:
        """Those in force, from wherever they came, as keywords for `open`."""
        provider = self._model.provider
        return structs.asdict(self._settings) | {"provider": provider.name, "model": provider.model or None}

    @property
    def status(self) -> Status:
        header, provider, settings = self._session.header, self._model.provider, self._settings
        return Status(
            session_id=header.id,
            directory=self._session.folder,
            root=Path(header.root),
            provider=provider.name,
            model=provider.model,
            thinking_effort=settings.thinking_effort,
            sandbox=settings.sandbox,
            approve=settings.approve,
            verbose=settings.verbose,
            context=self._session.state.tokens,
            limit=self._loop.context.limit,
            totals=self._model.totals,
            jobs=tuple(self._computer.interpreter.listing()),
        )

    def close(self) -> None:
        """Cancel any turn, save the variables, and end the interpreter with all that it started."""
        if not self._stream.close():
            return
        with contextlib.ExitStack() as stack:  # Last in, first out; and each runs whatever the others raise.
            for part in (self._session, self._model.provider, self._resources, self._computer.interpreter):
                stack.callback(part.close)
            self._loop.files.abort()
            if job := self._computer.interpreter.running:
                job.cancel()
            with contextlib.suppress(LazarusError):
                self._computer.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, work: Callable[[], Ending], *, steerable: bool = False) -> Iterator[Event]:
        def in_order() -> Ending:
            self._wake()
            return work()

        return self._stream.start(lambda: self._loop.conduct(in_order), steerable=steerable)

    def _wake(self) -> None:
        """Square the journal with the present. Not on opening, so that a mere look leaves no trace."""
        self._loop.tools.settle()
        if self._restart_untold:
            told = self._computer.restart(_RESUMED)
            changed = prompt.surroundings(self._settings, self._launcher.limits())
            self._session.note(told if changed in self._session.header.system else f"{told}\n{changed}")
            self._restart_untold = False

    def _services(self) -> Services:
        servers = mcp.Servers(self._settings.mcp, self._launcher.root, self._launcher.environment())
        self._resources.callback(servers.close)
        return servers.services()

    def _notice_a_loss(self) -> None:
        if lost := self._computer.loss():
            self._session.note(lost)

    def _refuse_if_a_job_runs(self) -> None:
        if job := self._computer.busy_with():
            raise UsageError(f"Job {job.id} is still running. Ask the agent to wait for it or cancel it.")


def _message(text: str, images: Sequence[Image] = ()) -> UserMessage:
    if not text.strip():
        raise UsageError("The task is empty.")
    if len(text) > _LONGEST_MESSAGE:
        raise UsageError(
            f"A message may be {_LONGEST_MESSAGE >> 20} MiB at most. Put the text in a file, and name that."
        )
    return UserMessage(text, tuple(images))


def _absolute(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser().resolve()
