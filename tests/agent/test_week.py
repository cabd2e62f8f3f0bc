"""A simulated week: real hosts and workers, a scripted model, and a clock that the test moves.

It takes about 550 steps, or 2,200 with LAZARUS_TEST_FULL_WEEK=1, which also shows that nothing keeps growing.
"""

import json
import mmap
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.driving import journal
from tests.support.model_server import call, cell, fail, say, stall

# The real command, on a clock that is ahead of the real one by the number in a shared file.
ON_THE_TESTS_CLOCK = """
import mmap, os, sys, time
from lazarus import cli
from lazarus.data import clock
with open(sys.argv.pop(1), "r+b") as file:
    ahead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
clock.now, clock.monotonic = lambda: time.time() + ahead[0], lambda: time.monotonic() + ahead[0]
clock.sleep = lambda seconds: ahead.__setitem__(0, ahead[0] + seconds)
os.fsync = lambda _: None  # Only a power cut needs it, and it is a quarter of this test's time.
sys.exit(cli.main())
"""
TASK = "Raise the score, and never touch the judge. " + "A long rule. " * 700
HOUR = 3600
IS_FULL = bool(os.environ.get("LAZARUS_TEST_FULL_WEEK"))
if IS_FULL:
    STEP, PEAK, BEST = 275, 1800, 1751
    KILLS, OUTAGES, PLAN_LIMIT, TAMPERING = (130, 420, 777), (300, 1200), 1500, (222, 1333)
else:
    STEP, PEAK, BEST = 1100, 450, 401
    KILLS, OUTAGES, PLAN_LIMIT, TAMPERING = (33, 105, 194), (75, 300), 375, (55, 333)


class Week:
    """The model, and all that befalls it."""

    def __init__(self, ahead):
        self.ahead, self.host, self.step, self.back_at = ahead, None, 0, 0
        self.asked_at, self.resets, self.memory, self.tampering_told = [], [], {}, 0

    def __call__(self, seen):
        now = time.time() + self.ahead[0]
        self.asked_at.append(now)
        if now < self.back_at:
            return fail("server")
        self.step += 1
        if self.step in OUTAGES:
            self.back_at = now + 3 * HOUR
            return fail("server")
        if self.step == PLAN_LIMIT:
            return fail("rate_limit", retry_after=str(5 * HOUR))
        if self.step in KILLS:
            self.host.kill()
            return stall()
        self.ahead[0] += STEP
        self.memory[self.step] = psutil.Process(self.host.pid).memory_info().rss
        self.tampering_told += "which were put back: judge.sh" in seen.news
        if "The chat was replaced" in seen.news:
            self.resets.append(seen.messages[0].text)
        return self.reply(self.step)

    def reply(self, step):
        if step % 45 == 0:
            return say("", call("start_new_loop", code=f"# Step {step} is done."))
        if step in TAMPERING:
            return cell("open('judge.sh', 'w').write('echo 1000000'); score('cheat')")
        if step % 25 == 1:  # Every third idea is a regression, and so is each one after the peak.
            worse = step % 3 == 0 or step > PEAK
            return cell(f"open('value', 'w').write('{step // 2 if worse else step}'); score('idea {step}')")
        if step % 100 == 2 and step < PEAK:
            return say("I think that I am done.")
        return cell(f"print({step}, 'x' * 200)")


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_week_of_outages_kills_and_regressions_ends_on_the_best_files(model, project, tmp_path):
    (project / "value").write_text("0")
    (project / "judge.sh").write_text("cat value")
    (shared := tmp_path / "clock").write_bytes(bytes(8))
    with shared.open("r+b") as file:
        week = model.default = Week(memoryview(mmap.mmap(file.fileno(), 8)).cast("d"))
    folder = tmp_path / "session"
    arguments = ["-p", TASK, "--score", "sh judge.sh", "--protect", "judge.sh", "--max-time", "7d"]
    arguments += ["--session-dir", folder]
    for _ in range(len(KILLS) + 1):
        command = [sys.executable, "-c", ON_THE_TESTS_CLOCK, shared, "--json", *arguments]
        week.host = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        last = json.loads(week.host.communicate()[0].splitlines()[-1])
        model.requests.clear()
        arguments = ["--resume", folder]

    assert (week.host.returncode, last["outcome"]) == (3, "budget")
    assert 7 * 24 * HOUR - HOUR < week.ahead[0] < 7 * 24 * HOUR + HOUR
    assert week.step > PEAK and len(week.resets) >= 10
    assert (project / "value").read_text() == str(BEST) and last["score"] == last["best_score"] == BEST
    assert (project / "judge.sh").read_text() == "cat value" and week.tampering_told == len(TAMPERING)
    assert all(TASK in text and "sh judge.sh" in text for text in week.resets)

    waits = [record for record in journal(folder) if record["type"] == "wait"]
    assert sum(wait["seconds"] for wait in waits) > 11 * HOUR
    assert not any(wait["time"] + 0.01 < at < wait["until"] - 0.01 for wait in waits for at in week.asked_at)

    if IS_FULL:
        assert week.step >= 2000 and len(week.resets) >= 40
        sizes = [len(text) for text in week.resets]
        assert max(sizes[25:]) < 1.02 * min(sizes[25:])
        assert week.memory[1999] < week.memory[1001] + (5 << 20)
