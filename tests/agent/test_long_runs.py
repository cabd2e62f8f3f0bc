"""Budgets that the model can see, waits, and what a reset keeps."""

import shlex
import socket
import time

import pytest

from lazarus import commands, events
from lazarus.data import clock
from tests.support.driving import lazarus, of, play
from tests.support.model_server import call, cell, fail, say, stall
from tests.support.simulated_time import simulate_time

HANDOFF = say("", call("start_new_loop", code="pass"))
LOOK = say("", call("job"))


@pytest.fixture
def simulated(monkeypatch):
    return simulate_time(monkeypatch)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (59.6, "1m"), (5400, "1h30m"), (3601, "1h"), (187200, "2d4h"), (-3, "0s")],
)
def test_a_duration_has_its_two_largest_units(seconds, text):
    assert clock.duration(seconds) == text


def test_the_model_is_told_its_budget_now_and_then_and_warned_before_the_end(start, model):
    model.default = LOOK
    assert list(start(max_steps=40, max_time="2d").run("Go."))[-1].outcome == "budget"
    told = [n for n, seen in enumerate(model.requests) if "[Left: " in seen.news]
    assert told == list(range(0, 40, 4)) and "40 steps" in model.requests[0].news
    assert ["stops when" in model.requests[n].news for n in told] == [False] * 9 + [True]
    assert all(b.text.startswith(a.text) for a, b in zip(model.requests, model.requests[1:], strict=False))


def test_the_model_is_warned_once_before_a_handoff_is_due(agent, model):
    play(agent, model, *[say("", call("job"), input_tokens=n) for n in (100_000, 130_000, 140_000)])
    assert ["filling up" in seen.news for seen in model.requests] == [False, False, True, False]


def test_an_outage_is_waited_out_with_growing_pauses(start, model, simulated):
    back_at = clock.now() + 3 * 3600
    model.default = lambda _: fail("server") if clock.now() < back_at else say("Back.")
    stream = list(start(wait="4h").run("Go."))
    pauses = [event.seconds for event in of(events.Waiting, stream)]
    assert stream[-1].text == "Back." and pauses[:3] == [2, 4, 8] and max(pauses) == 600


def test_a_wait_has_a_limit_and_the_failure_is_then_reported(start, model, simulated):
    model.default = fail("server")
    stream = list(start(wait="1h").run("Go."))
    assert (stream[-1].outcome, stream[-1].error_kind) == ("failed", "unavailable") and "--wait" in stream[
        -1
    ].error
    assert sum(event.seconds for event in of(events.Waiting, stream)) == pytest.approx(3600, abs=60)


def test_a_named_reset_time_is_slept_through_with_no_request(start, model, simulated):
    model.script(fail("rate_limit", retry_after="18000"), say("Back."))
    stream = list(start(wait="1d").run("Go."))
    [waiting] = of(events.Waiting, stream)
    assert waiting.seconds == pytest.approx(18000, abs=30) and len(model.requests) == 2


def test_a_reset_time_past_the_limit_is_not_waited_for(start, model):
    model.script(fail("rate_limit", retry_after="18000"))
    stream = list(start(wait="1h").run("Go."))
    assert not of(events.Waiting, stream) and stream[-1].retry_at > time.time() + 17000


@pytest.mark.parametrize("failure", ["auth", "invalid", "not_found"])
def test_a_bad_key_or_request_never_waits(start, model, failure):
    model.default = fail(failure)
    stream = list(start(wait="1d").run("Go."))
    assert stream[-1].outcome == "failed" and not of(events.Waiting, stream)


def test_a_server_that_is_down_at_the_first_request_is_waited_for_until_a_cancel(start, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        agent = start(until="false")
        for event in agent.run("Go."):
            if isinstance(event, events.Waiting):
                agent.cancel()
    assert event.outcome == "interrupted"


def test_an_unfinished_request_stays_whole_across_continues_and_resets(start, model):
    request = " ".join(f"rule{n}" for n in range(4000))
    agent = start(max_steps=1)
    for task in (request, *(f"continue {n}" for n in range(9))):
        model.script(HANDOFF if task.endswith(("3", "8")) else LOOK)
        assert list(agent.run(task))[-1].outcome == "budget"
    agent.close()
    play(start(agent.status.directory), model, HANDOFF, task="continue")
    assert len(model.requests[-1].messages) == 1 and request in model.requests[-1].text


def test_the_time_between_a_crash_and_a_cell_of_the_users_is_not_spent(start, model, simulated):
    agent = start(until="true", max_time="1h")
    model.script(stall())
    agent.send(commands.Task("Go."))
    model.wait_for(1)
    crashed = start(agent.status.directory, fork=True)
    agent.close()
    simulated.advance(7200)
    list(crashed.execute("1"))
    play(crashed, model, task="continue")


def test_many_follow_ups_do_not_grow_the_reset_message_without_bound(agent, model):
    def steer(_):
        assert all(agent.steer(f"Follow-up {n}. " + "words " * 100) for n in range(300))
        return LOOK

    play(agent, model, steer, HANDOFF, task="The task.")
    text = model.requests[-1].text
    assert len(text) < 25_000 and "The task." in text and "Follow-up 0." in text
    assert "Follow-up 299. " + "words " * 100 in text


def test_the_printed_resume_command_goes_on_with_the_check(model, project):
    model.script(LOOK, say("Done."))
    first = lazarus("--prompt", "Go.", "--check", "test -e 'a b'", "--max-steps", "1")
    second = lazarus(*shlex.split(first.stderr.partition("To go on: lazarus ")[2]))
    assert (first.returncode, second.returncode) == (3, 3) and "test -e 'a b'" in second.stderr


def test_continue_keeps_the_check_and_after_a_crash_the_spending(start, model):
    agent = start(check="test -e ok", max_steps=4)
    model.script(LOOK, LOOK, stall())
    agent.send(commands.Task("Go."))
    model.wait_for(3)
    crashed = start(agent.status.directory, fork=True)  # A copy is what a crash would leave.
    assert "--check 'test -e ok'" in crashed.notices()[0].text
    model.script(say("Done."), cell("1"))
    with crashed.subscribe() as reader:
        crashed.send(commands.Continue())
        last = next(event for event in reader if isinstance(event, events.TurnFinished))
    assert last.outcome == "budget" and len(model.requests) == 5 and "check" in model.requests[4].news
