import os

import pytest

from lazarus import UsageError, cli
from lazarus.frontends.opening import resume_command
from lazarus.journal import listing
from tests.support.driving import play, results


@pytest.fixture
def finished(start, model):
    def finished(task, *cells, **settings):
        with start(**settings) as agent:
            play(agent, model, *cells, task=task)
        return agent.status

    return finished


def test_sessions_are_listed_latest_first_and_by_project(finished, project, tmp_path, capsys):
    old, new = finished("Old \x1b[2J\ntask."), finished("New task.")
    elsewhere = finished("Elsewhere.", cwd=tmp_path / "home")
    os.utime(old.directory / "journal.jsonl", (1, 1))
    cli.main(["sessions"])
    listed = capsys.readouterr().out.splitlines()
    assert [line[:8] for line in listed] == [new.session_id, old.session_id]
    assert listed[1].endswith(r"Old \x1b[2J task.")
    cli.main(["sessions", "--all"])
    assert elsewhere.session_id in capsys.readouterr().out
    assert listing.latest(str(project)) == new.directory
    with pytest.raises(UsageError, match="3 sessions start with"):
        listing.find("20")


def test_a_fork_has_the_past_and_its_own_future(start, model, project, capsys):
    original = start()
    play(original, model, "x = 1\n!touch made", task="Shared.")
    original.close()
    before = (original.status.directory / "journal.jsonl").read_bytes()
    in_use = start(original.status.directory)
    fork = start(original.status.session_id, fork=True)
    assert results(play(fork, model, "revive(); x"))[0].endswith("1") and "Shared." in model.requests[-1].text
    assert fork.status.session_id != original.status.session_id
    assert (original.status.directory / "journal.jsonl").read_bytes() == before

    in_use.close()
    assert cli.main(["sessions", "prune", "--older-than", "0", "--yes"]) == 0
    assert not original.status.directory.exists() and "it is in use" in capsys.readouterr().out
    for _ in range(2):
        fork.undo(fork.plan_undo())
    assert not (project / "made").exists()


def test_prune_takes_only_old_sessions_and_frees_their_checkpoints(finished, home):
    old, new = finished("Old.", "!touch a"), finished("New.", "!touch b")
    os.utime(old.directory / "journal.jsonl", (1, 1))
    cli.main(["sessions", "prune", "--yes"])
    assert not old.directory.exists() and new.directory.exists()
    cli.main(["sessions", "prune", "--yes", "--older-than", "0"])
    assert not [path for path in (home / ".local/state").rglob("*") if path.is_file() and path.stat().st_size]


def test_the_resume_command_keeps_asking_for_approval(finished):
    status = finished("Ask me.", approve=True)
    assert resume_command(status, {"approve": True}) == f"lazarus --resume {status.session_id} --approve"


def test_export_does_not_overwrite_a_source_file(finished, project):
    (project / "setup.py").write_text("mine")
    assert cli.main(["export", finished("Go.").session_id, "--format", "ipynb", "--output", "setup.py"]) == 2
    assert (project / "setup.py").read_text() == "mine"


@pytest.mark.parametrize("name", ["package.json", "analysis.ipynb"])
def test_export_replaces_only_json_that_is_an_export(finished, project, name):
    command = ["export", finished("Go.").session_id, "--output", name]
    assert [cli.main(command), cli.main(command)] == [0, 0]
    (project / name).write_text('{"mine": 1}')
    assert cli.main(command) == 2
    assert (project / name).read_text() == '{"mine": 1}'
