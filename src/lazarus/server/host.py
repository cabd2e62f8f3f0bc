"""An agent that other processes can reach, and that can go on with no terminal."""

import contextlib
import itertools
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

import msgspec

from lazarus import commands, events
from lazarus.agent import jobs
from lazarus.agent.agent import Agent
from lazarus.data.errors import UsageError
from lazarus.data.masking import mask
from lazarus.journal import file as journal
from lazarus.journal import presence, records
from lazarus.server import protocol
from lazarus.server.protocol import VERSION, Greeting, Lifetime, LiveState

_TICK = 0.1
_LONG_WAIT = 60
"""Seconds from which a wait is worth a notification. The pauses of an outage soon grow to this."""
_REQUESTS = (commands.Task, commands.Steer, commands.Continue)


class HostedAgent(Agent):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.lifetime: Lifetime = "user"
        self._cancel_restart: Callable[[], None] = lambda: None
        """Tells the supervisor, if there is one, that this process ends on purpose."""
        self.listener: socket.socket | None = None
        self._gate = threading.RLock()
        self._clients: list[threading.Thread] = []
        self._terminals = 0
        self._ending = self._stopped = self._detached = False
        self._longest_wait = 0.0
        """In seconds, of the present outage. It is 0 when there is none."""
        super().__init__(*arguments, **options)
        self.opened_at = self._context.state.ledger.position
        self._context.session.events.observe(self._observe)

    def listen(self, inherited: socket.socket | None = None) -> None:
        """Serve the control socket until the agent is closed. Raises `OSError`."""
        folder = self._context.session.folder.path
        self.listener = inherited or protocol.listen(folder)
        presence.link(folder, self._context.session.header.id)
        self._closed_reader, self._closed_writer = os.pipe()
        threading.Thread(target=self._accept_clients, args=(self.listener,), daemon=True).start()

    def detach(self, cancel_restart: Callable[[], None] | None = None) -> None:
        """From now on, wait out outages, and be restarted after a death. A supervisor passes its own call."""
        from lazarus.server import supervisor

        try:
            if not (cancel_restart or self.listener):
                self.listen()
            self._cancel_restart = cancel_restart or supervisor.start(self)
        except OSError as error:
            raise UsageError(f"Cannot detach: {error}.") from None
        self._detached = self._context.unattended = True

    def work_until_ended(self) -> None:
        """The main thread of a process that has no terminal. A signal to end is a deliberate stop."""

        def on_signal(number: int, _: object) -> None:
            self._stopped |= number != signal.SIGHUP  # With SIG_IGN, children would ignore it too.

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, on_signal)
        while not (self._stopped or self._ending):
            with self._gate:
                if not (self._busy or self._stays_when_idle):
                    self._ending = True
                    return
            time.sleep(_TICK)

    def continue_after_death(self, start: int) -> None:
        """Go on with a turn that was cut off, or with work that was accepted and had not begun.

        A goal that was recorded after the position `start` outranks the flags, as /goal may have set it.
        """
        state = self._context.state
        recorded = itertools.islice(journal.read(self._context.session.folder.path), start, None)
        goals = [record.goal for record in recorded if isinstance(record, records.GoalSet)]
        if goals and (state.goal or goals[-1] is None):
            goal = state.goal.goal if state.goal else commands.SetGoal()
            self.send(msgspec.convert(goal, commands.SetGoal, from_attributes=True))
        is_cut_off = bool(state.request) and state.end is None
        if is_cut_off:
            self._context.session.record(records.Died())
        if is_cut_off or any(isinstance(command, _REQUESTS) for command in state.ledger.queue.values()):
            self.send(commands.Continue())

    def greeting(self) -> Greeting:
        state = self._context.state
        best = state.goal.best_score if state.goal else state.end and state.end.best_score
        position, cost = state.ledger.position, state.ledger.cost or None
        return Greeting(VERSION, os.getpid(), self._state(), self.lifetime, position, cost, best)

    def variables(self) -> str:
        """Someone who looks in on a long run gets this during its turn too."""
        return mask(jobs.inventory(self._context)) if self._context.inbox.steerable else super().variables()

    def current_settings(self) -> dict[str, Any]:
        return self.settings

    def accept(self, command: commands.AnyCommand) -> None:
        """Take a command from another process, unless this one would end without carrying it out."""
        with self._gate, self._context.inbox.lock:
            if self._ending:
                raise UsageError("The session is ending, and did not take that. Resume it to go on.")
            steers = isinstance(command, commands.Work) and commands.joins_the_turn(command)
            at_once = isinstance(command, commands.Cancel | commands.Answer)
            if self.lifetime == "script" and not (at_once or (steers and self._context.inbox.steerable)):
                raise UsageError("A script runs this session, so it takes only follow-ups to a running turn.")
            self.send(command)

    def stop(self) -> None:
        """Cancel the work, and have the front end close the session."""
        with self._gate:
            if not self._ending:
                self._ending = True
                self._cancel_restart()
                self.cancel()
                os.kill(os.getpid(), signal.SIGINT if self.lifetime == "script" else signal.SIGTERM)

    @contextlib.contextmanager
    def attended(self) -> Generator[None]:
        """While a terminal is attached, the end of the work does not take the interpreter away from it."""
        with self._gate:
            self._terminals += 1
        try:
            yield
        finally:
            with self._gate:
                self._terminals -= 1

    def close(self) -> None:
        with self._gate:
            self._ending = True
            listener, self.listener = self.listener, None
            self._cancel_restart()
        if listener:
            presence.unpublish(self._context.session.folder.path, keep_link=self._detached)
            os.close(self._closed_writer)
        super().close()
        deadline = time.monotonic() + 1  # Clients get their last replies, unless they have stopped reading.
        for thread in self._clients:
            thread.join(deadline - time.monotonic())

    @property
    def _stays_when_idle(self) -> bool:
        return self.lifetime == "user" or (self.lifetime == "work" and self._terminals > 0)

    def _state(self) -> LiveState:
        if self._context.inbox.question:
            return "asking"
        if self._stays_when_idle and not self._busy:
            return "idle"
        return "waiting" if self._longest_wait else "running"

    def _accept_clients(self, listener: socket.socket) -> None:
        with listener, open(self._closed_reader, "rb") as closed:
            while closed not in select.select([listener, closed], [], [])[0]:
                from lazarus.server.control import Connection

                try:
                    connection = Connection(self, listener.accept()[0])
                except OSError:  # Too many files are open, which passes when some clients leave.
                    time.sleep(_TICK)
                    continue
                thread = threading.Thread(target=connection.serve, name="control", daemon=True)
                thread.start()
                self._clients = [*filter(threading.Thread.is_alive, self._clients), thread]

    def _observe(self, event: events.Event, position: int) -> None:
        match event:
            case events.Waiting():
                worth_telling = self._longest_wait < _LONG_WAIT <= event.seconds
                self._longest_wait = max(self._longest_wait, event.seconds)
            case events.TurnFinished():  # That of a user's cell or a handoff has no record.
                worth_telling, self._longest_wait = bool(position) or event.error_kind == "journal", 0
            case events.Replied() | events.TextDelta() | events.ThinkingDelta():
                worth_telling, self._longest_wait = False, 0
            case _:
                worth_telling = isinstance(event, events.ApprovalRequested)
        if worth_telling and self._context.settings.notify:
            from lazarus.server.notify import notify

            notify(self._context.settings, event, self._context.session, warn=self._context.emit)
