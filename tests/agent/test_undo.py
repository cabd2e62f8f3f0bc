"""One undo for files, conversation and variables."""

import shutil
import subprocess

import pytest

from lazarus import LazarusError, UsageError, events
from tests.support.driving import eventually, journal, lazarus, of, play, results
from tests.support.model_server import call, cell, fail, say


@pytest.fixture
def file(project):
    (path := project / "file").write_bytes(b"zero\r\n")
    return path


def undo(agent, *, redo=False, overwrite=False):
    return agent.undo(agent.plan_undo(redo=redo), overwrite=overwrite)


def test_a_turn_ends_with_the_files_that_it_changed_whatever_wrote_them(agent, model, project, file):
    (project / ".gitignore").write_text("ignored\n")
    (project / "doomed").touch()
    stream = play(agent, model, "edit('file', 'zero', 'one')\n!echo x > new; rm doomed; touch ignored")
    changed = [(change.path, change.kind) for change in stream[-1].files]
    assert changed == [("doomed", "deleted"), ("file", "modified"), ("new", "added")]
    assert "-zero" in agent.diff() and "+one" in agent.diff()
    assert play(agent, model)[-1].files == () and "+one" in agent.diff()
    list(agent.execute("mine = 1"))
    assert "your own cells" in agent.plan_undo().remark


@pytest.mark.also_far
def test_undo_returns_all_three_repeatably_and_can_be_taken_back(agent, model, project, file):
    file.chmod(0o600)
    play(agent, model, "items = [1]; doomed = 1\n!echo one > file", task="First.")
    second = "import os; items.append(2); del doomed; new = 2; os.mkdir('d'); os.chdir('d')\n"
    second += "!echo two > ../file; chmod 755 ../file; touch x"
    play(agent, model, second, task="Second.")
    before = (path := agent.status.directory / "journal.jsonl").read_bytes()

    plan = agent.plan_undo()
    assert plan.task == "Second." and [change.path for change in plan.files] == ["d/x", "file"]
    assert agent.undo(plan) == []
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("one\n", 0o600) and not (
        project / "d"
    ).exists()
    assert agent.variables() == f"directory: {agent.status.root}\nitems: list of 1\ndoomed: 1"
    undo(agent)
    assert file.read_bytes() == b"zero\r\n" and "no variables" in agent.variables()
    with pytest.raises(UsageError, match="no turn"):
        agent.plan_undo()

    undo(agent, redo=True)
    undo(agent, redo=True)
    assert file.read_text() == "two\n" and "items: list of 2" in agent.variables()
    undo(agent)
    assert results(play(agent, model, "items", task="Third.")) == ["[1]"]
    assert "First." in model.requests[-1].text and "Second." not in model.requests[-1].text
    assert path.read_bytes().startswith(before)
    with pytest.raises(UsageError, match="no undo"):
        agent.plan_undo(redo=True)


def test_undo_crosses_a_reset(agent, model):
    play(agent, model, "'before the reset'")
    before = model.requests[-1].text
    play(agent, model, say("", call("start_new_loop", code="pass")))
    undo(agent)
    play(agent, model)
    assert model.requests[-1].text.startswith(before)


@pytest.mark.also_far
def test_what_the_user_changed_since_is_not_overwritten_unasked(agent, model, project, file):
    play(agent, model, "!echo agent > file; echo agent > other")
    file.write_text("mine")
    (project / "unrelated").write_text("mine")
    plan = agent.plan_undo()
    assert plan.conflicts == ("file",)
    assert "file was left" in agent.undo(plan)[0]
    assert file.read_text() == "mine" and not (project / "other").exists()
    with pytest.raises(UsageError, match="moved on"):
        agent.undo(plan)
    undo(agent, redo=True)
    undo(agent, overwrite=True)
    assert file.read_bytes() == b"zero\r\n" and (project / "unrelated").read_text() == "mine"
    undo(agent, redo=True)
    assert file.read_text() == "mine"


def test_what_undo_cannot_reach_is_named_to_user_and_model(agent, model):
    play(agent, model, "import threading; lock, idle = threading.Lock(), threading.Lock()")
    play(
        agent,
        model,
        "lock.acquire()",
        "p = sh('echo up; exec sleep 100', background=True)\nwhile not p.text: pass",
    )
    remarks = "\n".join(undo(agent))
    assert "Variable lock could not be taken back" in remarks and "sleep 100" in remarks
    assert "idle" not in remarks
    play(agent, model)
    assert "Still running: " in model.requests[-1].text


@pytest.mark.also_far
@pytest.mark.slow
def test_undo_brings_back_variables_that_a_crash_in_the_turn_lost(start, model):
    agent = start()
    play(agent, model, "x = 1")
    agent.close()
    agent = start(agent.status.directory)
    play(agent, model, "revive(); x += 1")
    play(agent, model, say("", call("start_new_loop", code="pass")))
    play(agent, model, "import os; os._exit(1)")
    undo(agent)
    assert "x: 2" in agent.variables()


@pytest.mark.also_far(slow=True)
def test_the_command_undoes_a_closed_session(start, model, project, file):
    agent = start(session_dir=project / "session")
    play(agent, model, "x = 1")
    play(agent, model, "x = 2\n!echo changed > file", task="Second.")
    folder = agent.status.directory
    assert "Another process" in lazarus("undo", folder, "--yes").stderr
    agent.close()
    unasked = lazarus("undo", folder)
    assert unasked.returncode == 2 and "M file" in unasked.stdout and file.read_text() == "changed\n"
    assert lazarus("undo", folder, "--yes").returncode == 0 and file.read_bytes() == b"zero\r\n"
    assert results(play(start(folder), model, "revive(); x"))[0].endswith("1")
    assert "Second." not in model.requests[-1].text
    assert subprocess.check_output(["git", "status", "--porcelain"], text=True) == "?? file\n"


def test_a_home_folder_has_no_checkpoints_which_undo_and_diff_say_each_time(start, model, home):
    agent = start(cwd=home)
    stream = play(agent, model, "x = 1") + play(agent, model, "x = 2")
    assert ["No file checkpoints" in notice.text for notice in of(events.Notice, stream)] == [True]
    for variables in ("x: 1", "no variables"):
        with pytest.raises(LazarusError, match=r"no checkpoint.*home"):
            agent.diff()
        assert "no checkpoint" in agent.plan_undo().remark and "no checkpoint" in undo(agent)[0]
        assert variables in agent.variables()


def test_undoing_a_turn_that_changed_no_variable_keeps_the_very_objects(agent, model):
    [address] = results(play(agent, model, "items = []; id(items)"))
    play(agent, model, "!true")
    undo(agent)
    assert results(play(agent, model, "id(items)")) == [address]


def test_variables_are_left_and_not_wiped_if_their_snapshot_is_gone(agent, model):
    play(agent, model, "x = 1")
    eventually(lambda: list(agent.status.directory.glob("snapshots/*.zip")))
    play(agent, model, "x = 2")
    shutil.rmtree(agent.status.directory / "snapshots", ignore_errors=True)
    assert "stay as they are" in undo(agent)[0] and "x: 2" in agent.variables()


def test_after_a_turn_that_was_cut_off_only_later_changes_are_in_doubt(start, model, project, home):
    agent = start()
    late = f"import os\nwhile not os.path.exists({str(home / 'go')!r}): pass\nopen('late', 'w').close()"
    model.script(cell("!touch early", yield_after=60), cell(late, yield_after=0), fail("quota"))
    assert list(agent.run("Go."))[-1].outcome == "failed"
    ended = journal(agent.status.directory)[-1]["time"]
    # A file's time comes from a coarser clock than the journal's.
    eventually(lambda: (home / "clock").touch() or (home / "clock").stat().st_ctime > ended)
    (home / "go").touch()
    eventually(lambda: " done " in agent.status.jobs[-1])
    plan = agent.plan_undo()
    assert [change.path for change in plan.files] == ["early", "late"] and plan.conflicts == ("late",)


def test_the_command_does_nothing_rather_than_undo_a_turn_with_none_of_its_files(start, model, file):
    with start() as agent:
        play(agent, model, "!echo agent > file")
    file.write_text("mine")
    refused = lazarus("undo", agent.status.directory, "--yes")
    assert refused.returncode == 2 and "--overwrite" in refused.stderr and file.read_text() == "mine"
    assert lazarus("undo", agent.status.directory, "--yes", "--overwrite").returncode == 0
    assert file.read_bytes() == b"zero\r\n"


def test_an_undo_just_after_a_resume_still_tells_the_model_of_the_resume(start, model):
    with start() as agent:
        play(agent, model, "x = 1")
        play(agent, model, "x = 2")
    undo(agent := start(agent.status.directory))
    assert results(play(agent, model, "x")) == ["1"] and "subprocesses are gone" in model.requests[-1].text
