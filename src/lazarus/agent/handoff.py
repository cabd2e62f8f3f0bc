"""The text that replaces the history at a reset. It is one user message, which every provider accepts."""

import re
from collections.abc import Sequence

from lazarus.agent.tools import FinishedCall
from lazarus.data import arguments
from lazarus.data.messages import Message, Reply, ToolResult
from lazarus.data.text import clip
from lazarus.journal.state import State


def reset_text(state: State, body: str, inventory: str) -> str:
    parts = [
        "[The chat was replaced to free context. The interpreter, its variables and the files are as they"
        " were; recall(regex) searches all that was removed. Go on with the task.]"
    ]
    for entry in state.earlier:
        status = "answered" if entry.finished else "its turn was cut short"
        parts.append(
            f"# Earlier message from the user ({status}; its constraints may still hold)\n{entry.text}"
        )
    for number, message in enumerate(state.request):
        done = " (answered)" if state.end and state.end.outcome == "done" else ""
        parts.append(f"# The user's {'follow-up' if number else 'task'}{done}\n{message.text}")
    return "\n\n".join(filter(None, [*parts, body, f"# In the interpreter\n{inventory}"]))


def from_model(calls: Sequence[FinishedCall]) -> str:
    """The handoff, and any other call of the same reply, whose result would otherwise go unseen."""
    parts: list[str] = []
    for given, result, _ in calls:
        title = "Your handoff" if isinstance(given, arguments.Handoff) else "Another call in the same reply"
        code, output = arguments.code_of(given) or str(given), result.text
        if len(output) > 200 and _words(output) in _words(code):
            output = "(the same text)"
        parts.append(f"# {title}\n{code}\n\n## Its output\n{output}")
    return "\n\n".join(parts)


def _words(text: str) -> str:
    """Without the quotes and escapes in which a string differs from what it prints."""
    return " ".join(re.sub(r"\\n|[\\'\"]", " ", text).split())


def from_host(state: State, budget: int) -> str:
    """In place of a handoff: the last one that the model wrote, and as many of the latest steps as fit."""
    if budget <= 0:
        return "# No handoff was written\nUse recall() and the files to see how far you came."
    previous = clip(state.handoff, budget // 3).replace(
        "# Your handoff", "# Your last handoff, perhaps of an earlier task", 1
    )
    lines: list[str] = []
    room = budget - len(previous)
    start = next(
        (n for n, message in enumerate(state.history) if isinstance(message, Reply)), len(state.history)
    )
    for message in reversed(state.history[start:]):
        if (room := room - len(line := _brief(message))) < 0:
            break
        lines.append(line)
    steps = "\n".join(["# No handoff was written. Your latest steps, shortened", *reversed(lines)])
    return f"{previous}\n\n{steps}".strip()


def _brief(message: Message) -> str:
    if not isinstance(message, Reply):
        return f"{'result' if isinstance(message, ToolResult) else 'message'}: {clip(message.text, 500)}"
    calls = (
        f"{c.name}: {clip(arguments.code_of(arguments.parse(c)) or c.arguments, 500)}" for c in message.calls
    )
    return "\n".join([*([f"you: {clip(message.text, 500)}"] if message.text else []), *calls])
