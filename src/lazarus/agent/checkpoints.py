"""The checkpoints of a turn: one before its first cell, and one at its end."""

import threading

from lazarus.agent.inbox import TICK, Inbox
from lazarus.data.errors import LazarusError
from lazarus.data.results import FileChange
from lazarus.events import Emit, Notice, Progress
from lazarus.journal import records
from lazarus.journal.activity import is_open
from lazarus.journal.session import Session
from lazarus.machine.interface import Machine


class TurnCheckpoints:
    def __init__(self, session: Session, machine: Machine, inbox: Inbox, emit: Emit) -> None:
        self._session = session
        self._machine = machine
        self._inbox = inbox
        self._emit = emit
        self._thread: threading.Thread | None = None
        self._taken: str | LazarusError = ""
        self._neighbours: tuple[str, ...] = ()
        self._told: set[Notice] = set()

    def begin(self) -> None:
        """Start the first checkpoint in the background. It is usually ready before the model answers."""
        self._thread = threading.Thread(target=self._take, name="checkpoint", daemon=True)
        self._thread.start()

    def wait_until_taken(self) -> None:
        """Call this before anything that could change the project's files."""
        if self._thread is None:
            return
        self._thread.join(TICK)
        while self._thread.is_alive():
            self._inbox.raise_if_stopped()
            self._emit(Progress("Checkpointing the project's files"))
            self._thread.join(TICK)
        self._thread = None
        if isinstance(self._taken, str):
            self._session.record(records.Checkpoint(self._taken, neighbours=self._neighbours))
        else:
            problem = str(self._taken).rstrip(".")
            self._session.record(records.Checkpoint("", problem))
            self._tell_once(Notice(f"No file checkpoints, so undo will not restore files: {problem}."))
        for other in self._neighbours:
            caveat = "Undo treats the files that it may have written as conflicts."
            self._tell_once(Notice(f"Session {other} is open in this project too. {caveat}", "warning"))

    def end(self) -> tuple[str, tuple[FileChange, ...]]:
        """Take the checkpoint after the turn. Returns its id, and what the turn changed."""
        while self._thread and self._thread.is_alive():  # No cell ran, so the first one is not needed.
            self._machine.checkpoints.abort()
            self._thread.join(0.01)
        self._thread = None
        before, after = self._session.state.checkpoint, ""
        if not before:
            return "", ()
        try:
            store = self._machine.checkpoints
            after = store.take(before)
            changes = tuple(store.changes(before, after))
            if written := [change.path for change in changes if change.kind != "deleted"]:
                self._session.record(records.Written(store.change_times(written, before)))
            return after, changes
        except LazarusError as error:
            self._emit(Notice(f"The changed files cannot be listed: {error}", "warning"))
            return after, ()

    def _tell_once(self, notice: Notice) -> None:
        if notice not in self._told:
            self._told.add(notice)
            self._emit(notice)

    def _take(self) -> None:
        self._taken = LazarusError("the checkpoint failed")
        try:
            store = self._machine.checkpoints
            self._neighbours = tuple(name for name, folder in store.neighbours().items() if is_open(folder))
            self._taken = store.take()
        except LazarusError as error:
            self._taken = error
