import contextlib
import gc
import os
import shutil
import signal
import subprocess

import pytest
from hypothesis import settings

from lazarus import Agent, events
from lazarus.data import masking
from lazarus.data.providers import KEY_VARIABLES
from tests.support.driving import eventually, play, results
from tests.support.far_side import Far
from tests.support.model_server import ModelServer, cell, say
from tests.support.simulated_time import JobTime

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# Hundreds of hosts and workers start here; without bytecode each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Under nohup the programs that tests start would ignore SIGHUP too. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Two more than the cores, since many tests spend a while waiting for a process."""
    return (yield) + 2


def pytest_generate_tests(metafunc):
    """A test that is marked `also_far` runs against a far side too, in another process with another home."""
    if marker := metafunc.definition.get_closest_marker("also_far"):
        marks = [pytest.mark.slow] if marker.kwargs.get("slow") else []
        metafunc.parametrize("side", ["here", pytest.param("far", marks=marks)])


def pytest_collection_modifyitems(items):
    """Without the slow tests, the suite takes under five minutes on two cores."""
    if not os.environ.get("LAZARUS_TEST_SLOW"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="set LAZARUS_TEST_SLOW=1"))


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks every test and library that has been loaded.


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A scratch HOME, and none of the developer's keys, settings or proxies."""
    for name in list(os.environ):
        ours = name.startswith("LAZARUS_") and not name.startswith("LAZARUS_TEST_")
        if (
            ours
            or name in KEY_VARIABLES
            or name.startswith("XDG_")
            or name.upper().endswith(("_BASE_URL", "_PROXY"))
        ):
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    """A process never forgets a secret, so one test's would be masked in the next."""
    monkeypatch.setattr(masking, "_known", masking._Known())


@pytest.fixture(scope="session")
def empty_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q", "--template=", "-b", "main"], cwd=folder, env=isolated, check=True)
    for name in ("hooks", "info"):  # The template would add these, with samples that are slow to copy.
        (folder / ".git" / name).mkdir()
    with (folder / ".git/config").open("a") as config:
        config.write("[user]\n\tname = Test\n\temail = test@example.invalid\n")
    commit = ["git", "commit", "-q", "--allow-empty", "-m", "Start"]
    subprocess.run(commit, cwd=folder, env=isolated, check=True)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch, empty_repository):
    """A git repository with one empty commit, which is also the current directory."""
    folder = shutil.copytree(empty_repository, tmp_path / "project")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def no_commit(project):
    """Makes the repository as it is after `git init`."""
    (project / ".git/refs/heads/main").unlink()
    (project / ".git/index").unlink()
    shutil.rmtree(project / ".git/logs")


@pytest.fixture
def model(home, monkeypatch):
    """A scripted model, which the environment points to. The test fails if it had to refuse a request."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("LAZARUS_PROVIDER", "openai-legacy")
        monkeypatch.setenv("LAZARUS_MODEL", "scripted")
        yield server
    assert not server.refusals


@pytest.fixture
def far(tmp_path, project, tmp_path_factory):
    """All tests of a run share the far side's cache, so that Lazarus is sent there once."""
    base = tmp_path_factory.getbasetemp()
    far = Far(tmp_path, project, (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "far-cache")
    yield far
    eventually(lambda: not far.processes(), "the end of every process on the far side", 20)


@pytest.fixture
def job_time(monkeypatch):
    return JobTime(monkeypatch)


@pytest.fixture
def time_out(agent, model, job_time):
    """Runs a cell whose timeout is up once it has printed "now". Returns what the model was told."""

    def time_out(code):
        model.script(cell(code, timeout=100, yield_after=100), say("Done."))
        stream, shown = [], ""
        for event in agent.run("Do it."):
            stream.append(event)
            if isinstance(event, events.Output) and "now" not in shown:
                shown += event.text
                job_time.advance(101 if "now" in shown else 0)
        return results(stream)[0]

    return time_out


@pytest.fixture
def side():
    """Where `start` puts the interpreter."""
    return "here"


@pytest.fixture
def start(model, project, side, request):
    """Opens an agent on the project, or resumes `session`. All are closed at the end."""
    far = request.getfixturevalue("far") if side == "far" else None
    with contextlib.ExitStack() as stack:

        def start(session=None, **settings):
            if far and not session:
                settings = {"on": far.on, "cwd": far.project} | settings
            settings.setdefault("prices", False)
            return stack.enter_context(
                Agent.resume(session, **settings) if session else Agent.open(**settings)
            )

        yield start


@pytest.fixture
def agent(start):
    return start()


@pytest.fixture
def run(agent, model):
    """Has the model run cells in one turn, and returns what it was told for each."""
    return lambda *steps: results(play(agent, model, *steps))
