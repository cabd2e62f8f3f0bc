"""Several readers and writers of one session."""

import threading
import tracemalloc

import msgspec
import pytest

from lazarus import UsageError, commands, events
from lazarus.journal.event_log import EventLog
from tests.machine.test_jobs import GATED
from tests.support.driving import eventually, of, play, results
from tests.support.model_server import call, cell, fail, say, stall

RECORDED = (
    events.TurnStarted | events.Steered | events.Replied | events.CallStarted | events.CallFinished
) | (events.ContextReset | events.TurnFinished)


def until(reader, kind=events.TurnFinished):
    seen = []
    for event in reader:
        seen.append(event)
        if isinstance(event, kind):
            return seen
    raise AssertionError(f"the log ended without {kind}")


def test_a_replay_in_a_later_process_equals_what_live_readers_saw(start, model, project):
    agent = start(check="true")
    first, second = agent.subscribe(), agent.subscribe()
    model.script(
        lambda _: (agent.steer("Use tabs."), say("", call("python", code="sh('exit 3')"), call("nothing")))[
            1
        ],
        cell(GATED, yield_after=0),
        say("Waiting."),
        say("", call("start_new_loop", code="pass")),
        say("Done."),
    )
    for event in agent.run("Go."):
        if isinstance(event, events.CallStarted) and event.tool == "wait":
            (project / "go").touch()
    live = until(first)
    assert until(second) == live
    agent.close()
    assert list(first) == []
    replayed = until(start(agent.status.directory).subscribe(after=0))
    assert replayed == of(RECORDED, live)
    assert {event.tool for event in of(events.CallStarted, replayed)} >= {
        "python",
        "nothing",
        "wait",
        "check",
    }
    ids = [event.id for event in of(events.CallStarted, replayed)]
    assert ids == [event.id for event in of(events.CallFinished, replayed)] and len(set(ids)) == len(ids)


def test_a_reader_can_leave_and_go_on_from_its_position_without_cancelling(agent, model):
    release = threading.Event()
    model.script(cell("6 * 7"), stall("So far", until=release))
    with agent.subscribe() as reader:
        agent.send(commands.Task("Go."))
        until(reader, events.CallStarted)
    model.wait_for(2)
    again = agent.subscribe(after=reader.position)
    assert results(until(again, events.TextDelta)) == ["42"]
    release.set()
    assert until(again)[-1].outcome == "done"


def test_undone_turns_are_not_replayed_and_later_calls_keep_their_ids(agent, model):
    play(agent, model, "1", task="Undone.")
    agent.undo(agent.plan_undo())
    live = play(agent, model, "2", task="Kept.")
    assert until(agent.subscribe(after=0)) == of(RECORDED, live)


def test_a_reader_that_falls_behind_loses_nothing_and_holds_little_memory(tmp_path):
    log = EventLog(tmp_path, 0)
    reader, count = log.subscribe(), 6000
    tracemalloc.start()
    for number in range(count):
        log.publish(events.TextDelta(f"{number}\n" + "x" * 4000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    log.close()
    assert held < 4 << 20 < count * 4000
    assert [int(event.text.partition("\n")[0]) for event in reader] == list(range(count))


def test_a_backlog_that_cannot_go_to_disk_keeps_its_order(tmp_path):
    log = EventLog(tmp_path / "missing", 0)
    reader = log.subscribe()
    for number in range(9):
        if number == 5:
            (tmp_path / "missing").mkdir()
        log.publish(events.TextDelta(str(number) * 500_000))
    log.close()
    assert [event.text[0] for event in reader] == list("012345678")


def test_commands_run_in_order_and_can_cross_a_socket(agent, model):
    model.script(cell("x + 1"), say("Done."))
    reader = agent.subscribe()
    for command in (
        commands.Cell("x = 41"),
        commands.Steer("No turn runs, so this starts one."),
        commands.Cell("x"),
    ):
        agent.send(msgspec.json.decode(msgspec.json.encode(command), type=commands.AnyCommand))
    assert [results(until(reader)) for _ in range(3)] == [["(no output)"], ["42"], ["41"]]
    assert not agent.status.busy and not agent.status.queued


def test_a_cancel_straight_after_a_task_is_not_lost_and_returns_what_waited(agent, model):
    model.default = stall()
    reader, waiting = agent.subscribe(), (commands.Task("Second."), commands.Cell("1"))
    for command in (commands.Task("First."), *waiting):
        agent.send(command)
    assert agent.status.queued[-2:] == waiting
    agent.send(commands.Cancel())
    seen = until(reader)
    assert seen[-1].outcome == "interrupted" and of(events.Unsent, seen) == [events.Unsent(waiting)]
    assert not agent.status.busy and not agent.status.queued


def test_messages_that_waited_at_a_crash_reach_the_model_and_cells_do_not_run(start, model, project):
    agent = start()
    model.script(stall())
    agent.send(commands.Task("First."))
    model.wait_for(1)
    for command in (
        commands.Steer("A follow-up."),
        commands.Task("Second."),
        commands.Cell("open('ran', 'w')"),
    ):
        agent.send(command)
    stream = play(start(agent.status.directory, fork=True), model)  # A copy is what a crash would leave.
    assert all(text in model.requests[-1].text for text in ("First.", "A follow-up.", "Second."))
    assert of(events.Unsent, stream) and not (project / "ran").exists()


def test_the_agent_owns_the_question_and_only_the_first_answer_to_it_counts(start, model):
    agent = start(approve=True)
    model.script(cell("'one'"), cell("'two'"), say("Done."))
    agent.send(commands.Task("Go."))
    question = eventually(lambda: agent.status.question)
    reader = agent.subscribe(after=0)
    assert until(reader, events.ApprovalRequested)[-1] == question
    agent.send(commands.Answer(False, id=question.id))
    second = until(reader, events.ApprovalRequested)[-1]
    agent.send(commands.Answer(False, id=question.id))
    assert agent.status.question == second and agent.status.approve
    agent.send(commands.Answer(True, always=True))
    assert results(until(reader)) == ["'two'"]
    assert not agent.status.approve and agent.status.question is None


@pytest.mark.parametrize("command", [commands.Task(" "), commands.Steer(""), commands.HandOff()])
def test_a_command_that_cannot_run_is_refused_at_once(agent, command):
    with pytest.raises(UsageError):
        agent.send(command)
    assert not agent.status.queued


@pytest.mark.parametrize(("step", "kind"), [(fail("auth"), "auth"), (say("No.", stop="refusal"), "refusal")])
def test_a_failure_has_a_kind(agent, model, step, kind):
    model.default = step
    assert list(agent.run("Go."))[-1].error_kind == kind


def test_a_cell_between_steps_waits_for_the_interpreter_and_costs_no_model_call(agent, model, project):
    blocked = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nx = 6"
    model.script(cell(blocked, yield_after=0), say("", call("job", wait=60)), say("Done."))
    with agent.subscribe() as reader:
        agent.send(commands.Task("Work."))
        model.wait_for(2)
        agent.send(commands.Cell("x * 7", between_steps=True))
        (project / "go").touch()
        assert until(reader)[-1].outcome == "done"
    assert len(model.requests) == 3 and model.requests[2].news.endswith("x * 7\n42")
