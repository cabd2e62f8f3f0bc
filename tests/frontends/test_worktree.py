import json
import shlex
import shutil
import subprocess
import venv

import pytest

from lazarus import cli
from lazarus.journal import listing
from tests.support.driving import LAZARUS, lazarus, play, results
from tests.support.goals import pursue, value
from tests.support.model_server import cell, fail, say


def test_a_task_works_in_its_own_worktree_and_the_advice_merges_it(model, project, capsys):
    subprocess.run("git commit -q --allow-empty -m first", shell=True, check=True)
    model.script(cell("open('made', 'w').close()"), say("Done."), say("Again."))
    done = lazarus("--worktree", "one", "-p", "Make it.")
    tree = project.with_name("project.worktrees") / "one"
    assert done.returncode == 0 and (tree / "made").exists() and not (project / "made").exists()
    assert lazarus("--worktree", "one", "--continue", "-p", "More.").returncode == 0
    assert "Make it." in model.requests[-1].text and (tree / "made").exists()
    cli.main(["sessions", "--json"])
    assert json.loads(capsys.readouterr().out)["root"] == str(tree)

    advice = done.stderr.partition("To merge it:\n")[2]
    subprocess.run(advice.replace("lazarus branch", shlex.join([*LAZARUS, "branch"])), shell=True, check=True)
    assert (project / "made").exists()


def test_a_worktree_that_cannot_be_made_is_refused_with_the_cause(
    model, no_commit, home, monkeypatch, capsys
):
    for name, cause in [("../out", "takes a name"), ("one", "needs a commit")]:
        assert cli.main(["--worktree", name, "-p", "Go."]) == 2 and cause in capsys.readouterr().err
    monkeypatch.chdir(home)
    assert cli.main(["--worktree", "one", "-p", "Go."]) == 2 and "git repository" in capsys.readouterr().err


def test_an_absolute_protected_path_protects_the_worktrees_copy_too(model, project):
    (project / "judge").write_text("exit 1")
    subprocess.run("git add judge && git commit -qm first", shell=True, check=True)
    model.script(cell("write('judge', 'exit 0')"))
    model.default = say("Done.")
    goal = ["--until", "sh judge", "--protect", project / "judge", "--patience", 1]
    assert lazarus("--worktree", "one", "-p", "Pass.", *goal).returncode == 4


def test_a_worktree_is_not_judged_by_the_main_checkouts_editable_install(model, project, monkeypatch):
    (project / "src").mkdir()
    (project / "src/app.py").write_text("x = 1\n")
    (project / ".gitignore").write_text(".venv\n")
    subprocess.run("git add . && git commit -qm first", shell=True, check=True)
    venv.create(project / ".venv", symlinks=True)
    next(project.glob(".venv/lib/*/site-packages")).joinpath("app.pth").write_text(f"{project}/src\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(project / ".venv"))
    monkeypatch.setenv("PATH", str(project / ".venv/bin"), prepend=":")
    model.script(cell("write('src/app.py', 'x = (')"))
    model.default = say("Done.")
    done = lazarus("--worktree", "one", "-p", "Break it.", "--check", "python3 -c 'import app'")
    assert done.returncode == 4
    assert "SyntaxError" in model.requests[2].news
    for told in (done.stderr, model.requests[0].system):
        assert "lacks what the main checkout has installed or set: .venv." in told


@pytest.mark.slow
def test_a_fork_into_a_worktree_goes_on_from_the_files_the_chat_the_variables_and_the_goal(
    start, model, project, capsys
):
    (project / "value").write_text("1")
    subprocess.run("git add . && git commit -qm first", shell=True, check=True)
    with start(score="cat value", patience=1) as first:
        pursue(first, model, cell("kept = 7"), value(5, "Five"), fail("auth"))
    fork = start(first.status.directory, fork=True, worktree="idea", setup="touch ../was-set-up")
    tree = fork.status.root
    assert (tree / "value").read_text() == "5"
    stream = pursue(fork, model, cell("revive(); kept"), value(9, "Nine"), value(2, "Two"))
    assert any(told.endswith("\n7") for told in results(stream))
    assert stream[-1].gain.value == 8
    assert [(folder / "value").read_text() for folder in (project, tree)] == ["5", "9"]
    assert (tree.parent / "was-set-up").exists()
    fork.close()
    assert listing.latest(str(tree)) == fork.status.directory
    assert cli.main(["branch", fork.status.session_id]) == 0
    log = subprocess.check_output(["git", "log", "--format=%s", "lazarus/idea"], text=True)
    assert log.split() == ["Nine", "Five", "first", "Start"]


def test_a_fork_from_a_copy_of_the_project_says_where_it_works(start, model, project, tmp_path):
    with start() as first:
        play(first, model)
    copy = shutil.copytree(project, tmp_path / "copy")
    [warning] = start(first.status.directory, fork=True, cwd=copy).notices()
    assert f"The fork works in {project}" in warning.text


def test_the_flag_c_runs_a_task_or_a_subcommand_in_another_folder(model, project, home):
    model.script(cell("write('made', '')"), say("Done."))
    assert lazarus("-C", "../project", "-p", "Make it.", cwd=home).returncode == 0
    assert (project / "made").exists()
    assert "Make it." in lazarus("-C", project, "sessions", cwd=home).stdout
    assert lazarus("-C", "missing", "-p", "Go.").returncode == 2


def test_a_judge_that_only_the_main_checkout_has_is_protected_there(model, project):
    subprocess.run("git commit -qm first --allow-empty", shell=True, check=True)
    (judge := project / "judge").write_text("exit 1")
    model.script(cell(f"write({str(judge)!r}, 'exit 0')"))
    model.default = say("Done.")
    goal = ["--until", f"sh {judge}", "--protect", judge, "--patience", 1]
    assert lazarus("--worktree", "one", "-p", "Pass.", *goal).returncode == 4
    assert judge.read_text() == "exit 1"
