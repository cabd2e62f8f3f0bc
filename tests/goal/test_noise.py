"""The real rules keep their error rates on every kind of noise. The manual has a longer run's figures."""

import functools

import pytest

from tests.support.simulated_goal import NOISES, Noise, error_rates


@functools.cache
def noise(name):
    return Noise(name, size=5000)


@pytest.mark.parametrize("name", NOISES)
def test_gains_and_losses_are_judged_within_their_error_rates(name):
    rates = error_rates(noise(name), 100)
    assert rates["false wins"] <= 1.5
    assert rates["false gains"] <= 5
    assert rates["gain kept"] >= 90
    assert rates["loss taken back"] >= 90
    assert rates["interval holds"] >= 90


@pytest.mark.parametrize("name", ["Gaussian", "real"])
def test_a_slow_benchmark_keeps_its_gain_with_one_run_for_each_idea(name):
    rates = error_rates(noise(name), 60, seconds=300)
    assert rates["runs"] < 1.1
    assert rates["gain kept"] >= 90
    assert rates["false gains"] <= 5
