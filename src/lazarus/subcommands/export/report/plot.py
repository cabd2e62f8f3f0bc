"""Score, tests and context over time, as SVG.

Positions are percentages, so that text keeps its size at any width.
"""

import math
from collections.abc import Callable, Sequence

from lazarus.data.clock import duration
from lazarus.goal import pairs, wording
from lazarus.subcommands.export.report.changes import kind_of
from lazarus.subcommands.export.report.markup import Content, Html, tag
from lazarus.subcommands.export.report.story import Story
from lazarus.subcommands.export.timeline import GoalRun
from lazarus.subcommands.export.work import note_of

_Scale = Callable[[float], float]
_MOST_RESETS_OVER_SCORES = 20
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_KEYS = {
    "better": "better",
    "same": "not shown to differ",
    "worse": "worse",
    "fail": "no score",
    "noise": "noise of one run (95%)",
    "reset": "context reset",
    "wait": "waiting out an outage",
}


def plot(story: Story) -> Content:
    timeline = story.timeline
    if timeline.seconds <= 0 or len(story.context) < 3:
        return ""

    def x(seconds: float) -> float:
        return round(100 * seconds / timeline.seconds, 2)

    marks = [
        tag("rect.wait", x=f"{x(at)}%", width=f"{x(length)}%", height="100%") for at, length in timeline.waits
    ]
    resets = [_line("reset", x(row.at), 0, x(row.at), 100) for row, _ in story.resets]
    y, grid = _axis([tokens for _, tokens in story.context], 2)
    outline = [(x(at), y(tokens)) for at, tokens in story.context]
    area = _shape("polygon.context", [*outline, (100, outline[-1][1]), (100, 100)])
    total = timeline.seconds
    step = next((step for step in _TIME_STEPS if total < 5 * step), total // 345600 * 86400)
    ticks = [n * step for n in range(int(total // step) + 1)]
    times = [tag("text.time", duration(at) if at else "0", x=f"{x(at)}%", y="100%", dy=18) for at in ticks]
    keys = {"reset" if resets else "", "wait" if marks else ""}
    of_goal: list[Content] = []
    if timeline.goals:
        run, behind = timeline.goals[-1], [marks, resets if len(resets) <= _MOST_RESETS_OVER_SCORES else ""]
        of_goal = [
            _scores(story, run, x, behind) if run.attempts.goal.score else "",
            _tests(story, run, x, behind),
        ]
        keys |= {kind_of(attempt) for attempt in run.attempts.measurements[1:] if any(of_goal)}
        keys.add("noise" if of_goal[0] and run.attempts.noise else "")
    return tag(
        "figure.card",
        of_goal,
        tag("h3", "Context, in tokens"),
        tag("svg.tokens", grid, marks, resets, area, times, role="img", aria_label="Context over time"),
        tag("figcaption", (tag(f"span.key.{name}", words) for name, words in _KEYS.items() if name in keys)),
    )


def _scores(story: Story, run: GoalRun, x: _Scale, behind: Content) -> Content:
    """Each attempt's score, and the line of the kept gains inside a band of noise."""
    attempts, goal = run.attempts, run.attempts.goal
    scores = [attempt.score for attempt in attempts.measurements]
    if all(score is None for score in scores):
        return ""
    kept = [(each.attempt, each.score) for each in (attempts.measurements[0], *attempts.gains())]
    levels = [(x(run.moments[number].seconds), score) for number, score in kept if score is not None]
    margins = [
        (at, score, 1.96 * pairs.spread(attempts.repeats, score)) for at, score in levels if attempts.noise
    ]
    above, below = ([(at, score + sign * margin) for at, score, margin in margins] for sign in (1, -1))
    values = [value for value in (*scores, goal.target) if value is not None]
    values += [value for _, value in (*above, *below)]
    is_wide = 0 < 30 * min(values) < max(values)
    y, grid = _log_axis(values) if is_wide else _axis(values, 5)
    drawn = [
        grid,
        behind,
        _shape("polygon.noise", [*_stairs(above, y), *_stairs(below, y)[::-1]]) if margins else "",
    ]
    drawn.append(_shape("polyline.best", _stairs(levels, y)))
    if goal.target is not None:
        height = y(goal.target)
        drawn += [
            _line("target", 0, height, 100, height),
            tag("text.target", "target", y=f"{height}%", dy=-5),
        ]
    heading = f"Score, {'lower' if goal.minimize else 'higher'} is better{' (log scale)' if is_wide else ''}"
    dots = _dots(story, run, scores, x, y)
    return tag("h3", heading), tag("svg.scores", drawn, dots, role="img", aria_label="Score over time")


def _tests(story: Story, run: GoalRun, x: _Scale, behind: Content) -> Content:
    results = [attempt.tests for attempt in run.attempts.measurements]
    if not any(results):
        return ""
    y, grid = _axis([0, 4, *(tests.passed + tests.failed for tests in results if tests)], 3)
    timed = [(x(when.seconds), tests) for when, tests in zip(run.moments, results, strict=True) if tests]
    passing = _shape("polyline.passing", _stairs([(at, tests.passed) for at, tests in timed], y))
    total = _shape("polyline.total", _stairs([(at, tests.passed + tests.failed) for at, tests in timed], y))
    dots = _dots(story, run, [tests.passed if tests else None for tests in results], x, y)
    drawn = tag("svg.tests", grid, behind, total, passing, dots, role="img", aria_label="Tests over time")
    return tag("h3", "Tests that pass, and all tests (dashed)"), drawn


def _stairs(levels: Sequence[tuple[float, float]], y: _Scale) -> list[tuple[float, float]]:
    """Each level holds until the next, and the last to the end."""
    ends = [*(at for at, _ in levels[1:]), 100]
    return [(at, y(value)) for (start, value), end in zip(levels, ends, strict=False) for at in (start, end)]


def _dots(story: Story, run: GoalRun, values: Sequence[float | None], x: _Scale, y: _Scale) -> Content:
    """An attempt with no value lies below the axis. The gains come last, so that nothing covers them."""
    dots: list[tuple[bool, Html]] = []
    for attempt, when, value in zip(run.attempts.measurements, run.moments, values, strict=True):
        kind, height = ("fail", 105) if value is None else (kind_of(attempt), y(value))
        title = tag("title", f"Attempt {attempt.attempt}, {wording.result(attempt)}: {note_of(attempt, 120)}")
        dot = tag(
            f"circle.{kind}", title, cx=f"{x(when.seconds)}%", cy=f"{height}%", r=3.5 + (kind == "better")
        )
        link = tag("a", dot, href=f"#row-{story.row_at[when.position].number}", tabindex=-1)
        dots.append((kind == "better", link))
    return [link for _, link in sorted(dots, key=lambda dot: dot[0])]


def _axis(values: Sequence[float], parts: int) -> tuple[_Scale, Content]:
    """A scale that holds the values between round numbers, and its grid."""
    low, high = min(values), max(values)
    rough = min(max(high / parts - low / parts or abs(high) / parts or 1, abs(high) * 1e-9, 1e-300), 1e307)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if unit * size >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)

    def y(value: float) -> float:
        return round(100 * (last - value / step) / (last - first), 2)

    return y, [_level(number * step, y) for number in range(first, last + 1)]


def _log_axis(values: Sequence[float]) -> tuple[_Scale, Content]:
    low, high = math.log10(min(values)), math.log10(max(values))

    def y(value: float) -> float:
        return round(100 * (high - math.log10(value)) / (high - low), 2)

    powers = range(math.ceil(low), math.floor(high) + 1, math.ceil((high - low) / 6))
    return y, [_level(10.0**power, y) for power in powers]


def _level(value: float, y: _Scale) -> Content:
    label = f"{value / 1000:g}k" if 10_000 <= value < 1e8 else f"{value:.7g}"
    return _line("grid", 0, y(value), 100, y(value)), tag("text.value", label, x=-8, y=f"{y(value)}%", dy=4)


def _line(name: str, x1: float, y1: float, x2: float, y2: float) -> Html:
    return tag(f"line.{name}", x1=f"{x1}%", y1=f"{y1}%", x2=f"{x2}%", y2=f"{y2}%")


def _shape(name: str, points: Sequence[tuple[float, float]]) -> Html:
    shape = tag(name, points=" ".join(f"{x},{y}" for x, y in points))
    return tag("svg", shape, viewBox="0 0 100 100", preserveAspectRatio="none")
