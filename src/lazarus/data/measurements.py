"""What measuring the work gives, as data. These types are stored in journals, so only add to them."""

from typing import Literal

from msgspec import Struct, field

from lazarus.data import clock
from lazarus.data.junit import CaseStatus

Verdict = Literal["better", "worse", "same"]
"""How files compare with the best before them. "same" means that they were not shown to differ."""
MeasurementKind = Literal["start", "cell", "done", "late", "closing", "stop", "again"]
"""What a measurement was made for: the start of a turn, `score()`, the model's answer, a comparison that had
been put off, the closing round, a spent budget, or the final reading of the files that the run ends on."""


class Gain(Struct, frozen=True):
    """An improvement over the score `start`, with its 95% interval, in the score's units. More is better.

    It comes from so many `pairs` of fresh runs. An exact score needs none.
    """

    value: float
    low: float
    high: float
    start: float
    pairs: int = 0


class TestSummary(Struct, frozen=True, omit_defaults=True):
    """How many tests pass and fail, and how many are newly `fixed` or `broken`. Only the first are named.

    The `lost` ones ran at the start, and are now skipped or gone. They count as failing.
    """

    passed: int
    failed: int
    fixed: int = 0
    broken: int = 0
    lost: int = 0
    fixed_names: tuple[str, ...] = ()
    broken_names: tuple[str, ...] = ()
    lost_names: tuple[str, ...] = ()


class Measurement(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="measurement"):
    """The journal's record of one attempt, or of the final reading of one. `files` is its checkpoint."""

    attempt: int
    kind: MeasurementKind
    note: str
    files: str
    passed: bool
    score: float | None = None
    """The median of the runs of these files."""
    problem: str = ""
    changed: bool = False
    """Whether the model has changed files since its last answer."""
    withdraws: int | None = None
    """An earlier attempt that the model has found to be wrong."""
    files_id: str = ""
    """It is the same for the same files, whatever else their checkpoints hold."""
    not_kept: tuple[str, ...] = ()
    """The changed files that are too large for the checkpoint."""
    put_back: tuple[str, ...] = ()
    """The protected paths that had been changed."""

    verdict: Verdict | None = None
    against: int | None = None
    """The attempt that the verdict compares it with."""
    pairs: int = 0
    """How many pairs of runs the verdict rests on."""
    put_off: bool = False
    """Whether the comparison waits for the model's answer, because a run is slow."""
    stays: Literal["", "asked", "repair"] = ""
    """Why it becomes the best though it is worse: the user asked for work, or the best had to be repaired."""
    rival: tuple[bool, float | None] | None = None
    """If the best files were run too, whether they passed and what they scored."""
    rival_id: str = ""
    rebuilds: bool | None = None
    """If it was tried, whether running the check after each switch changed the verdict."""

    noisy: bool = False
    """Whether the same files have ever scored differently."""
    repeats: tuple[tuple[float, float], ...] = ()
    """The scores of two runs in a row of the same files."""
    label: str = ""
    """The words around the score."""
    status: int = 0
    """The score command's exit status."""
    seconds: float = 0.0
    """How long one run of all the commands took."""
    score_seconds: float = 0.0

    gain: Gain | None = None
    outside_cause: bool = False
    """Whether the final reading fell because of something that is not in the files."""
    tests: TestSummary | None = None
    """It compares the tests with those of the measurement before."""
    test_changes: dict[str, CaseStatus | None] = field(default_factory=dict[str, CaseStatus | None])
    """The tests whose status differs from the measurement before. None means that one is gone."""
    time: float = field(default_factory=lambda: round(clock.now(), 3))

    @property
    def identity(self) -> str:
        """Format 2 has no `files_id`. With no checkpoints this is empty, and equals nothing."""
        return self.files_id or self.files


Check = Literal["until", "score", "check", "junit", "holdout", "setup"]


class GoalResult(Struct, frozen=True, omit_defaults=True):
    """What a goal's run came to. `summary` says all of it for people, a sentence to a line."""

    summary: str
    attempt: int | None = None
    """The attempt whose files the run ended on. None if they were left as they were."""
    verified: tuple[Check, ...] = ()
    """The settings whose commands held for the final files. "setup" stands for the clean copy."""
    reviewed: bool = False
    """Whether the model checked its own work in a fresh context. That is no measurement."""
    tests: TestSummary | None = None
    """It compares the final tests with those at the start."""
    too_good: bool = False
    gave_up: str = ""
    taken_back: tuple[str, ...] = ()
    """The files that were changed by returning to an earlier attempt."""
    undo_command: str = ""
    """The command that brings back what the last return replaced."""
    put_back: tuple[str, ...] = ()
    """The paths that the model may not change, and that had to be put back."""
    stale_answer: bool = False
    """Whether the model's last answer was written before a return."""
