"""Runs commands one at a time, in order, on a thread.

The thread keeps a KeyboardInterrupt out of the loop, and lets the work go on with no reader.
"""

import contextlib
import threading
from collections.abc import Generator, Iterator

from lazarus import commands
from lazarus.agent.event_log import EventLog, Subscription
from lazarus.agent.inbox import Inbox
from lazarus.agent.runner import Runner
from lazarus.data.errors import LazarusError, UsageError
from lazarus.events import Event, TurnFinished


class Scheduler:
    def __init__(self, runner: Runner, inbox: Inbox) -> None:
        self._runner = runner
        self._inbox = inbox
        self._changed = threading.Condition(inbox.lock)
        self._busy = False
        self._closed = False

    @property
    def busy(self) -> bool:
        with self._changed:
            return self._busy

    def enqueue(self, command: commands.Work) -> None:
        with self._changed:
            self._raise_if_closed()
            self._inbox.put(command)
            if not self._busy:
                self._claim()
                self._start_next()

    def start_now(self, command: commands.Work, log: EventLog) -> Iterator[Event]:
        """Start a command, or refuse it if other work is running. Leaving its events early cancels it."""
        with self._changed:
            self._claim()
            with contextlib.suppress(LazarusError):  # The command tries it again, and reports a failure.
                self._runner.close_open_calls()  # Their events belong to an earlier turn.
            return self._follow(log.subscribe(), self._start(command, ""))

    @contextlib.contextmanager
    def exclusive(self) -> Generator[None]:
        """Keep commands waiting while the caller works on the session, or refuse if one is running."""
        with self._changed:
            self._claim()
        try:
            yield
        finally:
            with self._changed:
                self._start_next()

    def close(self) -> bool:
        """Stop the running command and wait for it. Returns False if this was done before."""
        with self._changed:
            was_open, self._closed = not self._closed, True
            self._inbox.cancelled = True
            self._changed.wait_for(lambda: not self._busy)
            return was_open

    def _claim(self) -> None:
        self._raise_if_closed()
        if self._busy:
            raise UsageError("The agent is busy. Steer it, cancel it, or wait for the turn to end.")
        self._busy, self._inbox.cancelled = True, False

    def _raise_if_closed(self) -> None:
        if self._closed:
            raise UsageError("This agent is closed.")

    def _start_next(self) -> None:
        if self._inbox.cancelled:
            self._inbox.drop_queue()
        if first := next(iter(self._inbox.queue.items()), None):
            queued, command = first
            self._start(command, queued)
        else:
            self._busy = False
            self._changed.notify_all()

    def _start(self, command: commands.Work, queued: str) -> threading.Event:
        """Returns an event that is set when the command has finished."""
        self._inbox.steerable = isinstance(command, commands.Task | commands.Steer | commands.Continue)
        finished = threading.Event()
        threading.Thread(
            target=self._run, args=(command, queued, finished), name="agent", daemon=True
        ).start()
        return finished

    def _run(self, command: commands.Work, queued: str, finished: threading.Event) -> None:
        end = self._runner.run(command, queued)
        # All under the lock, so that a reader who has seen the result finds the agent free for the next task.
        with self._changed:
            self._inbox.steerable = False
            if end.outcome != "done":
                self._inbox.drop_queue()
            finished.set()
            self._runner.announce(end)
            self._start_next()

    def _follow(self, subscription: Subscription, finished: threading.Event) -> Iterator[Event]:
        try:
            for event in subscription:
                yield event
                if isinstance(event, TurnFinished):
                    return
        finally:
            subscription.close()
            with self._changed:
                self._inbox.cancelled |= not finished.is_set()
            finished.wait()
