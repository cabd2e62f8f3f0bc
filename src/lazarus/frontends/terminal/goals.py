"""/until and /score: setting a goal, and showing it."""

import re
import shlex
from typing import Any

from lazarus import commands, config
from lazarus.data.errors import UsageError
from lazarus.data.text import count
from lazarus.frontends.terminal.conversation import Conversation

_OPTION = r"""--(?:minimize|target[ =]+[-+.\d]\S*|(?:protect|patience)[ =]+(?:"[^"]*"|'[^']*'|[^\s"']+))"""
_ARGUMENT = re.compile(rf"((?:{_OPTION}(?:\s+|$))*)(.*?)((?:\s+{_OPTION})*)", re.DOTALL)
_USAGE = (
    "/until COMMAND works until the command passes. /score COMMAND raises the number that it prints last,"
    " and takes --minimize and --target N. Both take --protect PATH and --patience N."
)


def set_goal(kind: str, conversation: Conversation, argument: str) -> None:
    """`kind` is "until" or "score"."""
    agent, view = conversation.agent, conversation.view
    if argument.strip() == "off":
        agent.send(commands.SetGoal())
        view.say("The goal is dropped.")
    elif argument.strip():
        agent.send(read(kind, argument))
        _show(conversation, "Now say what to do, and the model works toward it.")
    else:
        _show(conversation, f"/{kind} off drops it.")


def read(kind: str, argument: str) -> commands.SetGoal:
    """Our options may stand before or after the command. A command in quotes keeps any of its own."""
    parts = _ARGUMENT.fullmatch(argument.strip())
    if not parts or not parts[2] or parts[2].startswith("-"):
        raise UsageError(_USAGE)
    is_quoted = re.fullmatch(r"(['\"])(?:(?!\1).)*\1", parts[2])
    given: dict[str, Any] = {kind: parts[2][1:-1] if is_quoted else parts[2], "protect": []}
    for option in re.findall(_OPTION, f"{parts[1]} {parts[3]}"):
        name, *value = re.split("[ =]+", option[2:], maxsplit=1)
        if name == "protect":
            given[name].append(value[0].strip("\"'"))
        else:
            given[name] = value[0] if value else True
    checked = config.load(given)
    return commands.SetGoal(**{name: getattr(checked, name) for name in given})


def _show(conversation: Conversation, advice: str) -> None:
    if (now := conversation.agent.status.goal) is None:
        conversation.say(f"There is no goal. {_USAGE}")
        return
    goal = now.goal
    items = {
        "task": goal.task,
        "until": goal.until,
        "minimize" if goal.minimize else "maximize": goal.score,
        "target": goal.target,
        "check": goal.check,
        "protect": shlex.join(goal.protect),
        "patience": f"{count(goal.patience, 'answer')} with no progress",
        "attempts": now.attempts or None,
        "best": now.best,
    }
    shown = {name: f"{value:.10g}" if isinstance(value, float) else value for name, value in items.items()}
    conversation.view.table([(name, str(value)[:300]) for name, value in shown.items() if value])
    conversation.say(advice)
