"""The checkpoints of a turn: one before its first cell, and one at its end."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lazarus.agent.inbox import TICK, Emit, Inbox
from lazarus.data.errors import LazarusError
from lazarus.data.paths import git_root
from lazarus.data.text import scrub
from lazarus.events import FileChange, Notice, Progress
from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.journal.session import Session

if TYPE_CHECKING:
    from lazarus.machine.checkpoints import Checkpoints


def checkpoints_of(session: Session) -> "Checkpoints":
    from lazarus.machine.checkpoints import Checkpoints

    own = [session.folder / name for name in (journal.NAME, "jobs", "snapshots")]
    return Checkpoints(Path(session.header.root), session.header.id, exclude=own)


class Files:
    def __init__(self, session: Session, inbox: Inbox, emit: Emit) -> None:
        self._session = session
        self._inbox = inbox
        self._emit = emit
        self._taking: _Taking | None = None
        self._said: set[str] = set()

    def begin(self) -> None:
        """Start on the checkpoint. It is ready, as a rule, before the model has answered."""
        self.abort()
        root = Path(self._session.header.root)
        if git_root(root) == root:
            self._taking = _Taking(self._session)
        else:
            self._say_once("this is not a git repository")

    def before_effects(self) -> None:
        if (taking := self._taking) is None:
            return
        while not taking.done.wait(TICK):
            self._inbox.raise_if_stopped()
            self._emit(Progress("Checkpointing the project's files"))
        self._taking = None
        if taking.files:
            self._session.record(records.Checkpoint(taking.files))
        else:
            self._say_once(taking.problem)

    def end(self) -> tuple[str, tuple[FileChange, ...]]:
        """The checkpoint after the turn, and what the turn changed."""
        self.abort()
        if not (before := self._session.state.checkpoint):
            return "", ()
        taking = _Taking(self._session)
        taking.done.wait()
        try:
            changes = taking.store.changes(before, taking.files) if taking.files not in ("", before) else []
        except LazarusError as error:
            changes, taking.problem = [], str(error)
        if taking.problem:
            self._emit(Notice(f"The changed files cannot be listed: {taking.problem}", "warning"))
        return taking.files, tuple(replace(change, path=scrub(change.path)) for change in changes)

    def abort(self) -> None:
        taking, self._taking = self._taking, None
        while taking is not None and not taking.done.is_set():
            taking.store.abort()
            taking.done.wait(0.01)

    def _say_once(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            self._emit(Notice(f"No file checkpoints, so undo will not restore files: {reason.rstrip('.')}."))


class _Taking:
    def __init__(self, session: Session) -> None:
        self.store = checkpoints_of(session)
        self.files = ""
        self.problem = ""
        self.done = threading.Event()
        threading.Thread(target=self._take, name="checkpoint", daemon=True).start()

    def _take(self) -> None:
        try:
            self.files = self.store.take()
        except LazarusError as error:
            self.problem = str(error)
        finally:
            self.done.set()
