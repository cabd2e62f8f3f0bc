"""Clocks that a test can move: one for budgets and waits, and one for the timeouts of jobs."""

import time

from lazarus.data import clock
from lazarus.machine.interpreter import jobs
from lazarus.worker.programs import AwakeClock
from tests.support.driving import eventually


class SimulatedTime:
    def __init__(self):
        self.ahead = 0.0

    def advance(self, seconds):
        self.ahead += seconds


def simulate_time(monkeypatch):
    """On this clock a sleep takes no time."""
    simulated = SimulatedTime()
    monkeypatch.setattr(clock, "now", lambda: time.time() + simulated.ahead)
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + simulated.ahead)
    monkeypatch.setattr(clock, "sleep", simulated.advance)
    return simulated


class JobTime:
    """Lets time pass for jobs, so that a test needs no timeout that a busy machine could reach too early."""

    def __init__(self, monkeypatch):
        self._ahead = self._counted = 0.0
        job_time = self

        class Clock(AwakeClock):
            def __init__(self):
                super().__init__()
                self._seen = job_time._ahead

            def tick(self):
                job_time._counted = max(job_time._counted, self._seen)
                jump = job_time._ahead - self._seen
                self._seen += jump
                self.seconds += jump
                return super().tick() + jump

        monkeypatch.setattr(jobs, "AwakeClock", Clock)

    def advance(self, seconds):
        self._ahead += seconds

    def wait_until_counted(self):
        """Wait for a job's next tick after the one that had the jump."""
        eventually(lambda: self._counted >= self._ahead)
