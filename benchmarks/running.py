"""One run of an agent, driven step by step from the model's side."""

import itertools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from benchmarks.agents import Agent
from benchmarks.installing import BenchmarkError, output_of
from benchmarks.model import Call, Model

_PORTS = itertools.count(8471)  # Always free: the network namespace is our own.
_LINES = [f"line {number:02} of the sample, which every step prints".ljust(58, ".") for number in range(32)]


def repository(scratch: Path, files: int = 20) -> Path:
    """A git repository of this many files, a hundred to a folder, all committed."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    (root / "sample.txt").write_text("\n".join(_LINES) + "\n")
    for number in range(files - 1):
        (folder := root / f"package{number // 100}").mkdir(exist_ok=True)
        (folder / f"module{number}.py").write_text("".join(f"value{n} = {n * number}\n" for n in range(60)))
    git = ("git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost", "-c", "gc.auto=0")
    for words in (("init",), ("add", "."), ("commit", "--quiet", "--message", "Start")):
        output_of(*git, *words, cwd=root, env={"PATH": os.environ["PATH"]})
    return root


class Place:
    """An agent with a HOME and a model's port of its own, in a project."""

    def __init__(self, agent: Agent, scratch: Path, project: Path) -> None:
        self.agent, self.project, self.port = agent, project, next(_PORTS)
        self.home = Path(tempfile.mkdtemp(dir=scratch))
        (self.home / "tmp").mkdir()
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PATH": f"{agent.installed.runtime.parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "DO_NOT_TRACK": "1",
            **agent.configure(self.home, f"http://127.0.0.1:{self.port}/v1"),
        }

    def warmed(self) -> Self:
        """After a task of ten steps, which fills whatever caches the agent keeps."""
        with Run(self) as run:
            run.steps(10)
            run.finish()
        return self

    def latest_session(self) -> Path:
        """Of Lazarus."""
        journals = self.home.glob(".local/state/lazarus/sessions/*/journal.jsonl")
        return max(journals, key=os.path.getmtime).parent


class Run:
    """Entering it starts the agent and, unless it is on a terminal, waits for its first request.

    Times are in seconds. What an agent prints goes to a file.
    """

    def __init__(
        self, place: Place, *arguments: str, wrapper: Sequence[str] = (), terminal: int | None = None
    ) -> None:
        self._place, self._terminal = place, terminal
        task = place.agent.arguments() if terminal is None else []
        self._command = [*wrapper, str(place.agent.installed.program), *task, *arguments]
        self._log = place.home / "output.log"
        self._steps = 0

    def __enter__(self) -> Self:
        self.model = Model(self._place.port)
        with self._log.open("wb") as log:
            self.started = time.perf_counter()
            self._process = subprocess.Popen(
                self._command,
                cwd=self._place.project,
                env=self._place.environment,
                stdin=self._terminal or subprocess.DEVNULL,
                stdout=self._terminal or log,
                stderr=self._terminal or log,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._exited = os.pidfd_open(self.pid)
        try:
            if self._terminal is None:
                self.await_request()
                self.first_request = self.model.asked_at - self.started
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        os.close(self._exited)
        self.model.close()

    def await_request(self) -> None:
        if not self.model.await_request(self._exited):
            raise self.failure("sent no request")

    def call(self, call: Call, *expected: str) -> float:
        """The time from this reply to the whole of the next request, which must hold what is `expected`."""
        self.model.reply(call)
        self.await_request()
        if missing := [text for text in expected if self.model.body.rfind(text.encode()) < 0]:
            raise self.failure(f"did not send the model {missing[0]!r} after {call}")
        return self.model.asked_at - self.model.replied_at

    def step(self) -> float:
        """Have 2 KiB printed. The command does not contain its output, and no two steps print the same."""
        self._steps += 1
        call = self._place.agent.shell(f"sed 's/^/{self._steps:04} /' sample.txt")
        return self.call(call, *(f"{self._steps:04} {line}" for line in _LINES))

    def steps(self, count: int) -> list[float]:
        return [self.step() for _ in range(count)]

    def finish(self) -> float:
        """End the task. Returns the time from launch to exit."""
        self.model.reply(self._place.agent.last_reply())
        if self.model.await_request(self._exited):
            raise self.failure("went on after the last reply")
        ended = time.perf_counter()
        if self._process.poll() != 0:
            raise self.failure(f"did not exit cleanly (status {self._process.returncode})")
        return ended - self.started

    def failure(self, what: str) -> BenchmarkError:
        output = self._log.read_bytes()[-2000:].decode(errors="replace")
        return BenchmarkError(f"{self._place.agent.name} {what}. Its last output:\n{output}")
