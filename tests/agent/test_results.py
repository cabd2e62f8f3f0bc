"""Results as data, and turns that end with one whatever happens."""

from pathlib import Path

import pytest

from lazarus import events
from lazarus.agent import resets
from lazarus.data import masking
from lazarus.journal.transcript import past_events
from tests.support.driving import of, play, results
from tests.support.model_server import KEY, call, cell, say


def test_a_result_has_its_commands_edits_and_cut_as_data(start, model, project):
    (project / "a.txt").write_text("one\n")
    cells = ["print('[exit status 1]')", "sh('exit 3'); edit('a.txt', 'one', 'two')", "print('x\\n' * 2000)"]
    forged, real, long = (
        event.report for event in of(events.CallFinished, play(start(tool_output_limit_kib=1), model, *cells))
    )
    assert not forged.commands
    assert [(command.command, command.status) for command in real.commands] == [("exit 3", 3)]
    assert [(edit.line, edit.added, edit.removed) for edit in real.edits] == [(1, 1, 1)]
    assert "+two" in real.edits[0].diff
    assert long.cut.start + long.cut.size + len(long.cut.tail) == Path(long.log).stat().st_size


def test_results_in_a_journal_of_format_1_are_data_too():
    past = [event for _, event in past_events(Path(__file__).parents[1] / "samples/session-1")]
    reports = [event.report for event in of(events.CallFinished, past)]
    assert [(report.job, report.output) for report in reports[::2]] == [
        (1, "hi"),
        (3, "The table is made."),
        (5, "hi"),
    ]
    assert reports[3].output.startswith("revived:")


@pytest.mark.parametrize("key", ["sk-no-key-required", KEY])
def test_a_call_runs_as_it_was_written_even_if_it_holds_the_key(start, model, project, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    agent = start()
    shown = results(play(agent, model, f"open('f', 'w').write({key!r})", "!cat f"))[1]
    assert (project / "f").read_text() == key
    stored = (agent.status.directory / "journal.jsonl").read_text()
    assert (shown, key in stored) == (("[masked]", False) if key == KEY else (key, True))


@pytest.mark.parametrize("value", ["not-needed-here", "your_api_key_here", "token-abc123", "sk-" + "1" * 48])
def test_a_placeholder_is_no_secret(value):
    masking.register(value)
    assert masking.mask(value) == value


def test_a_job_id_of_any_size_is_refused_like_any_other(run):
    assert run(say("", call("job", id=10**300)))[0].startswith("[not run: there is no job")


def test_a_bug_ends_the_turn_with_a_result_and_the_session_goes_on(agent, model, monkeypatch):
    model.script(cell("x = 1"))
    with monkeypatch.context() as patch:
        patch.setattr(resets, "observe", lambda *_: {}["surprise"])
        last = list(agent.run("Go."))[-1]
    assert (last.outcome, last.error_kind) == ("failed", "internal") and "surprise" in last.error
    assert results(play(agent, model, "x")) == ["1"]


@pytest.mark.parametrize("part", ["jobs", "snapshots", "."])
def test_a_cell_that_deletes_part_of_the_session_keeps_its_output_and_later_cells_work(agent, run, part):
    doomed = str(agent.status.directory / part)
    delete = f"print('before'); import shutil; shutil.rmtree({doomed!r}, ignore_errors=True); print('after')"
    assert run(delete, "6 * 7") == ["before\nafter", "42"]


def test_a_reply_with_no_usage_stops_only_its_own_task(start, model, monkeypatch):
    for name, value in model.env("kimi").items():
        monkeypatch.setenv(name, value)
    agent = start(max_cost=5)
    unmetered = say("", call("job"), input_tokens=0)
    model.script(type(unmetered)(**vars(unmetered) | {"output_tokens": 0}))
    assert list(agent.run("Go."))[-1].outcome == "budget"
    assert results(play(agent, model, "1")) == ["1"]
