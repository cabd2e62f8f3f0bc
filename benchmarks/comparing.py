"""Lazarus beside its peers."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from benchmarks import installing, system
from benchmarks.agents import TASK, SavingLazarus
from benchmarks.running import Place, Run
from benchmarks.tables import figure, table

STEPS = 200

_SAMPLING = "time between RSS samples, ms"
"""This describes the measurement and not the agent, so it gets no ratio."""
# Not all ASCII, as people's files seldom are, so an agent has to decode it.
_INSTRUCTIONS = "# Notes for agents\n\n" + "".join(
    f"- Rule {number} — run the tests of package{number} before you commit.\n" for number in range(40)
)

Figures = dict[str, float]


def start(place: Place) -> Figures:
    with Run(place) as run:
        run.step()
        whole = run.finish()
    return {
        "launch to first request, ms": run.first_request * 1000,
        "launch to first request with an AGENTS.md, ms": _start_with_instructions(place) * 1000,
        "a whole one-call task, ms": whole * 1000,
    }


def _start_with_instructions(place: Place) -> float:
    instructions = place.project / "AGENTS.md"
    instructions.write_text(_INSTRUCTIONS, encoding="utf-8")
    try:
        with Run(place) as run:
            if place.agent.reads_instructions and b"tests of package39" not in run.model.body:
                raise run.failure("did not send the model its AGENTS.md")
            run.finish()
    finally:
        instructions.unlink()
    return run.first_request


def steps(place: Place) -> Figures:
    with Run(place) as run:
        times = run.steps(STEPS)
        run.finish()
    if isinstance(place.agent, SavingLazarus) and not any(place.latest_session().glob("snapshots/*.zip")):
        raise run.failure("saved no snapshot")
    return {
        "step 10, ms": median(times[5:15]) * 1000,
        f"step {STEPS}, ms": median(times[-10:]) * 1000,
    }


def memory(place: Place) -> Figures:
    """A run of its own, since sampling this often slows the agent."""
    started = time.perf_counter()
    with (
        system.sampling(system.resident) as rss,
        system.sampling(system.proportional) as pss,
        Run(place) as run,
    ):
        run.steps(STEPS)
        run.finish()
    return {
        "peak RSS of the tree, MiB": max(rss),
        "peak PSS of the tree, MiB": max(pss),
        _SAMPLING: (time.perf_counter() - started) / len(rss) * 1000,
    }


def size(place: Place) -> Figures:
    bare, compiled, whole = (count / system.MIB for count in installing.sizes(place.agent.installed))
    with Run(place) as run:
        prompt = _prompt_bytes(json.loads(run.model.body))
        run.finish()
    return {
        "installed, MiB": compiled,
        "installed, less bytecode, MiB": bare,
        "installed, plus runtime, MiB": whole,
        "system prompt and tool schemas, bytes": prompt,
    }


def _prompt_bytes(request: dict[str, Any]) -> int:
    """The tools as compact JSON, and all text but the task: a user message may hold instructions too."""
    texts: list[str] = [request.get("instructions", "")]
    for message in request.get("messages") or request["input"]:
        content = message["content"]
        texts += [content] if isinstance(content, str) else [part["text"] for part in content]
    tools = json.dumps(request["tools"], separators=(",", ":"), ensure_ascii=False)
    return len(("".join(texts).replace(TASK, "", 1) + tools).encode())


def compare(title: str, measure: Callable[[Place], Figures], places: Sequence[Place], repeats: int) -> str:
    samples: dict[str, dict[Place, list[float]]] = defaultdict(lambda: {place: [] for place in places})
    for repeat in range(repeats):
        # Shuffled, so that no agent always runs in the wake of the same other.
        for place in random.Random(repeat).sample(places, len(places)):
            for key, value in measure(place).items():
                samples[key][place].append(value)
    rows = [
        [name, *(figure(values[place]) for place in places), "" if name == _SAMPLING else _ratio(values)]
        for name, values in samples.items()
    ]
    names = (place.agent.name for place in places)
    return table(title, ["measure", *names, "ratio to best peer"], rows)


def _ratio(samples: dict[Place, list[float]]) -> str:
    """The ratio to the best peer, with a value for each variant of Lazarus if they differ."""
    ours = [median(values) for place, values in samples.items() if not place.agent.is_peer]
    peers = [median(values) for place, values in samples.items() if place.agent.is_peer]
    if not peers:
        return ""
    ratios = [f"{value / min(peers):.2f}" for value in ours]
    return " / ".join(ratios) if len(set(ratios)) > 1 else ratios[0]
