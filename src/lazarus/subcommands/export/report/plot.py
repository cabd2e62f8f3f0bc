"""Score and context over time, as SVG. Positions are percentages, so text keeps its size at any width."""

import math
from collections.abc import Callable, Sequence

from lazarus.agent.goal import wording
from lazarus.data.clock import duration
from lazarus.subcommands.export.report.markup import Content, Html, tag
from lazarus.subcommands.export.report.story import Attempt, Story

_Scale = Callable[[float], float]
_MOST_RESETS_OVER_SCORES = 20
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


def plot(story: Story) -> Content:
    if story.seconds <= 0 or len(story.context) < 3:
        return ""

    def x(seconds: float) -> float:
        return round(100 * seconds / story.seconds, 2)

    marks = [
        tag("rect.wait", x=f"{x(at)}%", width=f"{x(length)}%", height="100%") for at, length in story.waits
    ]
    resets = [_line("reset", x(row.at), 0, x(row.at), 100) for row, _ in story.resets]
    y, grid = _axis([tokens for _, tokens in story.context], 2)
    outline = [(x(at), y(tokens)) for at, tokens in story.context]
    area = _shape("polygon.context", [*outline, (100, outline[-1][1]), (100, 100)])
    step = next((step for step in _TIME_STEPS if story.seconds < 5 * step), story.seconds // 345600 * 86400)
    ticks = [n * step for n in range(int(story.seconds // step) + 1)]
    times = [tag("text.time", duration(at) if at else "0", x=f"{x(at)}%", y="100%", dy=18) for at in ticks]
    keys = {"reset": "context reset"} if story.resets else {}
    keys |= {"wait": "waiting for the provider"} if story.waits else {}
    if scores := _scores(story, x, [marks, resets if len(resets) <= _MOST_RESETS_OVER_SCORES else ""]):
        keys = {"gain": "a new best", "miss": "no gain", "fail": "did not count", **keys}
    return tag(
        "figure.card",
        scores,
        tag("h3", "Context, in tokens"),
        tag("svg.tokens", grid, marks, resets, area, times, role="img", aria_label="Context over time"),
        tag("figcaption", (tag(f"span.key.{name}", words) for name, words in keys.items())),
    )


def _scores(story: Story, x: _Scale, marks: Content) -> Content:
    """The latest goal's attempts. Those with no score lie below the axis."""
    if not story.goals:
        return ""
    goal, attempts = story.goals[-1][0].goal, story.goals[-1][1]
    scores = [attempt.record.score for attempt in attempts if attempt.record.score is not None]
    if not scores:
        return ""
    scores += [] if goal.target is None else [goal.target]
    is_wide = 0 < 30 * min(scores) < max(scores)
    y, grid = _log_axis(scores) if is_wide else _axis(scores, 5)
    best: list[tuple[float, float]] = []
    for attempt in attempts:
        if attempt.gained and attempt.record.score is not None:
            best += [(x(attempt.at), best[-1][1])] if best else []
            best.append((x(attempt.at), y(attempt.record.score)))
    drawn = [grid, marks, _shape("polyline.best", [*best, (100, best[-1][1])]) if best else ""]
    if goal.target is not None:
        height = y(goal.target)
        drawn += [
            _line("target", 0, height, 100, height),
            tag("text.target", "target", y=f"{height}%", dy=-5),
        ]
    drawn += [_dot(attempt, x, y) for attempt in sorted(attempts, key=lambda attempt: attempt.gained)]
    heading = f"Score, {'lower' if goal.minimize else 'higher'} is better{' (log scale)' if is_wide else ''}"
    return tag("h3", heading), tag("svg.scores", drawn, role="img", aria_label="Score over time")


def _dot(attempt: Attempt, x: _Scale, y: _Scale) -> Html:
    record = attempt.record
    kind = "fail" if record.score is None else "gain" if attempt.gained else "miss"
    height = 105 if record.score is None else y(record.score)
    title = tag("title", f"Attempt {record.attempt}, {wording.result(record)}: {record.note}")
    dot = tag(f"circle.{kind}", title, cx=f"{x(attempt.at)}%", cy=f"{height}%", r=4 if attempt.gained else 3)
    return tag("a", dot, href=f"#row-{attempt.row.number}", tabindex=-1)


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
