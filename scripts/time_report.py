"""Time the report of a long session: `python -m scripts.time_report [STEPS]`. It needs Chromium.

Each step has 30 lines of the standard library as its code and 2,000 characters of output. There is an attempt
every 10 steps, a reset every 100 and a wait every 700.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from lazarus import cli
from lazarus.data.goal import Goal
from lazarus.data.messages import Reply, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.results import Report
from lazarus.journal import records
from lazarus.journal.session import Session
from scripts.report import photograph


def long_session(steps):
    lines, now = Path(argparse.__file__).read_text().splitlines(), time.time()
    yield records.Header(records.VERSION, "long", "/project", "/project", "", {"model": "scripted"})
    yield records.Turn(UserMessage("Make it faster."), "start", time=now)
    yield records.GoalSet(Goal(score="./bench", minimize=True))
    for n in range(1, steps + 1):
        now += 100
        code = json.dumps({"code": "\n".join(lines[n * 30 % 2400 :][:30])})
        usage = Usage(5000 + (n - 1) % 100 * 1400, output=400)
        reply = Reply(f"I will try idea {n}.", calls=(ToolCall("c", "python", code),), usage=usage)
        yield records.Answer(reply, "scripted", 0.05, time=now)
        output = f"{n:<8} is a line of a program's output\n" * 48
        yield records.Result(ToolResult("c", output), report=Report(n, "done", output=output), time=now)
        if n % 10 == 0:
            score = round(9000 / n * (2 + math.sin(n)), 3)
            yield records.Measurement(n // 10, "cell", f"Idea {n}", "", True, score, time=now)
        if n % 100 == 0:
            yield records.Reset(UserMessage("The task again. " * 500), "handoff", "notes", time=now)
        if n % 700 == 0:
            yield records.Wait("HTTP 529", "unavailable", 9000, now + 9000, time=now)
            now += 9000


def seconds(function, *arguments):
    began = time.monotonic()
    function(*arguments)
    return time.monotonic() - began


def main(steps):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        session, page = Session(folder / "session", create=True), folder / "report.html"
        for record in long_session(steps):
            session.record(record)
        session.close()
        export = seconds(cli.main, ["export", str(folder / "session"), "--output", str(page)])
        print(f"Export: {export:.1f} s, {page.stat().st_size / 1e6:.0f} MB")
        (folder / "empty.html").touch()
        for file in (folder / "empty.html", page):
            times = [seconds(photograph, file, folder / "page.png", folder / "browser") for _ in range(5)]
            print(f"Starting Chromium and taking a picture of {file.name}: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
