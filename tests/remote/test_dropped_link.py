"""A link that is cut, stalls or dies loses nothing, and nothing takes effect twice."""

import contextlib
import os
import random
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from lazarus import events
from lazarus.agent.monitor import Monitor
from lazarus.data import clock
from lazarus.data.errors import InterruptError
from lazarus.machine.interface import Outage, Update, View
from tests.support.driving import eventually, of, play, results
from tests.support.model_server import cell, say

FAULTS = int(os.environ.get("LAZARUS_TEST_LINK_FAULTS", "8"))
SILENCE = 1.5


@pytest.fixture
def blocked(far):
    """While this file exists, the far side cannot be reached."""
    blocked = far.folder / "blocked"
    far.words[:0] = ["sh", "-c", f'test -e {blocked} && echo No route >&2 || exec "$@"', "sh"]
    return blocked


@pytest.mark.timeout(120 + 5 * FAULTS)
def test_a_soak_of_cuts_stalls_and_kills(start, model, far, project, monkeypatch):
    monkeypatch.setattr("lazarus.machine.remote.link.SILENCE", SILENCE)
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + 420)
    monkeypatch.setattr(clock, "now", time.time)
    agent, chance, steps = start(on=far.through_link()), random.Random(FAULTS), []

    def break_the_link():
        for _ in range(FAULTS):
            time.sleep(chance.uniform(0, 0.5))
            with contextlib.suppress(psutil.Error):
                link, fault = far.link, chance.choice(["cut", "kill", "short stall", "long stall"])
                if fault == "cut":
                    link.kill()
                elif fault == "kill":
                    for relay in far.processes("class Relay"):
                        relay.kill()
                else:
                    link.suspend()
                    time.sleep(0.2 if fault == "short stall" else SILENCE + 0.2)
                    link.resume()

    def step(_):
        if not steps:
            breaker.start()
        if not breaker.is_alive():
            return say("Done.")
        steps.append(len(steps))
        effect = f"write('effects', '{steps[-1]}\\n', append=True); seen.append({steps[-1]})"
        return cell(f"{effect}; sh('sleep 0.0{steps[-1] % 5}'); recall('no such text'); len(seen)")

    breaker = threading.Thread(target=break_the_link)
    model.script(cell("seen = []"))
    model.default = step
    stream = list(agent.run("Count."))
    assert stream[-1].outcome == "done", stream[-1].error
    assert (project / "effects").read_text().split() == list(map(str, steps))
    assert [told.split()[-1] for told in results(stream)[1:]] == [str(number + 1) for number in steps]
    plan = agent.plan_undo()
    assert ([change.path for change in plan.files], plan.conflicts) == (["effects"], ())


def test_a_cell_goes_on_during_an_outage_and_the_user_is_told(
    start, model, far, project, blocked, monkeypatch
):
    monkeypatch.setattr("lazarus.agent.outages._UNNOTICED_OUTAGE", 0.1)
    agent = start(on=far.through_link())
    model.script(
        cell("sh('touch began; until [ -e go ]; do sleep 0.01; done; touch ended'); 7"), say("Done.")
    )
    stream = []
    for event in agent.run("Go."):
        stream.append(event)
        if isinstance(event, events.CallStarted):
            eventually((project / "began").exists)
            blocked.touch()
            far.link.kill()
        elif isinstance(event, events.Waiting):
            (project / "go").touch()
            eventually((project / "ended").exists)
            blocked.unlink(missing_ok=True)
    assert results(stream) == ["7"]
    assert any("is back" in notice.text for notice in of(events.Notice, stream))


def test_a_cancel_during_an_outage_ends_the_turn_and_later_the_cell(start, model, far, project, blocked):
    agent = start(on=far.through_link())
    model.script(cell("kept = 7; sh('touch began; sleep 1000')"))
    for event in agent.run("Go."):
        if isinstance(event, events.CallStarted):
            eventually((project / "began").exists)
            blocked.touch()
            far.link.kill()
            eventually(lambda: agent._context.monitor.outage)
            agent.cancel()
    assert event.outcome == "interrupted"
    blocked.unlink()
    eventually(lambda: not far.processes("sleep 1000"))
    assert results(play(agent, model, "kept"))[-1] == "7"


def test_a_cancel_during_an_outage_does_not_end_a_later_wait():
    view = View(1, "/")
    updates, asked_again, over = (
        [Update(view, {}, [], Outage("Cut.", 1))],
        threading.Event(),
        threading.Event(),
    )

    def poll(seconds):
        if updates:
            return updates.pop()
        asked_again.set()  # The link is back, and the far side has nothing to tell yet.
        over.wait()
        return Update(view, {}, [])

    monitor = Monitor(SimpleNamespace(poll=poll, stop_waiting=lambda: None), "/")
    monitor.start(print, lambda outage: outage and InterruptError())
    try:
        assert asked_again.wait(60)
        assert monitor.wait(1, 0) == ("", True)
    finally:
        monitor.stop()
        over.set()


@pytest.mark.slow
def test_a_far_side_that_dies_is_a_dead_interpreter(start, model, far):
    agent = start()
    play(agent, model, "kept = [7]; sh('sleep 1000', background=True)")
    agent.plan_undo()  # This waits for the variables to be saved.
    far.daemon().kill()
    eventually(lambda: not far.processes("sleep 1000"))
    assert results(play(agent, model, "revive(); kept"))[-1].endswith("\n[7]")
    assert "was lost" in model.requests[-2].text


@pytest.mark.slow
def test_when_the_lease_runs_out_all_ends_and_the_variables_can_be_revived(start, model, far, blocked):
    agent = start(on=far.through_link(), lease=2)
    play(agent, model, "kept = [7]; sh('sleep 1000', background=True)")
    blocked.touch()
    far.link.kill()
    eventually(lambda: not far.processes())
    blocked.unlink()
    assert results(play(agent, model, "revive(); kept"))[-1].endswith("\n[7]")
