"""The checkpoints of a turn: one before its first cell, and one at its end."""

import contextlib
import queue
import threading
import time

from msgspec.structs import replace

from lazarus.agent.context import Context
from lazarus.agent.inbox import TICK
from lazarus.data.errors import LazarusError
from lazarus.data.results import FileChange
from lazarus.events import Notice, Progress
from lazarus.journal import records
from lazarus.machine.checkpointing import TurnStart


def begin(context: Context) -> None:
    """Start the first checkpoint in the background. It is usually ready before the model answers."""
    result = context.turn.first_checkpoint = queue.SimpleQueue[records.Checkpoint]()
    threading.Thread(target=_take_first, args=(context, result), name="checkpoint", daemon=True).start()


def wait_for_first(context: Context) -> None:
    """Call this before anything that could change the project's files."""
    if (result := context.turn.first_checkpoint) is None:
        return
    while True:
        with contextlib.suppress(queue.Empty):
            first = result.get(timeout=TICK)
            break
        context.raise_if_stopped()
        context.emit(Progress("Checkpointing the project's files"))
    context.turn.first_checkpoint = None
    context.session.record(replace(first, time=records.now()))
    if first.problem:
        context.emit_once(Notice(f"No file checkpoints, so undo will not restore files: {first.problem}."))
    for other in first.neighbours:
        caveat = "Undo treats the files that it may have written as conflicts."
        context.emit_once(Notice(f"Session {other} is open in this project too. {caveat}", "warning"))


def end(context: Context) -> tuple[str, tuple[FileChange, ...]]:
    """Take the checkpoint after the turn. Returns its id, and what the turn changed."""
    store, unused = context.machine.checkpoints, context.turn.first_checkpoint
    while unused and unused.empty():  # No cell ran, so the first one is not needed.
        store.abort()
        time.sleep(0.01)
    turn = context.state.ledger.files.latest_turn
    try:
        ended = store.end_turn(TurnStart(turn.before, turn.started) if turn.before else None)
        if ended.doubts:
            context.session.record(records.Doubted(ended.doubts))
        if first := context.state.before_crash:  # To the user, the turn began before the host was restarted.
            now = ended.checkpoint or store.take(first, lasting=False)
            return ended.checkpoint, tuple(store.changes(first, now))
    except LazarusError as error:
        context.warn(f"The changed files cannot be listed: {error}")
        return "", ()
    return ended.checkpoint, ended.changes


def _take_first(context: Context, result: queue.SimpleQueue[records.Checkpoint]) -> None:
    first = records.Checkpoint("", "the checkpoint failed")
    try:
        start = context.machine.checkpoints.begin_turn()
        first = records.Checkpoint(start.checkpoint, neighbours=start.neighbours, started=start.time)
    except LazarusError as error:
        first = records.Checkpoint("", str(error).rstrip("."))
    finally:
        result.put(first)
