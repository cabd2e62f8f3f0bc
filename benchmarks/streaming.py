"""The terminal: how soon it takes input, and its CPU time for a long reply that arrives in small pieces."""

import fcntl
import os
import select
import struct
import termios
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import system
from benchmarks.agents import TASK, Agent
from benchmarks.running import Place, Run, repository
from benchmarks.tables import figure, table

_PROMPT_IS_UP = b"\x1b[?2004h"  # A prompt turns bracketed paste on.
_KILOBYTES = (10, 50, 100)
# Paced, or a front end that redraws by the clock would be asked for a frame or two and no more.
_PIECE, _PAUSE = 20, 0.001
_SENTENCE = "Step {n} reads the **journal**, checks `state.history` and goes on to the next record. "
_CODE = "def step_{n}(state):\n    return [item for item in state.history if item.size > {n}]\n"
_SHAPES = {
    "mixed Markdown": (
        "",
        f"## Part {{n}}\n\n{_SENTENCE * 3}\n\n- one\n- two\n\n```python\n{_CODE}```\n\n",
        "",
    ),
    "one code block": ("```python\n", _CODE, "```"),
    "one paragraph": ("", _SENTENCE, ""),
}


def ready(agent: Agent, scratch: Path, repeats: int) -> str:
    place = Place(agent, scratch, repository(scratch)).warmed()
    times = [_time_until_ready(place) * 1000 for _ in range(repeats + 1)][1:]  # The first fills caches.
    rows = [["launch until the terminal takes input, ms", figure(times)]]
    return table("The terminal's start", ["measure", "Lazarus"], rows)


def _time_until_ready(place: Place) -> float:
    """Until a key is drawn. It is typed once the prompt is up, as the terminal would echo it before."""
    with _on_terminal(place) as (screen, run):
        screen.wait_for(_PROMPT_IS_UP)
        screen.type("§")
        screen.wait_for("§".encode())
        return time.perf_counter() - run.started


@contextmanager
def _on_terminal(place: Place) -> Generator[tuple["_Screen", Run]]:
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    with open(ours, "rb", 0), open(theirs, "rb", 0), Run(place, terminal=theirs) as run:
        yield _Screen(ours, run), run


def terminal(agent: Agent, scratch: Path, repeats: int) -> str:
    place = Place(agent, scratch, repository(scratch)).warmed()
    samples: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for shape in [*_SHAPES] * repeats:
        with _on_terminal(place) as (screen, _):
            screen.settle(_PROMPT_IS_UP)
            screen.converse(_reply(shape, 1))  # This one pays for the imports.
            for kilobytes in _KILOBYTES:
                samples[shape][kilobytes].append(screen.converse(_reply(shape, kilobytes)) * 1000)
    rows = (
        [shape, *map(figure, times.values()), f"{median(times[100]) / median(times[10]) / 10:.2f}"]
        for shape, times in samples.items()
    )
    sizes = (f"{kilobytes} KB, CPU ms" for kilobytes in _KILOBYTES)
    heading = ["reply", *sizes, "cost per KB, 100 against 10"]
    return table("A long reply on the terminal", heading, rows)


def _reply(shape: str, kilobytes: int) -> str:
    text, unit, closing = _SHAPES[shape]
    while len(text) < kilobytes * 1000:
        text += unit.format(n=len(text))
    return text + closing


class _Screen:
    """Our end of the pseudo-terminal."""

    def __init__(self, fd: int, run: Run) -> None:
        self._fd, self._run = fd, run
        self._shown = bytearray()

    def converse(self, reply: str) -> float:
        """Send a task, stream `reply`, and return the host's CPU seconds until all of it is drawn."""
        self.type(f"{TASK}\r")
        self._run.await_request()
        marker = f"END{len(reply)}"
        reply += f"\n\n{marker}"
        # The command starts the host as its child, so that it can /detach.
        host = int(Path(f"/proc/{self._run.pid}/task/{self._run.pid}/children").read_text())
        before = system.cpu_seconds(host)
        for _ in self._run.model.stream(reply[n : n + _PIECE] for n in range(0, len(reply), _PIECE)):
            time.sleep(_PAUSE)
            while self._read(0):
                pass
        self.settle(marker.encode())
        return system.cpu_seconds(host) - before

    def type(self, keys: str) -> None:
        os.write(self._fd, keys.encode())

    def wait_for(self, expected: bytes) -> None:
        while expected not in self._shown:
            if not self._read(120):
                raise self._run.failure(f"did not draw {expected!r}: {bytes(self._shown[-500:])!r}")

    def settle(self, expected: bytes) -> None:
        """Read until `expected` has been drawn and the screen is still."""
        deadline = time.monotonic() + 120
        while self._read(0.5) or expected not in self._shown:
            if time.monotonic() > deadline:
                raise self._run.failure(
                    f"did not come to rest on {expected!r}: {bytes(self._shown[-500:])!r}"
                )
        self._shown.clear()

    def _read(self, timeout: float) -> bool:
        if not select.select([self._fd], [], [], timeout)[0]:
            return False
        self._shown += (data := os.read(self._fd, 1 << 16))
        if b"\x1b[6n" in data:  # Where is the cursor?
            os.write(self._fd, b"\x1b[1;1R")
        return True
