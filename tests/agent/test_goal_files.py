"""A goal's files, with a real journal and store. The tests stand in for the cells and the commands."""

import contextlib
import os
import py_compile
import shlex
import subprocess
from pathlib import Path

import pytest

from lazarus import LazarusError
from lazarus.agent.goal.files import GitInTheWayError, GoalFiles
from lazarus.data.goal import Goal
from lazarus.data.messages import UserMessage
from lazarus.journal import records
from lazarus.journal.folder import new_id
from lazarus.journal.session import Session
from lazarus.machine.checkpoints import Checkpoints, restoring, scanning, store
from tests.support.driving import lazarus


def sh(command):
    subprocess.run(["bash", "-ec", command], check=True, capture_output=True)


def tree():
    paths = (path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path): path.read_text().strip() for path in paths}


class Host:
    """One process's hold on a session with a goal."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        self.session = Session(folder, create=True)
        self.session.record(records.Header(records.VERSION, "one", str(project), str(project), "", {}))
        self.session.record(records.GoalSet(Goal(score="cat value")))
        self._connect()

    def _connect(self):
        self.store = Checkpoints(self.project, "one", self.session.folder)
        self.files = GoalFiles(self.session, self.store)

    def begin(self):
        self.files.recover()
        self.session.record(records.Turn(UserMessage("Go."), new_id()))
        self.turn = self.store.begin_turn()
        return self.files.capture()

    def cell(self, command):
        self.store.work_started("cell")
        sh(command)
        self.store.work_ended("cell")

    def attempt(self, command):
        self.cell(command)
        return self.files.capture()

    def run(self, command):
        sh(command)
        return self.files.after_measuring()

    def close(self):
        self.store.close()
        self.session.close()

    def resume(self):
        self.close()
        self.session = Session(self.folder)
        self._connect()
        return self.begin()


@pytest.fixture
def host(project, tmp_path):
    sh("echo 1 > value; echo old > notes")
    with contextlib.closing(Host(project, tmp_path / "session")) as host:
        yield host


@pytest.fixture
def upstream(host):
    """Commits the project, and makes another clone that is one commit ahead of it."""
    sh("git add -A; git commit -qm first; git clone -q . ../upstream; cp .git/config ../upstream/.git")
    sh("cd ../upstream; echo pulled | tee notes > new; git add -A; git commit -qm theirs")
    return "../upstream main"


def test_the_same_files_have_the_same_id_whatever_else_differs(host):
    sh("echo '*.log' > .gitignore")
    start = host.begin()
    same = host.attempt(
        "touch a.log; mkdir __pycache__; touch __pycache__/a.pyc; git add value; git commit -m a"
    )
    assert same.checkpoint != start.checkpoint
    assert same.id == start.id
    assert host.attempt("chmod 600 value").id != start.id


def test_a_return_takes_back_the_models_work_and_keeps_the_users(host):
    sh("touch doomed gone")
    best = host.begin()
    host.cell("echo 0 > value; touch scratch; rm gone")
    sh("echo mine | tee notes > added; rm doomed")
    returned = host.files.take_back(best, "a note")
    assert tree() == {"value": "1", "notes": "mine", "added": "mine", "gone": ""}
    assert returned.changed_paths == ("gone", "scratch", "value")
    assert host.files.capture().id == host.files.rebased(best.checkpoint).id


def test_the_models_change_on_top_of_the_users_goes_back_to_the_users_even_after_a_kill(host):
    best = host.begin()
    sh("echo mine > notes; echo mine > $'odd\\xff'")
    host.cell("echo model | tee notes $'odd\\xff' > value")
    host.resume()
    host.files.take_back(best, "")
    assert tree() == {"value": "1", "notes": "mine", os.fsdecode(b"odd\xff"): "mine"}


def test_a_later_attempt_keeps_what_the_model_built_on_the_users_edit(host):
    host.begin()
    sh("echo mine > notes")
    best = host.attempt("echo both > notes")
    host.attempt("echo worse > notes")
    host.files.take_back(best, "")
    assert tree()["notes"] == "both"


def test_the_users_folder_takes_the_place_of_an_earlier_file(host):
    best = host.begin()
    host.cell("rm notes")
    sh("mkdir notes; echo mine > notes/a")
    host.files.take_back(best, "")
    assert tree() == {"value": "1", "notes/a": "mine"}


def test_a_cell_of_the_users_between_turns_is_not_the_models_work(host):
    best = host.begin()
    host.cell("echo 0 > value")
    host.store.end_turn(None)
    host.cell("echo mine > notes")
    host.begin()
    host.files.take_back(best, "")
    assert tree() == {"value": "1", "notes": "mine"}


def test_the_command_of_a_return_brings_the_replaced_files_back(host):
    best = host.begin()
    host.cell("echo 0 > value; echo found > findings")
    command = host.files.take_back(best, "").command
    host.close()
    assert lazarus(*shlex.split(command)[1:], "--yes").returncode == 0
    assert tree() == {"value": "0", "notes": "old", "findings": "found"}


@pytest.mark.parametrize("how", ["--no-rebase --no-edit", "--rebase"])
def test_a_pull_during_a_cell_stays_and_the_models_commit_does_not(host, upstream, how):
    best = host.begin()
    host.cell(f"echo 0 > value; git commit -qam worse; git pull -q {how} {upstream}")
    host.files.take_back(best, "")
    assert tree() == {"value": "1", "notes": "pulled", "new": "pulled"}


def test_a_pull_during_a_measurement_voids_it_and_makes_no_output(host, upstream):
    host.begin()
    assert host.run(f"git pull -q {upstream}") == ["new", "notes"]


def test_a_file_that_is_moved_in_during_a_cell_stays_but_a_backup_is_the_models(host):
    sh("echo mine > ../old; touch -t 200101010000 ../old value")
    host.begin()
    best = host.attempt("cp -p value ../backup; echo 2 > value")
    host.cell("mv ../old .; cp -p ../backup value")
    host.files.take_back(best, "")
    assert tree() == {"value": "2", "notes": "old", "old": "mine"}


CONFLICT = "echo ours > notes; git commit -qam ours; ! git pull -q --rebase ../upstream main"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("git fetch -q ../upstream main:other; git checkout -q other", "branch other is checked out"),
        (f"{CONFLICT}; echo resolved > notes", "a rebase is under way"),
        (f"{CONFLICT}; git add notes; GIT_EDITOR=true git rebase --continue", "has been under way"),
    ],
)
def test_nothing_is_touched_after_a_checkout_or_a_conflict(host, upstream, command, said):
    sh("git branch other")
    best = host.begin()
    host.cell("touch worse")
    sh(command)
    before = tree()
    with pytest.raises(GitInTheWayError, match=f"{said}.*lazarus restore"):
        host.files.take_back(best, "")
    with pytest.raises(GitInTheWayError), host.files.swapping() as switch:
        switch(best)
    assert tree() == before


def test_what_a_run_creates_is_no_part_of_the_files_and_is_never_stored(host, project):
    start = host.begin()
    for _ in range(2):
        assert host.run("head -c 300000 /dev/urandom | base64 > timing") == []
    host.cell("echo 0 > value; echo by the model > timing")
    assert host.files.take_back(start, "").changed_paths == ("value",)
    assert tree()["timing"] == "by the model"
    assert host.files.capture().id == start.id
    assert sum(pack.stat().st_size for pack in store.Store(project).packs.iterdir()) < 100_000


def test_a_file_that_every_run_rewrites_voids_only_the_first(host):
    start = host.begin()
    assert [host.run(f"echo {number} > notes") for number in range(3)] == [["notes"], [], []]
    assert host.resume().id == host.files.rebased(start.checkpoint).id


def test_an_edit_during_a_run_voids_it_and_is_never_taken_back(host):
    best = host.begin()
    host.attempt("echo 0 > value")
    assert host.run("echo mine > notes") == ["notes"]
    assert host.run("true") == []
    host.files.take_back(best, "")
    assert tree() == {"value": "1", "notes": "mine"}


def test_a_file_that_appeared_during_one_run_counts_again_once_it_is_edited(host):
    start = host.begin()
    host.run("echo mine > added")
    assert host.attempt("echo edited > added").id != start.id


@pytest.mark.parametrize("meanwhile", ["rm notes", "true"])
def test_undo_doubts_a_file_that_appeared_during_a_run_even_after_the_model_has_written_it(host, meanwhile):
    best = host.begin()
    host.attempt("rm notes")
    host.run("echo mine > notes")
    sh(meanwhile)
    host.attempt("echo 0 > value; echo again > notes")
    host.files.take_back(best, "")
    doubts = host.store.end_turn(host.turn).doubts
    assert [*doubts.values()] == [["notes"]]


def test_a_swap_shows_each_version_and_ends_on_the_present_files(host):
    best = host.begin()
    new = host.attempt("echo 2 > value; mkdir more; touch more/a; rm notes")
    present, seen = tree(), []
    with host.files.swapping() as switch:
        for files in (best, new, new, best):
            assert switch(files) == []
            assert host.run("true") == []
            seen.append(tree())
    assert seen == [{"value": "1", "notes": "old"}, present, present, {"value": "1", "notes": "old"}]
    assert tree() == present
    assert host.files.capture().id == new.id


def test_the_users_edits_during_a_swap_are_kept_and_reported(host):
    best = host.begin()
    new = host.attempt("echo 2 | tee value notes > more")
    with host.files.swapping() as switch:
        switch(best)
        sh("echo mine > notes")
        assert switch(new) == ["notes"]
        switch(best)
        sh("rm value")
    assert tree() == {"notes": "mine", "more": "2"}


@pytest.mark.parametrize("writes", [0, 1, 2])
@pytest.mark.parametrize("is_swap", [True, False])
def test_a_change_that_was_cut_short_is_finished_after_a_resume(host, monkeypatch, writes, is_swap):
    sh("echo 1 > third")
    best = host.begin()
    host.attempt("echo 2 | tee value notes third > more")
    present, create, room = tree(), restoring._create, iter(range(writes))

    def create_or_fail(*arguments, **options):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")
        create(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(LazarusError, match="No space"):
        patch.setattr(restoring, "_create", create_or_fail)
        with host.files.swapping() as switch:
            switch(best) if is_swap else host.files.take_back(best, "")
    sh("echo mine > added")
    host.resume()
    original = {"value": "1", "notes": "old", "third": "1"}
    assert tree() == (present if is_swap else original) | {"added": "mine"}
    host.files.take_back(best, "")
    assert tree() == original | {"added": "mine"}


def test_python_runs_the_version_that_is_in_place(host):
    def compile_module():
        return Path(py_compile.compile("module.py"))

    sh("echo 'x = 1' > module.py")
    best, bytecode = host.begin(), compile_module()
    host.attempt("echo 'x = 2' > module.py")
    assert not bytecode.exists()
    with host.files.swapping() as switch:
        compile_module()
        switch(best)
        assert not bytecode.exists()
        compile_module()
    assert not bytecode.exists()


def test_a_file_too_large_to_keep_is_named_and_changes_the_id(host, monkeypatch):
    monkeypatch.setattr(scanning, "FILE_LIMIT", 5)
    sh("echo large and unchanged > data")
    start = host.begin()
    best = host.attempt("echo a large model > model.bin")
    worse = host.attempt("echo a larger model > model.bin; echo 0 > value")
    assert (start.not_kept, best.not_kept) == ((), ("model.bin",))
    assert len({start.id, best.id, worse.id}) == 3
    assert host.files.take_back(best, "")[:2] == (("value",), ("model.bin",))
    assert host.files.capture().id != host.files.rebased(best.checkpoint).id


@pytest.mark.parametrize("limit", ["TOTAL_LIMIT", "COUNT_LIMIT"])
def test_the_best_files_come_back_after_the_project_has_outgrown_checkpoints(host, monkeypatch, limit):
    best = host.begin()
    monkeypatch.setattr(scanning, limit, 10)
    host.cell("echo 0 > value; for n in $(seq 12); do echo too much > data$n; done")
    host.files.take_back(best, "")
    assert tree()["value"] == "1"
