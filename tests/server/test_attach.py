import signal
import threading
from contextlib import closing

import pytest

from lazarus import cli, commands, events
from lazarus.journal import listing
from lazarus.server.remote import RemoteAgent
from tests.server.hosts import assert_nothing_is_left, detach, kill_host, row
from tests.support.driving import eventually
from tests.support.model_server import cell, fail, say, stall
from tests.support.screen import Terminal, ctrl

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.slow
def test_two_terminals_share_a_run_and_closing_one_leaves_it_going(model, home):
    go = threading.Event()
    model.script(cell("x = 6 * 7"), stall("So far.", until=go), say("Finished."))
    session = detach("-p", "Work.", "--approve")
    eventually(lambda: row(session).state == "asking")
    with Terminal("attach") as first, Terminal("attach", session) as second:
        first.see("Work.", "x = 6 * 7", "y(es)")
        second.see("x = 6 * 7", "y(es)")
        first.enter("y")
        second.see("So far.")
        first.process.kill(signal.SIGHUP)
        first.wait()
        second.until(lambda: "y(es)" not in "".join(second.screen.display))
        second.enter("Also this.")
        second.see("next step: Also this.")
        go.set()
        second.see("Finished.")
        second.enter("/py x + 1", "43")
        second.enter("/vars", "x: ")
        assert cli.main(["wait", session]) == 0 and row(session).state == "idle"
        second.type(ctrl("d"))
        assert second.wait() == 0 and second.is_sane
    assert_nothing_is_left(home)


@pytest.mark.slow
def test_the_interpreter_can_be_used_in_the_middle_of_a_detached_turn(model, home):
    go = threading.Event()
    model.script(cell("x = 6 * 7"), stall("So far.", until=go), fail("rate_limit", retry_after="3600"))
    session = detach("-p", "Work.", "--until", "false")
    with Terminal("attach", session) as terminal:
        terminal.see("So far.")
        terminal.enter("/vars")
        terminal.see("x: ")
        terminal.enter("/py x + 1")
        terminal.see("next step: /py x + 1")
        go.set()
        assert "x + 1\n43" in model.wait_for(3).text
        eventually(lambda: row(session).state == "waiting")
        terminal.enter("/py x * 100")
        terminal.see("4200")
        assert row(session).state == "waiting" and len(model.requests) == 3
        assert cli.main(["stop", session]) == 0
        terminal.wait()
    assert_nothing_is_left(home)


@pytest.mark.slow
def test_detach_keeps_the_interpreter_and_an_attached_terminal_outlasts_a_restart(model, home):
    model.script(stall("Before."), say("After."))
    with Terminal() as original:
        original.until(lambda: original.idle)
        original.enter("/py import threading; lock = threading.Lock(); 40 + 2", "42")
        original.enter("/detach")
        assert original.wait() == 0 and "lazarus attach" in original.text
    [summary] = listing.summaries()
    with Terminal("attach") as terminal:
        terminal.until(lambda: terminal.idle)
        terminal.enter("/py lock.locked()", "False")
        terminal.enter("Work.")
        terminal.see("Before.")
        kill_host(summary.id)
        terminal.see("has been restarted", "After.")
        assert cli.main(["stop", summary.id]) == 0
        assert terminal.wait() == 0 and "has ended" in terminal.text
    assert_nothing_is_left(home)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_interactive_session_ends_when_it_is_stopped_or_its_command_is_killed(model, home, ending):
    with Terminal() as terminal:
        terminal.until(lambda: terminal.idle)
        model.script(say("Got it."))
        [summary] = listing.summaries()
        assert row(summary.id).state == "idle" and cli.main(["send", summary.id, "From afar."]) == 0
        terminal.see("From afar.", "Got it.")
        terminal.until(lambda: terminal.idle)
        if ending == "stop":
            cli.main(["stop", summary.id])
        else:
            terminal.process.kill(signal.SIGKILL)
        terminal.wait()
    eventually(lambda: row(summary.id).state == "done")


def test_a_detached_turn_can_be_asked_on_the_side(model, home):
    model.script(stall("So far."), say("Half way."))
    session = detach("-p", "Work.")
    with Terminal("attach", session) as terminal:
        terminal.see("So far.")
        terminal.enter("/btw how far?")
        terminal.see("┆ Half way.")
        assert row(session).state == "running"
        assert cli.main(["stop", session]) == 0
        terminal.wait()
    assert_nothing_is_left(home)


def test_an_attached_terminal_knows_the_model_that_it_switched_to(model, home):
    model.script(fail("rate_limit", retry_after="3600"))
    session = detach("-p", "Work.")
    agent = RemoteAgent(listing.find(session))
    with closing(agent.subscribe()) as subscription:
        stream = iter(subscription)
        next(event for event in stream if isinstance(event, events.Waiting))
        agent.send(commands.Cancel())
        next(event for event in stream if isinstance(event, events.TurnFinished))
        eventually(lambda: agent.send(commands.Cancel()) or not agent.status.busy)
        agent.switch(model="another")
        assert agent.settings["model"] == "another"
        assert cli.main(["stop", session]) == 0
