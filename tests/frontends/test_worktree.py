import json
import subprocess

from lazarus import cli
from tests.support.driving import lazarus
from tests.support.model_server import cell, say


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
    subprocess.run(f"export GIT_EDITOR='echo made >'\n{advice}", shell=True, check=True)
    assert (project / "made").exists() and not tree.exists()


def test_a_worktree_that_cannot_be_made_is_refused_with_the_cause(project, home, monkeypatch, capsys):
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
