"""One session's folder, held open: its journal and the state that the journal implies."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from lazarus.data.errors import UsageError
from lazarus.data.messages import UserMessage
from lazarus.data.paths import state_dir
from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.journal.state import State, replay


def sessions_dir() -> Path:
    return state_dir() / "sessions"


def new_id() -> str:
    return os.urandom(4).hex()


def new_folder(session_id: str) -> Path:
    return sessions_dir() / f"{time.strftime('%Y%m%d-%H%M%S')}-{session_id}"


class Session:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = folder
        self.state = State()
        self.problems: list[str] = []
        self._made_folder = create and not folder.exists()
        self._created = create
        if create:
            prepare_folder(folder)
        elif not (folder / journal.NAME).is_file():
            raise UsageError(f"{folder} holds no session: it has no {journal.NAME}. See `lazarus sessions`.")
        self._journal = journal.Journal(folder, create=create)
        try:
            if not create:
                self.state, self.problems = replay(folder)
                if self.state.header is None and not self.state.history:
                    raise UsageError(f"{self._journal.path} holds nothing that Lazarus can read.")
            for name in ("jobs", "snapshots"):
                (folder / name).mkdir(mode=0o700, exist_ok=True)
        except BaseException:
            self._journal.close()
            raise

    @property
    def header(self) -> records.Header:
        assert self.state.header is not None
        return self.state.header

    def record(self, record: records.Record) -> None:
        """Nothing enters the state that has not entered the journal."""
        stored = self._journal.append(record)
        if isinstance(stored, records.Undo | records.Redo):
            self.sync()
            self.state = replay(self.folder)[0]
        else:
            self.state.apply(stored)
        self._created = self._created and isinstance(stored, records.Header | records.Configured)

    def note(self, text: str) -> None:
        self.record(records.Note(UserMessage(text)))

    @property
    def snapshots(self) -> tuple[list[str], list[str]]:
        return self.state.earlier_snapshots, self.state.own_snapshots

    def sync(self) -> None:
        self._journal.sync()

    def close(self) -> None:
        """A new session in which nothing happened is not kept."""
        if self._created:
            for name in ("jobs", "snapshots"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
            with contextlib.suppress(OSError):
                self._journal.path.unlink()
                if os.listdir(self.folder) == [".gitignore"]:
                    (self.folder / ".gitignore").unlink()
                if self._made_folder:
                    self.folder.rmdir()
        self._created = False
        self._journal.close()


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        present = os.listdir(folder)
        if journal.NAME in present:
            if not (folder / journal.NAME).stat().st_size:  # Its maker was killed before the first record.
                return
            raise UsageError(f"{folder} already holds a session. Go on with it: --resume {folder}")
        if clash := {"jobs", "snapshots"}.intersection(present):
            raise UsageError(f"{folder} already has a {min(clash)!r} in it. Choose an empty folder.")
        if not present:
            folder.chmod(0o700)
            # Inside a project, this keeps the session out of its commits, checkpoints and undos.
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UsageError(f"Cannot keep a session in {folder}: {error.strerror}.") from None
