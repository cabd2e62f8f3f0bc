"""What a journal says about its goal: the attempts, which is the best, and how long progress has stalled."""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from lazarus.data.goal import Goal
from lazarus.journal.records import Measurement


class Attempts(Struct):
    goal: Goal
    protected: str
    """The id of the copy of the protected paths."""
    measurements: list[Measurement] = field(default_factory=list[Measurement])
    latest_score: float | None = None
    stalls: int = 0
    """How many times in a row the model has said that it is done, with no progress."""
    improved: bool = False
    """Whether the best score has improved since the model last said so."""

    def add(self, new: Measurement) -> None:
        if new.withdraws is not None:
            self._withdraw(new.withdraws)
        best, self.latest_score = self.best, new.score
        if new.kind == "again":
            # A success that cannot be repeated was luck, and must not go on hiding the other attempts.
            if best and self.reaches_goal(best) and not self.reaches_goal(new):
                at = self.measurements.index(best)
                self.measurements[at] = replace(best, score=new.score, passed=new.passed, problem=new.problem)
            return
        self.improved |= best is not None and self.rank(new) > self.rank(best)
        self.measurements.append(new)
        if new.kind == "done":
            self.stalls = 0 if self.improved or new.changed else self.stalls + 1
            self.improved = False

    def _withdraw(self, attempt: int) -> None:
        files = next((wrong.files for wrong in self.measurements if wrong.attempt == attempt), "")
        for at, old in enumerate(self.measurements):
            if old.attempt == attempt or (files and old.files == files and old.attempt > 0):
                self.measurements[at] = replace(old, score=None, passed=False, problem="withdrawn")

    @property
    def best(self) -> Measurement | None:
        """The latest among equals."""
        return max(reversed(self.measurements), key=self.rank, default=None)

    @property
    def best_score(self) -> float | None:
        best = self.best
        return best.score if best else None

    def rank(self, measurement: Measurement) -> tuple[bool, float]:
        if measurement.score is None:
            return measurement.passed, -math.inf
        return measurement.passed, -measurement.score if self.goal.minimize else measurement.score

    def is_met_by(self, measurement: Measurement) -> bool:
        """If the files at the start met the goal, a success needs the latest to meet it too."""
        counts = not self.reaches_goal(self.measurements[0]) or self.reaches_goal(self.measurements[-1])
        return counts and self.reaches_goal(measurement)

    def reaches_goal(self, measurement: Measurement) -> bool:
        """A score with no target has no end of its own."""
        score, target = measurement.score, self.goal.target
        if target is None:
            return measurement.passed and self.goal.until is not None
        on_target = score is not None and (score <= target if self.goal.minimize else score >= target)
        return measurement.passed and on_target
