"""Lazarus against itself, as a session, a journal, a project, a namespace and an output grow."""

import re
import shutil
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import system
from benchmarks.agents import Agent
from benchmarks.model import Call
from benchmarks.running import Place, Run, repository
from benchmarks.tables import change, changes, figure, table

_STEPS_PER_RESET = 100
_RESETS = 50
_FILES = 50_000
_MEMORY_CAP = 256


def endurance(agent: Agent, scratch: Path, repeats: int) -> str:
    """One run, whatever `repeats` is. Its last five contexts take turns with a new session's first five.

    A machine's speed can drift noticeably in the minutes between a session's two ends.
    """
    with Run(_warm_place(agent, scratch)) as old:
        old_worker = _worker_pid(old)
        for _ in range(_RESETS - 5):
            _context(old, old_worker)
        with Run(_warm_place(agent, scratch)) as new:
            new_worker = _worker_pid(new)
            pairs = [(_context(new, new_worker), _context(old, old_worker)) for _ in range(5)]
            new.finish()
        old.finish()
    first, last = zip(*pairs, strict=True)
    rows = (change(name, [c[name] for c in first], [c[name] for c in last]) for name in first[0])
    return changes(
        f"{_RESETS * _STEPS_PER_RESET:,} steps with {_RESETS} resets", "first 500", "last 500", rows
    )


def _worker_pid(run: Run) -> int:
    _cell(run, "import os; print(f'worker={os.getpid()}')", "worker=")
    return int(re.findall(rb"worker=(\d+)", run.model.body)[-1])


def _context(run: Run, worker: int) -> dict[str, float]:
    """Go through one context and its reset."""
    pids = {"host": run.pid, "worker": worker}
    gauges = {"RSS, MiB": system.resident, "descriptors": system.descriptors, "threads": system.threads}
    before = sum(map(system.cpu_seconds, pids.values()))
    step = median(run.steps(_STEPS_PER_RESET))
    used = sum(map(system.cpu_seconds, pids.values())) - before
    return {
        "step, ms": step * 1000,
        "CPU of host and worker per step, ms": used / _STEPS_PER_RESET * 1000,
        "reset, ms": _reset(run) * 1000,
        **{f"{who} {name}": gauge(pid) for who, pid in pids.items() for name, gauge in gauges.items()},
    }


def resume(agent: Agent, scratch: Path, repeats: int) -> str:
    """The journals are a real session's, with its first context repeated."""
    place = _warm_place(agent, scratch)
    with Run(place) as run:
        run.steps(_STEPS_PER_RESET)
        _reset(run)
        run.steps(_STEPS_PER_RESET)
        run.finish()
    session = place.latest_session()
    journal = (session / "journal.jsonl").read_bytes()
    start = journal.index(b'{"type":"reply"')
    end = journal.index(b"\n", journal.index(b'{"type":"reset"')) + 1
    times: dict[int, list[float]] = {10: [], 100: []}
    peaks: dict[int, list[float]] = {10: [], 100: []}
    for megabytes in [10, 100] * repeats:
        copies = round((megabytes * 1e6 - len(journal)) / (end - start))
        (session / "journal.jsonl").write_bytes(journal[:end] + journal[start:end] * copies + journal[end:])
        with Run(place, "--resume", str(session)) as run:
            if f"{2 * _STEPS_PER_RESET:04} line".encode() not in run.model.body:
                raise run.failure("resumed without its last step")
            times[megabytes].append(run.first_request * 1000)
            peaks[megabytes].append(system.high_water(run.pid))
            run.finish()
    rows = [
        change("launch to first request, ms", *times.values()),
        change("host's peak RSS, MiB", *peaks.values()),
    ]
    return changes("Resuming a journal", "10 MB", "100 MB", rows)


def files(agent: Agent, scratch: Path, repeats: int) -> str:
    """Cold is a new HOME, and so an empty checkpoint store. Warm is the next session in it."""
    projects = [_warm_place(agent, scratch).project, repository(scratch, _FILES)]
    samples: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    for project in projects * repeats:
        place = Place(agent, scratch, project)
        for store in ("cold", "warm"):
            with Run(place) as run:
                wait = run.step()
                ending = run.finish() - run.first_request - wait
            if b'{"type":"checkpoint"' not in (place.latest_session() / "journal.jsonl").read_bytes():
                raise run.failure("took no checkpoint")
            parts = {
                "launch to first request": run.first_request,
                "first cell": wait,
                "last reply to exit": ending,
            }
            for name, seconds in parts.items():
                samples[f"{name}, {store}, ms"][project].append(seconds * 1000)
        shutil.rmtree(place.home)
    rows = (change(name, *values.values()) for name, values in samples.items())
    return changes("A large repository", "20 files", f"{_FILES:,} files", rows)


def namespace(agent: Agent, scratch: Path, repeats: int) -> str:
    """Every cell assigns a variable, so each starts while the one before it is being saved."""
    contents = {
        "nothing": "0",
        "1 GiB in one value": "b'x' * 2**30",
        "1 GiB in a million values": "[n.to_bytes(1024, 'little') for n in range(2**20)]",
    }
    place = _warm_place(agent, scratch)
    samples: dict[str, list[list[float]]] = defaultdict(list)
    for name in [*contents] * repeats:
        with Run(place) as run:
            _cell(run, f"held = {contents[name]}; print('held', 6 * 7)", "held 42")
            steps = run.steps(20)
            time.sleep(1)
            samples[name].append(
                [seconds * 1000 for seconds in (steps[0], median(steps), max(steps), run.step())]
            )
            run.finish()
    rows = ([name, *map(figure, zip(*runs, strict=True))] for name, runs in samples.items())
    columns = ("next step", "median of 20", "slowest of 20", "after the model thinks for 1 s")
    return table("A large namespace", ["it holds", *(f"{column}, ms" for column in columns)], rows)


def output(agent: Agent, scratch: Path, repeats: int) -> str:
    """The sizes are a KiB short, since a log is cut off at 1 GiB."""
    place = _warm_place(agent, scratch)
    peaks: dict[int, list[float]] = {1 << 20: [], 1 << 30: []}
    times: dict[int, list[float]] = {1 << 20: [], 1 << 30: []}
    for size in [*peaks] * repeats:
        with Run(place, wrapper=["prlimit", f"--data={_MEMORY_CAP << 20}"]) as run:
            run.step()
            command = f"yes {'x' * 63} | head -c {size - 1024}; echo end $((6 * 7))"
            times[size].append(_cell(run, f"sh({command!r})", "end 42") * 1000)
            peaks[size].append(system.high_water(run.pid))
            run.finish()
        if (place.latest_session() / "jobs/2.log").stat().st_size < size - 1024:
            raise run.failure("did not log the whole output")
        shutil.rmtree(place.latest_session())
    rows = [
        change("host's peak RSS, MiB", *peaks.values()),
        change("the step, ms", *times.values()),
    ]
    return changes(
        f"A flood of output, with each process capped at {_MEMORY_CAP} MiB", "1 MiB", "1 GiB", rows
    )


def _warm_place(agent: Agent, scratch: Path) -> Place:
    return Place(agent, scratch, repository(scratch)).warmed()


def _cell(run: Run, code: str, expected: str) -> float:
    return run.call(Call("python", {"code": code, "yield_after": 60}), expected)


def _reset(run: Run) -> float:
    before = len(run.model.body)
    seconds = run.call(Call("start_new_loop", {"code": "print('handoff', 6 * 7)"}), "handoff 42")
    if len(run.model.body) > before / 10:
        raise run.failure("did not reset its context")
    return seconds
