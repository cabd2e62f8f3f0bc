"""How scores, verdicts and gains are worded. The model, the front ends and the exports share these words."""

from collections.abc import Sequence

from lazarus.data.measurements import Gain, Measurement, TestSummary
from lazarus.data.text import count, first_ten, one_line
from lazarus.events import Measured

NO_GAIN = "No gain was shown"
TOO_GOOD = (
    "The score is over a hundred times better than at the start. Such a gain more often comes from a cache,"
    " a table of answers or skipped work than from better code."
)


def number(value: float) -> str:
    """Six digits, but every digit of a whole number."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def result(measured: Measurement | Measured) -> str:
    """What the commands gave, as a clause: "score 7", "12 of 40 tests pass" or "the check fails"."""
    tests, score = measured.tests, measured.score
    figures = [] if score is None or (tests and score == tests.passed) else [f"score {number(score)}"]
    if tests:
        figures.append(f"{tests.passed:,} of {tests.passed + tests.failed:,} tests pass")
    if not figures:
        return measured.problem or "the command passes"
    is_plain = tests and tests.failed and measured.problem == "the command fails"
    return ", ".join(figures) + (f", but {measured.problem}" if measured.problem and not is_plain else "")


def verdict(event: Measured) -> str:
    """How an attempt compares with the best, as a clause. Empty where that would add nothing."""
    if event.again or not event.attempt or event.best is None:
        return ""
    best = f"the best is {number(event.best)}"
    if event.put_off:
        return f"not compared yet, as a run is slow; {best}"
    if event.verdict == "better":
        return "better, and the best so far"
    if event.score is None:
        return best
    if event.verdict == "same":
        return f"not shown to differ; {best} now" if event.noise is not None else "the same as the best"
    return f"worse; {best}"


def name(event: Measured) -> str:
    return f"Attempt {event.attempt}{', measured again' if event.again else ''}"


def attempt(event: Measured) -> str:
    """The result, the verdict and the noise, in a line."""
    clauses = [result(event), verdict(event)]
    if event.noise is not None and event.score is not None:
        clauses.append(f"noise {noise(event.noise, event.score)}")
    return " · ".join(filter(None, clauses))


def noise(deviation: float, score: float) -> str:
    return f"±{_percent(deviation / score)}%" if score > 0 else f"±{deviation:.2g}"


def gain(shown: Gain | None, *, minimize: bool) -> str:
    """Such as "14% lower (11 to 17%)". A share of a start that is not positive would mean nothing."""
    if shown is None:
        return NO_GAIN
    direction, unit = "lower" if minimize else "higher", "%" if shown.start > 0 else ""
    value, low, high = (
        _percent(figure / shown.start) if unit else f"{figure:.3g}"
        for figure in (shown.value, shown.low, shown.high)
    )
    interval = f" ({low} to {high}{unit})" if shown.low != shown.high else ""
    return f"{value}{unit} {direction}{interval}"


def tests(summary: TestSummary) -> list[str]:
    """A line for each kind of change to the tests, with the first names."""
    kinds = (
        (summary.fixed, summary.fixed_names, "newly passing"),
        (summary.broken, summary.broken_names, "broken"),
        (summary.lost, summary.lost_names, "skipped or gone since the start, and so failing"),
    )
    return [f"{count(total, 'test')} {what}: {_first(names, total)}" for total, names, what in kinds if total]


def paths(names: Sequence[str]) -> str:
    return first_ten([one_line(name, 100) for name in names])


def _first(names: Sequence[str], total: int) -> str:
    shown = [one_line(name, 100) for name in names[:5]]
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def _percent(share: float) -> str:
    """Two digits, and more where rounding would turn a large gain into 100%."""
    percent = 100 * share
    if 99 < percent < 100:
        return f"{min(percent, 99.99):.2f}"
    return f"{percent:,.0f}" if abs(percent) >= 10 else f"{percent:.2g}"
