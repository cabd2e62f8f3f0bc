"""A 1 GiB DataFrame through 200 small cells and a `kill -9`, beside plain pickle and an older Lazarus."""

import contextlib
import fcntl
import os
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
from benchmarks.tables import figure, table

_CELLS = 200
_MOST_DISK = 2.5 * 1024
_MAKE = """
import sys; sys.path.insert(0, {packages!r})
import numpy, pandas
dice = numpy.random.default_rng(0)
floats = {{f'x{{n}}': dice.random(1 << 24) for n in range(6)}}
frame = pandas.DataFrame(floats | {{name: dice.integers(1 << 40, size=1 << 24) for name in 'ij'}})
del floats
assert frame.memory_usage(index=False).sum() == 1 << 30
"""
_CHECKSUM = "print(f'sum={pandas.util.hash_pandas_object(frame).sum()};')"
_PICKLE = """
import os, pickle, time
began = time.perf_counter()
with open({path!r}, 'wb') as file:
    pickle.dump(frame, file, protocol=5); file.flush(); os.fsync(file.fileno())
dumped = time.perf_counter()
with open({path!r}, 'rb') as file:
    pickle.load(file)
print(f'dump={{dumped - began}}; load={{time.perf_counter() - dumped}};')
"""


def large_frame(agents: list[Agent], packages: Path, scratch: Path, repeats: int) -> str:
    """`agents` is Lazarus, and perhaps a baseline, which takes turns with it and need not save the frame."""
    samples: dict[str, dict[Agent, list[float]]] = defaultdict(lambda: defaultdict(list))
    project = repository(scratch)
    for agent in agents * repeats:
        place = Place(agent, scratch, project).warmed()
        for name, value in _measure(place, packages, must_revive=agent is agents[0]).items():
            samples[name][agent].append(value)
        shutil.rmtree(place.home)
    rows = (
        [name, *(figure(values[agent]) if values[agent] else "not saved" for agent in agents)]
        for name, values in samples.items()
    )
    heading = ["measure", *(agent.name for agent in agents)]
    return table(f"A 1 GiB DataFrame and {_CELLS} small cells", heading, rows)


def _measure(place: Place, packages: Path, *, must_revive: bool) -> dict[str, float]:
    with Run(place) as run:  # Leaving this sends SIGKILL to the host.
        _cell(run, _MAKE.format(packages=str(packages)))
        session = place.latest_session()
        steps = [run.step()]
        _wait_for_saves(session)
        saved = time.perf_counter() - run.model.replied_at
        disk = 0.0
        for _ in range(_CELLS - 1):
            steps.append(run.step())
            disk = max(disk, _disk_use(session))
        _cell(run, _CHECKSUM)
        checksum = _printed(run, "sum")
    figures = {
        "next cell, ms": steps[0] * 1000,
        f"median of {_CELLS} cells, ms": median(steps) * 1000,
        f"slowest of {_CELLS} cells, ms": max(steps) * 1000,
        "peak disk use of the session, MiB": disk,
    }
    if not must_revive:
        return figures
    _wait_for_saves(session)
    with Run(place, "--resume", str(session)) as run:
        _cell(run, "revive('numpy', 'pandas')")  # Importing them is no part of either side's time.
        revived = _cell(run, "revive('frame')")
        _cell(run, _CHECKSUM)
        if _printed(run, "sum") != checksum or disk > _MOST_DISK:
            raise run.failure(f"revived another frame, or took too much disk ({disk:.0f} MiB)")
        _wait_for_saves(session)
        _cell(run, _PICKLE.format(path=str(place.home / "frame.pickle")))
        dump, load = float(_printed(run, "dump")), float(_printed(run, "load"))
        run.finish()
    return figures | {
        "first save, in the background, s": saved,
        "`pickle.dump` with `fsync`, s": dump,
        "`revive` after `kill -9`, s": revived,
        "`pickle.load`, s": load,
    }


def _cell(run: Run, code: str) -> float:
    mark = time.perf_counter_ns()
    call = Call("python", {"code": f"{code}\nprint('ran', {mark} + 1)", "yield_after": 60})
    return run.call(call, f"ran {mark + 1}")


def _printed(run: Run, name: str) -> bytes:
    return re.findall(name.encode() + rb"=([\d.]+);", run.model.body)[-1]


def _wait_for_saves(session: Path) -> None:
    """A save holds a shared lock on the session's folder."""
    fd = os.open(session, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.close(fd)


def _disk_use(session: Path) -> float:
    blocks = 0
    for path in session.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            blocks += path.lstat().st_blocks
    return blocks * 512 / system.MIB
