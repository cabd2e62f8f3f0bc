"""All that the terminal says about a goal, and how it reads the words after /until and /score."""

import re
import shlex
from typing import Any

from lazarus import commands, config, events
from lazarus.agent.agent import Status
from lazarus.data.errors import UsageError
from lazarus.data.text import count, one_line
from lazarus.frontends.terminal import rows
from lazarus.frontends.terminal.rows import styled

_OPTION = (
    r"""--(?:minimize|target[ =]+[-+.\d]\S*|(?:protect|only|patience)[ =]+(?:"[^"]*"|'[^']*'|[^\s"']+))"""
)
_ARGUMENT = re.compile(rf"((?:{_OPTION}(?:\s+|$))*)(.*?)((?:\s+{_OPTION})*)", re.DOTALL)
USAGE = (
    "/until COMMAND works until the command passes. /score COMMAND raises the number that it prints last,"
    " and takes --minimize and --target N. Both take --protect PATH, --only PATH and --patience N."
)


def read(kind: str, argument: str) -> commands.SetGoal:
    """Our options may stand before or after the command. A command in quotes keeps any of its own."""
    parts = _ARGUMENT.fullmatch(argument.strip())
    if not parts or not parts[2] or parts[2].startswith("-"):
        raise UsageError(USAGE)
    is_quoted = re.fullmatch(r"(['\"])(?:(?!\1).)*\1", parts[2])
    given: dict[str, Any] = {kind: parts[2][1:-1] if is_quoted else parts[2], "protect": [], "only": []}
    for option in re.findall(_OPTION, f"{parts[1]} {parts[3]}"):
        name, *value = re.split("[ =]+", option[2:], maxsplit=1)
        if name in ("protect", "only"):
            given[name].append(value[0].strip("\"'"))
        else:
            given[name] = value[0] if value else True
    checked = config.load(given)
    return commands.SetGoal(**{name: getattr(checked, name) for name in given})


def summary(now: Status) -> list[tuple[str, str]]:
    """The goal and how far it has got, as names and values. It is empty if there is no goal."""
    if (state := now.goal) is None:
        return []
    goal = state.goal
    items = {
        "task": goal.task,
        "until": goal.until,
        "minimize" if goal.minimize else "maximize": goal.score,
        "target": goal.target,
        "check": goal.check,
        "protect": shlex.join(goal.protect),
        "only": shlex.join(goal.only),
        "patience": f"{count(goal.patience, 'answer')} with no progress",
        "attempts": state.attempts or None,
        "best": state.best,
    }
    shown = {name: f"{value:.10g}" if isinstance(value, float) else value for name, value in items.items()}
    return [(name, str(value)[:300]) for name, value in shown.items() if value]


def in_status_line(now: Status) -> str:
    """A few words on the goal, or none if there is no goal."""
    if (state := now.goal) is None:
        return ""
    goal = state.goal
    if not goal.score:
        return f"until {one_line(goal.until or '', 30)}"
    idle = "no score yet" if now.steerable else "next task is scored"
    best = idle if state.best is None else f"best {state.best:.10g}"
    return best if goal.target is None else f"{best}, target {goal.target:.10g}"


def measurement(event: events.Measured, last_reply: str, width: int) -> list[str]:
    """Its note is left out if it only repeats the reply."""
    is_best = event.passed and event.score == event.best
    colour = "green" if is_best else "yellow" if event.passed else "red"
    facts = [event.problem] if event.problem else []
    if event.score is not None:
        facts.insert(0, f"score {event.score:.10g}")
    if event.best is not None:
        facts.append("the best so far" if is_best else f"the best is {event.best:.10g}")
    name = f"Attempt {event.attempt}" + (", again" if event.again else "")
    text = styled(f"{name}: ", "bold") + styled(" · ".join(facts) or "the command passes", colour)
    is_repeat = event.again or event.note in ("", one_line(last_reply, len(event.note)))
    note = rows.paint("  ", rows.cut(styled(event.note, "dim"), width - 2))
    return rows.wrap(text, width, styled("◆ ", colour)) + ([] if is_repeat else [note])
