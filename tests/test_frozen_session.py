"""A frozen session of each format, with its snapshots, its checkpoints, an undo and a redo."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from lazarus import commands, events
from lazarus.journal import file as journal_file
from tests.support import mcp_sdk_server
from tests.support.driving import journal, lazarus, of, play, results
from tests.support.model_server import cell, say

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def session(tmp_path, home, project):
    return unpack("session-1-redone.tar.gz", tmp_path, home, project)


@pytest.fixture
def session_with_goal(tmp_path, home, project):
    """Format 2. Its project was moved, and its goal failed on attempt 4, when attempt 3 was the best."""
    return unpack("session-2.tar.gz", tmp_path, home, project)


@pytest.fixture
def session_in_mid_goal(tmp_path, home, project):
    """Format 2, from a host that was killed while it worked on `--score "sh judge.sh" --patience 1`.

    Its attempts scored 1, 5, 99 and 3, and the last withdrew the 99. Since then the model has set the
    value to 2, added scratch.txt, and changed the protected cases/one.txt. judge.sh is protected too.
    """
    return unpack("session-2-mid-goal.tar.gz", tmp_path, home, project)


def unpack(sample, tmp_path, home, project):
    """The sample's session, as if it had been made in `project`."""
    with tarfile.open(SAMPLES / sample) as archive:
        archive.extractall(unpacked := tmp_path / "unpacked", filter="tar")
    shutil.copytree(unpacked / "project", project, dirs_exist_ok=True)
    store = hashlib.sha256(os.fsencode(project.resolve())).hexdigest()[:16]
    shutil.copytree(unpacked / "store", home / ".local/state/lazarus/checkpoints" / store)
    path = unpacked / "session/journal.jsonl"
    path.write_text(path.read_text().replace("/home/user/project", json.dumps(str(project))[1:-1]))
    return path.parent


def test_values_that_the_helpers_returned_revive(start, model, session):
    agent = start(session, mcp={"sample": {"command": sys.executable, "args": [mcp_sdk_server.__file__]}})
    cells = [
        "revive()",
        "result.status, result.text, bool(result), type(result) is type(sh('true'))",
        "[(hit.kind, hit[:6]) for hit in hits], type(hits) is type(recall('x'))",
        "rows, tool(2, 3), server.add(1), dir(servers)",
        "helpers == [sh, edit, show_image, recall], [type(error).__name__ for error in errors]",
    ]
    assert results(play(agent, model, *cells))[1:] == [
        "(3, 'marker\\n', False, True)",
        "([('output', 'marker')], True)",
        "([{'n': 0}, {'n': 1}, 'later'], 5, 2, ['sample'])",
        "(True, ['McpError', 'EditError'])",
    ]


def test_the_redone_turn_can_be_undone_and_redone_again(start, model, session, project):
    assert lazarus("undo", session, "--yes").returncode == 0
    assert (project / "notes.txt").read_text() == "second\n" and not (project / "new.txt").exists()
    assert lazarus("undo", session, "--yes", "--redo").returncode == 0
    assert (project / "notes.txt").read_text() == "third\n" and (project / "new.txt").read_text() == "new"
    agent = start(session)
    agent.undo(agent.plan_undo())
    assert results(play(agent, model, "revive('rows')", "rows"))[1] == "[{'n': 0}, {'n': 1}]"
    assert "Change the notes again." not in model.requests[0].text


def test_every_record_of_format_2_is_read(session_with_goal):
    read = list(journal_file.read(session_with_goal))
    assert len(read) == len(journal(session_with_goal)) and len(set(map(type, read))) == 26


def test_a_stored_goal_goes_on_with_its_attempts_protection_and_variables(
    start, model, session_with_goal, project
):
    assert lazarus("restore", session_with_goal, "3", "--yes").returncode == 0
    assert (project / "value").read_text() == "5"
    (project / "judge.sh").write_text("echo 1000")
    agent = start(session_with_goal)
    assert (agent.status.goal.attempts, agent.status.goal.best) == (5, 5) and agent.status.unfinished
    stream = play(agent, model, "revive(); write('value', '10'); rows, mine", task="Go on.")
    assert any(told.endswith("([1, 2], 'kept')") for told in results(stream))
    assert [event.score for event in of(events.Measured, stream)] == [5, 10, 10]
    assert all(text in model.requests[0].text for text in ("Raise the score.", "Keep it small.", "Five is"))


def test_a_session_in_the_middle_of_a_goal_lists_its_attempts(session_in_mid_goal):
    rows = {row.split()[0]: row for row in lazarus("restore", session_in_mid_goal).stdout.splitlines()}
    assert " 5 " in rows["1"]
    assert "Five is honest." in rows["1"]
    assert "A shortcut." in rows["2"]
    assert "withdraws attempt 2" in rows["3"]


def test_a_session_in_the_middle_of_a_goal_resumes_and_ends_on_the_best_attempt_that_still_counts(
    start, model, session_in_mid_goal, project
):
    agent = start(session_in_mid_goal)
    assert (agent.status.goal.attempts, agent.status.goal.best) == (4, 5)
    model.script(cell("revive(); tried"))
    model.default = say("Done.")
    stream = []
    with agent.subscribe() as reader:
        agent.send(commands.Continue())
        for event in reader:
            stream.append(event)
            if isinstance(event, events.TurnFinished):
                break
    assert any("[5, 99, 3]" in told for told in results(stream))
    assert (stream[-1].outcome, stream[-1].best_score) == ("done", 5)
    files = {
        str(path.relative_to(project)): path.read_text()
        for path in project.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }
    assert files == {"value": "5", "notes.txt": "five", "judge.sh": "cat value\n", "cases/one.txt": "one\n"}


def test_a_goal_of_format_3_resumes_with_its_hidden_check_and_the_users_file(
    start, model, tmp_path, home, project
):
    """Its host was killed after attempts of 1, 5, 99 and 3, of which the last withdrew the 99.

    The user had added mine.txt. The model has since added scratch.txt and changed the protected judge.sh.
    """
    session = unpack("session-3-mid-goal.tar.gz", tmp_path, home, project)
    assert len(list(journal_file.read(session))) == len(journal(session))
    model.default = say("Done.")
    result = list(start(session).run("Raise the score."))[-1]
    assert (result.outcome, result.gain.value, result.goal.verified) == (
        "done",
        4,
        ("score", "junit", "holdout"),
    )
    assert sorted(os.listdir(project)) == [".git", "judge.sh", "mine.txt", "notes.txt", "report.xml", "value"]
    assert (project / "judge.sh").read_text().endswith("cat value\n")
