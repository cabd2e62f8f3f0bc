"""`ask()`: a cell's question reaches the user, and never holds a run for ever."""

import json

import pytest

from lazarus import cli, events
from tests.server.hosts import detach, row
from tests.support.driving import eventually, lazarus, of, results
from tests.support.model_server import cell, say
from tests.support.screen import Terminal

ASK = "answer = ask('Tabs or spaces?'); print(repr(answer))"


def test_with_nobody_to_ask_the_model_is_told_to_decide(run):
    assert run(ASK) == [
        "[Nobody is there to ask. Decide for yourself, and say in your final answer what you assumed.]\nNone"
    ]


@pytest.mark.also_far
def test_the_next_follow_up_is_the_answer(start, model):
    agent, stream = start(ask_timeout="1h"), []
    model.script(cell(ASK, yield_after=0.1), say("Done."))
    model.default = say("Done.")
    for event in agent.run("Format it."):
        stream.append(event)
        if isinstance(event, events.Asked):
            assert agent.status.asking == event.text == "Tabs or spaces?"
            agent.steer("Tabs.")
    assert "'Tabs.'" in results(stream)[-1]
    assert 'Answer to "Tabs or spaces?": Tabs.' in model.requests[-1].text


def test_the_wait_for_an_answer_does_not_time_the_cell_out(start, model, job_time):
    agent, stream = start(ask_timeout="1h"), []
    model.script(cell(ASK, timeout=100))
    model.default = say("Done.")
    for event in agent.run("Format it."):
        stream.append(event)
        if isinstance(event, events.Asked):
            job_time.advance(200)
            job_time.wait_until_counted()
            agent.steer("Tabs.")
    assert results(stream) == ["'Tabs.'"]


def test_after_one_unanswered_question_the_next_does_not_wait(start, model):
    model.script(cell(ASK), cell(ASK), say("Done."))
    stream = list(start(ask_timeout=0.1).run("Format it."))
    assert len(of(events.Asked, stream)) == 1
    assert [told.partition(".")[0] for told in results(stream)] == [
        "[The user gave no answer",
        "[Nobody is there to ask",
    ]


def test_a_cancel_ends_the_wait(start, model):
    agent = start(ask_timeout="1h")
    model.script(cell(ASK))
    for event in agent.run("Format it."):
        if isinstance(event, events.Asked):
            agent.cancel()
    assert event.outcome == "interrupted"
    assert not agent.status.asking


def test_a_detached_session_is_listed_as_asking_notifies_and_takes_the_answer_from_send(
    model, project, tmp_path
):
    model.script(cell(ASK), say("Done."))
    session = detach("-p", "Format it.", "--notify", f"cat >> {tmp_path}/notified")
    eventually(lambda: row(session).state == "asking")
    eventually(lambda: (tmp_path / "notified").exists() and (tmp_path / "notified").read_text())
    assert json.loads((tmp_path / "notified").read_text())["text"] == "Tabs or spaces?"
    assert lazarus("send", session, "Spaces.").returncode == 0
    assert cli.main(["wait", session]) == 0
    assert "'Spaces.'" in model.requests[1].text


@pytest.mark.slow
def test_the_terminal_shows_the_question_and_takes_the_answer(model, project):
    model.script(cell(ASK), say("Tabs it is."))
    with Terminal("Format it.") as terminal:
        terminal.see("The model asks: Tabs or spaces?")
        terminal.enter("Tabs.", "Tabs it is.")
    assert "'Tabs.'" in model.requests[1].text
