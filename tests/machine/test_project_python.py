"""`--python`: cells under a project's own interpreter.

Most tests fetch nothing: their pip is a script that links to the packages that the tests run on. With
LAZARUS_TEST_INSTALL=1, the real pip fetches the real ones too.
"""

import functools
import glob
import importlib.metadata
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lazarus import UsageError
from lazarus.data import paths
from lazarus.data.settings import Settings
from lazarus.machine.interpreter.launch import Launcher
from tests.support.driving import play, results
from tests.support.sandboxing import needs_sandbox

REAL_HOME = Path.home()
OURS = sys.version_info.minor
fetches = pytest.mark.skipif(not os.environ.get("LAZARUS_TEST_INSTALL"), reason="set LAZARUS_TEST_INSTALL=1")


@functools.cache
def another_python(oldest):
    """The oldest that is not our version, from pyenv, uv or PATH."""
    pyenv = os.environ.get("PYENV_ROOT", REAL_HOME / ".pyenv")
    uv = os.environ.get("UV_PYTHON_INSTALL_DIR", REAL_HOME / ".local/share/uv/python")
    for minor in (minor for minor in range(oldest, 20) if minor != OURS):
        for place in (f"{pyenv}/versions/*/bin", f"{uv}/*/bin", *os.get_exec_path()):
            for python in glob.glob(f"{place}/python3.{minor}"):
                if not subprocess.run([python, "-c", "import venv, ctypes"], capture_output=True).returncode:
                    return python, minor
    return pytest.skip("there is no other version of Python here")


def make_venv(folder, python=sys.executable, **modules):
    """Returns its site-packages, which has a module that no other environment has."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    for name, source in {"only_here": "class Thing:\n    size = 42\n", **modules}.items():
        (site / f"{name}.py").write_text(source)
    return site


def declare(site, name, version):
    (info := site / f"{name}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@functools.cache
def lendable():
    """The top-level files of IPython, cloudpickle, Pillow and what they need."""
    queue, found = ["ipython", "cloudpickle", "pillow"], set()
    while queue:
        for package in importlib.metadata.distributions(name=queue.pop()):
            found |= {str(package.locate_file(file.parts[0])) for file in package.files}
            queue += [re.split(r"[^\w.-]", need)[0] for need in package.requires or () if "extra" not in need]
    return sorted(path for path in found if not path.endswith(("..", "__pycache__")))


@pytest.fixture
def installs(tmp_path, monkeypatch):
    """Replaces pip with an offline script. The result is a file with a line for each time that it ran."""
    log = tmp_path / "installs"
    link = f'while [ "$1" != --target ]; do shift; done; mkdir "$2"; ln -s {" ".join(lendable())} "$2"'
    script(tmp_path / "tools/pip", f'echo "$@" "$PATH" >> {log}; {link}')
    monkeypatch.setattr("lazarus.data.environment.PIP", (str(tmp_path / "tools/pip"),))
    return log


def prove(start, model, project, python, minor, **settings):
    """A cell holds an object from a package that only the environment has, and that is left as it was."""
    make_venv(project / "env", python)
    before = contents(project / "env")
    agent = start(python="env", **settings)
    told = results(
        play(
            agent,
            model,
            "import sys, only_here; thing = only_here.Thing(); print(sys.version_info[1], thing.size)",
            "!python -c 'import only_here, sys; print(sys.prefix)'",
        )
    )
    assert told == [f"{minor} 42", str(project / "env")]
    assert f"own Python 3.{minor}" in model.requests[0].raw.decode()
    assert contents(project / "env") == before
    return agent


@pytest.mark.slow
def test_cell_imports_what_only_the_projects_environment_has(start, model, project, installs, monkeypatch):
    agent = prove(start, model, project, *another_python(11))
    agent.close()
    monkeypatch.chdir(project.parent)
    resumed = start(agent.status.directory)
    assert results(play(resumed, model, "revive('thing'); thing.size"))[0].endswith("42")
    assert len(installs.read_text().splitlines()) == 1
    assert list((paths.cache_dir() / "bytecode").rglob("only_here.*.pyc"))


def test_pythonpath_hides_no_borrowed_package_and_an_import_error_names_pip(
    start, model, project, home, installs, monkeypatch
):
    make_venv(project / "env")
    script(home / "PIL/__init__.py", "raise ImportError('too old')")
    monkeypatch.setenv("PYTHONPATH", str(home))
    pillow, missing = results(play(start(python="env"), model, "import PIL.Image", "import absent"))
    assert pillow == "(no output)" and "%pip install" in missing and "--python" not in missing


@fetches
@pytest.mark.parametrize("sandbox", ["off", pytest.param("workspace", marks=needs_sandbox)])
def test_real_packages_are_fetched(start, model, project, sandbox):
    found = another_python(10)
    agent = prove(start, model, project, *found, sandbox=sandbox)
    play(agent, model, "from PIL import Image; show_image(Image.new('RGB', (3, 2)))")
    assert len(model.requests[-1].images) == 1


def test_projects_versions_win_unless_they_are_unfit(start, model, project, installs):
    site = make_venv(project / ".venv", PIL="OWNER = 'project'", traitlets="OWNER = 'project'")
    declare(site, "pillow", "11.0.0")
    declare(site, "traitlets", "4.3.3")
    code = "import PIL, traitlets; [hasattr(module, 'OWNER') for module in (PIL, traitlets)]"
    assert results(play(start(python=".venv/bin/python"), model, code)) == ["[True, False]"]


def test_package_that_breaks_ipython_gives_way(start, model, project, installs):
    make_venv(project / ".venv", traitlets="raise RuntimeError('broken')", PIL="OWNER = 'project'")
    assert results(play(start(python=".venv"), model, "import PIL; PIL.OWNER")) == ["'project'"]


@needs_sandbox
def test_in_a_sandbox_the_interpreter_never_runs_outside(start, model, project, home, installs, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    make_venv(project / ".venv")
    real = (project / ".venv/bin/python").rename(project / ".venv/bin/real")
    for link in project.glob(".venv/bin/python3*"):
        link.unlink()
    real.unlink()
    real.symlink_to(os.path.realpath(sys.executable))
    script(project / ".venv/bin/python", f'touch {home}/ran 2> /dev/null; exec {real} "$@"')
    agent = start(python=".venv", sandbox="workspace")
    code = "import os, only_here, IPython; os.access(os.path.dirname(IPython.__path__[0]), os.W_OK)"
    assert results(play(agent, model, code)) == ["False"]
    assert str(project) not in installs.read_text() and not (home / "ran").exists()


def launch(python, folder):
    return Launcher(Settings(python=str(python)), folder, folder)


def test_environment_that_has_it_all_borrows_nothing(project, installs):
    launch(sys.executable, project)
    assert not installs.exists()


def test_sessions_that_start_together_share_one_whole_folder(project, installs):
    make_venv(project / ".venv")
    pip = installs.parent / "tools/pip"
    pip.write_text(f"{pip.read_text()}until [ $(wc -l < {installs}) = 2 ]; do sleep 0.01; done\n")
    with ThreadPoolExecutor() as pool:
        list(pool.map(launch, [project / ".venv"] * 2, [project] * 2))
    [lent] = (paths.cache_dir() / "packages").iterdir()
    assert len(os.listdir(lent)) == len(lendable())


def test_failed_fetch_is_explained_and_leaves_nothing(project, installs):
    make_venv(project / ".venv")
    pip = installs.parent / "tools/pip"
    pip.write_text(f"{pip.read_text()}echo 'error: dns failure' >&2; exit 2\n")
    with pytest.raises(UsageError, match=r"(?s)dns failure.*network, once.*ipython>="):
        launch(project / ".venv", project)
    assert not os.listdir(paths.cache_dir() / "packages")


@pytest.mark.parametrize(
    ("name", "body", "reason"),
    [
        ("missing", None, "there is no program"),
        (".git", None, "there is no program"),
        ("old", "echo Python 3.9", r"is Python 3\.9, and cells need 3\.10"),
        ("other", "echo 'bad option' >&2; exit 2", "does not work as a Python interpreter: bad option"),
    ],
)
def test_what_is_no_fit_interpreter_is_refused(start, project, name, body, reason):
    if body:
        script(project / name, body)
    with pytest.raises(UsageError, match=reason):
        start(python=name)
