import contextlib
import functools
import json
import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from lazarus import cli, commands, events
from lazarus.data import clock
from lazarus.data.messages import UserMessage
from lazarus.journal import listing, records
from lazarus.journal.session import Session
from lazarus.server import client, protocol, supervisor
from lazarus.server.host import HostedAgent
from lazarus.server.remote import RemoteSubscription
from tests.server.hosts import assert_nothing_is_left, detach, kill_host, processes_of, row
from tests.support.driving import LAZARUS, eventually, journal, lazarus, of, play
from tests.support.model_server import cell, fail, say, stall
from tests.support.sandboxing import needs_sandbox
from tests.support.simulated_time import simulate_time

pytestmark = pytest.mark.usefixtures("project")


def test_a_goal_that_cannot_be_run_is_refused_before_detaching(model, home, capsys):
    done = lazarus("--detach", "-p", "Work.", "--until", "no-such-program")
    assert (done.returncode, done.stdout) == (2, "") and "no-such-program" in done.stderr
    assert_nothing_is_left(home)
    [summary] = listing.summaries()
    assert cli.main(["send", summary.id, "Hello?"]) == 2 and "no-such-program" in capsys.readouterr().err


def test_a_detached_run_is_steered_followed_and_waited_for(model, home, tmp_path, capsys):
    go, folder = threading.Event(), tmp_path / ("long" * 40) / "session"
    model.script(stall("Hm.", until=go), say("Done."))
    session = detach("-p", "Work.", "--session-dir", folder)
    model.wait_for(1)
    cli.main(["sessions", "--json"])
    listed = json.loads(capsys.readouterr().out)
    assert (listed["id"], listed["state"], listed["task"]) == (session, "running", "Work.")
    assert listed["pid"] in [process.pid for process in processes_of(home)]
    assert (
        cli.main(["--resume", session, "-p", "Me too."]) == 2 and "lazarus attach" in capsys.readouterr().err
    )

    with subprocess.Popen([*LAZARUS, "attach", "--json"], stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["task"] == "Work."
        assert cli.main(["send", session, "And this."]) == 0
        go.set()
        kinds = [json.loads(line)["type"] for line in follower.stdout]
    assert follower.returncode == 0
    assert [kind for kind in kinds if kind not in ("text", "request")] == [
        "reply",
        "steered",
        "reply",
        "result",
    ]
    assert cli.main(["wait", session]) == 0 and row(session).state == "done"
    assert cli.main(["send", session, "Late."]) == 2 and "not running" in capsys.readouterr().err
    assert_nothing_is_left(home)


def test_set_up_errors_come_before_it_detaches(model, home):
    done = lazarus("--detach", "-p", "Work.", "--python", "/no/such/python")
    assert (done.returncode, done.stdout) == (2, "") and "/no/such/python" in done.stderr
    done = lazarus("--detach", "--json")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (2, "failed")
    assert_nothing_is_left(home)


def test_a_detached_task_can_attach_a_file_that_the_shell_passes_as_a_descriptor(model):
    model.script(say("Done."))
    command = ["bash", "-c", '"$@" --file <(echo from a pipe)', "bash", *LAZARUS, "--detach", "-p", "Read."]
    assert cli.main(["wait", subprocess.check_output(command, text=True).strip()]) == 0
    assert "from a pipe" in model.requests[0].text


@pytest.mark.parametrize("sandbox", ["off", pytest.param("workspace", marks=needs_sandbox)])
def test_a_run_outlasts_an_upgrade_and_can_still_be_reached(model, tmp_path, sandbox):
    installed = shutil.copytree(Path(cli.__file__).parent, tmp_path / "installed/lazarus")
    go = threading.Event()
    model.script(stall(until=go), cell("import os; os._exit(1)"), cell("6 * 7"), stall())
    command = [*LAZARUS, "--detach", "-p", "Work.", "--sandbox", sandbox]
    environment = os.environ | {"PYTHONPATH": str(installed.parent)}
    session = subprocess.check_output(command, env=environment, text=True).strip()
    model.wait_for(1)
    for module in installed.rglob("*.py"):
        module.write_text("raise ImportError('This is the next release.')")
    assert cli.main(["send", session, "And this."]) == 0
    go.set()
    assert "42" in model.wait_for(4).news
    assert cli.main(["stop", session]) == 0


def test_a_killed_host_goes_on_with_its_budget_and_repeats_no_call(model, project, home):
    effect = "open('effects', 'a').write('x'); import time; time.sleep(600)"
    model.script(cell(effect), cell("1"), cell("2"))
    session = detach("-p", "Work.", "--max-steps", 2)
    eventually((project / "effects").exists)
    kill_host(session)
    assert cli.main(["wait", session]) == 3
    assert len(model.requests) == 2 and "outcome unknown" in model.requests[1].text
    assert (project / "effects").read_text() == "x"
    assert_nothing_is_left(home)


def test_the_result_after_a_restart_lists_what_was_changed_before_it(model, project):
    model.script(cell("write('first', '1')"), stall(), cell("write('second', '2')"), stall(), say("Done."))
    session = detach("-p", "Work.")
    for requests in (2, 4):
        model.wait_for(requests)
        kill_host(session)
    [result] = of(events.TurnFinished, RemoteSubscription(listing.find(session), 0))
    assert [change.path for change in result.files] == ["first", "second"]


def test_wait_takes_several_sessions_and_exits_as_the_first_that_failed(start, model, capsys):
    model.script(say("Done."), cell("1"), fail("auth"))
    agents = [start(), start(max_steps=1), start()]
    for agent in agents:
        list(agent.run("Work."))
        agent.close()
    ids = [agent.status.session_id for agent in agents]
    assert cli.main(["wait", *ids]) == 3
    printed = capsys.readouterr()
    assert [line.split()[3] for line in printed.out.splitlines()] == ["done", "budget", "failed"]
    assert f"{ids[1]}: Stopped at the budget" in printed.err


def test_a_task_that_a_full_disk_keeps_from_beginning_is_a_failure(agent, model):
    play(agent, model)
    agent.close()
    session = agent.status.session_id
    room = (agent.status.directory / "journal.jsonl").stat().st_size + 1200
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # The limit would cut bytecode short.
    started = lazarus("--detach", "--resume", session, "-p", "x" * 1000, preexec_fn=limit, env=environment)
    assert (started.returncode, started.stdout) == (1, "")
    assert "Cannot write" in started.stderr
    assert cli.main(["wait", session]) == 1
    assert row(session).state in ("failed", "dead")


def test_a_host_of_another_release_can_still_be_listed_and_stopped(model, home, monkeypatch):
    model.script(stall())
    session = detach("-p", "Work.")
    model.wait_for(1)
    monkeypatch.setattr(protocol, "VERSION", protocol.VERSION + 1)
    assert row(session).state == "running"
    assert cli.main(["stop", session]) == 0
    assert cli.main(["wait", session]) == 130
    assert_nothing_is_left(home)


def test_a_notify_command_that_does_not_exist_is_a_warning(model):
    model.script(say("Done."))
    done = lazarus("-p", "Work.", "--notify", "no-such-program")
    assert "Warning: The --notify command failed with status 127" in done.stderr


@pytest.mark.parametrize("wakes_first", [False, True])
def test_the_time_that_the_computer_sleeps_counts_against_no_budget(model, monkeypatch, wakes_first):
    with contextlib.closing(Session(folder := Path.cwd() / "session", create=True)) as session:
        session.record(records.Header(2, "1", os.getcwd(), os.getcwd(), "Work.", {}))
        session.record(records.Turn(UserMessage("Work."), "a", clock_offset=clock.offset()))
        monkeypatch.setattr(clock, "now", lambda: time.time() + 36000)
        if wakes_first:
            session.record(records.Wait("It is down.", "unavailable", 1, 1))
    model.script(say("Done."))
    with HostedAgent.resume(folder, prices=False, max_time="8h") as host, host.subscribe() as stream:
        host.continue_after_death(0)
        assert next(event for event in stream if isinstance(event, events.TurnFinished)).outcome == "done"


@pytest.mark.slow
def test_a_restart_keeps_the_latest_goal_and_imports_nothing_from_pythonpath(model, project, monkeypatch):
    (project / "msgspec.py").write_text("raise SystemExit('This is the module of the project.')")
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    go = threading.Event()
    model.script(stall(until=go), stall())
    model.default = say("Done.")
    session = detach("-p", "Work.", "--until", "test -e first")
    model.wait_for(1)
    for command in (commands.SetGoal(until="test -e second"), commands.Task("More.")):
        client.send(listing.find(session), command)
    (project / "first").touch()
    go.set()
    model.wait_for(2)
    (project / "first").unlink()
    (project / "second").touch()
    kill_host(session)
    assert cli.main(["wait", session]) == 0


def test_a_resume_that_was_killed_before_it_began_goes_on(agent, model):
    model.script(fail("auth"), say("Done."))
    assert list(agent.run("Work."))[-1].outcome == "failed"
    agent.close()
    with contextlib.closing(Session(agent.status.directory)) as session:
        session.record(records.Queued("1", commands.Continue()))
    with HostedAgent.resume(agent.status.directory, prices=False) as host, host.subscribe() as stream:
        host.continue_after_death(0)
        assert next(event for event in stream if isinstance(event, events.TurnFinished)).text == "Done."


@pytest.mark.slow
def test_a_stop_stays_stopped_until_it_is_resumed(model, home):
    model.script(stall(), stall(), say("Done."))
    session = detach("-p", "Work.")
    model.wait_for(1)
    kill_host(session)
    model.wait_for(2)
    assert cli.main(["stop", session]) == 0
    assert_nothing_is_left(home)
    assert cli.main(["wait", session]) == 130 and row(session).state == "interrupted"
    assert detach("--resume", session) == session and cli.main(["wait", session]) == 0
    assert lazarus("--detach", "--resume", session).returncode == 2


@pytest.mark.slow
def test_a_run_that_keeps_killing_its_host_is_stopped_with_the_reason(model, project, home, capsys):
    model.default = cell("import os, time; os.kill(os.getppid(), 9); time.sleep(600)")
    session = detach("-p", "Work.", "--notify", "cat >> told")
    assert cli.main(["wait", session]) == 1 and "no progress" in capsys.readouterr().err
    assert len(model.requests) == supervisor.MOST_DEATHS
    assert_nothing_is_left(home)
    assert json.loads((project / "told").read_text())["error_kind"] == "no_progress"


def test_an_outage_is_waited_out_and_notified_once_without_a_shell_seeing_the_event(model, project, home):
    model.script(fail("rate_limit", retry_after="3600"))
    session = detach("-p", "$(touch hacked)", "--notify", "cat >> told; exit 1")
    eventually(lambda: row(session).state == "waiting")
    eventually(lambda: (project / "told").exists() and (project / "told").read_text())
    os.kill(row(session).pid, signal.SIGTERM)
    assert_nothing_is_left(home)
    told = [json.loads(line) for line in (project / "told").read_text().splitlines()]
    assert [(event["type"], event["session_id"]) for event in told] == [
        ("waiting", session),
        ("result", session),
    ]
    assert not (project / "hacked").exists()


def test_an_outage_is_notified_when_it_has_grown_long_and_not_again(model, project, home, monkeypatch):
    simulate_time(monkeypatch)
    model.default = fail("server")
    with HostedAgent.open(prices=False, wait=1000, notify="cat >> told") as host:
        pauses = [event.seconds for event in of(events.Waiting, host.run("Work."))]
    assert_nothing_is_left(home)
    told = [json.loads(line) for line in (project / "told").read_text().splitlines()]
    assert pauses[4:7] == [32, 64, 128]
    assert [event["seconds"] for event in told if event["type"] == "waiting"] == [64]


@pytest.mark.slow
def test_a_slow_notification_does_not_hold_up_the_end(model, home):
    model.script(say("Done."))
    assert lazarus("-p", "Work.", "--notify", "sleep 600").returncode == 0
    eventually(lambda: "sleep" in [process.name() for process in processes_of(home)])


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_plain_run_can_be_reached_and_is_not_restarted(model, home, ending):
    model.script(stall())
    with subprocess.Popen([*LAZARUS, "-p", "Work."], stderr=subprocess.DEVNULL) as plain:
        model.wait_for(1)
        [summary] = listing.summaries()
        assert row(summary.id).pid == plain.pid and cli.main(["send", summary.id, "Keep me."]) == 0
        if ending == "stop":
            cli.main(["stop", summary.id])
        else:
            plain.kill()
    expected = (130, 130, "interrupted") if ending == "stop" else (-9, 1, "dead")
    assert (plain.returncode, cli.main(["wait", summary.id]), row(summary.id).state) == expected
    assert "Keep me." in json.dumps(journal(summary.folder))


@pytest.mark.slow
def test_the_list_has_the_best_score_of_a_running_a_dead_and_an_ended_goal(model, project, home):
    (project / "score").write_text("5")
    model.script(cell("open('score', 'w').write('3'); score('less')"), stall())
    with subprocess.Popen(
        [*LAZARUS, "-p", "Go.", "--score", "cat score", "--minimize", "--target", "3"]
    ) as plain:
        model.wait_for(2)
        [summary] = listing.summaries()
        assert row(summary.id).best_score == 3
        plain.kill()
    assert (row(summary.id).state, row(summary.id).best_score) == ("dead", 3)
    model.default = say("Done.")
    assert cli.main(["wait", detach("--resume", summary.id)]) == 0 and row(summary.id).best_score == 3


def test_a_detached_goal_warns_at_the_start_and_says_how_to_restore_after_a_stop(model, capsys):
    model.script(stall())
    started = lazarus("--detach", "-p", "Work.", "--score", "echo 1")
    assert "no budget" in started.stderr
    model.wait_for(1)
    for command, status in (("stop", 0), ("wait", 130)):
        assert cli.main([command, started.stdout.strip()]) == status
        assert f"lazarus restore {started.stdout.strip()} 0" in capsys.readouterr().err


def test_the_time_before_a_death_counts_against_the_budget(model):
    with contextlib.closing(Session(folder := Path.cwd() / "session", create=True)) as session:
        session.record(records.Header(2, "1", os.getcwd(), os.getcwd(), "Work.", {}))
        session.record(records.Turn(UserMessage("Work."), "a", time=time.time() - 100))
    with HostedAgent.resume(folder, prices=False, max_time=60) as host, host.subscribe() as stream:
        host.continue_after_death(0)
        assert next(event for event in stream if isinstance(event, events.TurnFinished)).outcome == "budget"
