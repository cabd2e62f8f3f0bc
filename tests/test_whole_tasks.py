"""Whole tasks, through the real command. Those that need something from outside are opt-in."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.driving import lazarus
from tests.support.model_server import call, cell, say

EXAMPLES = Path(__file__).parent.parent / "examples"


def setting(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def test_the_tour_runs_with_no_key():
    tour = subprocess.run([sys.executable, EXAMPLES / "tour.py"], capture_output=True, text=True)
    assert tour.returncode == 0, tour.stderr
    shown = [
        "scripted",
        "the check fails",
        "better, and the best so far · noise ±",
        "Context reset",
        "revived: ",
        "than at the start",
        "faster has 1 new commit",
        "Measured by Lazarus",
    ]
    positions = [tour.stdout.index(part) for part in shown]
    assert positions == sorted(positions)


def test_the_api_example_does_a_task(model, project):
    model.script(cell("!touch made", yield_after=60), say("Made it."))
    done = subprocess.run([sys.executable, EXAMPLES / "embed.py", "Make it."], capture_output=True, text=True)
    assert done.returncode == 0 and "Made it." in done.stdout and "added made" in done.stdout


def test_a_bug_in_a_third_party_tree_is_mended_across_a_handoff_and_a_resume(
    model, project, tmp_path, monkeypatch
):
    """LAZARUS_TEST_SDIST is the path of inflection-0.5.1.tar.gz. It runs on the Responses API.

    LAZARUS_TEST_COMMAND names an installed `lazarus` to use in place of this checkout's.
    """
    monkeypatch.delenv("LAZARUS_MODEL")
    for name, value in model.env("openai").items():
        monkeypatch.setenv(name, value)
    if installed := os.environ.get("LAZARUS_TEST_COMMAND"):
        monkeypatch.setattr("tests.support.driving.LAZARUS", [installed])
    with tarfile.open(setting("LAZARUS_TEST_SDIST")) as sdist:
        for member in sdist:
            if member.isfile():
                (path := project / member.name.partition("/")[2]).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sdist.extractfile(member).read())
    source = project / "inflection/__init__.py"
    original = source.read_text()
    source.write_text(original.replace("(11, 12, 13)", "(11, 12)"))
    tests = f"{sys.executable} -m pytest -q -p no:cacheprovider --tb=line"
    model.script(
        cell(f"first = sh({tests!r})", yield_after=0),
        say("", call("job", id=1, wait=100)),
        cell("edit('inflection/__init__.py', '(11, 12)', '(11, 12, 13)')", yield_after=60),
        say("", call("start_new_loop", code="print('Mended ordinal(). Still to do: run the tests.')")),
        cell(f"revive()\nfirst.status, sh({tests!r}).status", yield_after=60),
        say("The tests pass."),
    )
    folder = tmp_path / "session"
    assert lazarus("--prompt", "Mend the tests.", "--session-dir", folder, "--max-steps", 4).returncode == 3
    assert "FAILED test_inflection.py::test_ordinal" in model.requests[2].news
    assert lazarus("--resume", folder, "--prompt", "Go on.", "--check", tests).returncode == 0
    assert "Still to do" in model.requests[4].text and model.requests[5].news.endswith("(1, 0)")
    assert source.read_text() == original


@pytest.mark.timeout(900)
def test_a_real_model_creates_a_file(project, monkeypatch):
    """LAZARUS_TEST_MODEL_URL is any Chat Completions server, such as http://127.0.0.1:8080/v1."""
    monkeypatch.setenv("OPENAI_BASE_URL", setting("LAZARUS_TEST_MODEL_URL"))
    monkeypatch.setenv("OPENAI_API_KEY", os.environ.get("LAZARUS_TEST_MODEL_KEY", "none"))
    model = os.environ.get("LAZARUS_TEST_MODEL", "local")
    task = "Create a file named hello.txt that contains the word hello."
    flags = ["--provider", "openai-legacy", "--model", model, "--max-steps", "4", "--prompt", task]
    done = subprocess.run([sys.executable, "-m", "lazarus", *flags], capture_output=True, text=True)
    assert (project / "hello.txt").exists(), done.stdout + done.stderr
    assert "hello" in (project / "hello.txt").read_text().lower()
