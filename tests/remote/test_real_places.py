"""A goal from end to end over a real ssh, container or cluster. You set the place up, and name it.

LAZARUS_TEST_ON is the value of `--on`. LAZARUS_TEST_ON_DIR is a scratch folder there. With
LAZARUS_TEST_ON_SESSIONS, so many sessions must be at work at once. LAZARUS_TEST_COMMAND names an installed
`lazarus`, for example one whose Python can be sent.
"""

import os
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazarus.machine.remote.transport import command_for
from tests.support.driving import lazarus
from tests.support.model_server import cell, say

ON = os.environ.get("LAZARUS_TEST_ON", "")
SESSIONS = int(os.environ.get("LAZARUS_TEST_ON_SESSIONS", "1"))
STEPS = [
    "write('value', '5'); kept = [5]; score('Five')",
    "import os; os._exit(1)",
    "revive(); write('value', str(kept[0] - 3)); score('Two')",
]


def over_there(script):
    return subprocess.run(command_for(ON), input=script, text=True, capture_output=True, check=True).stdout


@pytest.mark.skipif(not ON, reason="set LAZARUS_TEST_ON and LAZARUS_TEST_ON_DIR")
@pytest.mark.timeout(900)
def test_a_goal_ends_on_its_best_files_and_becomes_a_branch_over_there(model, project, monkeypatch, tmp_path):
    if installed := os.environ.get("LAZARUS_TEST_COMMAND"):
        monkeypatch.setattr("tests.support.driving.LAZARUS", [installed])
    together = threading.Barrier(SESSIONS)

    def reply(seen):
        step = sum(message.role == "assistant" for message in seen.messages)
        if step == 1:
            together.wait(600)
        return cell(STEPS[step]) if step < len(STEPS) else say("Done.")

    def work(number):
        folder, session = f"{os.environ['LAZARUS_TEST_ON_DIR']}/{uuid.uuid4().hex}", tmp_path / f"s{number}"
        commit = "git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm First"
        over_there(f"mkdir -p {folder} && cd {folder} && git init -q && echo 1 > value && {commit}")
        goal = ["--score", "cat value", "--patience", 1, "--session-dir", session]
        done = lazarus("--on", ON, "-C", folder, "-p", "Raise it.", *goal)
        assert done.returncode == 0, done.stderr
        assert "400% higher than at the start" in done.stderr
        assert "+5" in lazarus("diff", session).stdout
        assert lazarus("branch", session, "gain").returncode == 0
        return over_there(f"cd {folder}; cat value; git --no-pager log -1 --format=%s gain; rm -rf {folder}")

    model.default = reply
    with ThreadPoolExecutor(SESSIONS) as pool:
        assert list(pool.map(work, range(SESSIONS))) == ["5Five\n"] * SESSIONS
