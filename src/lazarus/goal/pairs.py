"""What pairs of noisy scores show.

A benchmark's score moves with whatever else the computer is doing, over seconds and over hours, so an old
score says little about a new one. Two versions are run in turn, and only the difference within each pair
counts. Timings vary by a factor and not by an amount, so positive scores are compared by their ratio.

The thresholds come from simulation: `tests/goal/test_noise.py` holds them to their error rates.
"""

import itertools
import math
import statistics
from collections.abc import Sequence

from lazarus.data.measurements import Gain, Verdict

Pair = tuple[float, float]

_CLIP = 3
"""One pair counts for this many units of noise at most, so that a single stalled run cannot decide."""
_TOLL = 0.75
"""What each pair costs a claim. A difference of less than this many units is not worth showing."""
_SHOWN = 8
"""The lead at which a claim is shown. Even the clearest difference takes four pairs."""
_HOPELESS = -1.6
"""The lead at which a claim is given up. One stalled run must not be enough for that."""
_Z_95 = 1.96
_MEDIAN_DIFFERENCE = 0.954
"""The median difference between two Gaussian values, in standard deviations."""


def sequential_verdict(pairs: Sequence[Pair], repeats: Sequence[Pair], *, minimize: bool) -> Verdict | None:
    """Wald's sequential test, in both directions. None means that another pair is needed.

    Each of `pairs` has the new score first. Each of `repeats` has two runs in a row of the same files.
    """
    gains = _gains_in_units(pairs, repeats, minimize=minimize)
    lead = abs(sum(gains)) - _TOLL * len(gains)
    if lead >= _SHOWN:
        return "better" if sum(gains) > 0 else "worse"
    return "same" if lead <= _HOPELESS else None


def is_far_apart(pair: Pair, repeats: Sequence[Pair]) -> bool:
    """Whether two scores differ by much more than noise between neighbouring runs would explain."""
    by_ratio = _all_positive([pair, *repeats])
    return abs(_difference(pair, by_ratio)) > 2 * _CLIP * _unit(repeats, by_ratio)


def spread(repeats: Sequence[Pair], score: float) -> float:
    """The standard deviation of one run whose score is about `score`, in the score's units."""
    by_ratio = _all_positive([(score, score), *repeats])
    return _unit(repeats, by_ratio) / _MEDIAN_DIFFERENCE * (score if by_ratio else 1)


def gain(pairs: Sequence[Pair], *, minimize: bool) -> Gain:
    """The Hodges-Lehmann estimate of the improvement, with Wilcoxon's 95% interval. It needs five pairs."""
    by_ratio, start = _all_positive(pairs), statistics.median(old for _, old in pairs)
    differences = [_difference(pair, by_ratio) for pair in pairs]
    averages = sorted((a + b) / 2 for a, b in itertools.combinations_with_replacement(differences, 2))
    count = len(pairs)
    deviation = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    left_out = max(0, int(len(averages) / 2 - _Z_95 * deviation - 0.5))

    def improvement(difference: float) -> float:
        change = start * math.expm1(difference) if by_ratio else difference
        return -change if minimize else change

    low, high = sorted((improvement(averages[left_out]), improvement(averages[-1 - left_out])))
    margin = _rounding(pairs)
    figures = (improvement(statistics.median(averages)), low - margin, high + margin, start)
    value, low, high, start = (float(f"{figure:.10g}") for figure in figures)
    return Gain(value, low, high, start, count)


def _gains_in_units(pairs: Sequence[Pair], repeats: Sequence[Pair], *, minimize: bool) -> list[float]:
    by_ratio = _all_positive([*pairs, *repeats])
    unit = _unit(repeats, by_ratio) * (-1 if minimize else 1)
    return [max(-_CLIP, min(_CLIP, _difference(pair, by_ratio) / unit)) for pair in pairs]


def _unit(repeats: Sequence[Pair], by_ratio: bool) -> float:
    """The usual difference between two runs in a row, and for a coarse score at least half a step."""
    differences = [abs(_difference(pair, by_ratio)) for pair in repeats] or [0.0]
    return max(statistics.median(differences), min(filter(None, differences), default=1e-12) / 2)


def _rounding(pairs: Sequence[Pair]) -> float:
    """If scores are so coarse that they often tie, half of their smallest step."""
    sides = [sorted(set(scores)) for scores in zip(*pairs, strict=True)]
    steps = [high - low for scores in sides for low, high in itertools.pairwise(scores)]
    return min(steps) / 2 if steps and len(steps) < len(pairs) else 0


def _all_positive(pairs: Sequence[Pair]) -> bool:
    return all(score > 0 for pair in pairs for score in pair)


def _difference(pair: Pair, by_ratio: bool) -> float:
    return math.log(pair[0]) - math.log(pair[1]) if by_ratio else pair[0] - pair[1]
