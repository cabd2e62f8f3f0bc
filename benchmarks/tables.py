"""Figures as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

Samples = Sequence[float]
Row = Sequence[str]


def table(title: str, heading: Row, rows: Iterable[Row]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join([f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), ""])


def figure(samples: Samples) -> str:
    """The median, then the least and the greatest."""
    middle, low, high = (_number(pick(samples)) for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def change(measure: str, base: Samples, grown: Samples) -> Row:
    return [measure, figure(base), figure(grown), f"{median(grown) / median(base):.2f}"]


def changes(title: str, base: str, grown: str, rows: Iterable[Row]) -> str:
    """A table of rows from `change`."""
    return table(title, ["measure", base, grown, "ratio"], rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
