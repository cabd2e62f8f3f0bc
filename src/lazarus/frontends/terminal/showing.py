"""The /commands that show what was done: /show, /diff and /copy."""

import contextlib
import os

from lazarus import events
from lazarus.data.errors import UsageError
from lazarus.data.masking import mask
from lazarus.data.text import count, plain
from lazarus.frontends.terminal import cells, diffs, rows, status
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.journal.folder import SessionFolder

_LOG_BYTES = 1 << 20


def show(conversation: Conversation, argument: str) -> None:
    """A job's code, its log and its changes, even if it ran before a resume."""
    view, number = conversation.view, argument.strip()
    if not number:
        view.open_shortened()
        return
    log = SessionFolder(conversation.agent.status.directory).jobs / f"{number}.log"
    if not (number.isdecimal() and os.path.isfile(log)):
        raise UsageError(f"There is no job {number}. /jobs lists the recent ones.")
    started = cell = result = None
    for event in conversation.agent.history():
        if isinstance(event, events.CallStarted):
            started = event
        elif isinstance(event, events.CallFinished) and event.job == int(number):
            cell, result = cell or started, event
    done = cells.call(cell, view.width, whole=True) if cell and cell.code else []
    done += cells.log(mask(_end_of(log)), view.width)
    if result and result.report:
        done += cells.verdict(result.report, view.width)
        changed = [file for job, files in list(view.changes) if job == result.job for file in files]
        done += diffs.draw(changed or diffs.read("", result.report.edits, view.root), view.width, whole=True)
    view.block(done)


def diff(conversation: Conversation, argument: str) -> None:
    if (word := argument.strip().lower()) not in ("", "all"):
        raise UsageError("/diff shows the last turn's changes, and /diff all the whole session's.")
    view, patch = conversation.view, conversation.agent.diff(whole_session=bool(word))
    if not patch:
        pointer = "The last turn changed nothing. /diff all shows the whole session's changes."
        view.say("No changes in this session." if word else pointer)
        return
    lines = [line.removesuffix("\r") for line in patch.rstrip("\n").split("\n")]
    texts = [rows.cut(diffs.patch_line(line), 2000) for line in lines[: rows.MOST]]
    if len(lines) > rows.MOST:
        texts.append(rows.more_lines(len(lines) - rows.MOST))
    view.block([rows.paint(text) for text in texts])


def copy(conversation: Conversation, _: str) -> None:
    """Some terminals ignore a request to copy, and over ssh this machine's clipboard is the wrong one."""
    import pyperclip  # pyright: ignore[reportMissingTypeStubs]

    if not (text := plain(conversation.view.last_reply).strip()):
        raise UsageError("There is no reply to copy yet.")
    conversation.view.to_copy = text
    size = count(len(text), "character")
    outcome = f"Sent the last reply ({size}) to the terminal's clipboard. Some terminals do not allow that."
    # pyperclip runs a program from PATH, where a sandboxed cell may have put one.
    if "SSH_CONNECTION" not in os.environ and conversation.agent.status.sandbox == "off":
        with contextlib.suppress(pyperclip.PyperclipException, OSError):
            pyperclip.copy(text)
            outcome = f"Copied the last reply ({size})."
    conversation.say(outcome)


def _end_of(log: os.PathLike[str]) -> str:
    try:
        with open(log, "rb") as file:
            start = file.seek(max(0, os.path.getsize(log) - _LOG_BYTES))
            lines = file.read(_LOG_BYTES).decode(errors="replace").split("\n")
    except OSError as error:
        raise UsageError(f"Cannot read {log}: {error.strerror}.") from None
    if start or len(lines) > rows.MOST:
        lines = [f"… the start is only in {status.short_path(log)}", *lines[1:][-rows.MOST :]]
    return "\n".join(lines)
