"""How other threads and signal handlers reach a running turn."""

import math
import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from lazarus.data.errors import InterruptError
from lazarus.data.messages import UserMessage
from lazarus.events import Event

Emit = Callable[[Event], None]
TICK = 0.05
"""Seconds between looks at the inbox while waiting for something else."""


class Verdict(NamedTuple):
    allow: bool
    reason: str
    always: bool


class Inbox:
    def __init__(self) -> None:
        self.cancelled = False
        self.deadline = math.inf
        self.verdicts: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        self._messages: list[UserMessage] = []
        self._open = False
        self._lock = threading.Lock()

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    def should_stop(self) -> bool:
        return self.cancelled or time.monotonic() >= self.deadline

    def raise_if_stopped(self) -> None:
        if self.should_stop():
            raise InterruptError

    def reset(self, *, for_messages: bool) -> None:
        self.cancelled, self.deadline, self._open = False, math.inf, for_messages

    def put(self, message: UserMessage) -> bool:
        with self._lock:
            if self._open:
                self._messages.append(message)
            return self._open

    def take(self) -> list[UserMessage]:
        with self._lock:
            taken, self._messages = self._messages, []
            return taken

    def close(self, *, only_if_empty: bool = False) -> bool:
        """In one step, so that a message is either read by this turn or refused, and never lost between."""
        with self._lock:
            self._open = only_if_empty and bool(self._messages)
            return not self._open
