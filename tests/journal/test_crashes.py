"""`kill -9` at any moment: the resumed history is valid, no effect happens twice, no process is left.

The soak kills at LAZARUS_TEST_SOAK random moments (4 unless set).
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from lazarus.worker.variables.format import read_index
from tests.support.driving import LAZARUS, eventually, journal, play, results
from tests.support.model_server import call, cell, say

# The real command, but for a `kill -9` of itself just after its Nth record reaches the file.
DIES_AT_A_BOUNDARY = """
import os, sys
from lazarus import cli
from lazarus.journal.file import Journal
append, left = Journal.append, int(sys.argv.pop(1))
def fatal_append(self, record):
    global left
    stored = append(self, record)
    if (left := left - 1) == 0:
        os.kill(os.getpid(), 9)
    return stored
Journal.append = fatal_append
sys.exit(cli.main())
"""
BOUNDARIES = 21


def effect(name, more="", tool="python", **arguments):
    code = f"with open('effects', 'a') as file: file.write('{name} ')\n{name} = 1\n{more}"
    return call(tool, code=code, **arguments)


@pytest.fixture
def task(model, project, tmp_path, monkeypatch):
    """Scripts the task, and returns its arguments. The environment marks every process that it starts."""
    until_waited_for = """until grep -q '"wait"' "$CRASH_TEST/session/journal.jsonl"; do sleep 0.02; done"""
    model.script(
        say("", effect("a", "sh('sleep 100', background=True)", yield_after=60), effect("b", yield_after=60)),
        say("", effect("c", f"sh('nohup sleep 100 & ' + {until_waited_for!r})", yield_after=0)),
        say("Waiting."),
        say("", effect("d", tool="start_new_loop")),
        say("Done."),
    )
    monkeypatch.setenv("CRASH_TEST", str(tmp_path))
    return ["--prompt", "The task.", "--session-dir", tmp_path / "session"]


def survivors(tmp_path):
    def marked(process):
        try:
            return process.environ().get("CRASH_TEST") == str(tmp_path) and process.pid != os.getpid()
        except psutil.Error:
            return False

    return list(filter(marked, psutil.process_iter()))


def check_aftermath(start, model, project, tmp_path):
    eventually(lambda: not survivors(tmp_path), "every process to end")
    path = tmp_path / "session/journal.jsonl"
    effects = project / "effects"
    done = effects.read_text().split() if effects.exists() else []
    recorded = path.read_text() if path.exists() else ""
    assert all(f"write('{name} ')" in recorded for name in done), "an effect that the journal doesn't explain"
    if not recorded:
        return
    with type(model)() as fresh, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{fresh.url}/v1")
        agent = start(path.parent)
        assert results(play(agent, fresh, "6 * 7", task="Go on.")) == ["42"]
        agent.close()
    assert not fresh.refusals
    assert ("The task." in fresh.requests[0].text) == ("The task." in recorded)
    assert (effects.read_text().split() if effects.exists() else []) == done
    assert max(Counter(done).values(), default=1) == 1
    written = journal(path.parent)
    calls = sum(len(record["reply"].get("calls", ())) for record in written if record["type"] == "reply")
    assert calls == sum(record["type"] == "result" for record in written)


@pytest.mark.parametrize(
    "boundary", [pytest.param(n, marks=pytest.mark.slow if n % 2 else ()) for n in range(1, BOUNDARIES + 1)]
)
def test_a_kill_at_each_journal_boundary(start, model, project, tmp_path, task, boundary):
    host = subprocess.run(
        [sys.executable, "-c", DIES_AT_A_BOUNDARY, str(boundary), *task], capture_output=True
    )
    assert host.returncode == -signal.SIGKILL
    last = journal(tmp_path / "session")[-1]["type"]
    assert (last == "end") == (boundary == BOUNDARIES), "BOUNDARIES must count every record of the task"
    check_aftermath(start, model, project, tmp_path)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAZARUS_TEST_SOAK", 4))))
def test_a_kill_at_a_random_moment(start, model, project, tmp_path, task, seed):
    dice = random.Random(seed)
    host = subprocess.Popen([*LAZARUS, *task], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # Counted from a request, so that the moments spread over the task on a machine of any speed.
    if requests := dice.randrange(6):
        model.wait_for(requests)
    time.sleep(dice.random() ** 3 * 0.4)
    host.kill()
    host.wait()
    check_aftermath(start, model, project, tmp_path)


@pytest.mark.parametrize("wait", ["while True: pass", "sh('sleep 100')"])
def test_what_cells_made_before_a_kill_is_revivable_even_from_the_running_one(start, model, tmp_path, wait):
    folder = tmp_path / "session"
    model.script(cell("done = [1]", yield_after=60), cell(f"running = [2]\n{wait}", yield_after=60))
    host = subprocess.Popen([*LAZARUS, "--prompt", "Go.", "--session-dir", folder], stderr=subprocess.DEVNULL)
    eventually(lambda: any("running" in read_index(path).saved for path in folder.glob("snapshots/*.zip")))
    host.kill()
    host.wait()
    assert results(play(start(folder), model, "revive(); done + running"))[0].endswith("[1, 2]")
    assert "outcome unknown" in model.requests[2].text
