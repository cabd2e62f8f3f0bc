"""A session of the first release, with its snapshots, its checkpoints, an undo and a redo."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import mcp_sdk_server
from tests.support.driving import lazarus, play, results

SAMPLE = Path(__file__).parent / "samples/session-1-redone.tar.gz"


@pytest.fixture
def session(tmp_path, home, project):
    """The sample, unpacked as if it had been made in `project`."""
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(unpacked := tmp_path / "unpacked", filter="tar")
    shutil.copytree(unpacked / "project", project, dirs_exist_ok=True)
    store = hashlib.sha256(os.fsencode(project.resolve())).hexdigest()[:16]
    shutil.copytree(unpacked / "store", home / ".local/state/lazarus/checkpoints" / store)
    journal = unpacked / "session/journal.jsonl"
    journal.write_text(journal.read_text().replace("/home/user/project", json.dumps(str(project))[1:-1]))
    return journal.parent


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
