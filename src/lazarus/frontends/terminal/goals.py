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
from lazarus.goal import wording

_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"']+)"""
_OPTION = (
    r"--(?:minimize|review|target[ =]+[-+.\d]\S*"
    rf"|(?:protect|only|patience|junit|holdout|score-pattern)[ =]+{_VALUE})"
)
_ARGUMENT = re.compile(rf"((?:{_OPTION}(?:\s+|$))*)(.*?)((?:\s+{_OPTION})*)", re.DOTALL)
USAGE = (
    "/until COMMAND works until the command passes. /score COMMAND raises the number that it prints last,"
    " and takes --minimize, --target N and --score-pattern REGEX. Both take --protect PATH, --only PATH,"
    " --junit GLOB, --holdout COMMAND, --review and --patience N. /until --review needs no command."
)


def read(kind: str, argument: str) -> commands.SetGoal:
    """Our options may stand before or after the command. A command in quotes keeps any of its own."""
    parts = _ARGUMENT.fullmatch(argument.strip())
    if not parts or not (parts[2] or "--review" in parts[1]) or parts[2].startswith("-"):
        raise UsageError(USAGE)
    is_quoted = re.fullmatch(r"(['\"])(?:(?!\1).)*\1", parts[2])
    given: dict[str, Any] = {
        kind: parts[2][1:-1] if is_quoted else parts[2] or None,
        "protect": [],
        "only": [],
    }
    for option in re.findall(_OPTION, f"{parts[1]} {parts[3]}"):
        name, *value = re.split("[ =]+", option[2:], maxsplit=1)
        text = value and (value[0][1:-1] if value[0][0] in "\"'" else value[0])
        if name in ("protect", "only"):
            given[name].append(text)
        else:
            given[name.replace("-", "_")] = text if value else True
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
        "junit": goal.junit,
        "holdout": goal.holdout,
        "setup": goal.setup,
        "review": goal.review and "by the model, in a fresh context",
        "protect": shlex.join(goal.protect),
        "only": shlex.join(goal.only),
        "patience": f"{count(goal.patience, 'answer')} with no progress",
        "attempts": state.attempts or None,
        "best": state.best,
    }
    shown = {
        name: wording.number(value) if isinstance(value, float) else value for name, value in items.items()
    }
    return [(name, str(value)[:300]) for name, value in shown.items() if value]


def in_status_line(now: Status) -> str:
    """A few words on the goal, or none if there is no goal."""
    if (state := now.goal) is None:
        return ""
    goal = state.goal
    if not goal.score:
        return f"until {one_line(goal.until or 'reviewed', 30)}"
    idle = "no score yet" if now.steerable else "next task is scored"
    best = idle if state.best is None else f"best {wording.number(state.best)}"
    return best if goal.target is None else f"{best}, target {wording.number(goal.target)}"


def measurement(event: events.Measured, last_reply: str, width: int) -> list[str]:
    """Its note is left out if it only repeats the reply."""
    colour = "red" if not event.passed else "yellow" if event.verdict == "worse" else "green"
    text = styled(f"{wording.name(event)}: ", "bold") + styled(wording.attempt(event), colour)
    tests = wording.tests(event.tests) if event.tests else []
    is_repeat = event.again or event.note in ("", one_line(last_reply, len(event.note)))
    note = rows.paint("  ", rows.cut(styled(event.note, "dim"), width - 2))
    drawn = rows.wrap(text, width, styled("◆ ", colour)) + ([] if is_repeat else [note])
    return drawn + [row for line in tests for row in rows.wrap(styled(line, "dim"), width, "  ")]
