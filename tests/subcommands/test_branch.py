"""`lazarus diff`, `lazarus branch` and patches: the session's work, and nobody else's."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from lazarus import cli
from lazarus.machine.checkpoints import scanning
from tests.support.driving import play
from tests.support.model_server import cell, say

pytestmark = pytest.mark.usefixtures("no_commit")

LINES = "".join(f"line {number}\n" for number in range(1, 21))
TOKEN = "ghp_R4nd0mLettersAndD1gits0fAToken9Zq"


class Done(NamedTuple):
    status: int
    out: str
    err: str


def git(*arguments, cwd=None):
    return subprocess.run(["git", *arguments], cwd=cwd, check=True, capture_output=True).stdout.decode()


def commit(**files):
    for name, text in files.items():
        Path(name).write_bytes(text.encode())
    git("add", "-A")
    git("commit", "-qm", "Start")


def subjects(branch):
    return git("log", "--reverse", "--format=%s", branch).splitlines()[1:]


@pytest.fixture
def command(capfd):
    def command(name, agent, *arguments):
        capfd.readouterr()
        status = cli.main([name, str(agent.status.directory), *map(str, arguments)])
        return Done(status, *capfd.readouterr())

    return command


@pytest.fixture
def worked(start, model, project):
    """Two turns. The user has uncommitted work from before, and does more between the turns and after."""
    commit(a=LINES, b="b\n", old="gone\n")
    Path("a").write_text(LINES.replace("line 1\n", "mine\n"))
    Path("draft").write_text("mine\n")
    git("add", "draft")
    agent = start()
    play(agent, model, "edit('a', 'line 10', 'ten')\n!mv old new", task="# Fix **ten**\n\nNow.")
    Path("b").write_text("mine\n")
    play(
        agent, model, r"!printf '\0\377' > 'bin ary'; ln -s a link; echo ls > run; chmod +x run", task="Add."
    )
    Path("later").write_text("mine\n")
    return agent


@pytest.mark.also_far
@pytest.mark.slow
def test_a_branch_has_a_commit_for_each_turn_and_none_of_the_users_work(worked, command):
    index, status = Path(".git/index").read_bytes(), git("--no-optional-locks", "status", "--short")
    done = command("branch", worked, "night")
    assert subjects("night") == ["Fix ten", "Add."]
    assert git("show", "night:a") == LINES.replace("line 10", "ten")
    assert git("ls-tree", "--format=%(objectmode) %(path)", "night").splitlines() == [
        *("100644 a", "100644 b", "100644 bin ary", "120000 link", "100644 new", "100755 run")
    ]
    assert git("show", "night:b") == "b\n"
    assert "were left out: a, b, draft, later." in done.err
    assert Path(".git/index").read_bytes() == index
    assert git("status", "--short") == status
    assert git("branch", "--show-current") == "main\n"

    again = command("branch", worked, "night")
    assert (again.status, "exists already" in again.err) == (2, True)
    assert command("branch", worked, "-").status == command("branch", worked).status == 2


@pytest.mark.also_far(slow=True)
def test_the_diff_and_the_patch_hold_the_sessions_work_alone(worked, command, tmp_path):
    assert command("diff", worked, "--stat").out.splitlines() == [
        *("M a  +1 -1", "A bin ary", "A link  +1 -0", "A new  +1 -0", "D old  +0 -1", "A run  +1 -0"),
        "6 files, +4 -2",
    ]
    shown = command("diff", worked).out
    assert ("\n+ten\n" in shown, "rename to new" in shown, "mine" in shown) == (True, True, False)
    assert command("diff", worked, "end-1", "start-2", "--stat").out.startswith("M b  +1 -1\n1 file")
    assert "lazarus restore" in command("diff", worked, "7").err

    for _ in range(2):
        assert command("export", worked, "--output", tmp_path / "all.patch").status == 0
    git("clone", "-q", ".", str(tmp_path / "clone"))
    git("apply", str(tmp_path / "all.patch"), cwd=tmp_path / "clone")
    assert (tmp_path / "clone/bin ary").read_bytes() == b"\0\xff"
    assert (tmp_path / "clone/a").read_text() == LINES.replace("line 10", "ten")
    assert os.access(tmp_path / "clone/run", os.X_OK)


def test_work_on_top_of_the_users_own_lines_needs_their_consent(start, model, project, command):
    commit(a="one\n")
    Path("a").write_text("mine\n")
    play(agent := start(), model, "edit('a', 'mine', 'mine, improved')")
    refused = command("branch", agent, "night")
    assert (refused.status, git("branch", "--list", "night")) == (1, "")
    assert "in a, the session's work cannot be separated" in refused.err

    assert command("branch", agent, "night", "--include-mine").status == 0
    assert [git("show", f"{name}:a") for name in ("night^", "night")] == ["mine\n", "mine, improved\n"]


def test_what_the_user_writes_during_a_turn_is_left_out(start, model, project, command):
    commit(a="one\n")

    def meanwhile(_):
        time.sleep(
            0.05
        )  # A file's time can lag by a few milliseconds, so the edit stands clear of both cells.
        Path("notes").write_text("mine\n")
        time.sleep(0.05)
        return cell("pass")

    play(agent := start(), model, "edit('a', 'one', 'two')", meanwhile)
    assert "left out: notes" in command("branch", agent, "night").err
    assert git("ls-tree", "--name-only", "night") == "a\n"


def test_an_undone_turn_has_no_commit(start, model, project, command):
    commit(a="one\n")
    agent = start()
    for name in ("kept", "undone"):
        play(agent, model, f"write({name!r}, 'x')", task=name)
    agent.close()
    assert command("undo", agent, "--yes").status == 0
    command("branch", agent, "night")
    assert (subjects("night"), git("ls-tree", "--name-only", "night")) == (["kept"], "a\nkept\n")


def test_a_branch_respects_line_ends_and_filters(start, model, project, command):
    git("config", "filter.shout.clean", "tr a-z A-Z")
    commit(**{".gitattributes": "*.txt text eol=crlf\n*.big filter=shout\n", "a.txt": "one\r\ntwo\r\n"})
    play(agent := start(), model, "edit('a.txt', 'two', 'three')\nwrite('deep/b.big', 'quiet')")
    assert command("branch", agent, "night").err == ""
    assert [git("cat-file", "blob", f"night:{name}") for name in ("a.txt", "deep/b.big")] == [
        "one\nthree\n",
        "QUIET",
    ]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_a_file_too_large_for_a_checkpoint_goes_into_lfs(start, model, project, command, monkeypatch):
    monkeypatch.setattr(scanning, "FILE_LIMIT", 1000)
    git("lfs", "install", "--local", "--skip-repo")
    commit(**{".gitattributes": "*.bin filter=lfs -text\n"})
    play(agent := start(), model, "write('model.bin', 'w' * 5000)")
    command("branch", agent, "night")
    assert git("cat-file", "blob", "night:model.bin").endswith("size 5000\n")
    assert git("cat-file", "--filters", "night:model.bin") == "w" * 5000
    assert "too large for a checkpoint: model.bin" in command("export", agent, "--format", "patch").err


def test_a_patch_and_a_branch_are_exact_and_warn_of_a_secret(start, model, project, command, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    commit(a="one\n")
    play(agent := start(), model, r"!echo $GITHUB_TOKEN > token; printf '\033[2J\n' > trap")
    patch, shown = command("export", agent, "--format", "patch"), command("diff", agent).out
    assert (TOKEN in patch.out, "holds a secret in token." in patch.err) == (True, True)
    assert "holds a secret in token." in command("branch", agent, "night").err
    assert git("show", "night:token") == f"{TOKEN}\n"
    assert ("+[masked]\n" in shown, "+\\x1b[2J\n" in shown) == (True, True)


@pytest.mark.also_far
def test_a_running_session_has_a_diff_up_to_now(start, model, project, command):
    commit(a="one\n")
    agent, seen = start(), []

    def look(_):
        seen.extend([command("diff", agent, "--stat"), command("branch", agent, "night")])
        return say("Done.")

    model.script(cell("edit('a', 'one', 'two')"), look)
    list(agent.run("Do it."))
    assert seen[0].out.startswith("M a  +1 -1")
    assert (seen[1].status, "still running" in seen[1].err) == (1, True)


def test_a_worktrees_branch_grows_with_each_turn_and_keeps_the_models_commits(
    start, model, project, command, tmp_path, monkeypatch
):
    commit(a="one\n")
    git("worktree", "add", "-qb", "lazarus/night", str(tmp_path / "night"))
    monkeypatch.chdir(tmp_path / "night")
    agent = start()
    play(agent, model, "!echo two > a; git commit -qam 'By the model'; echo three > a", task="First")
    assert "git merge lazarus/night" in command("branch", agent).out
    assert "0 new commits" in command("branch", agent).out
    play(agent, model, "write('b', 'b')", task="Second")
    assert command("branch", agent).status == 0
    assert subjects("lazarus/night") == ["By the model", "First", "Second"]
    assert git("status", "--short") == ""
    git("merge", "-q", "lazarus/night", cwd=project)
    assert (project / "a").read_text() == "three\n"


def test_a_repository_with_no_commit_and_no_identity_gets_a_branch(start, model, project, command):
    git("config", "--remove-section", "user")
    git("config", "user.useConfigOnly", "true")
    play(agent := start(), model, "write('a', 'a')")
    assert command("branch", agent, "night").status == 0
    assert git("log", "--format=%an %s", "night") == "Lazarus Do it.\n"


def test_a_folder_outside_git_has_a_patch_but_no_branch(start, model, project, command):
    shutil.rmtree(".git")
    play(agent := start(), model, "write('a', 'a')")
    assert "--format patch" in command("branch", agent, "night").err
    assert "+++ b/a" in command("export", agent, "--format", "patch").out
