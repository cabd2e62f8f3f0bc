import threading

from lazarus import commands, events
from lazarus.agent import diffs
from tests.support.driving import of, play
from tests.support.model_server import call, say


def write(name):
    return f"import pathlib; pathlib.Path({name!r}).write_text('new\\n')"


def test_each_diff_has_only_what_is_new_and_the_model_is_asked_before_it_is_taken(agent, model):
    asked, found = threading.Semaphore(0), []
    steps = [say(call("python", code=write("a"))), say(call("python", code=write("b"))), say("Done.")]
    model.script(steps[0], *(lambda _, step=step: asked.acquire(timeout=60) and step for step in steps[1:]))
    with agent.subscribe() as subscription:
        agent.send(commands.Task("Write."))
        for event in subscription:
            if isinstance(event, events.CallFinished):
                model.wait_for(len(found) + 2)
                found.append(agent.cell_diff(event.id))
                assert agent.cell_diff(event.id) == found[-1]  # As a second terminal would ask.
                asked.release()
            elif isinstance(event, events.TurnFinished):
                break
    assert [("b/a" in diff, "b/b" in diff) for diff in found] == [(True, False), (False, True)]


def test_a_call_that_was_overtaken_leaves_its_changes_to_the_last(agent, model):
    first, second = of(events.CallFinished, play(agent, model, write("a"), write("b")))
    assert agent.cell_diff(first.id) is None
    assert agent.cell_diff(second.id).count("+new") == 2
    [third] = of(events.CallFinished, play(agent, model, write("c")))
    assert agent.cell_diff(third.id).count("+new") == 1
    assert (agent.diff().count("+new"), agent.diff(whole_session=True).count("+new")) == (1, 3)


def test_in_a_tree_whose_checkpoints_are_slow_no_more_are_taken_for_cells(agent, model, monkeypatch):
    monkeypatch.setattr(diffs, "_SLOW", 0)
    found = []
    for name in "abc":
        [finished] = of(events.CallFinished, play(agent, model, write(name)))
        found.append(bool(agent.cell_diff(finished.id)))
    assert found == [True, True, False]
