"""Which Python environment commands get, and which packages cells get."""

import zipfile

import pytest

from tests.support.driving import lazarus, play, results
from tests.support.model_server import say


def make_venv(folder):
    (folder / "bin").mkdir(parents=True)
    (folder / "pyvenv.cfg").touch()
    (folder / "bin/which-env").write_text(f"#!/bin/sh\necho {folder.parent.name}/{folder.name}\n")
    (folder / "bin/which-env").chmod(0o755)


def make_wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"__version__ = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_commands_and_subprocesses_get_the_nearest_environment_whatever_its_name(run, project):
    make_venv(project / "env311")
    make_venv(project / "back end/venv")
    direct = "import os, subprocess\nsubprocess.run(['which-env']);"
    *plain, hinted, moved, path = run(
        "!which-env",
        direct,
        "!cd 'back end' && which-env",
        "sh('which-env', cwd='back end/..')",
        "!true; cd 'back end'; which-env",
        f"os.chdir('back end')\n{direct}",
        "!echo $PATH",
    )
    assert plain == ["project/env311", "project/env311", "back end/venv", "project/env311"]
    assert f"cwd='{project}/back end'" in hinted and moved == "back end/venv"
    assert path.count("/venv/bin") == 1 and "env311" not in path


def test_the_projects_environment_wins_over_an_activated_one_and_both_are_named(
    start, model, project, home, monkeypatch
):
    make_venv(project / ".venv")
    make_venv(home / "other")
    monkeypatch.setenv("VIRTUAL_ENV", str(home / "other"))
    agent = start()
    [notice] = agent.notices()
    assert f"{project}/.venv" in notice.text and f"{home}/other" in notice.text
    steps = "!which-env", "!rm -r .venv", "!echo $VIRTUAL_ENV"
    assert results(play(agent, model, *steps))[::2] == ["project/.venv", str(home / "other")]


def test_the_users_pythonpath_comes_after_our_packages_and_reaches_commands(start, model, home, monkeypatch):
    for name in ("traitlets", "PIL", "pathlib"):
        (home / f"{name}.py").write_text("raise ImportError('too old')")
    (home / "mine.py").write_text("x = 1")
    monkeypatch.setenv("PYTHONPATH", str(home))
    assert results(play(start(), model, "import mine, PIL\nmine.x", "!echo $PYTHONPATH")) == ["1", str(home)]


def test_the_host_starts_whatever_the_users_pythonpath_holds(model, project, home, monkeypatch):
    for name in ("msgspec", "yaml", "httpcore2"):
        (home / f"{name}.py").write_text("raise ImportError('too old')")
    monkeypatch.setenv("PYTHONPATH", str(home))
    model.script(say("Done."))
    assert lazarus("--prompt", "Go.").returncode == 0


@pytest.mark.slow
def test_pip_installs_for_cells_only_and_a_resumed_session_has_it(start, model, project, home):
    install = f"%pip install --no-index {make_wheel(home, 'tiny', '1.0')}  # for a plot\nimport tiny"
    with start() as agent:
        installed, elsewhere, outside = results(
            play(agent, model, install, "%pip install --target . tiny", "!python3 -c 'import tiny'")
        )
    assert "tiny" in installed and "failed" not in installed and "cells only" in elsewhere
    assert "No module named" in outside and [path.name for path in project.iterdir()] == [".git"]
    [where] = results(play(start(agent.status.directory), model, "import tiny\nprint(tiny.__file__)"))
    assert where.startswith(str(home / ".cache/lazarus"))
