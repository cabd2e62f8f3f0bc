"""Making worktrees, and keeping them apart from the user's own checkout."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from lazarus import UsageError, config
from lazarus.machine import worktrees
from lazarus.machine.checkouts import Checkout
from tests.support.sandboxing import needs_sandbox


def shell(script, cwd=None):
    return subprocess.check_output(script, shell=True, cwd=cwd, text=True).strip()


def make(name="one"):
    tree = worktrees.open_worktree(".", name)
    return SimpleNamespace(path=tree.place.root, warnings=tree.warnings)


@pytest.fixture(autouse=True)
def first_commit(project):
    (project / ".gitignore").write_text(".env\n.venv\nnode_modules\n*.key\n")
    shell("git add . && git commit -qm first")


@pytest.fixture
def checkout(project):
    return Checkout(project.with_name("copy"), project)


def install_editable(prefix, name, text):
    (site_packages := prefix / "lib/python3.12/site-packages").mkdir(parents=True)
    (site_packages / name).write_text(text)


def test_sixteen_worktrees_can_be_made_at_once():
    with ThreadPoolExecutor(16) as pool:
        made = list(pool.map(make, [f"w{number}" for number in range(16)]))
    assert len({tree.path for tree in made if Path(tree.path, ".gitignore").exists()}) == 16


def test_a_worktree_whose_folder_was_deleted_is_made_again_from_its_branch():
    path = Path(make().path)
    shell("touch kept && git add kept && git commit -qm kept", path)
    shutil.rmtree(path)
    assert make().path == str(path)
    assert (path / "kept").exists()


def test_submodules_come_from_the_users_checkout_and_keep_their_remote(project, tmp_path):
    git = "git -c user.name=T -c user.email=t@example.invalid -c protocol.file.allow=always"
    for name in ("inner", "outer"):
        shell(
            f"git init -q {name} && cd {name} && touch {name}.txt && git add . && {git} commit -qm 1",
            tmp_path,
        )
    shell(f"{git} submodule -q add ../inner && {git} commit -qm 2", tmp_path / "outer")
    shell(f"{git} submodule -q add {tmp_path}/outer 'a lib' && {git} submodule -q update --init --recursive")
    shell("git commit -qm second")
    for name in ("inner", "outer"):
        shutil.rmtree(tmp_path / name)
    tree = make()
    assert tree.warnings == []
    assert Path(tree.path, "a lib/inner/inner.txt").exists()
    assert shell("git remote get-url origin", Path(tree.path, "a lib")) == f"{tmp_path}/outer"
    assert shell("git status --porcelain", tree.path) == ""


def test_a_submodule_that_cannot_be_fetched_is_a_warning(project):
    (project / ".gitmodules").write_text('[submodule "lib"]\npath = lib\nurl = /no/such/repository\n')
    shell("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; mkdir lib")
    shell("git add .gitmodules && git commit -qm second")
    [warning] = make().warnings
    assert "The submodule lib is missing" in warning


def test_only_the_ignored_files_that_worktreeinclude_lists_are_copied(project):
    (project / ".worktreeinclude").write_bytes(b".env\r\nconfig/\r\nnotes\r\n.venv\r\n")
    for name in (".env", "config/a.key", "other.key", "notes", ".venv/pyvenv.cfg", ".venv/bin/pip"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch(0o600)
    tree = make()
    copied = shell("find . -type f ! -name '.git*'", tree.path).split()
    assert sorted(copied) == ["./.env", "./config/a.key"]
    assert Path(tree.path, ".env").stat().st_mode & 0o777 == 0o600
    assert any(".venv/ was not copied" in warning for warning in tree.warnings)


def test_a_setup_command_that_failed_shows_its_output_and_is_tried_again(project):
    path, command = make().path, "echo ran >> count; test -e ready || { echo Not ready.; exit 3; }"
    with pytest.raises(UsageError, match=r"exit status 3\)\.\n  Not ready\."):
        worktrees.set_up(path, config.load({"setup": command}))
    Path(path, "ready").touch()
    for _ in range(2):
        worktrees.set_up(path, config.load({"setup": command}))
    assert Path(path, "count").read_text() == "ran\nran\n"
    assert not (project / "count").exists()


@needs_sandbox
def test_the_setup_command_gets_the_sandbox(project):
    path, command = make().path, f"touch made; touch ../../{project.name}/escaped; true"
    worktrees.set_up(path, config.load({"setup": command, "sandbox": "read-only"}))
    assert Path(path, "made").exists()
    assert not (project / "escaped").exists()


def test_variables_that_lead_to_the_original_lead_to_the_copy(checkout, project, tmp_path):
    (link := tmp_path / "link").symlink_to(project)
    given = {
        "VIRTUAL_ENV": f"{project}/.venv",
        "PATH": f"{project}/.venv/bin:/bin",
        "PYTHONPATH": f"{link}/src:{project}-other",
    }
    assert checkout.environment(given) == {
        "PATH": f"{checkout.folder}/.venv/bin:/bin",
        "PYTHONPATH": f"{checkout.folder}/src:{project}-other",
    }


def test_another_worktrees_environment_counts_as_the_originals():
    one, two = (Path(make(name).path) for name in ("one", "two"))
    assert Checkout.of_worktree(two).path(f"{one}/.venv/bin") == f"{two}/.venv/bin"


def test_an_activated_environment_elsewhere_is_dropped_only_if_it_imports_the_original(checkout, tmp_path):
    given = {"VIRTUAL_ENV": f"{tmp_path}/env", "PATH": f"{tmp_path}/env/bin:/bin"}
    assert Checkout(checkout.folder, checkout.original).environment(given) == given
    install_editable(tmp_path / "env", "_app.pth", f"{checkout.original}/src\n")
    assert checkout.environment(given) == {"PATH": "/bin"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("app.pth", "{}/src\n"), ("__editable___app_finder.py", "MAPPING = {{'app': '{}/src/app'}}")],
)
def test_the_copy_comes_before_an_editable_install_in_the_systems_python(checkout, tmp_path, name, text):
    install_editable(tmp_path / "usr", name, text.format(checkout.original))
    assert checkout.environment({"PATH": f"{tmp_path}/usr/bin"})["PYTHONPATH"] == f"{checkout.folder}/src"


def test_paths_in_a_command_lead_to_the_copy(project, monkeypatch):
    monkeypatch.setenv("HOME", os.fspath(project.parent))
    tree = Path(make().path)
    command = Checkout.of_worktree(tree).command(f"cd {project}; ls ~/project/a '{tree}/b' {project}2")
    assert command == f"cd {tree}; ls {tree}/a '{tree}/b' {project}2"


def test_included_files_are_copied_after_an_interrupted_start_but_only_once(project, monkeypatch):
    (project / ".worktreeinclude").write_text(".env\n")
    (project / ".env").touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worktrees, "_add_submodules", Mock(side_effect=KeyboardInterrupt))
        make()
    Path(make().path, ".env").unlink()
    assert not Path(make().path, ".env").exists()
