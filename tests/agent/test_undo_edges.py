"""Undo where it is cut short, where it cannot work, and where the files may not be the turn's."""

import errno
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lazarus import LazarusError, UsageError, events
from lazarus.machine.checkpoints import restoring, scanning
from tests.support.driving import eventually, lazarus, of, play, results
from tests.support.killing import lazarus_killed_at
from tests.support.model_server import cell, fail, say


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def names(folder="."):
    return sorted(set(os.listdir(folder)) - {".git"})


def undo(agent, **options):
    return "\n".join(agent.undo(agent.plan_undo(**options)))


def told(agent, model):
    play(agent, model)
    return model.requests[-1].text


def wait_for_the_clock(home):
    """A file's time comes from a coarser clock than the journal's."""
    now = time.time() + 0.025
    eventually(lambda: (home / "clock").touch() or (home / "clock").stat().st_ctime > now)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_undo_that_is_cut_short_is_finished_by_the_next_and_redo_returns_all(start, model, number):
    sh("for n in 1 2 3 4; do echo old > $n; done")
    with start() as agent:
        play(agent, model, "!for n in 1 2 3 4 new; do echo turn > $n; done")
    folder = agent.status.directory
    cut = lazarus_killed_at(4, "undo", folder, "--yes", number=number)
    assert cut.returncode and ("again to finish" in cut.stdout) == (number == signal.SIGINT)
    assert "undo did not finish" in lazarus("undo", folder, "--yes", "--redo").stderr
    assert sh("cat 1 2 3 4").split().count("old") == 2
    Path("mine").touch()
    assert "This finishes it" in lazarus("undo", folder, "--yes").stdout
    assert sh("cat 1 2 3 4") == "old\n" * 4 and names() == ["1", "2", "3", "4", "mine"]
    assert lazarus("undo", folder, "--yes", "--redo").returncode == 0
    assert sh("cat 1 2 3 4 new mine") == "turn\n" * 5
    assert "did not finish" not in told(start(folder), model)


def test_a_failed_write_leaves_the_turn_and_the_model_hears_of_it(agent, model, monkeypatch):
    sh("echo old > file")
    play(agent, model, "!echo turn > file", task="Mine.")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(restoring, "_create", full)
    with pytest.raises(LazarusError, match=r"did not finish.*'file'.*No space"):
        undo(agent)
    assert agent.plan_undo().task == "Mine." and "undo did not finish" in told(agent, model)


def test_an_undo_that_cannot_read_the_project_fails_and_keeps_the_turn(start, model):
    with start() as agent:
        play(agent, model, "!touch new")
    Path(".git/index").write_bytes(b"")
    failed = lazarus("undo", agent.status.directory, "--yes")
    assert failed.returncode and "index" in failed.stderr and "Done" not in failed.stdout
    os.remove(".git/index")
    assert lazarus("undo", agent.status.directory, "--yes").returncode == 0 and names() == []


@pytest.mark.parametrize("place", [".lazarus", "logs"])
def test_a_sessions_files_reach_neither_git_nor_a_checkpoint(start, model, project, place):
    sh("mkdir logs; touch logs/kept; git add -A; git commit -m first")
    agent = start(session_dir=project / place)
    play(agent, model, "!git clean -fdx", task="First.")
    assert play(agent, model, "x = 1")[-1].files == () and sh("git status --porcelain") == ""
    play(agent, model, f"!git add -f {place}")
    assert agent.plan_undo().files == ()


def test_a_folder_moved_in_after_a_turn_was_cut_off_is_a_conflict(agent, model, home):
    wait = f"import os, time\nwhile not os.path.exists('{home}/go'): time.sleep(0.01)"
    making = f"!touch early; mkdir -p {home}/mine/deep; touch {home}/mine/deep/notes"
    model.script(cell(making, yield_after=60), cell(wait, yield_after=0), fail("quota"))
    assert list(agent.run("Go."))[-1].outcome == "failed"
    wait_for_the_clock(home)
    sh(f"mv {home}/mine .; touch {home}/go")
    eventually(lambda: " done " in agent.status.jobs[-1])
    assert "mine/deep/notes was left" in undo(agent) and names() == ["mine"]


def test_a_moved_folder_is_a_conflict_unless_its_files_come_back_elsewhere(agent, model, home):
    sh(f"mkdir src data {home}/mine; echo 1 > src/a; echo 2 > data/b; echo 3 > {home}/mine/c")
    sh("echo data/ > .gitignore")
    wait_for_the_clock(home)
    play(agent, model, f"!mv src lib; mv data renamed; mv {home}/mine .")
    assert agent.plan_undo().conflicts == ("mine/c", "renamed/b")
    undo(agent)
    assert names() == [".gitignore", "mine", "renamed", "src"]


def test_an_old_file_that_is_moved_in_while_a_cell_runs_is_a_conflict(agent, model, home):
    sh(f"echo mine > {home}/thesis; touch -t 200101010000 {home}/thesis")
    play(agent, model, f"!mv {home}/thesis .; touch new")
    assert "thesis was left" in undo(agent)
    assert names() == ["thesis"]


def test_what_a_pull_brought_in_is_a_conflict_and_the_models_commit_is_not(agent, model):
    sh("git commit --allow-empty -m first; git clone . ../upstream; cp .git/config ../upstream/.git")
    sh("cd ../upstream; touch theirs; git add theirs; git commit -m theirs")
    play(agent, model, "!touch ours; git add ours; git commit -m ours; git pull --rebase ../upstream main")
    assert agent.plan_undo().conflicts == ("theirs",)


def test_a_fork_can_undo_a_turn_that_was_cut_off(start, model, home):
    agent = start()
    wait = f"import os, time\nwhile not os.path.exists('{home}/go'): time.sleep(0.01)"
    model.script(cell("!touch early", yield_after=60), cell(wait, yield_after=0), fail("quota"))
    list(agent.run("Go."))
    agent.close()
    fork = start(agent.status.directory, fork=True)
    assert start(agent.status.directory).plan_undo().conflicts == ()
    assert [change.path for change in fork.plan_undo().files] == ["early"]


def test_ignored_files_that_the_turn_deleted_are_named_to_user_and_model(agent, model):
    sh("printf '.env\\ndata/\\nkept\\n' > .gitignore; mkdir data; touch .env data/a kept")
    play(agent, model, "!rm -r .env data; echo > .gitignore")
    lost = "cannot come back, as they were ignored: .env; data/."
    assert lost in agent.plan_undo().remark and lost in undo(agent) and lost in told(agent, model)


def test_what_the_user_saves_while_the_model_thinks_is_a_conflict(agent, model, home):
    def think(_):
        wait_for_the_clock(home)
        Path("mine").touch()
        wait_for_the_clock(home)
        return cell("!touch second", yield_after=60)

    play(agent, model, "!touch first", think)
    assert "no cell was running" in agent.plan_undo().remark
    assert "mine was left" in undo(agent) and names() == ["mine"]


@pytest.mark.parametrize(
    ("ours", "theirs", "by_the_user"),
    [(".", ".", False), (".", ".", True), (".", "inner", False), ("inner", ".", False)],
)
def test_another_sessions_work_is_a_conflict_and_the_start_warns(
    start, model, home, project, ours, theirs, by_the_user
):
    sh("git init inner")
    one, other = start(cwd=ours), start(cwd=theirs)
    play(other, model, "1")
    wait = f"import os, time\nwhile not os.path.exists('{home}/go'): time.sleep(0.01)"
    model.script(cell(f"!touch ours\n{wait}", yield_after=60))
    stream = one.run("Go.")
    assert other.status.session_id in next(each for each in stream if isinstance(each, events.Notice)).text
    eventually(Path(ours, "ours").exists)
    wait_for_the_clock(home)
    writing = f"!touch {project}/inner/theirs"
    list(other.execute(writing)) if by_the_user else play(other, model, writing)
    model.script(say("Done."))
    (home / "go").touch()
    list(stream)
    assert other.status.session_id in one.plan_undo().remark
    assert "theirs was left" in undo(one) and (names(), names("inner")) == (["inner"], ["theirs"])


def test_two_branches_are_not_mixed(agent, model):
    sh("git commit --allow-empty -m first; git checkout -b feature; touch f; git add f; git commit -m f")
    play(agent, model, "!git checkout main")
    plan = agent.plan_undo()
    assert "HEAD moved from branch feature to branch main" in plan.remark and plan.conflicts == ("f",)
    sh("git checkout feature")
    assert agent.plan_undo().remark == ""


def test_a_nested_repositorys_branch_and_unfinished_merge_are_named(agent, model):
    sh("git commit --allow-empty -m first; git checkout -b feature; touch f; git add f; git commit -m f")
    sh("mkdir ../inner; mv .git f ../inner; mv ../inner .")
    play(agent, model, "!cd inner; git checkout main; git merge --no-ff --no-commit feature; touch g")
    plan = agent.plan_undo()
    assert "a merge is unfinished in inner/" in plan.remark and "Check out feature in inner/" in plan.remark
    assert plan.conflicts == ("inner/g",)


def test_repositories_that_the_turn_made_or_deleted_are_named_and_are_no_conflict(agent, model):
    sh("touch f; git add f; git commit -m f")
    play(agent, model, "!git clone -q . copy; rm -rf .git f")
    plan = agent.plan_undo()
    assert "from no repository to branch main in copy/" in plan.remark
    assert "from branch main to no repository" in plan.remark and plan.conflicts == ()


def test_commits_that_stay_are_named_to_user_and_model_through_several_undos(agent, model):
    sh("git commit --allow-empty -m first")
    play(agent, model)
    play(agent, model, "!git checkout -b fix; touch f; git add f; git commit -m f")
    created = f"branch fix was created at {sh('git rev-parse fix')[:8]}"
    assert created in agent.plan_undo().remark and created in undo(agent) and names() == []
    undo(agent)
    assert created in told(agent, model)


@pytest.mark.parametrize(
    "removal", ["git rm -rq dist; mkdir dist", "git rm -rq --cached dist; echo new > dist/app.js"]
)
def test_a_file_whose_folder_became_ignored_comes_back(agent, model, removal):
    sh("mkdir dist; echo old > dist/app.js; git add -A; git commit -m first")
    play(agent, model, f"!{removal}; echo dist/ >> .gitignore; touch dist/x")
    after = sh("grep -r '' dist .gitignore")
    assert "dist/app.js" in agent.diff()
    assert undo(agent) == "Git's index stays as it is, with staged changes to: dist/app.js."
    assert sh("cat dist/app.js") == "old\n"
    assert undo(agent, redo=True) == "" and sh("grep -r '' dist .gitignore") == after


def test_the_plan_names_large_files_and_processes_that_stay(agent, model, monkeypatch):
    monkeypatch.setattr(scanning, "FILE_LIMIT", 5)
    sh("echo too large > large")
    play(
        agent,
        model,
        "!rm large",
        "p = sh('echo up; exec sleep 100', background=True)\nwhile not p.text: pass",
    )
    plan = agent.plan_undo()
    assert plan.files == () and "unreadable: large" in plan.remark and "sleep 100" in plan.remark


def test_a_folder_outside_git_has_checkpoints_without_its_environments(start, model):
    sh("rm -r .git; echo old > file; echo '*.log' > .gitignore")
    agent = start()
    making = "mkdir -p node_modules/x my-env/lib; touch node_modules/x/y my-env/{pyvenv.cfg,lib/z} a.log"
    stream = play(agent, model, f"!{making}; echo new > file; touch added")
    assert [change.path for change in stream[-1].files] == ["added", "file"] and "+new" in agent.diff()
    assert undo(agent) == "" and sh("cat file") == "old\n"
    assert names() == [".gitignore", "a.log", "file", "my-env", "node_modules"]


@pytest.mark.parametrize("way", ["resume", "fork", "link"])
def test_a_session_goes_on_where_its_project_has_moved(start, model, project, tmp_path, monkeypatch, way):
    sh("mkdir sub; echo old > file")
    with start() as agent:
        play(agent, model, "import os; os.chdir('sub')")
        play(agent, model, "!echo new > ../file")
    folder, new = agent.status.directory, project.rename(tmp_path / "renamed")
    assert "is gone" in lazarus("undo", folder, "--yes").stderr
    (tmp_path / "other").mkdir()
    with pytest.raises(UsageError, match="does not look like it"):
        monkeypatch.chdir(tmp_path / "other")
        start(folder)
    project.symlink_to(new) if way == "link" else monkeypatch.chdir(new)
    agent = start(folder, fork=way == "fork")
    assert "has moved" in agent.notices()[0].text and agent.status.root == new
    assert undo(agent) == "" and (new / "file").read_text() == "old\n"
    assert results(play(agent, model, "!pwd")) == [str(new / "sub")]
    assert f"{project}\n" not in model.requests[-1].text


def test_continue_finds_the_sessions_of_a_renamed_project(start, model, project, tmp_path):
    with start() as agent:
        play(agent, model, "!touch file")
    project.rename(tmp_path / "renamed")
    model.default = say("Done.")
    assert f"--resume {agent.status.session_id}" in lazarus("--continue", "--prompt", "Go.").stderr
    start(agent.status.session_id).close()
    assert lazarus("--continue", "--prompt", "Go.").returncode == 0


def test_prune_frees_the_checkpoints_of_a_session_that_was_deleted(start, model, home, tmp_path):
    with start(session_dir=tmp_path / "session") as agent:
        play(agent, model, "!touch file")
    stores, prune = (
        home / ".local/state/lazarus/checkpoints",
        ("sessions", "prune", "--older-than", 0, "--yes"),
    )
    assert "Freed" not in lazarus(*prune).stdout and names(stores)
    shutil.rmtree(tmp_path / "session")
    assert "Freed" in lazarus(*prune).stdout and not names(stores)


@pytest.mark.slow
def test_restore_lists_checkpoints_returns_to_one_and_can_be_taken_back(start, model):
    sh("echo 1 > score")
    with start(score="cat score", target=3) as agent:
        play(agent, model, "!echo 2 > score; touch other\nscore('two')", "!echo 3 > score; echo x > other")
    folder = agent.status.directory
    rows = {row[0]: row[3:] for row in map(str.split, lazarus("restore", folder).stdout.splitlines())}
    assert rows["1"] == ["2", "two"] and {"start-1", "end-1", "0", "2"} < rows.keys()
    assert lazarus("restore", folder, "7").returncode == 2
    Path("mine").touch()
    assert lazarus_killed_at(2, "restore", folder, "1", "--yes").returncode
    done = lazarus("restore", folder, "1", "--yes").stdout
    assert "mine was left" in done and sh("cat score other mine") == "2\n"
    assert lazarus("restore", folder, done.split()[-1], "--yes").returncode == 0
    assert sh("cat score other mine") == "3\nx\n"
    stream = play(start(folder), model)
    assert "to an earlier checkpoint: other, score" in model.requests[-1].text
    assert of(events.Notice, stream) == []


def test_the_plan_names_the_variables_that_cannot_go_back_even_when_closed(start, model):
    with start() as agent:
        play(agent, model, "rows, idle = (n for n in range(9)), (n for n in range(9)); plain = 1")
        play(agent, model, "rows = list(rows); plain = 2")
        remark = agent.plan_undo().remark
    assert "cannot go back: rows (" in remark and "idle" not in remark and "plain" not in remark
    assert remark in lazarus("undo", agent.status.directory).stdout


def test_changes_that_no_checkpoint_holds_are_named(agent, model, home):
    sh("mkdir build; echo a | tee .env untouched build/x; printf '.env\\nuntouched\\nbuild' > .gitignore")
    wait_for_the_clock(home)
    play(
        agent, model, f"!echo b >> .env\nedit('build/x', 'a', 'b')\nwrite('{home}/rc', '')\nwrite('kept', '')"
    )
    assert f"no checkpoint holds them: .env; {home}/rc; build/x." in undo(agent)


def test_an_ignored_file_that_was_renamed_is_not_deleted(agent, model):
    sh("echo secret > .env; touch -t 202001010000 .env; echo .env > .gitignore")
    play(agent, model, "!mv .env .env.bak; touch new")
    assert ".env.bak was left" in undo(agent) and names() == [".env.bak", ".gitignore"]


def test_work_that_stays_staged_is_named_unless_it_was_staged_before(agent, model):
    sh("touch a mine; git add -A; git commit -qm first; echo 1 > mine; git add mine")
    play(agent, model, "!echo 2 | tee a mine new; git add a new")
    assert undo(agent) == "Git's index stays as it is, with staged changes to: a; new."
