"""Which goal a task has: the one in the settings, the session's own, or none."""

import re
from collections.abc import Iterable

from msgspec.structs import asdict, replace

from lazarus import commands, config
from lazarus.agent.context import Context
from lazarus.data.errors import UsageError
from lazarus.data.goal import Goal, GoalStatus
from lazarus.data.settings import Settings

_LIMITS = ("check", "max_steps", "max_cost", "max_time", "wait", "measure_timeout")


def limits(settings: Settings, earlier: Goal) -> Goal:
    """The check and budgets of a task that has no goal.

    Those in `earlier` hold unless the settings differ.
    """
    return replace(Goal(), **_given(earlier, _LIMITS) | _given(settings, _LIMITS))


def next_goal(context: Context) -> Goal | None:
    """The goal that the next task would have."""
    settings, stored = context.settings, context.state.goal
    if context.next_goal:
        settings = _with_goal(settings, context.next_goal)
    elif not (stored or settings.until or settings.score or settings.review):
        return None  # Any other settings of a goal were about the stored one, which has been met or undone.
    return choose(settings, stored.goal if stored else None)


def set_next_goal(context: Context, command: commands.SetGoal) -> None:
    config.load(asdict(command))  # This refuses a wrong value, as it would in a flag.
    choose(_with_goal(context.settings, command), None)  # This refuses values that make no sense together.
    context.next_goal = command


def status(context: Context) -> GoalStatus | None:
    goal, attempts = next_goal(context), context.state.goal
    if goal and attempts and goal.measures_like(attempts.goal):
        return GoalStatus(goal, len(attempts.measurements), attempts.latest_score, attempts.best_score)
    return goal and GoalStatus(goal)


def choose(settings: Settings, stored: Goal | None) -> Goal | None:
    """Settings that are given change the stored goal. If they name other commands, they replace it."""
    given = _given(settings, [name for name in Goal.__struct_fields__ if name != "task"])
    named = [name for name in ("until", "score") if name in given]
    if (
        stored is None
        or (settings.no_goal and not named)
        or any(given[name] != getattr(stored, name) for name in named)
    ):
        stored = Goal()
    goal = replace(stored, **given)
    if not goal.score and (
        goal.minimize or goal.score_pattern or (goal.target is not None and not goal.junit)
    ):
        raise UsageError("--minimize, --target and --score-pattern are about a score. Add --score COMMAND.")
    if goal.score_pattern:
        _check_pattern(goal.score_pattern)
    if goal.junit and not (goal.until or goal.score):
        raise UsageError(
            "--junit is about a command that writes the XML. Add --until COMMAND or --score COMMAND."
        )
    if not goal.is_only_a_check:
        return goal
    if goal.protect or goal.only or goal.holdout or settings.patience:
        raise UsageError(
            "--protect, --only, --holdout and --patience need a goal."
            " Add --until COMMAND, --score COMMAND or --review."
        )
    return None


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise UsageError(f"--score-pattern is not a regular expression: {error}.") from None
    if not groups:
        raise UsageError(r"--score-pattern needs a group around the number, as in 'mean: ([\d.]+)'.")


def _with_goal(settings: Settings, command: commands.SetGoal) -> Settings:
    return replace(settings, **asdict(command), no_goal=True)


def _given(source: Settings | Goal, names: Iterable[str]) -> dict[str, object]:
    values = {name: getattr(source, name) for name in names}
    return {name: value for name, value in values.items() if value not in (None, ()) and value is not False}
