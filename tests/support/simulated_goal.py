"""A goal's real rules, driven with no files and no commands. Run this module for the figures in the manual.

A version of the files is only its true gain, in standard deviations of the noise between neighbouring runs.
"""

import itertools
import math
import random
import statistics
import sys
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.goal import Goal
from lazarus.data.measurements import Measurement
from lazarus.goal import rules

_RUNS_WHILE_THE_MODEL_WORKS = 20


class Bench:
    """`score(files)` gives a run's score, or a whole `Reading`. Any hashable value can stand for files."""

    def __init__(self, goal, score, *, seconds=1.0, seconds_left=math.inf):
        self.attempts = rules.Attempts(goal)
        self.runs = []
        self.seconds_left = seconds_left
        self._score, self._seconds = score, seconds
        self._files = {}

    def files_of(self, measurement):
        return self._files[measurement.files]

    def measure(self, files, kind="cell"):
        attempts = self.attempts
        self._files[repr(files)] = files
        ids = {"new": repr(files), "best": attempts.best.files if attempts.best else ""}
        ids["start"] = attempts.measurements[0].files if attempts.measurements else ""
        number = attempts.kept.attempt if kind == "again" else len(attempts.measurements)
        changed = attempts.last_answer is not None and attempts.last_answer.files != ids["new"]
        draft = Measurement(number, kind, "", ids["new"], False, changed=changed, files_id=ids["new"])
        steps, reading = rules.Trial(attempts, draft, ids).steps(), None
        try:
            while True:
                run = steps.send(reading)
                reading = self._run(self._files[ids[run.side]], run.with_checks)
        except StopIteration as finished:
            attempts.add(finished.value)
            return finished.value

    def finish(self, files):
        """The model answers until the run ends. Returns the last action, and the files that are on disk."""
        attempts = self.attempts
        while True:
            if attempts.leader and self.files_of(attempts.leader) != files:
                self.measure(self.files_of(attempts.leader), "late")
            self.measure(files, "done")
            is_confirmed = False
            while True:
                on_disk = self.files_of(attempts.kept) == files
                now = rules.Situation(kept_is_on_disk=on_disk, is_confirmed=is_confirmed and on_disk)
                action = rules.next_action(attempts, now)
                if action == "restore":
                    files, is_confirmed = self.files_of(attempts.kept), False
                elif action == "confirm":
                    self.measure(files, "again")
                    is_confirmed = True
                elif action in ("succeed", "miss"):
                    return action, files
                else:
                    break

    def _run(self, files, with_checks):
        self.runs.append(files)
        self.seconds_left -= self._seconds
        found = self._score(files)
        reading = found if isinstance(found, rules.Reading) else rules.Reading(True, found)
        times = {"seconds": self._seconds, "score_seconds": self._seconds, "seconds_left": self.seconds_left}
        return replace(reading, **times)


def _normalised(series):
    deviation = statistics.median(abs(a - b) for a, b in itertools.pairwise(series)) / 0.954
    return [value / deviation for value in series], deviation


class Noise:
    """A benchmark that takes 100 at the start, and whose score is to be made lower."""

    def __init__(self, name, size=20_000):
        seeded = random.Random(1)
        self.name, self.deviation, self.step = name, 2.0, 0
        series = [seeded.gauss(0, 1) for _ in range(size)]
        if name == "heavy-tailed":  # One run in ten stalls, by 8 standard deviations on average.
            series = [value + (seeded.random() < 0.1) * seeded.expovariate(1 / 8) for value in series]
        elif name == "drifting":  # A slow wander, about three times as large as the noise between neighbours.
            levels = itertools.accumulate(series, lambda level, step: 0.995 * level + 0.3 * step)
            series = [level + seeded.gauss(0, 1) for level in levels]
        elif name == "coarse":  # Scores are rounded to twice the noise, so most runs tie.
            self.step = 4
        elif name == "real":
            lines = (Path(__file__).parents[1] / "goal/timings.txt").read_text().splitlines()[1:]
            logs = [math.log(int(word)) for line in lines for word in line.split()]
            series = [value - statistics.median(logs) for value in logs + logs[::-1]]
        self.series, deviation = _normalised(series)
        self.deviation = deviation if name == "real" else self.deviation

    def truth(self, gain):
        return 100 * math.exp(-gain * self.deviation) if self.name == "real" else 100 - gain * self.deviation

    def bench(self, seed, **options):
        seeded = random.Random(seed)
        position, offset = seeded.randrange(len(self.series)), seeded.uniform(0, self.step)

        def score(files):
            nonlocal position
            position += 1 + _RUNS_WHILE_THE_MODEL_WORKS * (files not in bench.runs[:-1][-20:])
            value = self.truth(files[0] - self.series[position % len(self.series)])
            return self.step * round((value + offset) / self.step) if self.step else value

        bench = Bench(Goal(score="bench", minimize=True), score, **options)
        bench.measure((0, "start"), "start")
        return bench


NOISES = ("Gaussian", "heavy-tailed", "drifting", "coarse", "real")


def error_rates(noise, runs, **options):
    """Percentages over `runs` goals of each kind, and the runs of the benchmark for an idle attempt."""
    false_wins = false_losses = false_gains = idle_runs = kept = taken_back = covered = reported = 0
    for seed in range(runs):
        bench = noise.bench(seed, **options)
        before = len(bench.runs)
        verdicts = [bench.measure((0, number)).verdict for number in range(10)]
        idle_runs += len(bench.runs) - before
        false_wins += verdicts.count("better")
        false_losses += verdicts.count("worse")
        bench.finish((0, 9))
        false_gains += bench.attempts.latest.gain is not None

        bench = noise.bench(seed + runs, **options)
        bench.measure((5, "gain"))
        bench.measure((0, "loss"))
        kept += bench.finish((0, "loss"))[1] == (5, "gain")
        if gain := bench.attempts.latest.gain:
            # The real machine's speed drifts, so there the true gain is a share of the start's present score.
            truth = (100 - noise.truth(5)) * (gain.start / 100 if noise.name == "real" else 1)
            reported += 1
            covered += gain.low <= truth <= gain.high

        bench = noise.bench(seed + 2 * runs, **options)
        taken_back += bench.finish((-5, "loss"))[1] == (0, "start")
    return {
        "false wins": 10 * false_wins / runs,
        "false losses": 10 * false_losses / runs,
        "false gains": 100 * false_gains / runs,
        "gain kept": 100 * kept / runs,
        "loss taken back": 100 * taken_back / runs,
        "interval holds": 100 * covered / reported,
        "runs": idle_runs / runs / 10,
    }


if __name__ == "__main__":
    for name in NOISES:
        rates = error_rates(Noise(name), int(sys.argv[1]) if sys.argv[1:] else 2000)
        print(f"{name:13}", *(f"{what} {rate:.1f}" for what, rate in rates.items()), sep="   ", flush=True)
