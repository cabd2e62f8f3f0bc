"""Resets, and long tasks that go on."""

import itertools
import re

import pytest

from lazarus import events
from tests.support.driving import of, play, results
from tests.support.model_server import call, cell, fail, say


def handoff(code="print('NOTES')"):
    return say("", call("start_new_loop", code=code))


def full(code):
    return say("", call("python", code=code, yield_after=60), input_tokens=200_000)


def reasons(stream):
    return [event.reason for event in of(events.ContextReset, stream)]


@pytest.mark.also_far(slow=True)
def test_a_handoff_leaves_the_task_the_handoff_and_an_inventory(agent, model):
    work = """
print('OLD' + 'OUTPUT')
rows = [1, 2]
def load(path, n=3):
    'Read it.'
server = sh('echo up; exec sleep 100', background=True)
while not server.text: pass
"""
    stream = play(
        agent, model, work, handoff("plan = 'next'\nprint(plan.upper())"), "rows, plan", task="The task."
    )
    [message] = model.requests[2].messages
    assert message.role == "user" and "OLDOUTPUT" not in message.text
    for part in (
        "The task.",
        "plan = 'next'",
        "NEXT",
        "rows: list of 2",
        "load: function(path, n=3)  # Read it.",
    ):
        assert part in message.text
    assert re.search("subprocess: .*sleep 100", message.text)
    assert results(stream)[-1] == "([1, 2], 'next')" and stream[-1].totals.loops_started == 1
    assert model.requests[0].system == model.requests[2].system


def test_a_failed_handoff_resets_nothing(agent, model):
    assert reasons(play(agent, model, "'kept'", handoff("1 / 0"))) == []
    assert "'kept'" in model.requests[-1].text and "ZeroDivisionError" in model.requests[-1].news


def test_other_calls_beside_a_handoff_keep_their_results(agent, model):
    cells = [call("python", code=f"{n} * 111", yield_after=60) for n in (2, 3)]
    play(agent, model, say("", cells[0], call("start_new_loop", code="pass"), cells[1]))
    assert (
        len(model.requests[-1].messages) == 1
        and "222" in model.requests[-1].text
        and "333" in model.requests[-1].text
    )


def test_yes_go_on_is_not_the_whole_task(agent, model):
    play(agent, model, task="Ancient " * 2000)
    play(agent, model, task="Port the parser. Never touch lexer.py. " + "Details. " * 300)
    steer = lambda _: (agent.steer("Use tabs."), cell("1"))[1]  # noqa: E731
    play(agent, model, steer, handoff(), task="yes, go on")
    text = model.requests[-1].text
    order = [
        text.index(part) for part in ("(answered", "Never touch lexer.py.", "task\nyes, go on", "Use tabs.")
    ]
    assert order == sorted(order) and "Ancient" not in text


def test_at_the_limit_the_model_is_asked_once(agent, model):
    assert reasons(play(agent, model, full("1"), handoff(), "2")) == ["handoff"]
    assert ["start_new_loop" in seen.news for seen in model.requests] == [False, True, False, False]


def test_a_model_that_ignores_the_request_is_asked_again_and_then_handed_off_for(agent, model):
    stream = play(agent, model, handoff(), full("x = 1"), full("'step two'"), full("'step three'"), "x")
    assert reasons(stream) == ["handoff", "forced"] and results(stream)[-1] == "1"
    assert "nearly full" in model.requests[2].news and "without your handoff" in model.requests[3].news
    [forced] = model.requests[4].messages
    assert all(part in forced.text for part in ("Do it.", "NOTES", "'step three'", "x: 1"))


def test_an_overflow_shrinks_with_no_model_call_and_lowers_the_limit(start, model, monkeypatch):
    for name, value in model.env("anthropic").items():
        monkeypatch.setenv(name, value)
    agent = start(model="unlisted")
    stream = play(agent, model, "x = 1\nprint('y' * 40_000)", fail("overflow"), "x")
    assert reasons(stream) == ["overflow"] and results(stream)[-1] == "1"
    assert len(model.requests[2].raw) < 6000 and agent.status.limit == 32_768 * 3 // 4


def test_a_task_that_can_never_fit_fails_clearly_and_does_not_block_the_next(agent, model):
    model.default = lambda seen: fail("overflow") if len(seen.raw) > 50_000 else say("Fine.")
    assert "too long for this model" in list(agent.run("word " * 20_000))[-1].error
    assert list(agent.run("A short one."))[-1].text == "Fine."


def test_a_server_that_always_overflows_is_given_up_on(agent, model):
    play(agent, model, "1")
    model.default = fail("overflow")
    assert list(agent.run("Go."))[-1].outcome == "failed" and len(model.requests) < 8


def test_a_known_window_lowers_the_limit(start, model, monkeypatch):
    for name, value in model.env("openai").items():
        monkeypatch.setenv(name, value)
    agent = start(model="gpt-4o")
    play(agent, model, say("", call("job"), input_tokens=97_000), handoff())
    assert agent.status.limit == 96_000 and "start_new_loop" in model.requests[1].news


@pytest.mark.parametrize(("given", "limit"), [(None, 75_000), (150_000, 150_000)])
def test_only_the_default_limit_stays_below_a_rise_in_price(start, model, monkeypatch, given, limit):
    for name, value in model.env("anthropic").items():
        monkeypatch.setenv(name, value)
    agent = start(model="claude-haiku-5-5", loop_token_limit=given)
    play(agent, model, say(call("job"), input_tokens=80_000))
    assert agent.status.limit == limit
    assert ("start_new_loop" in model.requests[1].news) == (given is None)


def test_the_system_prompt_has_the_sizes_that_a_configured_window_allows(start, model):
    play(start(providers={"openai-legacy": {"context_window": 32_000}}), model)
    assert "at most 23 KiB, and this chat 24,000 tokens" in model.requests[0].system
    assert model.requests[0].text == "Do it."


def test_a_limit_that_is_learned_later_is_told_once_in_each_chat(agent, model):
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 32_000}]}
    look = say(call("job"), input_tokens=5000)
    play(agent, model, look, look, handoff())
    assert [seen.text.count("this chat 24,000 tokens") for seen in model.requests] == [0, 1, 1, 1]


def test_the_user_is_warned_once_of_a_window_that_is_too_small(agent, model):
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 8192}]}
    stream = play(agent, model, *[say(call("job", wait=n), input_tokens=3500) for n in range(2)])
    assert ["OLLAMA_CONTEXT_LENGTH" in notice.text for notice in of(events.Notice, stream)] == [True]


def test_resets_that_make_no_progress_stop_resumably(agent, model):
    steps = itertools.cycle([cell("print('the same look')", yield_after=60), handoff()])
    model.default = lambda _: next(steps)
    stream = list(agent.run("Go."))
    assert stream[-1].outcome == "failed" and "no new work" in stream[-1].error and len(reasons(stream)) == 4
    play(agent, model, "1")


def test_resets_with_progress_go_on(agent, model):
    steps = [step for n in range(6) for step in (f"{n}", handoff())]
    assert len(reasons(play(agent, model, *steps))) == 6


def test_the_same_cell_with_the_same_result_is_spoken_of(agent, model):
    stream = play(agent, model, "n = 0", *["n += 1; n"] * 3, *["1 / 0"] * 3)
    assert ["same result" in seen.news for seen in model.requests] == [False] * 7 + [True]
    assert "3 times" in of(events.Notice, stream)[0].text


def test_the_user_can_ask_for_a_handoff(agent, model):
    play(agent, model, "1")
    model.script(say("Very well."), handoff())
    stream = list(agent.hand_off())
    assert reasons(stream) == ["handoff"] and stream[-1].outcome == "done"
    play(agent, model, task="Next.")
    assert "NOTES" in model.requests[-1].messages[0].text and model.requests[-1].text.endswith("Next.")


def test_a_handoff_that_is_still_being_interrupted_resets_nothing(agent, model, project):
    slow = "import os, time\ntry:\n    print('now'); time.sleep(100)\n"
    model.script(handoff(slow + "finally:\n    while not os.path.exists('go'): time.sleep(0.01)"))
    stream = []
    for event in agent.run("Go."):
        stream.append(event)
        if isinstance(event, events.Output):
            agent.cancel()
    (project / "go").touch()
    assert reasons(stream) == [] and "Nothing was reset" in results(stream)[0]


def test_notes_that_a_handoff_prints_enter_the_context_once(agent, model):
    notes = "The parser's done.\n" * 20
    for code in (f'print("""{notes}""")', f'"""{notes}"""'):
        play(agent, model, handoff(code))
        assert model.requests[-1].text.count("done.") == 20
