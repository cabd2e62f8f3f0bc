"""The journal file: locked, appended to, and read back whatever has happened to it."""

import contextlib
import fcntl
import os
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import msgspec

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.masking import masked_json
from lazarus.journal import version1
from lazarus.journal.fingerprints import Fingerprints
from lazarus.journal.folder import SessionFolder
from lazarus.journal.records import VERSION, Record
from lazarus.system.locks import wait_for_lock

_DECODER: "msgspec.json.Decoder[Record]" = msgspec.json.Decoder(Record)
_HEADER = re.compile(rb'"version": ?(\d{1,9})')
_RECORD_START = re.compile(rb'\{"type":"')


class Journal:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self._folder = SessionFolder(folder)
        self.path = self._folder.journal
        flags = os.O_RDWR | os.O_APPEND | (os.O_CREAT if create else 0)
        try:
            self._fd = os.open(self.path, flags, 0o600)
        except OSError as error:
            raise UsageError(f"Cannot open {self.path}: {error.strerror}.") from None
        try:
            # The kernel lets go of this when its holder dies, so there is never a stale lock.
            # A process that only asks whether the session is open holds it too, for an instant.
            if not wait_for_lock(self._fd, 0.05, lambda: None):
                raise BlockingIOError
        except OSError:
            self.close()
            raise UsageError(
                f"Another process is using {folder}. End it, or work on a copy with --fork."
            ) from None
        self._tail_is_whole = False
        self._synced = True
        self._fingerprints = Fingerprints(folder)
        self._entry_is_synced = not create

    def append(self, record: Record) -> Record:
        """Write a record, and return it as a later reader will see it."""
        line = masked_json(record) + b"\n"
        with self._writing():
            if not self._tail_is_whole:
                self._raise_version()
                self._repair_tail()
            self._tail_is_whole = self._synced = False
            view = memoryview(line)
            while view:
                view = view[os.write(self._fd, view) :]
            self._tail_is_whole = True
        self._fingerprints.save_new()
        return _DECODER.decode(line)

    def sync(self) -> None:
        """Make all that was appended outlast a power cut."""
        with self._writing():
            if not self._synced:
                os.fsync(self._fd)
            if not self._entry_is_synced:
                for folder in (self.path.parent, self.path.parent.parent):
                    _sync_folder(folder)
            self._synced = self._entry_is_synced = True

    def close(self) -> None:
        if self._fd >= 0:
            # Closing alone leaves the lock with any child that another thread is just starting.
            fcntl.flock(self._fd, fcntl.LOCK_UN)
            os.close(self._fd)
        self._fd = -1

    @contextlib.contextmanager
    def _writing(self) -> Generator[None]:
        try:
            if not os.fstat(self._fd).st_nlink:
                self._recreate()
            yield
        except OSError as error:
            raise LazarusError(
                f"Cannot write to {self.path}: {error.strerror}. Nothing unrecorded has run."
                " Mend that, and the session can go on.",
                "journal",
            ) from None

    def _recreate(self) -> None:
        """A cell deleted the journal (`git clean -x` will), but we still hold all of it open."""
        self._folder.repair()
        fresh = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(fresh, fcntl.LOCK_EX)
        with open(fresh, "ab", closefd=False) as file:
            while chunk := os.pread(self._fd, 1 << 20, file.tell()):
                file.write(chunk)
        os.close(self._fd)
        self._fd, self._synced, self._entry_is_synced = fresh, False, False

    def _raise_version(self) -> None:
        """Records of this format are about to follow, so an older release must refuse the journal.

        This is the only byte of a journal that is ever rewritten. Old records are known by their shape.
        """
        found = _HEADER.search(os.pread(self._fd, 200, 0).partition(b"\n")[0])
        if found and int(found[1]) < VERSION:
            with open(self.path, "r+b", buffering=0) as file:  # `self._fd` can only append.
                os.pwrite(file.fileno(), b"%d" % VERSION, found.start(1))

    def _repair_tail(self) -> None:
        """End an unfinished last line if it is a whole record, or else move it to a file of its own."""
        start = size = os.fstat(self._fd).st_size
        while start > 0:
            window = max(0, start - (1 << 16))
            line_end = os.pread(self._fd, start - window, window).rfind(b"\n") + 1
            start = window + line_end
            if line_end:
                break
        if not (tail := os.pread(self._fd, size - start, start)):
            return
        if _decode(tail) or _salvage(tail):
            os.write(self._fd, b"\n")
            return
        # On a full disk, going on matters more than half a record.
        with contextlib.suppress(OSError), self.path.with_suffix(".torn").open("ab") as torn:
            os.fchmod(torn.fileno(), 0o600)
            torn.write(tail + b"\n")
        os.ftruncate(self._fd, start)


def read(folder: Path, on_damage: Callable[[int, bool], None] = lambda line, torn: None) -> Iterator[Record]:
    """Every record that can be recovered. `on_damage` gets each bad line, and whether it is a torn tail."""
    path = SessionFolder(folder).journal
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):  # Bytes are split on LF alone.
                if number == 1 and (found := _HEADER.search(line[:200])) and int(found[1]) > VERSION:
                    raise UsageError(
                        f"{folder} is in journal format {int(found[1])}, and this Lazarus reads up to format"
                        f" {VERSION}. Upgrade Lazarus to open it."
                    )
                if record := _decode(line):
                    yield record
                elif line.strip():
                    on_damage(number, not line.endswith(b"\n"))
                    yield from _salvage(line)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _decode(line: bytes) -> Record | None:
    try:
        return version1.upgrade(_DECODER.decode(line))
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return None


def _salvage(line: bytes) -> list[Record]:
    """Whole records in a damaged line: those with a bad byte in their text, or that lost a line break."""
    line = line.decode(errors="replace").encode()
    records: list[Record] = []
    for match, _ in zip(_RECORD_START.finditer(line), range(50), strict=False):
        stamp = re.compile(rb'"time":[\d.]+\}').search(line, match.start())
        if stamp and (record := _decode(line[match.start() : stamp.end()])):
            records.append(record)
    return records


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
