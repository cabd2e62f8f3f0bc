"""Reading a score and wording a result."""

import pytest

from lazarus.data.measurements import Gain
from lazarus.goal import scores, wording


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("7", 7),
        ("1_000", 1000),
        ("-1.5e-3", -0.0015),
        (".5", 0.5),
        ("val_bpb: 0.99", 0.99),
        ("total_ms=152", 152),
        ("speedup: 1.20x", 1.2),
        ("87.5%", 87.5),
        ("12 ms", 12),
        ("p99 latency: 31ms", 31),
        ("top-1 accuracy 0.76", 0.76),
        ("pass@1=0.4", 0.4),
        ("delta=-3", -3),
        ("Found 3 errors.", 3),
        ("python3.11: 8", 8),
    ],
)
def test_the_one_number_in_a_line_is_the_score(line, value):
    assert scores.figure_in(line).value == value


@pytest.mark.parametrize(
    "line", ["10 loops, best of 5: 231 nsec per loop", "15,25", "1,234", "3/40", "1m30s", "0:01.52", "1.2.3"]
)
def test_a_line_with_several_numbers_is_ambiguous(line):
    figure = scores.figure_in(line)
    assert figure.value is None
    assert figure.is_ambiguous


@pytest.mark.parametrize("line", ["", "nan", "inf", "1e999", "done"])
def test_a_line_with_no_finite_number_has_no_score(line):
    assert scores.figure_in(line).value is None


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("time: 1.2 s", "Time:   30.5 s", True),
        ("Found 2 errors", "Found 1 error", True),
        ("time: 1.2 s", "time: 900 ms", False),
        ("val_bpb: 0.99", "step: 3", False),
        ("7", "exit 7", False),
    ],
)
def test_figures_have_one_meaning_only_if_the_same_words_surround_them(first, second, is_same):
    assert (scores.figure_in(first).label == scores.figure_in(second).label) == is_same


def test_a_test_that_ran_at_the_start_and_is_skipped_or_gone_counts_as_failing():
    start = {"a": "passed", "b": "failed", "c": "skipped", "d": "passed", "file": "not_loaded"}
    summary = scores.summarise_tests(start, start, {"a": "skipped", "d": "passed", "new": "passed"})
    assert (summary.passed, summary.failed) == (2, 2)
    assert summary.lost_names == ("a", "b")
    assert summary.fixed_names == ("new",)
    assert summary.broken_names == ("a",)


@pytest.mark.parametrize(
    ("gain", "minimize", "words"),
    [
        (Gain(14, 11, 17, 100), True, "14% lower (11 to 17%)"),
        (Gain(0.02, 0.02, 0.02, 0.8), False, "2.5% higher"),
        (Gain(99.96, 99.96, 99.96, 100), True, "99.96% lower"),
        (Gain(5, 4, 6.5, 0), False, "5 higher (4 to 6.5)"),
        (None, True, "No gain was shown"),
    ],
)
def test_a_gain_is_worded_as_a_share_of_the_start_where_that_has_a_meaning(gain, minimize, words):
    assert wording.gain(gain, minimize=minimize) == words
