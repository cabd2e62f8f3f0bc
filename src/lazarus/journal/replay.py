"""Reading a whole journal, and leaving out the turns that were undone."""

import functools
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.messages import UserMessage
from lazarus.data.text import first_ten
from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.journal.folder import SessionFolder
from lazarus.journal.state import State, images_in, trimmed


def replay(folder: Path, *then: records.Record) -> tuple[State, list[str]]:
    """The state that a journal implies, and what is wrong with the journal. Holds one context at a time.

    `then` are records to treat as if they had been appended.
    """
    damaged: dict[int, bool] = {}
    undos = Undos()
    state = _fold(undos.watch(chain(journal.read(folder, damaged.__setitem__), then)))
    if undos.spans:
        ledger = state.ledger
        state = _fold(undos.without_undone(chain(journal.read(folder), then)))
        state.ledger, state.undone = ledger, [(turn, undo) for _, turn, undo in undos.open]
    problems = [f"The journal's last record (line {n}) was cut short." for n, torn in damaged.items() if torn]
    if lines := [str(number) for number, torn in damaged.items() if not torn]:
        where = first_ten(lines)
        path = SessionFolder(folder).journal
        problems.append(f"{path} is damaged at line {where}. It is kept; the rest was recovered.")
        # Providers bind their reasoning to the exact history, which may now have a gap.
        state.history = trimmed(state.history, len(images_in(state.history)))
    return state, problems


def standing(folder: Path) -> Iterator[records.Record]:
    """The records of a journal, without the turns that were undone."""
    return Undos.of(folder).without_undone(journal.read(folder))


def _fold(stream: Iterable[records.Record]) -> State:
    state = State()
    for record in stream:
        state.apply(record)
    return state


class Undos:
    """Finds the spans of a journal that undos have taken back."""

    def __init__(self) -> None:
        self.spans: list[range] = []
        self.open: list[tuple[int, records.Turn, records.Undo]] = []
        """The undos that a redo can still take back, each with its turn and that turn's index."""
        self.turns: list[tuple[int, records.Turn]] = []
        """The turns that stand, each after its index."""
        self._is_restoring = False
        self._intent_index = 0
        self._warnings: list[range] = []

    @classmethod
    def of(cls, folder: Path) -> "Undos":
        undos = cls()
        for _ in undos.watch(journal.read(folder)):
            pass
        return undos

    def watch(self, stream: Iterable[records.Record]) -> Iterator[records.Record]:
        turns = self.turns
        for index, record in enumerate(stream):
            self._watch_restores(index, record)
            if isinstance(record, records.Turn):
                turns.append((index, replace(record, message=UserMessage(record.message.text[:200]))))
                self.open.clear()
            elif isinstance(record, records.Undo) and turns:
                start, turn = turns.pop()
                self.open.append((start, turn, record))
                self.spans.append(range(start, index))
            elif isinstance(record, records.Redo) and self.open:
                start, turn, _ = self.open.pop()
                turns.append((start, turn))
                undone = [span for span in self.spans if span.start == start][-1]
                self.spans.remove(undone)
                # What came between the undo and the redo goes, with the variables that it made.
                self.spans.append(range(undone.stop, index))
            yield record

    def _watch_restores(self, index: int, record: records.Record) -> None:
        """The note after a `Restore` tells the model that it was cut short, so it goes at the finish."""
        match record:
            case records.Restore():
                self._is_restoring, self._intent_index = record.action != "return", index
            case records.Note() if self._is_restoring and index == self._intent_index + 1:
                self._warnings.append(range(index, index + 1))
            case records.Turn() | records.Restored() | records.Undo() | records.Redo():
                if not isinstance(record, records.Turn):
                    self.spans += self._warnings
                self._is_restoring, self._warnings = False, []
            case _:
                pass

    def keeps(self, index: int, record: records.Record) -> bool:
        """Call this only once the whole journal has been watched."""
        is_permanent = isinstance(record, records.Header | records.Configured | records.Moved)
        return is_permanent or index not in self._undone

    @functools.cached_property
    def _undone(self) -> set[int]:
        return {index for span in self.spans for index in span}

    def without_undone(self, stream: Iterable[records.Record]) -> Iterator[records.Record]:
        return (record for index, record in enumerate(stream) if self.keeps(index, record))
