"""A session's events, for any number of readers.

An event that has a record in the journal can be read again at any time. The others, such as the pieces of a
reply, go only to the readers of the moment, and to those who join before the next recorded event.
"""

import contextlib
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Self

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
        self.observer: Callable[[Event, int], None] = lambda event, position: None
        """Gets the arguments of `publish` before any reader does, unmasked. It must not wait or raise."""
        self._folder = folder
        self._position = position
        self._lock = threading.Lock()
        self._readers: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self._unrecorded: deque[bytes] = deque()
        self._unrecorded_size = 0
        self._unseen_notices: deque[Notice] = deque(maxlen=1000)
        self._closed = False

    def publish(self, event: Event, position: int = 0) -> None:
        """Give an event to every reader, with secrets masked. This never waits for a reader.

        `position` is the number of the event's record. An event with no record shares the latest number.
        """
        self.observer(event, position)
        with self._lock:
            self._position = position or self._position
            line = masked_json((self._position, event))
            readers = [reader for reader in self._readers if not reader.closed]
            for reader in readers:
                reader.put(line)
            if position:
                self._forget_unrecorded(0)
            elif not isinstance(event, Notice):
                self._unrecorded.append(line)
                self._unrecorded_size += len(line)
                self._forget_unrecorded(_MEMORY)
            elif not readers:
                self._unseen_notices.append(msgspec.json.decode(line, type=tuple[int, Notice])[1])

    def subscribe(self, after: int | None = None) -> "Subscription":
        """The events after the position `after`, or with None, those from now on."""
        with self._lock:
            past = () if after is None else self._past(after, self._position)
            notices = [(self._position, notice) for notice in self._take_notices()]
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
            return self._take_notices()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for reader in self._readers:
                reader.finish()

    def _take_notices(self) -> list[Notice]:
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
        self._backlog = _Backlog(folder)
        self._changed = threading.Condition()
        self._finished = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        numbered = None if self.closed else next(self._past, None)
        self.position, event = numbered or _DECODER.decode(self._next_line())
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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

    def _next_line(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._finished)
            if self.closed or not self._backlog:
                raise StopIteration
            return self._backlog.pop()


class _Backlog:
    """A queue of lines. Past a fixed amount of memory, they go to a temporary file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._items: deque[bytes | range] = deque()
        """Lines, and ranges of the file that hold lines."""
        self._in_memory = 0
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return bool(self._items)

    def append(self, line: bytes) -> None:
        if self._in_memory > _MEMORY or (self._items and isinstance(self._items[-1], range)):
            with contextlib.suppress(OSError):  # With a full disk, memory is better than a lost event.
                self._append_to_file(line + b"\n")
                return
        self._items.append(line)
        self._in_memory += len(line)

    def pop(self) -> bytes:
        item = self._items.popleft()
        if isinstance(item, bytes):
            self._in_memory -= len(item)
            return item
        assert self._file is not None
        self._file.seek(item.start)
        line = self._file.readline()
        if rest := item[len(line) :]:
            self._items.appendleft(rest)
        elif not any(isinstance(other, range) for other in self._items):
            self._file.close()
            self._file = None
        return line

    def _append_to_file(self, data: bytes) -> None:
        import tempfile

        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        start = os.fstat(self._file.fileno()).st_size
        if os.pwrite(self._file.fileno(), data, start) < len(data):
            raise OSError("the disk is full")
        written = range(start, start + len(data))
        if self._items and isinstance(last := self._items[-1], range) and last.stop == start:
            self._items[-1] = range(last.start, written.stop)
        else:
            self._items.append(written)
