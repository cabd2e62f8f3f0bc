"""A clock for budgets and waits that a test can move, and on which a sleep takes no time."""

import time

from lazarus.data import clock


class SimulatedTime:
    def __init__(self):
        self.ahead = 0.0

    def advance(self, seconds):
        self.ahead += seconds


def simulate_time(monkeypatch):
    simulated = SimulatedTime()
    monkeypatch.setattr(clock, "now", lambda: time.time() + simulated.ahead)
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + simulated.ahead)
    monkeypatch.setattr(clock, "sleep", simulated.advance)
    return simulated
