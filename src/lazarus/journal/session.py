"""One session, held open: its journal, the state that the journal implies, and its events."""

import contextlib
import threading
from pathlib import Path

from lazarus.data import clock
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.messages import UserMessage
from lazarus.events import Notice
from lazarus.journal import records, transcript
from lazarus.journal.event_log import EventLog
from lazarus.journal.file import Journal
from lazarus.journal.folder import SessionFolder
from lazarus.journal.replay import replay
from lazarus.journal.state import State

# Whoever learns of one of these records relies on it, so it reaches the disk first.
_SYNCED = (records.End, records.Undo, records.Redo)


class Session:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.folder = SessionFolder(path)
        self.state = State()
        self.problems: list[str] = []
        self._lock = threading.RLock()
        self._made_folder = create and not path.exists()
        self._unused = create
        if create:
            self.folder.claim()
        elif not self.folder.journal.is_file():
            raise UsageError(f"{path} holds no session: it has no journal.jsonl. See `lazarus sessions`.")
        self._journal = Journal(path, create=create)
        try:
            if not create:
                self.state, self.problems = replay(path)
                if self.state.header is None and not self.state.history:
                    raise UsageError(f"{self.folder.journal} holds nothing that Lazarus can read.")
            self.folder.repair()
        except BaseException:
            self._journal.close()
            raise
        self.events = EventLog(path, self.state.ledger.position)

    @property
    def header(self) -> records.Header:
        assert self.state.header is not None
        return self.state.header

    def record(self, record: records.Record) -> None:
        """Write a record, apply it and publish its events, in that order. Any thread may call this."""
        with self._lock:
            if abs(slept := self.state.ledger.sleep_before(record, clock.offset())) > 1:
                self.record(records.Slept(round(slept, 3)))
            stored = self._journal.append(record)
            self._unused = self._unused and isinstance(stored, records.Header | records.Configured)
            found = transcript.apply(stored, self.state, self.folder.path)
            if isinstance(stored, _SYNCED):
                self._journal.sync()
            if isinstance(stored, records.Undo | records.Redo):
                self.state = replay(self.folder.path)[0]
            for event in found:
                self.events.publish(event, self.state.ledger.position)

    def note(self, text: str) -> None:
        """Tell the model something."""
        self.record(records.Note(UserMessage(text)))

    def warn(self, text: str) -> None:
        """Warn the user. A warning alone is no reason to keep a new session, or to fail on a full disk."""
        if not self._unused:
            with contextlib.suppress(LazarusError):
                self.record(records.Warned(text))
                return
        self.events.publish(Notice(text, "warning"))

    def sync(self) -> None:
        with self._lock:
            self._journal.sync()

    def close(self) -> None:
        """A new session in which nothing happened is not kept."""
        if self._unused:
            self.folder.clear()
            if self._made_folder:
                with contextlib.suppress(OSError):
                    self.folder.path.rmdir()
        self._unused = False
        with self._lock:
            self._journal.close()
        self.events.close()
