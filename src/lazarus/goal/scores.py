"""Reading a score, and a verdict on tests, out of what a goal's commands gave."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lazarus.data.junit import Case, CaseStatus
from lazarus.data.measurements import TestSummary
from lazarus.data.text import one_line

# Digits inside a word, as in "p99" or "top-1", belong to the name of the figure.
_NAME_OR_NUMBER = re.compile(
    r"\b[A-Za-z_][\w.]*(?:[-@]\d+)?|([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)
_PLURAL = re.compile(r"(?<=[a-z]{3})s\b")
_NAMES_IN_SUMMARY = 50


class Figure(NamedTuple):
    """A number, and its `label`: the words around it, which say what it means. Or else the `problem`."""

    value: float | None
    label: str = ""
    problem: str = ""
    is_ambiguous: bool = False


def figure_in(line: str) -> Figure:
    """The one number in a line such as `val_bpb: 0.99`, `total_ms=152` or `87.5%`."""
    if not line:
        return Figure(None, problem="the score command printed nothing on stdout")
    numbers = [found[1] for found in _NAME_OR_NUMBER.finditer(line) if found[1]]
    shown = one_line(line, 120)
    if len(numbers) > 1:
        return Figure(None, problem=f"the score's line has several numbers: {shown}", is_ambiguous=True)
    if not numbers or not math.isfinite(float(numbers[0])):
        return Figure(None, problem=f"the last line on stdout is not a finite number: {shown}")
    words = _NAME_OR_NUMBER.sub(lambda found: "#" if found[1] else found[0], line)
    label = _PLURAL.sub("", words.lower())  # "1 error" and "2 errors" mean the same.
    return Figure(float(numbers[0]), "".join(label.split()))


def statuses(cases: Iterable[Case]) -> dict[str, CaseStatus]:
    return {case.name: case.status for case in cases}


def lost_tests(start: Mapping[str, CaseStatus], now: Mapping[str, CaseStatus]) -> list[str]:
    """The tests that ran at the start, and are now skipped or gone."""
    ran = (name for name, status in start.items() if status in ("passed", "failed"))
    return [name for name in ran if now.get(name, "skipped") == "skipped"]


def summarise_tests(
    start: Mapping[str, CaseStatus], before: Mapping[str, CaseStatus], now: Mapping[str, CaseStatus]
) -> TestSummary:
    """The counts for `now`, and how it differs from `before`."""
    passed = [name for name, status in now.items() if status == "passed"]
    failed = sum(status in ("failed", "not_loaded") for status in now.values())
    lost = lost_tests(start, now)
    fixed = [name for name in passed if before and before.get(name) != "passed"]
    broken = [name for name, status in before.items() if status == "passed" and now.get(name) != "passed"]
    return TestSummary(
        passed=len(passed),
        failed=failed + len(lost),
        fixed=len(fixed),
        broken=len(broken),
        lost=len(lost),
        fixed_names=tuple(fixed[:_NAMES_IN_SUMMARY]),
        broken_names=tuple(broken[:_NAMES_IN_SUMMARY]),
        lost_names=tuple(lost[:_NAMES_IN_SUMMARY]),
    )
