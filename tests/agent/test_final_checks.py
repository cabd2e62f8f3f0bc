"""The hidden check, and the clean copy."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from lazarus import events
from lazarus.agent import jobs
from lazarus.agent.goal import final_checks
from lazarus.data.errors import LazarusError
from lazarus.data.junit import Case
from lazarus.journal.transcript import past_events
from tests.support.driving import play, results
from tests.support.sandboxing import needs_sandbox


def holdout(agent, command, timeout=60):
    return final_checks.run_holdout(agent._context, command, timeout)


def in_copy(agent, setup, *commands):
    context = agent._context
    with final_checks.clean_copy(context, context.machine.checkpoints.take()) as cwd:
        reports = [final_checks.set_up(context, cwd, setup, 60)]
        for command in commands if not reports[0].is_error else ():
            reports.append(jobs.run_command(context, command, 60, 4000, cwd=cwd))
    return [report.detail if report.is_error else report.output.strip() for report in reports]


def test_a_holdout_is_shown_to_the_user_and_never_to_the_model(agent, model):
    assert not holdout(agent, "echo marker; false | tail")
    call, result = [event for _, event in past_events(agent.status.directory)]
    assert (call.tool, call.code) == ("holdout", "echo marker; false | tail")
    assert isinstance(result, events.CallFinished)
    assert result.report.output == "marker\n"
    play(agent, model, "recall('mar[k]er')", f"sh('grep -rs mar.er {agent.status.directory}/jobs ~/.cache')")
    assert "marker" not in json.dumps([request.body for request in model.requests])
    assert not list(Path.home().glob(".cache/lazarus/lazarus-*"))


def test_a_holdout_passes_or_times_out_as_a_check_does(agent):
    assert [holdout(agent, "true"), holdout(agent, "sleep 100", timeout=0.1)] == [True, False]


@needs_sandbox
def test_under_a_sandbox_a_holdout_reads_hidden_files_and_leaves_nothing(
    start, model, project, tmp_path, monkeypatch
):
    outside, shared = tmp_path / "outside", tmp_path / "shared"
    for folder in (outside, shared, project / "inside"):
        folder.mkdir()
    secret = f"x{uuid.uuid4().hex}"  # No other file has this, even if the checkout is under /tmp.
    for folder in (outside, project / "inside"):
        (folder / "answer").write_text(secret)
    monkeypatch.setenv("LAZARUS_HOLDOUT", secret)
    hidden = [str(outside), "inside"]
    agent = start(
        sandbox="workspace",
        hide=hidden,
        allow_write=[str(shared)],
        session_dir=project / "session",
        review=True,
    )
    leak = f"for to in {shared} session/snapshots session/jobs /tmp; do cp inside/answer $to; done"
    assert holdout(agent, f"{leak}; cp {outside}/answer leak && grep {secret} leak inside/answer")
    search = f"grep -rlsa '[x]{secret[1:]}' {tmp_path} /tmp /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    assert results(agent.execute(f'sh("{search}; echo end")')) == ["end"]
    assert sorted(os.listdir(project)) == [".git", "inside", "session"]


def test_a_clean_copy_has_the_checkpoint_alone_and_is_removed(agent, project):
    (project / ".gitignore").write_text("cache\n")
    (project / "cache").write_text("")
    (project / "run").write_text("#!/bin/sh\necho ran\n")
    (project / "run").chmod(0o755)
    with open(project / "large", "wb") as large:
        large.truncate(17 << 20)
    folder, *rest = in_copy(agent, "touch made; pwd", "ls", "./run", "git ls-files run", "exit 3")
    assert rest == ["large\nmade\nrun", "ran", "run", "exit status 3"]
    assert not os.path.exists(os.path.dirname(folder))
    assert not (project / "made").exists()


def test_nothing_runs_after_a_setup_that_fails(agent):
    assert in_copy(agent, "exit 4", "true") == ["exit status 4"]


def test_paths_and_variables_lead_to_the_copy(start, project, tmp_path, monkeypatch):
    (project / "link").symlink_to(project / "target")
    monkeypatch.setenv("PYTHONPATH", f"{project}/src:{project}-other")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{project}/bin:/usr/bin:/bin")
    copy, *rest = in_copy(
        start(), "pwd", f"echo {project}/a; readlink link", "echo $PYTHONPATH $PATH $VIRTUAL_ENV"
    )
    assert rest == [f"{copy}/a\n{copy}/target", f"{copy}/src:{project}-other {copy}/bin:/usr/bin:/bin"]


def test_a_python_that_has_the_original_installed_is_refused(start, project, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "system"], check=True)
    (packages,) = tmp_path.glob("system/lib/*/site-packages")
    (packages / "editable.pth").write_text(str(project))
    monkeypatch.setenv("PATH", f"{tmp_path}/system/bin:{os.environ['PATH']}")
    with pytest.raises(LazarusError, match="would still import from"):
        in_copy(start(), "true", "true")


def test_junit_is_read_in_the_copy(agent, project):
    context, pattern = agent._context, f"{project}/*.xml"
    with final_checks.clean_copy(context, context.machine.checkpoints.take()) as cwd:
        final_checks.set_up(context, cwd, "echo '<a><testcase name=\"t\"/></a>' > r.xml", 60)
        assert context.machine.checks.read_junit(pattern, cwd, {}).tests == (Case("t", "passed"),)


@needs_sandbox
def test_under_a_sandbox_the_copy_has_no_hidden_file_and_cannot_see_the_original(start, project):
    for name in ("hidden", "shown"):
        (project / name).write_text("")
    agent = start(sandbox="workspace", hide=["hidden"])
    sly = f"ls {project.parent}/pro''ject/shown"
    assert in_copy(agent, "touch made", "ls", sly) == ["", "made\nshown", "exit status 2"]
