"""Install the agents, leave the network, measure, and print Markdown."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import comparing, growth, installing, remote, streaming, system, variables
from benchmarks.agents import PEERS, Agent, ForkingLazarus, Lazarus, SavingLazarus
from benchmarks.installing import BenchmarkError, output_of
from benchmarks.running import Place, repository

_COMPARISONS = {
    "start": ("Start-up", comparing.start),
    "steps": ("Harness time per step", comparing.steps),
    "memory": (f"Memory over {comparing.STEPS} steps", comparing.memory),
    "size": ("Size", comparing.size),
}
_GROWTH = {
    "endurance": growth.endurance,
    "resume": growth.resume,
    "files": growth.files,
    "namespace": growth.namespace,
    "output": growth.output,
    "remote": remote.far_side,
    "ready": streaming.ready,
    "terminal": streaming.terminal,
}
_SECTIONS = [*_COMPARISONS, *_GROWTH, "variables"]


def main() -> None:
    options = _options()
    sections: list[str] = options.sections or _SECTIONS
    plain, saving, forking = Lazarus(), SavingLazarus(), ForkingLazarus()
    compares = any(name in _COMPARISONS for name in sections)
    peers = [PEERS[name]() for name in dict.fromkeys(options.peers) if compares]
    cache: Path = options.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    for agent in (plain, *peers):
        _say(f"Installing {agent.name}")
        agent.install(cache, options.source.resolve())
    saving.installed = forking.installed = plain.installed
    baselines = [_baseline(cache, options.baseline)] if options.baseline else []
    packages = installing.pandas(cache) if "variables" in sections else cache
    system.leave_the_network()
    # Not in /tmp, which is often in memory, where fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="", dir=cache) as folder:
        scratch = Path(folder)
        print(_conditions([plain, *baselines, *peers], scratch, options.repeats), flush=True)
        project = repository(scratch)
        compared = (plain, saving, forking, *peers) if compares else ()
        places = [Place(agent, scratch, project).warmed() for agent in compared]
        for name in sections:
            _say(f"Measuring {name}")
            if name == "variables":
                print(variables.large_frame([forking, *baselines], packages, scratch, options.repeats))
            elif name in _GROWTH:
                print(_GROWTH[name](forking, scratch, options.repeats), flush=True)
            else:
                repeats = 1 if name == "size" else options.repeats
                print(comparing.compare(*_COMPARISONS[name], places, repeats), flush=True)


def _baseline(cache: Path, source: Path) -> Agent:
    agent = ForkingLazarus()
    agent.name = "baseline"
    agent.install(cache, source.resolve())
    return agent


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks", description=__doc__)
    add = parser.add_argument
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lazarus-benchmarks"
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(_SECTIONS)} (default: all)")
    add("--repeats", type=int, default=5, metavar="N", help="runs behind each median (default 5)")
    add("--peers", nargs="*", choices=PEERS, default=["codex", "pi", "mini"], help="none: Lazarus alone")
    add(
        "--source",
        type=Path,
        default=Path(__file__).parents[1],
        metavar="DIR",
        help="the checkout to measure",
    )
    add("--baseline", type=Path, metavar="DIR", help="an older checkout, for the section `variables`")
    add("--cache", type=Path, default=cache, metavar="DIR", help="where agents are installed and run")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in _SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(_SECTIONS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not (options.source / "pyproject.toml").is_file():
        parser.error(f"{options.source} is not a checkout of Lazarus")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, for its network namespaces and /proc")
    return options


def _conditions(agents: list[Agent], scratch: Path, repeats: int) -> str:
    runtimes = dict.fromkeys(agent.installed.runtime for agent in agents)
    versions = [f"{agent.name} {agent.installed.version}" for agent in agents]
    versions += [
        output_of(path, "--version").replace("v", "Node ") for path in runtimes if path.name != "codex"
    ]
    return (
        f"- Measured on {time.strftime('%Y-%m-%d')}: {system.hardware(scratch)};"
        f" load {os.getloadavg()[0]:.1f} at the start.\n- {', '.join(versions)}.\n"
        f"- Medians of {repeats}, with the least and the greatest in brackets.\n"
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
