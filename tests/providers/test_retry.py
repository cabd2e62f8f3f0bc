"""The loop that tries again, with scripted failures and no server."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazarus.data.errors import ProviderError
from lazarus.providers import retry
from lazarus.providers.failures import AttemptError
from lazarus.providers.retry import BRIEF, WATCHED, Patience, Waits, retrying

UNATTENDED = Patience(waits=Waits(86400, math.inf, sleep=lambda failure, seconds: None))
FAILURES = [
    {"transient": True},
    {"transient": True, "wait": 0},
    {"transient": True, "wait": 300},
    {"transient": True, "costly": True},
    {"costly": True},
    {"kind": "quota", "transient": True},
]


@pytest.fixture(autouse=True, scope="module")
def no_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retry, "pause", lambda seconds, cancelled: None)
        yield


def survives(script, most_retries, patience):
    left = list(script)

    def attempt():
        if not left:
            return True
        failure = AttemptError("it failed", **left.pop(0))
        failure.most_retries = most_retries
        raise failure

    try:
        return retrying(attempt, lambda event: None, lambda: False, patience)
    except ProviderError:
        return False


@given(st.lists(st.sampled_from(FAILURES), max_size=8), st.sampled_from([2, 20]))
def test_an_unattended_run_survives_whatever_a_watched_one_does(script, most_retries):
    assert survives(script, most_retries, UNATTENDED) >= survives(script, most_retries, WATCHED)


@pytest.mark.parametrize(("count", "survived"), [(3, True), (4, False)])
def test_a_long_outage_uses_up_no_retry_of_a_failure_that_waiting_cannot_help(count, survived):
    script = [{"transient": True}] * 30 + [{"costly": True}] * count
    assert survives(script, 20, UNATTENDED) == survived


def test_a_loop_inside_another_does_not_multiply_the_retries():
    attempts = []

    def attempt():
        attempts.append(None)
        raise AttemptError("it failed", transient=True)

    with pytest.raises(ProviderError):
        retrying(lambda: retrying(attempt, print, bool, BRIEF), print, bool)
    assert len(attempts) == 3
