"""What `--on` adds to a start and to a step, over a link that takes 50 ms for each round trip."""

import shlex
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.agents import Agent
from benchmarks.running import Place, Run, repository
from benchmarks.tables import figure, table

_ROUND_TRIP = 0.05
_LINK = Path(__file__).parents[1] / "tests/support/link.py"


def far_side(agent: Agent, scratch: Path, repeats: int) -> str:
    """The far side is a process with another home. Its first start, which sends the code, is not counted."""
    place, folder = Place(agent, scratch, repository(scratch)).warmed(), tempfile.mkdtemp(dir=scratch)
    link = [sys.executable, "-I", "-S", str(_LINK), folder, str(_ROUND_TRIP), "env", f"HOME={folder}"]
    ways = {"here": [], "far": ["--on", f"cmd:{shlex.join(link)}", "-C", str(place.project)]}
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat in range(repeats + 1):
        for way, flags in ways.items():
            with Run(place, *flags) as run:
                step = median(run.steps(10))
                run.finish()
            if repeat:
                samples["launch to first request, ms"][way].append(run.first_request * 1000)
                samples["step, ms"][way].append(step * 1000)
    rows = [
        [name, figure(each["here"]), figure(each["far"]), f"{median(each['far']) - median(each['here']):.0f}"]
        for name, each in samples.items()
    ]
    return table("Another machine, 50 ms away", ["measure", "here", "with --on", "added"], rows)
