"""A session's events, for any number of readers.

An event that has a record in the journal can be read again at any time. The others, such as the pieces of a
reply, go only to the readers of the moment, and to those who join before the next recorded event.
"""

import contextlib
import itertools
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from lazarus.data.masking import masked_json
from lazarus.events import AnyEvent, Event, Notice
from lazarus.journal.transcript import past_events

_Numbered = tuple[int, Event]
_DECODER: "msgspec.json.Decoder[_Numbered]" = msgspec.json.Decoder(tuple[int, AnyEvent])
_MEMORY = 1 << 20
"""The bytes of events that are kept in memory for one reader, and for those who have yet to join."""


class EventLog:
    def __init__(self, folder: Path, position: int) -> None:
        self._observers: list[Callable[[Event, int], None]] = []
        self._folder = folder
        self._position = position
        self._lock = threading.Lock()
        self._readers: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self._unrecorded: deque[bytes] = deque()
        self._unrecorded_size = 0
        self._unseen_notices: deque[tuple[int, Notice]] = deque(maxlen=1000)
        """Each comes after the number of its record, or 0."""
        self._closed = False

    def publish(self, event: Event, position: int = 0) -> None:
        """Give an event to every reader, with secrets masked. This never waits for a reader.

        `position` is the number of the event's record. An event with no record shares the latest number.
        """
        for observer in self._observers:
            observer(event, position)
        with self._lock:
            self._position = position or self._position
            line = masked_json((self._position, event))
            readers = [reader for reader in self._readers if not reader.closed]
            for reader in readers:
                reader.put(line)
            if isinstance(event, Notice):
                if not readers:
                    masked = msgspec.json.decode(line, type=tuple[int, Notice])[1]
                    self._unseen_notices.append((position, masked))
            elif position:
                self._forget_unrecorded(0)
            else:
                self._unrecorded.append(line)
                self._unrecorded_size += len(line)
                self._forget_unrecorded(_MEMORY)

    def observe(self, observer: Callable[[Event, int], None]) -> None:
        """`observer` gets the arguments of `publish` before any reader does. It must not wait or raise."""
        self._observers.append(observer)

    def subscribe(self, after: int | None = None) -> "Subscription":
        """The events after the position `after`, or with None, those from now on."""
        with self._lock:
            past = () if after is None else self._past(after, self._position)
            unseen = self._take_notices()  # A reader of the past gets the recorded ones from there.
            notices = [(self._position, notice) for number, notice in unseen if after is None or not number]
            start = self._position if after is None else after
            reader = Subscription(start, itertools.chain(past, notices), self._folder)
            for line in () if after is None else self._unrecorded:
                reader.put(line)
            self._readers.add(reader)
            if self._closed:
                reader.finish()
            return reader

    def take_notices(self) -> list[Notice]:
        """The notices that came while nobody was reading. Otherwise the next reader gets them."""
        with self._lock:
            return [notice for _, notice in self._take_notices()]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for reader in self._readers:
                reader.finish()

    def _take_notices(self) -> list[tuple[int, Notice]]:
        return [self._unseen_notices.popleft() for _ in range(len(self._unseen_notices))]

    def _forget_unrecorded(self, keep: int) -> None:
        while self._unrecorded_size > keep:
            self._unrecorded_size -= len(self._unrecorded.popleft())

    def _past(self, after: int, until: int) -> Iterator[_Numbered]:
        for position, event in past_events(self._folder) if after < until else ():
            if position > until:
                return
            if position > after:
                yield position, event


class Subscription:
    """An iterator over events, which ends when it or the agent is closed. Closing it cancels nothing."""

    def __init__(self, position: int, past: Iterator[_Numbered], folder: Path) -> None:
        self.position = position
        """The number of the latest event that was read. `Agent.subscribe` goes on from it."""
        self.closed = False
        self._past = past
        self._peeked: _Numbered | None = None
        self._backlog = _Backlog(folder)
        self._changed = threading.Condition()
        self._finished = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        numbered, self._peeked = self._peek_at_past(), None
        self.position, event = numbered or _DECODER.decode(self._next_line())
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def is_ready(self, seconds: float) -> bool:
        """Wait that long at most for the next event, or for the end."""
        if self._peek_at_past():
            return True
        with self._changed:
            return bool(self._changed.wait_for(lambda: self._backlog or self._finished, seconds))

    def close(self) -> None:
        """Any thread may call this, and a reader that is waiting then stops."""
        self.closed = True
        self.finish()

    def put(self, line: bytes) -> None:
        with self._changed:
            self._backlog.append(line)
            self._changed.notify()

    def finish(self) -> None:
        with self._changed:
            self._finished = True
            self._changed.notify_all()

    def _peek_at_past(self) -> _Numbered | None:
        self._peeked = None if self.closed else self._peeked or next(self._past, None)
        return self._peeked

    def _next_line(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._finished)
            if self.closed or not self._backlog:
                raise StopIteration
            return self._backlog.pop()


class _Backlog:
    """A queue of lines. Past a fixed amount of memory, they go to a temporary file."""

    def __init__(self, folder: Path) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._start = self._end = 0
        self._overflow: deque[bytes] = deque()
        """The lines after those in the spool. With a full disk, memory is better than a lost event."""

    def __bool__(self) -> bool:
        return self._start < self._end or bool(self._overflow)

    def append(self, line: bytes) -> None:
        if not self._overflow:
            with contextlib.suppress(OSError):
                self._spool.seek(self._end)
                self._spool.write(line + b"\n")
                self._spool.flush()
                self._end += len(line) + 1
                return
        self._overflow.append(line)

    def pop(self) -> bytes:
        if self._start == self._end:
            return self._overflow.popleft()
        self._spool.seek(self._start)
        line = self._spool.readline()
        self._start += len(line)
        if self._start == self._end:
            self._start = self._end = 0
        return line
