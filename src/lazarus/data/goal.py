"""A goal, as data. These types are stored in journals, so only add to them."""

from msgspec import Struct

CONTINUE = "Go on with the unfinished task."
"""The text of a request that asks for nothing new."""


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
    score_pattern: str | None = None
    measure_timeout: float = 3600.0
    junit: str | None = None
    holdout: str | None = None
    setup: str | None = None
    review: bool = False
    only: tuple[str, ...] = ()

    @property
    def is_scored(self) -> bool:
        """With no score command, the number of passing tests is the score."""
        return bool(self.score or self.junit)

    @property
    def is_open_ended(self) -> bool:
        """Whether it asks only for a better score, and so can never be met."""
        return bool(self.score) and self.until is None and self.target is None

    @property
    def is_only_a_check(self) -> bool:
        """A task with `--check` alone has a few tries, and keeps no attempts."""
        return not (self.until or self.score or self.review)

    @property
    def has_commands(self) -> bool:
        return bool(self.until or self.score or self.check)

    @property
    def has_final_checks(self) -> bool:
        return bool(self.holdout or (self.setup and self.has_commands))

    def measures_like(self, other: "Goal") -> bool:
        """Whether the attempts at one goal count for the other."""
        names = ("until", "score", "score_pattern", "junit", "check", "minimize", "protect", "only")
        return all(getattr(self, name) == getattr(other, name) for name in names)


class GoalStatus(Struct, frozen=True):
    goal: Goal
    attempts: int = 0
    latest: float | None = None
    best: float | None = None
