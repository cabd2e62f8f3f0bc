"""Running one piece of work at a time on a thread, and handing its events to whoever iterates."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterator

from msgspec.structs import replace

from lazarus.agent.inbox import Inbox
from lazarus.data.errors import UsageError
from lazarus.data.masking import mask
from lazarus.data.text import scrub
from lazarus.events import Event, TurnFinished


class Stream:
    def __init__(self, inbox: Inbox) -> None:
        self.closed = False
        self._inbox = inbox
        self._busy = threading.Lock()
        self._queue: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self._last: Event | BaseException | None = None

    def emit(self, event: Event) -> None:
        """Events from between two pieces of work wait for the next one's reader."""
        texts = (
            (name, value) for name in event.__struct_fields__ if type(value := getattr(event, name)) is str
        )
        event = replace(event, **{name: mask(scrub(text)) for name, text in texts})
        if isinstance(event, TurnFinished):
            self._last = event
        else:
            self._queue.put(event)

    def waiting(self) -> list[Event]:
        """Take the events that are waiting, when no work is running."""
        items = [self._queue.get() for _ in range(self._queue.qsize())]
        return [item for item in items if isinstance(item, Event)]

    def start(self, work: Callable[[], None], *, steerable: bool = False) -> Iterator[Event]:
        self._acquire()
        self._inbox.reset(for_messages=steerable)
        finished = threading.Event()
        events = self._read(self._queue, finished)
        # A thread, so that a KeyboardInterrupt lands in the reader and never in the middle of the loop.
        threading.Thread(target=self._run, args=(work, finished), name="agent", daemon=True).start()
        return events

    @contextlib.contextmanager
    def exclusive(self) -> Generator[None]:
        self._acquire()
        try:
            yield
        finally:
            self._busy.release()

    def close(self) -> bool:
        """Stop the work in hand and wait for it. False if this was done before."""
        self._inbox.cancelled = True
        with self._busy:
            was_open, self.closed = not self.closed, True
        return was_open

    def _acquire(self) -> None:
        if self.closed:
            raise UsageError("This agent is closed.")
        if not self._busy.acquire(blocking=False):
            raise UsageError("The agent is busy. Steer it, cancel it, or wait for the turn to end.")

    def _run(self, work: Callable[[], None], finished: threading.Event) -> None:
        try:
            work()
        except BaseException as error:
            self._last = error
        # Free before the last event is out, since its reader may start the next turn at once.
        events, last, self._queue, self._last = self._queue, self._last, queue.SimpleQueue(), None
        finished.set()
        self._busy.release()
        events.put(last or RuntimeError("the work ended with no result"))

    def _read(
        self, events: "queue.SimpleQueue[Event | BaseException]", finished: threading.Event
    ) -> Iterator[Event]:
        try:
            while not isinstance(item := events.get(), BaseException):
                yield item
                if isinstance(item, TurnFinished):
                    return
            raise item
        finally:
            if not finished.is_set():  # The reader has left.
                self._inbox.cancelled = True
                finished.wait()
