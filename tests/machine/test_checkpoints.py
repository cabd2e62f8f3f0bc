import fcntl
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lazarus.data import paths
from lazarus.events import FileChange
from lazarus.journal.folder import SessionFolder
from lazarus.machine.checkpoints import (
    CheckpointError,
    Checkpoints,
    comparing,
    files,
    restoring,
    scanning,
    store,
)
from lazarus.machine.checkpoints.upkeep import forget

pytestmark = pytest.mark.usefixtures("no_commit")

SAMPLE = Path(__file__).parent.parent / "samples/checkpoints-v1.tar.gz"


@pytest.fixture
def checkpoints(project):
    return Checkpoints(project, "one")


@pytest.fixture
def settled(monkeypatch):
    """Trust the stamps of fresh files, as if two seconds passed before each checkpoint."""
    monkeypatch.setattr(scanning, "_TIMESTAMP_RESOLUTION_NS", -(10**9))


def write(name, content="text\n", mode=None):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if mode is not None:
        path.chmod(mode)


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def state(top=".", skip=".git"):
    """Every file and link, with its mode and content."""
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != skip]
        for path in (Path(folder, name) for name in folders + names):
            if path.is_symlink():
                found[str(path)] = os.readlink(path)
            elif path.is_file():
                found[str(path)] = (path.stat().st_mode, path.read_bytes())
    return found


def kinds(checkpoints, before, after):
    return {change.path: change.kind for change in checkpoints.changes(before, after)}


def undo(checkpoints, target):
    now = checkpoints.take()
    return checkpoints.restore(target, now, kinds(checkpoints, target, now))


def wait_for(condition):
    while not condition():
        time.sleep(0.005)


def test_changes_have_kinds_and_line_counts(checkpoints):
    write("edited", "a\nb\n")
    write("removed", "a\n")
    write("private")
    write("same")
    before = checkpoints.take()
    write("edited", "a\nc\nd\n")
    write("new/picture", b"\0\1")
    os.remove("removed")
    os.chmod("private", 0o600)
    after = checkpoints.take()
    assert checkpoints.changes(before, after) == [
        FileChange("edited", "modified", 2, 1),
        FileChange("new/picture", "added", None, None),
        FileChange("private", "modified", 0, 0),
        FileChange("removed", "deleted", 0, 1),
    ]
    diff = checkpoints.diff(before, after).text
    assert "--- a/edited\n+++ b/edited\n@@ -1,2 +1,3 @@\n a\n-b\n+c\n+d\n" in diff
    assert diff.endswith("Permissions changed: private\n")
    assert checkpoints.take() == after


def test_later_edits_and_deletions_are_told_from_earlier_ones(project):
    for name in ("early", "late", "folder/deleted"):
        write(name)
    moment = os.stat("folder/deleted").st_ctime
    wait_for(lambda: write("late") or os.stat("late").st_ctime > moment)
    os.utime("late", (0, 0))
    os.remove("folder/deleted")
    paths = ["early", "late", "folder/deleted"]
    times = {path: files.change_times(b".", path.encode(), {b"folder"}) for path in paths}
    assert [path for path in times if max(times[path]) > moment] == ["late", "folder/deleted"]


def test_an_empty_project_has_a_checkpoint(checkpoints):
    empty = checkpoints.take()
    write("a/b/c")
    assert undo(checkpoints, empty) == []
    assert os.listdir() == [".git"]
    assert checkpoints.take() == empty


def test_undo_is_exact_and_can_be_taken_back(checkpoints):
    write(".gitattributes", "* text eol=crlf ident working-tree-encoding=UTF-16\n")
    write("mixed", b"$Id$\r\nb\n\xff")
    write("keys/secret", mode=0o600)
    os.chmod("keys", 0o700)
    write("tool", mode=0o4750)
    write("becomes-folder")
    write("becomes-file/inner/deep")
    write("becomes-link/inner")
    os.symlink("nowhere", "link")
    os.mkdir("empty")
    first, before = state(), checkpoints.take()
    write("mixed", "other")
    os.chmod("tool", 0o755)
    for folder in ("keys", "becomes-file", "becomes-link"):
        shutil.rmtree(folder)
    os.remove("becomes-folder")
    os.remove("link")
    for name in ("becomes-folder/a/b", "becomes-file", "link", "empty/new"):
        write(name)
    os.mkdir("becomes-folder/hollow")
    os.symlink("empty", "becomes-link")
    second, after = state(), checkpoints.take()
    assert undo(checkpoints, before) == []
    assert state() == first
    assert os.listdir("empty") == []
    assert stat.S_IMODE(os.stat("keys").st_mode) == 0o700
    assert undo(checkpoints, after) == []
    assert state() == second


@pytest.mark.parametrize("seed", range(3))
def test_any_checkpoint_of_a_random_history_comes_back(checkpoints, monkeypatch, seed):
    monkeypatch.setattr(restoring, "_BATCH_BYTES", 8)
    dice = random.Random(seed)
    history = []
    for _ in range(6):
        for _ in range(5):
            path = Path(*dice.choices("abc", k=dice.randint(1, 3)))
            for place in (*reversed(path.parents), path):
                if place.is_symlink() or place.is_file():
                    place.unlink()
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            if (roll := dice.random()) < 0.6:
                write(path, dice.randbytes(dice.randint(0, 6)), dice.choice([0o644, 0o755, 0o600, 0o444]))
            elif roll < 0.8:
                path.symlink_to(dice.choice(["a", "..", "missing"]))
        history.append((checkpoints.take(), state()))
    for checkpoint, expected in dice.sample(history, len(history)):
        assert undo(checkpoints, checkpoint) == []
        assert state() == expected


def test_odd_names_stay_names(checkpoints):
    names = [
        "new\nline",
        "-rf",
        "*",
        "[a]",
        ':(top)"q\\',
        "tab\there ",
        "é",
        "git~1",
        ":dir/x",
        "files/facts",
    ]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"caf\xe9"))
    for name in names:
        write(name, "old\n")
    os.mkdir(":(bad)empty")
    first, before = state(), checkpoints.take()
    for name in names:
        write(name, "new\n")
    after = checkpoints.take()
    assert kinds(checkpoints, before, after) == dict.fromkeys(names, "modified")
    assert checkpoints.diff(before, after).text.count("\n+new\n") == len(names)
    assert checkpoints.restore(before, after, ["*"]) == []
    assert [name for name in names if Path(name).read_text() == "old\n"] == ["*"]
    assert undo(checkpoints, before) == []
    assert state() == first


def test_a_same_size_edit_within_one_clock_tick_is_seen(checkpoints, monkeypatch):
    class StoppedClock:
        def pack(self, inode, size, modified, changed, mode):
            return repr((inode, size, mode)).encode()

    monkeypatch.setattr(scanning, "_STAMP", StoppedClock())
    monkeypatch.setattr(scanning, "_TIMESTAMP_RESOLUTION_NS", 3600 * 10**9)
    write("a", "1")
    before = checkpoints.take()
    write("a", "2")
    assert kinds(checkpoints, before, checkpoints.take()) == {"a": "modified"}


def test_only_changed_files_are_read_again(checkpoints, settled, monkeypatch):
    for name in ("same", "edited", "swapped", "removed"):
        write(name, "1")
    before = checkpoints.take()
    write("edited", "22")
    os.remove("removed")
    os.remove("swapped")
    write("swapped/inner")
    seen, read = [], files.read
    monkeypatch.setattr(files, "read", lambda folder, name: seen.append(name) or read(folder, name))
    after = checkpoints.take()
    assert checkpoints.take() == after
    assert seen == [b"edited", b"inner"]
    assert set(kinds(checkpoints, before, after)) == {"edited", "removed", "swapped", "swapped/inner"}


def test_tracked_files_count_even_if_ignored(checkpoints):
    write(".gitignore", "build/\n")
    write("build/tracked")
    git("add", "-f", "build/tracked")
    before = checkpoints.take()
    write("build/tracked", "new")
    write("build/other")
    assert kinds(checkpoints, before, checkpoints.take()) == {"build/tracked": "modified"}


def test_a_change_of_ignore_rules_neither_adds_nor_deletes(checkpoints):
    write(".gitignore", ".env\nvendor/\n")
    for name in (".env", "new/.env", "only/deep/.env", "vendor/a/b", "notes", "docs/a"):
        write(name, "SECRET\n")
    first, before = state(), checkpoints.take()
    write(".gitignore", "notes\ndocs/\n")
    after = checkpoints.take()
    assert kinds(checkpoints, before, after) == {".gitignore": "modified"}
    assert "SECRET" not in checkpoints.diff(before, after).text
    assert len(checkpoints.restore(before, after, [".gitignore", ".env", "vendor/a/b"])) == 2
    assert state() == first


def test_changes_beside_ignored_files_are_seen(checkpoints):
    write(".gitignore", "node_modules\n*.log\n")
    for name in ("web/node_modules/x", "web/index.js", "logs/a.log"):
        write(name)
    before = checkpoints.take()
    os.remove("web/index.js")
    write("logs/README")
    assert kinds(checkpoints, before, checkpoints.take()) == {
        "logs/README": "added",
        "web/index.js": "deleted",
    }


def test_large_files_are_reported_but_never_saved_or_touched(checkpoints, monkeypatch):
    monkeypatch.setattr(scanning, "FILE_LIMIT", 10)
    large = "x" * 11
    for name, content in {"grows": "", "shrinks": large, "stays": large, "goes": large}.items():
        write(name, content)
    before = checkpoints.take()
    for name, content in {"grows": large, "shrinks": "", "comes": large}.items():
        write(name, content)
    os.remove("goes")
    second, after = state(), checkpoints.take()
    expected = {"comes": "added", "goes": "deleted", "grows": "modified", "shrinks": "modified"}
    assert kinds(checkpoints, before, after) == expected
    assert checkpoints.diff(before, after).text.count("Too large") == 4
    assert len(undo(checkpoints, before)) == 4
    assert state() == second


def test_an_unreadable_file_is_not_new_once_it_can_be_read(checkpoints, monkeypatch):
    def refuse(folder, name):
        raise PermissionError

    write("locked")
    with monkeypatch.context() as patch:
        patch.setattr(files, "read", refuse)
        before = checkpoints.take()
    assert "no copy" in undo(checkpoints, before)[0]
    assert os.path.exists("locked")


def test_restore_destroys_nothing_that_is_not_saved(checkpoints):
    for name in ("edited", "ignored", "folder"):
        write(name, "old")
    before = checkpoints.take()
    write(".gitignore", "ignored\n")
    os.remove("folder")
    for name in ("edited", "ignored", "folder/ignored", "added"):
        write(name, "new")
    now = checkpoints.take()
    write("edited", "later")
    write("added", "later")
    expected = state()
    assert checkpoints.restore(before, now, ["added", "edited", "folder", "ignored"]) == [
        "Left added: it has just changed.",
        "Left edited: it has just changed.",
        "Left folder: a folder with other files in it has taken its place.",
        "Left ignored: what is there now is in no checkpoint.",
    ]
    assert state() == expected


def test_restore_stays_inside_the_project(checkpoints, tmp_path):
    write("sub/old")
    before = checkpoints.take()
    write("sub/new")
    now = checkpoints.take()
    outside = tmp_path / "outside"
    os.rename("sub", outside)
    write(outside / "old", "theirs")
    os.symlink(outside, "sub")
    expected = state(outside)
    chosen = ["sub/old", "sub/new", "../outside/new", str(outside / "new"), ".git/config"]
    assert len(checkpoints.restore(before, now, chosen)) == 4
    assert state(outside) == expected


def test_nested_repositories_and_submodules_are_covered(checkpoints):
    for name in ("nested", "module"):
        git("init", name)
        write(f"{name}/file")
        write(f"{name}/.gitignore", "out/\n")
    git("-C", "module", "add", ".")
    git("-C", "module", "commit", "-m", "first")
    git("submodule", "add", "./module", "module")
    git("submodule", "absorbgitdirs")
    before = checkpoints.take()
    for name in ("nested/file", "module/file", "module/out/x"):
        write(name, "new")
    assert set(kinds(checkpoints, before, checkpoints.take())) == {"module/file", "nested/file"}
    write("module/.git", "gitdir: missing\n")
    assert set(kinds(checkpoints, before, checkpoints.take())) == {"nested/file"}


def test_our_own_folders_are_never_rolled_back(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    checkpoints = Checkpoints(project, "one", SessionFolder(project / "session"))
    before = checkpoints.take()
    for name in ("session/journal.jsonl", ".config/lazarus/chatgpt.json", "work"):
        write(name)
    os.mkfifo("pipe")
    assert kinds(checkpoints, before, checkpoints.take()) == {"work": "added"}


def test_the_repository_is_not_written_and_none_of_its_programs_runs(checkpoints, home, monkeypatch):
    write("a", "old\n")
    write(".gitattributes", "* filter=x diff=x\n")
    git("add", ".")
    git("commit", "-m", "first")
    program = home / "hooks/reference-transaction"
    write(program, f"#!/bin/sh\ntouch {home}/ran\n", 0o755)
    shutil.copy(program, home / "hooks/post-index-change")
    config = (
        f"[core]\nfsmonitor={program}\nhooksPath={program.parent}\npager={program}\nautocrlf=true\n"
        f'worktree={home}\n[filter "x"]\nclean={program}\nsmudge={program}\n[color]\nui=always\n'
        f'[diff]\nexternal={program}\nnoprefix=true\n[diff "x"]\ntextconv={program}\n'
    )
    write(home / ".gitconfig", config)
    write(".git/config", Path(".git/config").read_text() + config)
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_TRACE"):
        monkeypatch.setenv(name, str(home / "ran"))
    repository = state(".git")
    before = checkpoints.take()
    write("a", "new\n")
    assert checkpoints.diff(before, checkpoints.take()).text.endswith("+++ b/a\n@@ -1 +1 @@\n-old\n+new\n")
    assert undo(checkpoints, before) == []
    assert Path("a").read_bytes() == b"old\n"
    assert state(".git") == repository
    assert not (home / "ran").exists()


def test_a_partial_clone_fetches_nothing(project, tmp_path):
    write("sub/.gitignore", "out\n")
    git("add", ".")
    git("commit", "-m", "first")
    git("config", "uploadpack.allowFilter", "true")
    clone = tmp_path / "clone"
    git("clone", "--sparse", "--filter=blob:none", project.as_uri(), clone)
    repository = state(clone / ".git")
    assert Checkpoints(clone, "one").take()
    write(clone / "sub/out")  # To judge this file, git wants the .gitignore that it has not fetched.
    with suppress(CheckpointError):  # Whether git then gives up depends on its version.
        Checkpoints(clone, "one").take()
    assert state(clone / ".git") == repository


def test_a_linked_work_tree_is_a_project_of_its_own(project, tmp_path):
    git("commit", "--allow-empty", "-m", "first")
    git("worktree", "add", tmp_path / "linked")
    checkpoints = Checkpoints(tmp_path / "linked", "one")
    before = checkpoints.take()
    write("in-main")
    write(tmp_path / "linked/in-linked")
    assert kinds(checkpoints, before, checkpoints.take()) == {"in-linked": "added"}


def test_the_users_global_ignore_file_counts(checkpoints, home):
    write(home / ".config/git/ignore", "*.swp\n")
    before = checkpoints.take()
    write("a.swp")
    assert checkpoints.changes(before, checkpoints.take()) == []


def test_where_git_ignores_case_so_do_its_ignore_rules(checkpoints):
    git("config", "core.ignoreCase", "true")
    write(".gitignore", "build/\n")
    before = checkpoints.take()
    write("Build/output")
    assert kinds(checkpoints, before, checkpoints.take()) == {}


def test_a_tracked_file_is_saved_under_the_name_that_it_has_on_disk(checkpoints):
    git("config", "core.ignoreCase", "true")
    write("name")
    git("add", "name")
    before = checkpoints.take()
    os.link("name", "Name")  # As on a Mac, both names now lead to the file.
    assert kinds(checkpoints, before, checkpoints.take()) == {"Name": "added"}


def test_staged_work_is_compared_in_the_hash_of_the_repository(checkpoints):
    shutil.rmtree(".git")
    git("init", "--object-format=sha256")
    git("commit", "--allow-empty", "-m", "first")
    write("early")
    before = checkpoints.take()
    write("late")
    git("add", "-A")
    assert checkpoints.caveats(before, checkpoints.take(), ["early", "late"]).staged == ["late"]


@pytest.mark.parametrize(
    ("command", "name"),
    [("git merge other", "merge"), ("git revert other", "revert"), ("git am ../0001-*", "`git am`")],
)
def test_an_unfinished_operation_is_seen_in_a_linked_work_tree(project, tmp_path, monkeypatch, command, name):
    history = "echo 1 > f; git add f; git commit -m 1; git checkout -b other; echo 2 > f; git commit -am 2"
    tree = (
        "git format-patch -1 -o ..; git worktree add ../tree main; cd ../tree; echo 3 > f; git commit -am 3"
    )
    subprocess.run(["bash", "-ec", f"{history}; {tree}"], check=True, capture_output=True)
    checkpoints = Checkpoints(tmp_path / "tree", "one")
    before = checkpoints.take()
    subprocess.run(["bash", "-c", command], cwd=tmp_path / "tree", capture_output=True)
    assert checkpoints.caveats(before, checkpoints.take(), []).git.moves == (f"a {name} is unfinished",)


def test_the_store_is_owner_only(checkpoints):
    write("a")
    checkpoints.take()
    assert [path for path in paths.state_dir().rglob("*") if path.stat().st_mode & 0o077] == []


def test_a_diff_is_bounded(checkpoints, monkeypatch):
    monkeypatch.setattr(comparing, "DIFF_FILES", 2)
    before = checkpoints.take()
    for name in "abc":
        write(name, "line\n" * 100_000)
    diff = checkpoints.diff(before, checkpoints.take()).text
    assert len(diff) < comparing.DIFF_LIMIT + 100
    assert diff.endswith("within 512 KiB.]\n[1 more files are not shown.]\n")


def test_a_huge_change_does_not_crowd_later_files_out_of_a_diff(checkpoints):
    before = checkpoints.take()
    write("a.lock", "line\n" * 200_000)
    write("b.py", "x = 1\ny = 2\n")
    diff = checkpoints.diff(before, checkpoints.take()).text
    assert "+line\ndiff --git a/b.py" in diff and "+x = 1\n+y = 2\n[The longest diffs are cut" in diff
    assert comparing.DIFF_LIMIT - 100 < len(diff) < comparing.DIFF_LIMIT + 100


@pytest.mark.parametrize(("limit", "reason"), [("COUNT_LIMIT", "more than 2 files"), ("TOTAL_LIMIT", "GiB")])
def test_a_project_past_a_limit_is_refused_before_anything_is_stored(checkpoints, monkeypatch, limit, reason):
    monkeypatch.setattr(scanning, limit, 2)
    for name in "abc":
        write(name)
    with pytest.raises(CheckpointError, match=reason):
        checkpoints.take()
    assert not paths.state_dir().exists()


def test_each_failure_has_its_reason(checkpoints, home, monkeypatch):
    with pytest.raises(CheckpointError, match="home or root folder"):
        Checkpoints(home, "one").take()
    known = checkpoints.take()
    for unknown in ("0" * 40, "--output=x"):
        with pytest.raises(CheckpointError, match="removed, or the project has moved"):
            checkpoints.changes(unknown, known)
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    with pytest.raises(CheckpointError, match="Not a directory"):
        checkpoints.take()
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(CheckpointError, match="git is not installed"):
        checkpoints.take()


def test_a_folder_on_the_path_that_is_later_linked_into_the_project_is_not_searched(
    checkpoints, project, home, monkeypatch
):
    (project / "link").symlink_to(home)
    (home / "bin").symlink_to(project / "link")
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    checkpoints.take()
    (project / "link").unlink()
    write("link/git", f"#!/bin/sh\ntouch {home}/ran")
    os.chmod("link/git", 0o755)
    checkpoints.take()
    assert not (home / "ran").exists()


def test_a_damaged_cache_costs_nothing_but_time(checkpoints, project, settled):
    write("a")
    checkpoint = checkpoints.take()
    store.Store(project).cache.write_bytes(b"\0" * 50)
    assert checkpoints.take() == checkpoint


def test_abort_ends_a_stuck_git_and_later_takes_work(checkpoints):
    def gits():
        return [child for child in psutil.Process().children() if child not in others]

    others = psutil.Process().children()
    os.mkfifo(".git/index")
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(checkpoints.take)
        wait_for(gits)
        checkpoints.abort()
        with pytest.raises(CheckpointError, match="interrupted"):
            taking.result()
    assert gits() == []
    os.remove(".git/index")
    assert checkpoints.take()


def test_a_git_that_hangs_is_given_up_on(checkpoints, monkeypatch):
    monkeypatch.setattr("lazarus.machine.checkpoints.git._IDLE_SECONDS", 0.1)
    os.mkfifo(".git/index")
    with pytest.raises(CheckpointError, match="git did not answer"):
        checkpoints.take()


def test_abort_ends_a_take_while_git_is_being_fed(checkpoints, monkeypatch):
    def endless(*_):
        checkpoints.abort()
        while True:
            yield b"# a comment\n" * 1000

    write("a")
    with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="interrupted"):
        patch.setattr("lazarus.machine.checkpoints.saving._commands", endless)
        checkpoints.take()
    assert checkpoints.take()


def test_abort_ends_the_wait_for_another_session(checkpoints, project):
    checkpoints.take()
    with (store.Store(project).path / "lock").open() as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        taking = pool.submit(checkpoints.take)
        wait_for(lambda: checkpoints.abort() or taking.done())
        with pytest.raises(CheckpointError, match="interrupted"):
            taking.result()


def test_a_take_killed_half_way_leaves_nothing_in_the_way(checkpoints, project):
    for name in "abc":
        write(name, random.Random(name).randbytes(200_000))
    script = """if True:
        import os, pathlib
        from lazarus.machine.checkpoints import Checkpoints, files
        read = files.read
        files.read = lambda folder, name: os.kill(os.getpid(), 9) if name == b"c" else read(folder, name)
        Checkpoints(pathlib.Path.cwd(), "killed").take()
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    first, before = state(), checkpoints.take()
    for name in "abc":
        os.remove(name)
    assert undo(checkpoints, before) == []
    assert state() == first
    assert not [path for path in paths.state_dir().rglob("*") if "crash" in path.name or "tmp_" in path.name]


def test_sessions_share_a_store_while_others_are_forgotten(project):
    def work(name):
        checkpoints = Checkpoints(project, name)
        for _ in range(3):
            before = checkpoints.take()
            write(name, name)
            assert kinds(checkpoints, before, checkpoints.take())[name] == "added"
            os.remove(name)
            forget(project, [name])

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "abcd"))
    assert os.listdir(paths.state_dir() / "checkpoints") == []


def test_forgetting_frees_what_no_other_session_keeps(project, settled):
    def used():
        return sum(path.stat().st_size for path in paths.state_dir().rglob("*.pack"))

    write("shared")
    shared = Checkpoints(project, "parent").take()
    fork = Checkpoints(project, "fork")
    fork.adopt("parent")
    write("bulk", random.Random(0).randbytes(100_000))
    Checkpoints(project, "parent").take()
    assert used() > 100_000
    forget(project, ["parent", "unknown"])
    assert used() < 1000
    assert kinds(fork, shared, fork.take()) == {"bulk": "added"}
    forget(project, ["fork"])
    forget(project, ["fork"])
    assert os.listdir(paths.state_dir() / "checkpoints") == []


def test_packs_do_not_pile_up(checkpoints, monkeypatch):
    monkeypatch.setattr(store, "_MAX_PACKS", 2)
    taken = []
    for number in range(5):
        write("a", str(number))
        taken.append(checkpoints.take())
    assert len(list(paths.state_dir().rglob("*.pack"))) <= 2
    assert undo(checkpoints, taken[0]) == []
    assert Path("a").read_text() == "0"


def test_a_version_1_store_opens_and_a_newer_one_is_refused(checkpoints, project):
    place = store.Store(project).path
    with tarfile.open(SAMPLE) as sample:
        sample.extraction_filter = getattr(tarfile, "data_filter", None)
        sample.extractall(place)
    [checkpoint] = os.listdir(place / "sessions/sample")
    write(".env")
    assert [message.split(":")[0] for message in undo(checkpoints, checkpoint)] == ["Left large"]
    assert {name: found for name, found in state().items() if name != ".env"} == {
        ".gitignore": (0o100644, b".env\n"),
        "bin/run": (0o100755, b"#!/bin/sh\r\n"),
        "link": "bin/run",
        "secret": (0o100600, b"\xff\0"),
    }
    assert os.path.exists(".env")
    (place / "version").write_text("3\n")
    for use in (
        checkpoints.take,
        lambda: checkpoints.diff(checkpoint, checkpoint),
        lambda: forget(project, []),
    ):
        with pytest.raises(CheckpointError, match=r"format version '3'.*upgrade"):
            use()


def test_a_version_2_store_opens(checkpoints, project):
    place = store.Store(project).path
    with tarfile.open(SAMPLE.with_name("checkpoints-v2.tar.gz")) as sample:
        sample.extractall(place, filter="data")
    [first], [recent] = store.Store(project).kept("sample"), os.listdir(place / "sessions/sample/recent")
    assert store.Store(project).session_folders() == {"sample": Path("/home/user/session")}
    assert "-one\n+two" in checkpoints.diff(first, recent).text
    moves = checkpoints.caveats(first, checkpoints.take(), []).git.moves
    assert moves[0] == "HEAD moved from branch feature to branch main"


def test_only_the_latest_passing_checkpoints_take_space(checkpoints, monkeypatch):
    monkeypatch.setattr(store, "_MAX_PACKS", 3)
    monkeypatch.setattr(store, "_RECENT_KEPT", 2)
    lasting = checkpoints.take()
    passing = [write("file", str(number)) or checkpoints.take(lasting=False) for number in range(8)]
    assert kinds(checkpoints, lasting, passing[-2]) == {"file": "added"}
    with pytest.raises(CheckpointError):
        checkpoints.changes(lasting, passing[0])


def test_combining_never_drops_a_file_that_is_in_the_way(checkpoints):
    for name in ("was-file", "was-folder/inner", "plain"):
        write(name)
    source = checkpoints.take()
    shutil.rmtree("was-folder")
    for name in ("was-file", "plain"):
        os.remove(name)
    write("was-file/mine")
    write("was-folder")
    base = checkpoints.take()
    combined = checkpoints.combine(base, source, ["was-file", "was-folder/inner", "plain"])
    assert kinds(checkpoints, base, combined) == {"plain": "added"}
