"""Make docs/report.png: the report of a real run on a goal, with a scripted model.

The edits, scores and diffs are real. The clock is advanced at each reply, so that the run spans a night, and
tokens and prices are made up. Run it from the repository's root, with the test extra and Chromium installed:

    python -m scripts.report [--output FILE] [--html FILE]
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

from lazarus import Agent, cli, events
from lazarus.data import clock
from tests.support.model_server import ModelServer, call, fail, say

FILES = {
    ".gitignore": "__pycache__\n",
    "route.py": "from math import dist\n\n\ndef plan(stops):\n    route = sorted(stops)\n    return route\n",
    "measure.py": """\
import math, random, route
random.seed(7)
stops = [(random.uniform(0, 40), random.uniform(0, 40)) for _ in range(150)]
planned = route.plan(list(stops))
assert sorted(planned) == sorted(stops), "a stop was dropped"
print(round(sum(map(math.dist, planned, planned[1:] + planned[:1]))))
""",
}
NEAREST = """\
def nearest_first(stops):
    route, left = stops[:1], stops[1:]
    while left:
        route.append(min(left, key=lambda stop: dist(route[-1], stop)))
        left.remove(route[-1])
    return route


def plan("""
UNCROSS = """\
def uncross(route, passes):
    for _ in range(passes):
        for i in range(1, len(route)):
            for j in range(i + 2, len(route) + 1):
                a, b, c, d = route[i - 1], route[i], route[j - 1], route[j % len(route)]
                if dist(a, c) + dist(b, d) < dist(a, b) + dist(c, d):
                    route[i:j] = reversed(route[i:j])
    return route


def plan("""
STRIPS = "sorted(stops, key=lambda s: (s[0] // 4, s[1]))"
SNAKE = "sorted(stops, key=lambda s: (s[0] // 4, s[1] * (-1) ** (s[0] // 4)))"
STARTS = "min((uncross(nearest_first(stops[n:] + stops[:n]), 5) for n in range(20)), key=length)"
LENGTH = "def length(route):\n    return sum(map(dist, route, route[1:] + route[:1]))\n\n\ndef plan("
# Each is a note, the line that plans the route, and any function that is added for it.
IDEAS = [
    ("Sweep the map in strips", STRIPS, ""),
    ("Sweep in wider strips", STRIPS.replace("4", "20"), ""),
    ("Turn round at the end of each strip", SNAKE, ""),
    ("Skip stops that are close together", "sorted(stops)[::2]", ""),
    ("Always drive to the nearest stop", "nearest_first(stops)", NEAREST),
    ("Uncross the sorted route once", "uncross(sorted(stops), 1)", UNCROSS),
    ("Uncross the nearest-first route", "uncross(nearest_first(stops), 5)", ""),
    ("Try twenty starting points", STARTS, LENGTH),
]
ANSWER = """\
The planner now builds a nearest-first route from twenty starting points, **removes the crossings** from \
each with 2-opt, and keeps the shortest."""


def script():
    planned = "sorted(stops)"
    for number, (note, line, function) in enumerate(IDEAS, 1):
        for repeat in range(3):
            yield ["", call("python", code=f"sh('python3 measure.py; wc -l route.py')  # {number}.{repeat}")]
        code = f"edit('route.py', 'def plan(', {function!r})\n" if function else ""
        code += f"edit('route.py', {'route = ' + planned!r}, {'route = ' + line!r})\nscore({note!r});"
        yield [f"{note}.", call("python", code=code, yield_after=60)]
        planned = line
        if number % 3 == 0:
            notes = f"notes = '''Ideas 1 to {number} are measured. Every stop must stay in the route.'''"
            yield ["", call("start_new_loop", code=notes)]
        if number == 4:
            yield None


def run(home, page):
    project = home / "deliveries"
    subprocess.run(["git", "init", "-q", project], check=True)
    for name, text in FILES.items():
        (project / name).write_text(text)
    steps, chance, skipped = script(), random.Random(1), []
    clock.now = lambda: time.time() + sum(skipped)
    clock.monotonic = lambda: time.monotonic() + sum(skipped)
    clock.sleep = skipped.append

    def reply(seen):
        if seen.body["max_tokens"] < 100:  # This request only keeps the cache alive.
            return say(".", input_tokens=0)
        if (step := next(steps, [ANSWER])) is None:
            return fail("rate_limit", retry_after="4000")
        skipped.append(chance.uniform(300, 800))
        tokens = 4000 + 4500 * len(seen.messages)
        return say(*step, input_tokens=tokens, cached_tokens=tokens - 5000)

    with ModelServer() as model:
        model.default = reply
        os.environ.update(model.env("anthropic"), LAZARUS_MODEL="scripted")
        goal = {"score": "python3 measure.py", "minimize": True, "protect": ["measure.py"], "patience": 1}
        priced = {"anthropic": {"model": "scripted", "prices": {"input": 5, "output": 25, "cache_read": 0.5}}}
        with Agent.open(project, provider="anthropic", providers=priced, max_time="12h", **goal) as agent:
            *stream, result = agent.run("Make the delivery route as short as you can")
    assert result.outcome == "done", result.error
    measured = {event.note for event in stream if isinstance(event, events.Measured)}
    assert measured >= {note for note, _, _ in IDEAS}, "some of the scripted replies were lost"
    assert cli.main(["export", agent.status.session_id, "--output", str(page)]) == 0


def photograph(page, output, profile):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or "chromium"
    flags = (
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    )
    flags += " --disable-quic --disable-sync --hide-scrollbars --window-size=1000,1290"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    places = [f"--user-data-dir={profile}", f"--screenshot={output}", page.as_uri()]
    subprocess.run([browser, *flags.split(), *places], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description="Make a picture of the HTML report.")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs/report.png")
    parser.add_argument("--html", type=Path, help="keep the page itself here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        for name in [name for name in os.environ if name.startswith(("XDG_", "LAZARUS_"))]:
            del os.environ[name]
        os.environ["HOME"] = str(home)
        page = (options.html or home / "report.html").resolve()
        run(home, page)
        photograph(page, options.output.resolve(), home / "browser")
    Image.open(options.output).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(
        options.output, optimize=True
    )


if __name__ == "__main__":
    main()
