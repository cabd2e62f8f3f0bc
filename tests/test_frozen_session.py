"""A frozen session of each format, with its snapshots, its checkpoints, an undo and a redo."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from lazarus import events
from lazarus.journal import file as journal_file
from tests.support import mcp_sdk_server
from tests.support.driving import journal, lazarus, of, play, results

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def session(tmp_path, home, project):
    return unpack("session-1-redone.tar.gz", tmp_path, home, project)


@pytest.fixture
def session_with_goal(tmp_path, home, project):
    """Format 2. Its project was moved, and its goal failed on attempt 4, when attempt 3 was the best."""
    return unpack("session-2.tar.gz", tmp_path, home, project)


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
