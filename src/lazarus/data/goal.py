"""A goal, as data. These types are stored in journals, so only add to them."""

from msgspec import Struct


class Goal(Struct, frozen=True, omit_defaults=True):
    """What the host measures, and how long it tries. Each field but `task` is the setting of that name."""

    task: str = ""
    until: str | None = None
    score: str | None = None
    check: str | None = None
    minimize: bool = False
    protect: tuple[str, ...] = ()
    target: float | None = None
    patience: int = 5
    max_steps: int | None = None
    max_cost: float | None = None
    max_time: float | None = None
    wait: float | None = None

    def measures_like(self, other: "Goal") -> bool:
        """Whether the attempts at one goal count for the other."""
        names = ("until", "score", "check", "minimize", "protect")
        return all(getattr(self, name) == getattr(other, name) for name in names)


class GoalStatus(Struct, frozen=True):
    goal: Goal
    attempts: int = 0
    latest: float | None = None
    best: float | None = None
