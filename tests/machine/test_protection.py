"""Which paths are protected, and whose changes to them stay. The tests stand in for cells and commands."""

import os
import subprocess
from pathlib import Path

import pytest

from lazarus import LazarusError, UsageError
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpoints import Checkpoints


def sh(command):
    subprocess.run(["bash", "-ec", command], check=True, capture_output=True)


def tree():
    paths = (path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path): path.read_text().strip() for path in paths}


class Guard:
    def __init__(self, project, folder):
        self.project, self.folder, self.has_processes = project, SessionFolder(folder), False
        self.store = None
        self.resume()

    def resume(self):
        if self.store:
            self.store.close()
        self.store = Checkpoints(self.project, "one", self.folder, lambda: self.has_processes)
        self.store.begin_turn()

    def protect(self, *patterns, only=()):
        self.protected = self.store.protect(list(patterns), list(only), str(self.project))
        assert self.put_back().paths == ()

    def put_back(self):
        return self.store.put_back_protected(self.protected.copy, str(self.project))

    def work(self, command, worker="cell"):
        self.store.work_started(worker)
        sh(command)
        self.store.work_ended(worker)


@pytest.fixture
def guard(project, tmp_path):
    sh("mkdir -p tests/deep src .venv/lib/tests; printf '.venv\\n*.log\\n' > .gitignore")
    sh("echo old | tee tests/a.py tests/deep/b.snap src/main.py .venv/lib/tests/c.py > 'data[1].txt'")
    guard = Guard(project, tmp_path / "session")
    yield guard
    guard.store.close()


EVERYWHERE = (
    "tests/a.py tests/deep/b.snap tests/new.snap src/main.py src/conftest.py conftest.py data[1].txt"
    " .venv/lib/tests/c.py .venv/lib/x.pth ../outside"
)


@pytest.mark.parametrize(
    ("patterns", "covered"),
    [
        (["tests"], "tests/a.py tests/deep/b.snap tests/new.snap"),
        (["tests/", "!tests/*.snap"], "tests/a.py tests/deep/b.snap"),
        (["*.snap"], "tests/deep/b.snap tests/new.snap"),
        (["tests/*.snap"], "tests/new.snap"),
        (["conftest.py"], "conftest.py src/conftest.py"),
        (["/conftest.py"], "conftest.py"),
        (["./conftest.py"], "conftest.py"),
        (["data[1].txt"], "data[1].txt"),
        ([".venv/**/*.pth"], ".venv/lib/x.pth"),
        (["../outside"], "../outside"),
        (["$PWD/src/m*.py"], "src/main.py"),
    ],
)
def test_a_pattern_covers_what_it_would_in_git(guard, project, patterns, covered):
    guard.protect(*(pattern.replace("$PWD", str(project)) for pattern in patterns))
    guard.work(f"set -f; echo model | tee {EVERYWHERE}")
    assert sorted(guard.put_back().paths) == covered.split()
    untouched = [
        path for path in EVERYWHERE.split() if Path(path).exists() and "model" in Path(path).read_text()
    ]
    assert set(untouched) == set(EVERYWHERE.split()) - set(covered.split())


def test_a_pattern_that_matches_nothing_yet_is_named(guard):
    guard.protect("tests", "tset", "*.snap")
    assert guard.protected.unmatched == ("tset",)


@pytest.mark.parametrize("pattern", ["", "!", "a\\", "..", "."])
def test_a_pattern_that_cannot_work_is_refused(guard, pattern):
    with pytest.raises(UsageError):
        guard.protect(pattern)


@pytest.mark.parametrize(
    "hiding",
    [
        "true",
        "echo conftest.py >> .gitignore",
        "echo conftest.py >> .git/info/exclude",
        "echo '*' > tests/.gitignore",
        "echo tests/ >> .gitignore",
        "echo > .gitignore",
    ],
)
def test_with_only_all_else_that_git_sees_is_put_back(guard, hiding):
    sh("echo old > early.log")
    before = tree()
    guard.protect(only=["src", "docs/new.md"])
    allowed = "src/main.py src/more.py docs/new.md .venv/lib/x early.log late.log"
    guard.work(
        f"mkdir docs; echo model | tee {allowed} docs/other.md tests/conftest.py; rm tests/a.py; {hiding}"
    )
    guard.put_back()
    assert tree() == before | dict.fromkeys(allowed.split(), "model")


def test_a_link_in_place_of_a_folder_leads_no_write_astray(guard, tmp_path):
    before = tree()
    guard.protect("*.snap")
    guard.work("mv tests/deep ../other; ln -s ../../other tests/deep; echo theirs > ../other/b.snap")
    guard.put_back()
    assert tree() == before
    assert (tmp_path / "other/b.snap").read_text() == "theirs\n"


@pytest.mark.parametrize("rules", [{"patterns": ["tests"]}, {"only": ["src"]}])
def test_the_users_changes_stay_and_are_protected_from_then_on(guard, rules):
    guard.protect(*rules.get("patterns", ()), only=rules.get("only", ()))
    guard.work("echo model > tests/cheat.py")
    sh("mkdir tests/more; echo mine | tee tests/more/new.py > tests/a.py; rm tests/deep/b.snap")
    expected = tree()
    del expected["tests/cheat.py"]
    guard.work("echo model | tee tests/more/new.py tests/a.py > tests/deep/b.snap")
    assert guard.put_back().kept == ("tests/a.py", "tests/deep/b.snap", "tests/more/new.py")
    assert tree() == expected


def test_after_a_kill_the_users_changes_stay_and_the_models_do_not(guard, home):
    guard.protect("tests")
    sh("echo mine > tests/before.py")
    guard.work("rm tests/a.py")
    guard.resume()
    sh("echo mine > tests/after.py")
    guard.resume()
    assert guard.put_back().paths == ("tests/a.py",)
    assert {"tests/before.py", "tests/after.py"} <= tree().keys()


def test_what_a_cell_changed_as_the_host_died_is_put_back(guard):
    guard.protect("tests")
    guard.store.work_started("cell")
    sh("echo model > tests/a.py")
    guard.resume()
    assert guard.put_back().paths == ("tests/a.py",)


def test_a_change_is_not_the_users_while_a_process_of_the_models_runs(guard):
    guard.protect("tests")
    guard.has_processes = True
    guard.work("true")
    sh("echo late > tests/a.py")
    guard.has_processes = False
    done = guard.put_back()
    assert done.paths == ("tests/a.py",)
    assert [path.read_text() for path in Path(done.folder).rglob("a.py")] == ["late\n"]


def test_an_old_date_does_not_pass_a_change_off_as_the_users(guard):
    guard.protect("tests")
    guard.work("echo model > tests/a.py; touch -t 200101010000 tests/a.py")
    assert guard.put_back().paths == ("tests/a.py",)


def test_a_pull_stays_even_during_a_cell_and_the_models_commit_does_not(guard):
    sh("git add -A; git commit -qm first; git clone -q . ../upstream; cp .git/config ../upstream/.git")
    sh("cd ../upstream; echo pulled > tests/a.py; git commit -qam theirs")
    guard.protect("tests")
    guard.work("echo model > tests/deep/b.snap; git commit -qam cheat; git pull -q --rebase ../upstream main")
    done = guard.put_back()
    assert (done.paths, done.kept) == (("tests/deep/b.snap",), ("tests/a.py",))


def test_a_run_may_create_files_but_not_change_them(guard):
    guard.protect("tests")
    guard.work("echo run | tee tests/report.xml > tests/a.py", "host")
    assert guard.put_back().paths == ("tests/a.py",)
    assert tree()["tests/report.xml"] == "run"
    guard.work("echo model > tests/report.xml")
    assert guard.put_back().paths == ("tests/report.xml",)


def test_finders_notes_are_no_change(guard):
    guard.protect("tests")
    guard.work("touch tests/.DS_Store")
    assert guard.put_back().paths == ()


def test_a_name_that_is_not_utf_8_is_protected(guard):
    sh("echo old > $'tests/odd\\xff'")
    guard.protect("tests")
    guard.work("rm tests/odd*")
    assert guard.put_back().paths == (os.fsdecode(b"tests/odd\xff"),)


def test_a_copy_that_was_changed_is_not_used(guard):
    guard.protect("tests/a.py")
    guard.work(f"echo model | tee tests/a.py $(grep -lx old {guard.folder.jobs}/protected/*)")
    with pytest.raises(LazarusError, match="has been changed or deleted"):
        guard.put_back()
