"""Questions on the side."""

import threading

import pytest

from lazarus import commands, events
from lazarus.data.errors import LazarusError
from tests.support.driving import eventually, journal, play
from tests.support.model_server import call, cell, fail, say, stall


@pytest.mark.parametrize("provider", ["openai-legacy", "openai", "anthropic", "google"])
def test_a_question_during_a_call_repeats_the_cached_request(start, model, monkeypatch, provider):
    for name, value in model.env(provider).items():
        monkeypatch.setenv(name, value)
    agent = start(approve=True)
    model.script(say(call("job"), call("python", code="1"), call("job"), thinking="Hm."), say("It waits."))
    agent.send(commands.Task("Work."))
    eventually(lambda: agent.status.question)

    assert agent.ask("What now?") == "It waits."

    turn, aside = model.requests
    assert (aside.system, aside.body["tools"]) == (turn.system, turn.body["tools"])
    assert aside.body.get("tool_choice") == turn.body.get("tool_choice")
    assert aside.messages[: len(turn.messages)] == turn.messages
    assert aside.text.count("no result yet") == 2
    assert aside.text.endswith("What now?")


def test_a_question_leaves_only_its_cost(start, model):
    prices = {"openai-legacy": {"prices": {"input": 1, "output": 0}}}
    agent = start(prices=True, providers=prices)
    play(agent, model)
    before, folder = agent.status, agent.status.directory
    model.script(say("A zebra.", input_tokens=2_000_000))

    agent.ask("Which animal?")

    assert agent.status.totals.cost == pytest.approx(before.totals.cost + 2)
    assert (agent.status.totals.steps, agent.status.context) == (before.totals.steps, before.context)
    assert (journal(folder)[-1]["type"], journal(folder)[-1]["cost"]) == ("spend", 2)
    play(agent, model)
    for trace in ("animal", "zebra"):
        assert trace not in model.requests[-1].text + str(journal(folder))


def test_a_question_is_answered_while_the_turns_own_reply_streams(agent, model):
    goes_on = threading.Event()
    model.script(stall("Half", until=goes_on), say("Aside."))
    stream = agent.run("Work.")
    model.wait_for(1)
    assert agent.ask("Well?") == "Aside."
    goes_on.set()
    shown = list(stream)
    assert shown[-1].outcome == "done"
    assert "".join(each.text for each in shown if isinstance(each, events.TextDelta)) == "Half"


def test_a_cell_in_an_answer_is_never_run(agent, model, project):
    model.script(cell("write('a', '')"), say("In words."), cell("write('a', '')"), cell("write('a', '')"))
    assert agent.ask("First?") == "In words."
    with pytest.raises(LazarusError, match="would have to run code"):
        agent.ask("Second?")
    assert not (project / "a").exists()


def test_a_failed_question_is_an_error_of_its_own(agent, model):
    model.script(fail("auth"))
    with pytest.raises(LazarusError, match="401"):
        agent.ask("Well?")
    assert not agent.status.unfinished


def test_closing_ends_a_question_that_has_no_answer_yet(agent, model):
    model.script(stall())
    closer = threading.Thread(target=lambda: (model.wait_for(1), agent.close()))
    closer.start()
    with pytest.raises(LazarusError, match="Interrupted"):
        agent.ask("Well?")
    closer.join()
