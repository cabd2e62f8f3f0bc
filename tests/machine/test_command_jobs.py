"""Commands that run as jobs, without the interpreter: a cell's last one, and those in the background."""

import os
import re
import signal
import subprocess
import time

import psutil
import pytest

from lazarus import UsageError, events
from lazarus.agent import tools
from tests.machine.test_jobs import job, then
from tests.support.driving import LAZARUS, alive, eventually, lazarus, of, play, results
from tests.support.model_server import call, cell, say
from tests.support.sandboxing import needs_sandbox

GATED = "echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 3"
SERVER = "echo $$ > pid; echo ready; sleep 100; :"


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine a cell is slow to reach its last command, above all while the worker boots."""
    monkeypatch.setattr(tools, "_RELEASE", 60)
    monkeypatch.setattr(tools, "_RELEASE_FOR_NEXT_CELL", 60)


def pid_in(project, name="pid"):
    return int(eventually(lambda: (project / name).exists() and (project / name).read_text()))


@pytest.mark.parametrize("last", [f"!{GATED}", f"sh({GATED!r}, tail=5)"])
def test_a_last_command_goes_on_as_the_job_while_other_cells_run(agent, model, project, last):
    steps = cell(f"x = 1\n{last}", yield_after=0), "print(x + 1)", job()
    stream = play(agent, model, *steps, then((project / "go").touch, job(wait=100)))
    handle, other, listing, end = results(stream)
    assert handle.startswith("[job 1 running") and other == "2"
    assert "times out in" in listing and "frees the interpreter" in listing
    assert end.startswith("[job 1 failed") and "exit status 3" in end and end.endswith("after")
    assert (handle + end).count("before") == 1
    assert of(events.CallFinished, stream)[-1].report.commands[0].status == 3


def test_a_command_whose_result_the_cell_needs_keeps_the_interpreter(agent, model, project):
    gated = cell(f"list(map(sh, [{GATED!r}]))", yield_after=0)
    _, refused, end = results(play(agent, model, gated, "1", then((project / "go").touch, job(wait=100))))
    assert "job 1 is still running" in refused and "<status 3" in end


def test_the_turn_and_its_check_wait_for_a_last_command_but_not_for_a_server(start, model, project):
    code = f"p = sh({SERVER!r}, background=True)\n%time pass\nsh({GATED!r} + '', timeout=100)"
    code = code.replace("exit 3", "touch made")
    model.script(cell(code, yield_after=0), cell("1"), say("It is running."), say("Done."))
    for event in start(check="test -e made").run("Go."):
        if isinstance(event, events.CallStarted) and event.tool == "wait":
            (project / "go").touch()
    assert (event.outcome, event.text) == ("done", "Done.") and "after" in model.requests[-1].news
    assert alive(pid_in(project))


def test_an_interrupt_ends_every_foreground_command_and_spares_a_server_being_watched(agent, model, project):
    slow = [cell(f"!echo $$ > {name}; sleep 100", yield_after=0) for name in "ab"]
    model.script(cell(f"sh({SERVER!r}, background=True)"), *slow, cell("1"), job(id=2, wait=100))
    for event in agent.run("Go."):
        if isinstance(event, events.CallStarted) and event.tool == "job":
            agent.cancel()
    eventually(lambda: not alive(pid_in(project, "a")) and not alive(pid_in(project, "b")))
    assert event.outcome == "interrupted" and alive(pid_in(project))


def test_a_released_command_keeps_its_deadline_and_outlasts_a_handoff(agent, model, project, job_time):
    slow = cell("!echo $$ > pid; sleep 100", yield_after=0, timeout=100)
    later = then(lambda: pid_in(project) and job_time.advance(101), job(id=2, wait=100))
    stream = play(agent, model, "1", slow, say("", call("start_new_loop", code="pass")), later)
    assert "[job 2 running" in model.requests[3].text
    assert results(stream)[-1].startswith("[job 2 timed out") and not alive(pid_in(project))


def test_a_background_command_is_listed_and_cancelled_even_while_a_cell_holds_the_lock(agent, model, project):
    trapped = "trap 'exit 0' INT TERM; timeout 100 sleep 100 & echo $! > pid; echo ready; wait"
    stuck = (
        "import ctypes\nprint('stuck')\nctypes.PyDLL(None).system(b'until [ -e go ]; do sleep 0.02; done')"
    )
    log = agent.status.directory / "jobs/3.log"
    _, _, listing, cancelled, _, status = results(
        play(
            agent,
            model,
            f"p = sh({trapped!r}, background=True)\np.wait(until='ready')",
            cell(stuck, yield_after=0),
            then(lambda: eventually(log.read_text), job()),
            job(id=2, cancel=True),
            then((project / "go").touch, job(id=3, wait=100)),
            "p.wait()",
        )
    )
    assert "[job 2 running" in listing and "in the background] trap" in listing
    assert cancelled.startswith("[job 2 cancelled") and not alive(pid_in(project)) and status == "-15"


def test_a_background_command_that_ends_is_reported_once_unless_a_cell_saw_that(agent, model, project):
    def finish():
        (project / "go").touch()
        eventually(lambda: " failed " in agent.status.jobs[1])

    unread = f"p = sh('seq 5000; ' + {GATED!r}, background=True)\nsh('exit 4', background=True).wait()"
    play(agent, model, unread, then(finish, cell("1")), "2")
    news, whole = model.requests[2].news, model.requests[-1].text
    assert "[job 2 failed" in news and "exit status 3" in news and news.endswith("after") and len(news) < 2500
    assert whole.count("[job 2") == 1 and "[job 3" not in whole


def test_a_cell_that_times_out_names_the_server_that_it_stopped(run, time_out, model):
    server = "trap 'exit 0' INT TERM; echo up; while :; do sleep 0.02; done"
    code = f"p = sh({server!r}, background=True)\np.wait(100, until='up')\nprint('now')\np.wait()"
    stopped, [status] = time_out(code), run("p.wait()")
    assert f"it stopped `{server}`" in stopped.partition("\n")[0] and status == "-15"
    assert "[job 2" not in model.requests[-1].text


@pytest.mark.slow
def test_a_longer_timeout_of_a_command_wins_over_the_cells(run):
    code = (
        "sh('sleep 1', timeout=900)\nsh('sleep 1', background=True).wait(900)\nprint('on')\nwhile True: pass"
    )
    status, output, *_ = run("1", cell(code, timeout=0.7))[1].splitlines()
    assert "timed out" in status and output == "on"


def test_an_endless_loop_of_commands_with_longer_timeouts_still_times_out(run):
    told = run("1", cell("while True: sh('sleep 0.12', timeout=900)", timeout=1, yield_after=10))[1]
    assert "timed out" in told.splitlines()[0]


def test_the_status_line_gives_the_deadline_that_will_apply(run):
    for timeout in (50, 900):
        line = run("1", cell(f"sh('sleep 100', timeout={timeout})", yield_after=0.01), job(cancel=True))[1]
        assert timeout - 20 < int(re.search(r"times out in (\d+)s", line)[1]) <= timeout


@pytest.mark.slow
def test_time_in_which_everything_was_stopped_does_not_count(model, project):
    gated = "sh('echo $$ > pid; until [ -e go ]; do sleep 0.02; done; sleep 0.2', timeout=1.9)\nprint('on')"
    model.script(cell("1"), cell(gated, timeout=2), say("Done."))
    with subprocess.Popen([*LAZARUS, "--prompt", "Go."], stdout=subprocess.DEVNULL) as host:
        ours = host.pid, psutil.Process(pid_in(project)).ppid()
        for pid in ours:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(2.1)  # The time itself is what is tested.
        (project / "go").touch()
        for pid in ours:
            os.kill(pid, signal.SIGCONT)
    assert model.requests[2].news == "on"


def test_a_crash_ends_the_commands_that_ran_as_jobs(agent, model, project):
    on_terminal = f"sh('trap \"\" HUP; ' + {SERVER!r}, tty=True, background=True).wait(until='ready')"
    play(agent, model, on_terminal, "import os; os._exit(1)")
    eventually(lambda: " lost " in agent.status.jobs[1])
    assert not alive(pid_in(project))


def test_leaving_names_the_servers_that_it_ends(model, project):
    model.script(cell(f"sh({SERVER!r}, background=True).wait(until='ready')"), say("Done."))
    done = lazarus("--prompt", "Go.")
    assert SERVER in done.stderr.partition("still running")[2] and not alive(pid_in(project))


def test_after_a_failed_turn_a_released_command_holds_up_undo_but_not_the_users_cell(agent, model):
    model.script(cell("!sleep 100", yield_after=0), cell("1"))  # The request after these fails.
    assert list(agent.run("Go."))[-1].outcome == "failed"
    with pytest.raises(UsageError, match="Job 1 is still running"):
        agent.plan_undo()
    assert results(agent.execute("6 * 7")) == ["42"]


@needs_sandbox
def test_a_command_in_a_sandbox_is_cancelled_though_its_pid_is_another_there(start, model):
    steps = "p = sh('sleep 100', background=True)", job(id=2, cancel=True), "p.wait(20)"
    assert results(play(start(sandbox="workspace"), model, *steps))[2] == str(-signal.SIGINT)
