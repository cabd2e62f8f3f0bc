"""The text that replaces the history at a reset. It is one user message, which every provider accepts."""

import re
from collections.abc import Sequence

from lazarus.agent.tools import FinishedCall
from lazarus.data import arguments
from lazarus.data.messages import Message, Reply, ToolResult, UserMessage
from lazarus.data.text import clip, one_line
from lazarus.journal.state import State

_FOLLOW_UPS = 16_000
"""How many characters of follow-ups a reset repeats word for word. Older ones get a line each."""
_SHORTENED_FOLLOW_UPS = 20


def reset_text(
    state: State, body: str, inventory: str, *, smallest: bool = False, why: str = "to free context"
) -> str:
    """With `smallest`, earlier unfinished requests are shortened too, as the provider refused them."""
    parts = [
        f"[The chat was replaced {why}. The interpreter, its variables and the files are as they were;"
        " recall(regex) searches all that was removed. Go on with the task.]"
    ]
    for entry in state.earlier:
        status = "answered" if entry.finished else "its turn was cut short"
        parts.append(
            f"# Earlier message from the user ({status}; its constraints may still hold)\n{entry.text}"
        )
    answered = "" if state.unfinished else " (answered)"
    for request in state.cut_short:
        sections = _request(f"# The user's earlier task{answered or ' (not finished)'}", request, answered)
        parts += [clip(section, 3000) for section in sections] if smallest else sections
    if state.request:
        parts += _request(f"# The user's task{answered}", state.request, answered)
    return "\n\n".join(filter(None, [*parts, body, f"# In the interpreter\n{inventory}"]))


def _request(heading: str, request: Sequence[UserMessage], answered: str) -> list[str]:
    task, *follow_ups = [message.text for message in request]
    whole: list[str] = []
    while follow_ups and (
        not whole or sum(len(text) + 30 for text in (*whole, follow_ups[-1])) <= _FOLLOW_UPS
    ):
        whole.insert(0, follow_ups.pop())
    sections = [f"{heading}\n{task}"]
    if follow_ups:
        half = _SHORTENED_FOLLOW_UPS // 2
        shown = [*follow_ups[:half], *follow_ups[half:][-half:]]
        title = (
            f"# {len(follow_ups)} older follow-ups, of which {len(shown)} are shown in short;"
            " recall() has all"
        )
        sections.append("\n".join([title, *(f"- {one_line(text, 200)}" for text in shown)]))
    return sections + [f"# The user's follow-up{answered}\n{text}" for text in whole]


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
