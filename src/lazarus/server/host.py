"""An agent that other processes can reach, and that can go on with no terminal.

The hard part is its end. A host that has no work may end at any moment, and a client may send work at that
same moment. One lock settles which came first, so that no command is accepted and then left undone.
"""

import contextlib
import itertools
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Generator
from typing import TYPE_CHECKING

import msgspec

from lazarus import commands
from lazarus.agent import jobs
from lazarus.agent.agent import Agent
from lazarus.agent.opening import Opened
from lazarus.data.errors import UsageError
from lazarus.data.masking import mask
from lazarus.journal import file as journal
from lazarus.journal import presence, records
from lazarus.server import protocol
from lazarus.server.notify import Notifier
from lazarus.server.protocol import VERSION, Greeting, Lifetime, LiveState

if TYPE_CHECKING:
    from lazarus.server.supervisor import Run, Supervisor

_TICK = 0.1
_REQUESTS = (commands.Task, commands.Steer, commands.Continue)
_IN_THE_JOURNAL = ("provider", "model", "thinking_effort", "account")


class HostedAgent(Agent):
    def __init__(self, opened: Opened, prices: bool, *, resumed: bool = False) -> None:
        self.lifetime: Lifetime = "user"
        self._session = opened.session
        self._opened_at = self._session.state.ledger.position
        self._notifier = Notifier(self._session, opened.settings)
        self._session.events.observe(self._notifier.observe)
        self._listener: _Listener | None = None
        self._supervisor: Supervisor | None = None
        self._gate = threading.RLock()
        self._terminals = 0
        self._ending = self._signalled = False
        super().__init__(opened, prices, resumed=resumed)

    def listen(self, inherited: socket.socket | None = None) -> None:
        """Serve the control socket until the agent is closed. Raises `OSError`."""
        folder = self._session.folder.path
        bound = inherited or protocol.listen(folder)
        presence.link(folder, self._session.header.id)
        self._listener = _Listener(self, bound)

    def detach(self) -> None:
        """From now on, wait out outages, and be restarted after a death."""
        from lazarus.server.supervisor import Run, Supervisor

        settings = {name: value for name, value in self.settings.items() if name not in _IN_THE_JOURNAL}
        settings["approve"] = self.status.approve
        folder = str(self._session.folder.path)
        try:
            if self._listener is None:
                self.listen()
            assert self._listener is not None
            listener = self._listener.socket.fileno()
            self._supervisor = Supervisor(Run(folder, listener, self.lifetime, self._opened_at, settings))
        except OSError as error:
            raise UsageError(f"Cannot detach: {error}.") from None
        self.work_unattended()

    def take_over(self, run: "Run", supervisor: "Supervisor") -> None:
        """Go on in place of a detached host that has died."""
        self.lifetime, self._supervisor = run.lifetime, supervisor
        self.work_unattended()
        self._session.warn("The session's process died, and has been restarted.")
        self.continue_after_death(run.start)

    def continue_after_death(self, start: int) -> None:
        """Go on with a turn that was cut off, or with work that was accepted and had not begun.

        A goal that was recorded after the position `start` outranks the flags, as the user may have set it.
        """
        state = self._session.state
        recorded = itertools.islice(journal.read(self._session.folder.path), start, None)
        goals = [record.goal for record in recorded if isinstance(record, records.GoalSet)]
        if goals and (state.goal or goals[-1] is None):
            goal = state.goal.goal if state.goal else commands.SetGoal()
            self.send(msgspec.convert(goal, commands.SetGoal, from_attributes=True))
        is_cut_off = bool(state.request) and state.end is None
        if is_cut_off:
            self._session.record(records.Died())
        if is_cut_off or any(isinstance(command, _REQUESTS) for command in state.ledger.queue.values()):
            self.send(commands.Continue())

    def work_until_ended(self) -> None:
        """The main thread of a process that has no terminal. A signal to end is a deliberate stop."""

        def on_signal(number: int, _: object) -> None:
            self._signalled |= number != signal.SIGHUP  # With SIG_IGN, children would ignore it too.

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, on_signal)
        while not (self._signalled or self._ending):
            with self._gate:
                if not (self.busy or self._stays_when_idle):
                    self._ending = True
                    return
            time.sleep(_TICK)

    def greeting(self) -> Greeting:
        state = self._session.state
        best = state.goal.best_score if state.goal else state.end and state.end.best_score
        position, cost = state.ledger.position, state.ledger.cost or None
        return Greeting(VERSION, os.getpid(), self._live_state(), self.lifetime, position, cost, best)

    def variables(self) -> str:
        """Someone who looks in on a long run gets this during its turn too."""
        return mask(jobs.inventory(self._context)) if self._context.inbox.steerable else super().variables()

    @property
    def busy(self) -> bool:
        return self._busy

    def work_unattended(self) -> None:
        self._context.unattended = True
        self.allow_questions()

    def allow_questions(self) -> None:
        self._context.inbox.can_ask = True

    def join_turn(self, command: commands.Work) -> bool:
        with self._changed:
            if joins := commands.joins_the_turn(command) and self._context.inbox.steerable:
                self.send(command)
            return joins

    def accept(self, command: commands.AnyCommand) -> None:
        """Take a command from another process, unless this one would end without carrying it out."""
        with self._gate:
            if self._ending:
                raise UsageError("The session is ending, and did not take that. Resume it to go on.")
            if self.lifetime != "script" or isinstance(command, commands.Cancel | commands.Answer):
                self.send(command)
            elif isinstance(command, commands.SetGoal) or not self.join_turn(command):
                raise UsageError("A script runs this session, so it takes only follow-ups to a running turn.")

    def stop(self) -> None:
        """Cancel the work, and have the front end close the session."""
        with self._gate:
            if not self._ending:
                self._end_on_purpose()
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
            self._end_on_purpose()
            listener, self._listener = self._listener, None
        if listener:
            presence.unpublish(self._session.folder.path, keep_link=self._supervisor is not None)
            listener.stop_accepting()
        self._notifier.finish()
        super().close()
        if listener:
            listener.wait_for_clients()

    def _end_on_purpose(self) -> None:
        self._ending = True
        if self._supervisor:
            self._supervisor.dismiss()

    @property
    def _stays_when_idle(self) -> bool:
        return self.lifetime == "user" or (self.lifetime == "work" and self._terminals > 0)

    def _live_state(self) -> LiveState:
        status = self.status
        if status.question or status.asking:
            return "asking"
        if self._stays_when_idle and not status.busy:
            return "idle"
        return "waiting" if self._notifier.in_outage else "running"


class _Listener:
    """Accepts clients, and gives each a thread."""

    def __init__(self, host: HostedAgent, bound: socket.socket) -> None:
        self.socket = bound
        self._host = host
        self._clients: list[threading.Thread] = []
        stopped, self._stop = os.pipe()
        threading.Thread(target=self._accept, args=(stopped,), name="listener", daemon=True).start()

    def stop_accepting(self) -> None:
        os.close(self._stop)

    def wait_for_clients(self) -> None:
        """They get their last replies, unless they have stopped reading."""
        deadline = time.monotonic() + 1
        for thread in self._clients:
            thread.join(deadline - time.monotonic())

    def _accept(self, stopped: int) -> None:
        with self.socket, open(stopped, "rb") as stop:
            while stop not in select.select([self.socket, stop], [], [])[0]:
                from lazarus.server import control  # Most runs never have a client.

                try:
                    client = self.socket.accept()[0]
                except OSError:  # Too many files are open, which passes when some clients leave.
                    time.sleep(_TICK)
                    continue
                thread = threading.Thread(target=control.serve, args=(self._host, client), daemon=True)
                thread.start()
                self._clients = [*filter(threading.Thread.is_alive, self._clients), thread]
