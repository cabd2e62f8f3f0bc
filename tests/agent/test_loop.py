import json
import os
import threading

import pytest

from lazarus import UsageError, events
from tests.support.driving import eventually, journal, of, play, results
from tests.support.model_server import call, cell, fail, raw_call, say, stall

FOREVER = "import time\nprint('waiting')\ntime.sleep(100)"


def test_the_prompt_and_the_schemas_fit_in_3000_bytes(agent, model):
    play(agent, model)
    seen = model.requests[0]
    assert [tool["function"]["name"] for tool in seen.body["tools"]] == [
        "run_python",
        "job",
        "start_new_loop",
    ]
    assert len(seen.system.encode()) + len(json.dumps(seen.body["tools"])) <= 3000


@pytest.mark.also_far
def test_skills_and_instructions_enter_the_prompt_and_warnings_reach_the_user(start, model, project):
    for name, text in {
        "good": "---\nname: good\ndescription: Use for tea\n---\nBODY",
        "bad": "no front",
    }.items():
        (folder := project / ".agents/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(text)
    (project / "AGENTS.md").write_text("Always brew first.")
    stream = play(start(), model)
    system = model.requests[0].system
    assert "good: Use for tea" in system and "Always brew first." in system and "BODY" not in system
    assert "bad/SKILL.md" in of(events.Notice, stream)[0].text
    play(start(), model)
    assert system == model.requests[1].system


def test_a_bad_call_gets_an_error_and_the_turn_goes_on(run):
    bad = [
        raw_call("python", '{"code": "print(1'),
        raw_call("python", "[1]"),
        call("bash", command="ls"),
        call("python"),
        call("python", code="1", timeout=-1),
        call("job", id="seven"),
    ]
    lenient = raw_call(
        "python", '{"code": "print(\\"\\ud800\\")", "timeout": "60", "yield_after": 999, "x": null}'
    )
    *errors, fine = run(say("", *bad, lenient))
    causes = ["not valid JSON", "JSON object", "no tool 'bash'", "`code`", "timeout", "id"]
    assert all(e.startswith("[not run") and cause in e for e, cause in zip(errors, causes, strict=True))
    assert fine == "\ufffd"


def test_a_reply_is_synced_to_disk_before_its_call_runs(agent, run, project, monkeypatch):
    synced, fsync = [], os.fsync

    def noting_fsync(fd):
        fsync(fd)
        if os.path.samestat(os.fstat(fd), (agent.status.directory / "journal.jsonl").stat()):
            kinds = [record["type"] for record in journal(agent.status.directory)]
            synced.append(("reply" in kinds, (project / "ran").exists()))

    monkeypatch.setattr(os, "fsync", noting_fsync)
    run("open('ran', 'w')")
    assert (True, False) in synced


def test_a_cut_reply_runs_no_call_and_is_continued_but_not_for_ever(agent, model, project):
    cut = say("Part one", call("python", code="open('ran', 'w')"), stop="length")
    play(agent, model, cut)
    assert "output limit" in model.requests[1].news and not (project / "ran").exists()
    model.default = say(thinking="Hmm", stop="length")
    assert "keep being cut off" in list(agent.run("Again."))[-1].error


@pytest.mark.parametrize("failure", [fail("server"), fail("quota"), say("No.", stop="refusal")])
def test_a_failed_turn_keeps_the_interpreter_and_the_conversation(agent, model, failure):
    model.script(cell("x = 5", yield_after=60))
    model.default = failure
    last = list(agent.run("First."))[-1]
    assert last.outcome == "failed" and last.error
    assert results(play(agent, model, "x")) == ["5"] and "First." in model.requests[-1].text


@pytest.mark.also_far
def test_steering_cuts_a_long_wait_short_and_reaches_the_next_step(agent, model):
    model.script(
        cell(FOREVER, yield_after=0),
        say("", call("job", id=1, wait=100)),
        say("", call("job", id=1, cancel=True)),
        say("Done."),
    )
    for event in agent.run("Go."):
        if isinstance(event, events.CallStarted) and '"wait"' in event.arguments:
            assert agent.steer("Stop that.")
    assert "running" in model.requests[2].news and model.requests[2].news.endswith("Stop that.")
    assert not agent.steer("Too late.")


def test_steering_during_the_last_reply_is_answered(agent, model):
    sent = threading.Event()
    model.script(stall("All done", until=sent), say("And that."))
    for event in agent.run("Go."):
        if isinstance(event, events.TextDelta) and not sent.is_set():
            agent.steer("One more thing.")
            sent.set()
    assert event.text == "And that." and model.requests[1].news == "One more thing."


@pytest.mark.also_far
def test_a_cancel_answers_every_call_and_keeps_what_the_user_typed(agent, model, project):
    model.script(
        say("", call("python", code=FOREVER, yield_after=60), call("python", code="open('ran', 'w')"))
    )
    for event in agent.run("Go."):
        if isinstance(event, events.Output):
            agent.steer("Typed just before.")
            agent.cancel()
    assert event.outcome == "interrupted" and not (project / "ran").exists()
    play(agent, model)
    assert "[not run" in model.requests[-1].text and "Typed just before." in model.requests[-1].text


def test_leaving_the_iteration_cancels_and_a_busy_or_closed_agent_says_so(agent, model):
    model.script(stall("Thinking"))
    stream = agent.run("Go.")
    next(event for event in stream if isinstance(event, events.TextDelta))
    with pytest.raises(UsageError, match="busy"):
        agent.run("Another.")
    stream.close()
    eventually(model.requests[0].left.is_set)
    assert journal(agent.status.directory)[-1]["outcome"] == "interrupted"
    agent.close()
    with pytest.raises(UsageError, match="closed"):
        agent.run("More.")


def test_the_user_shares_the_interpreter_and_the_model_sees_it(agent, model):
    assert results(agent.execute("mine = 6\n!echo hello")) == ["hello"]
    assert results(play(agent, model, "mine * 7")) == ["42"]
    assert "mine = 6" in model.requests[0].text and "hello" in model.requests[0].text
    assert "mine: 6" in agent.variables()


def test_each_cell_waits_for_approval_until_always(start, model, project):
    agent = start(approve=True)
    agent.answer(True)  # Before any question, this counts for nothing.
    model.script(*(cell(f"open('{name}', 'w')", yield_after=60) for name in "abcd"), say("Done."))
    verdicts = [{"allow": False, "reason": "Not a."}, {"allow": True}, {"allow": True, "always": True}]
    for event in agent.run("Go."):
        if isinstance(event, events.ApprovalRequested):
            agent.answer(**verdicts.pop(0))
    assert "the user said no: Not a." in model.requests[1].news
    assert sorted(path.name for path in project.glob("?")) == ["b", "c", "d"] and not verdicts


def test_a_switch_is_remembered_and_a_refused_one_changes_nothing(start, model):
    agent = start()
    play(agent, model)
    with pytest.raises(UsageError):
        agent.switch(provider="anthropic")
    agent.switch(model="other", thinking_effort="high")
    agent.close()
    play(start(agent.status.directory), model)
    assert (model.requests[-1].body["model"], model.requests[-1].body["reasoning_effort"]) == (
        "other",
        "high",
    )


def test_history_replays_the_conversation_as_events(agent, model):
    play(agent, model, "6 * 7", task="Multiply.")
    list(agent.execute("print('mine')"))
    past = list(agent.history())
    assert [type(event).__name__ for event in past] == [
        *("TurnStarted", "Replied", "CallStarted", "CallFinished", "Replied", "CallStarted", "CallFinished")
    ]
    assert past[0].task == "Multiply." and results(past) == ["42", "mine"]
