import contextlib
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazarus import UsageError, events
from lazarus.data.messages import Reply, ToolCall, ToolResult, UserMessage
from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.journal.replay import replay
from lazarus.journal.session import Session
from lazarus.journal.state import UNKNOWN_OUTCOME
from tests.support.driving import LAZARUS, lazarus, of, play, results
from tests.support.model_server import call, cell, say

SAMPLE = Path(__file__).parent.parent / "samples/session-1"
WHOLE = (SAMPLE / "journal.jsonl").read_bytes()
LINES = WHOLE.splitlines(keepends=True)


def session_of(factory, data):
    folder = factory.mktemp("session")
    (folder / "journal.jsonl").write_bytes(data)
    return folder


def test_the_frozen_sample_has_every_record_and_opens_whole():
    read = list(journal.read(SAMPLE))
    assert len({type(record) for record in read}) == 14 and len(read) == len(LINES)
    state, problems = replay(SAMPLE)
    assert not problems and state.settings["model"] == "second"
    assert [message.text for message in state.request] == ["Look again."]
    assert [entry.text for entry in state.earlier] == ["Make a table.", "Use tabs."]


@given(cut=st.integers(len(LINES[0]), len(WHOLE)), nuls=st.sampled_from([0, 0, 4096]))
def test_a_journal_cut_at_any_byte_loses_only_the_torn_record(tmp_path_factory, cut, nuls):
    folder = session_of(tmp_path_factory, WHOLE[:cut] + bytes(nuls))
    survivors = list(journal.read(SAMPLE))[: WHOLE[: cut + 1].count(b"\n")]
    with contextlib.closing(Session(folder)) as session:
        session.note("After \u2028 the \x85 cut \ud800")
        live = session.state.history
    assert list(journal.read(folder))[1:-1] == survivors[1:]
    again, problems = replay(folder)
    assert again.history == live and again.history[-1].text == "After \u2028 the \x85 cut \ufffd"
    assert not problems or nuls


def test_an_old_journal_says_the_new_format_once_it_is_added_to(tmp_path_factory):
    folder = session_of(tmp_path_factory, WHOLE)
    with contextlib.closing(Session(folder)) as session:
        assert (folder / "journal.jsonl").read_bytes() == WHOLE
        session.note("More.")
    raised = WHOLE.replace(b'"version":1', b'"version":%d' % records.VERSION, 1)
    assert (folder / "journal.jsonl").read_bytes().startswith(raised)


@given(at=st.integers(0, len(WHOLE) - 1), junk=st.binary(min_size=1, max_size=20))
def test_damage_anywhere_costs_two_records_at_most_and_the_file_is_kept(tmp_path_factory, at, junk):
    folder = session_of(tmp_path_factory, damaged := WHOLE[:at] + junk + WHOLE[at + len(junk) :])
    version = re.search(rb'"version": ?(\d{1,9})', damaged.split(b"\n")[0][:200])
    if version and int(version[1]) > records.VERSION:
        with pytest.raises(UsageError, match="Upgrade"):
            Session(folder)
    else:
        with contextlib.closing(Session(folder)):
            assert len(list(journal.read(folder))) >= len(LINES) - 2
    assert (folder / "journal.jsonl").read_bytes() == damaged


def test_a_lost_line_break_or_a_bad_byte_loses_nothing(tmp_path_factory):
    damaged = LINES[0] + LINES[1].replace(b"table", b"t\xffble")[:-1] + b"\0\0" + b"".join(LINES[2:])
    folder = session_of(tmp_path_factory, damaged)
    assert len(list(journal.read(folder))) == len(LINES)
    assert "damaged at line 2" in replay(folder)[1][0]


def test_missing_records_leave_a_valid_history(tmp_path):
    calls = (ToolCall("a", "python", "{}"), ToolCall("b", "python", "{}"))
    with contextlib.closing(Session(tmp_path / "s", create=True)) as session:
        session.record(records.Answer(Reply(calls=calls), "m"))
        session.record(records.Result(ToolResult("b", "second")))
        session.record(records.Result(ToolResult("z", "orphan")))
        first, _, unknown, second, orphan = session.state.history
    assert isinstance(first, UserMessage) and isinstance(orphan, UserMessage) and "orphan" in orphan.text
    assert (unknown.call_id, unknown.text, second.text) == ("a", UNKNOWN_OUTCOME, "second")


@pytest.mark.parametrize("line", [0, 2])
def test_a_damaged_line_is_reported_and_the_session_goes_on(start, model, line):
    agent = start()
    play(agent, model, "'the result'", task="The task.")
    agent.close()
    lines = (path := agent.status.directory / "journal.jsonl").read_bytes().splitlines(keepends=True)
    lines[line] = b"garbage\n"
    path.write_bytes(b"".join(lines))
    stream = play(start(path.parent), model)
    assert f"damaged at line {line + 1}" in of(events.Notice, stream)[0].text
    assert "The task." in model.requests[-1].text and "'the result'" in model.requests[-1].text
    assert "Lazarus" in model.requests[-1].system and path.read_bytes().startswith(b"".join(lines))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"type":"session","version":4,"new":true}\n', "format 4"),
        (b"someone's notes", "nothing"),
        (b"", "nothing"),
    ],
)
def test_a_newer_format_or_a_foreign_file_is_refused_untouched(tmp_path_factory, content, message):
    folder = session_of(tmp_path_factory, content)
    with pytest.raises(UsageError, match=message):
        Session(folder)
    assert os.listdir(folder) == ["journal.jsonl"] and (folder / "journal.jsonl").read_bytes() == content


def test_a_full_disk_stops_the_turn_before_anything_unrecorded_runs(start, model, project, tmp_path):
    folder = tmp_path / "session"
    model.script(cell("open('ran', 'w')  # " + "x" * 300_000))

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = [*LAZARUS, "--prompt", "Go.", "--session-dir", folder]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_disk)
    assert done.returncode == 1 and "Cannot write to" in done.stderr and "Traceback" not in done.stderr
    assert not (project / "ran").exists()
    assert results(play(start(folder), model, "1")) == ["1"] and "Go." in model.requests[-1].text
    assert replay(folder)[1] == []


def test_a_cell_that_deletes_the_session_loses_no_conversation(start, model, project):
    agent = start(session_dir=project / "session")
    assert results(play(agent, model, "x = 1", "!git clean -fdxq", "x", task="Tidy up."))[-1] == "1"
    agent.close()
    play(start(project / "session"), model)
    assert "Tidy up." in model.requests[-1].text and "git clean" in model.requests[-1].raw.decode()


def test_resume_brings_back_conversation_id_directory_and_prompt(
    start, model, project, tmp_path, monkeypatch
):
    agent = start()
    play(agent, model, "import os; os.mkdir('sub'); os.chdir('sub')", task="First.")
    with pytest.raises(UsageError, match="Another process"):
        start(agent.status.directory)
    agent.close()
    before = model.requests[-1]
    (project / "AGENTS.md").write_text("Added later.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAZARUS_MODEL", "not-the-sessions")
    again = start(agent.status.session_id[:5])
    where, old_job = results(play(again, model, "!pwd", say("", call("job", id=1))))
    assert where == str(project / "sub") and "job 1 is gone" in old_job
    after = model.requests[-1]
    assert (after.system, after.body["model"]) == (before.system, "scripted") and after.text.startswith(
        before.text
    )
    assert "fresh interpreter" in after.text and again.status.session_id == agent.status.session_id


def test_a_session_is_for_its_owner_only(agent, model):
    play(agent, model, "x = 1")
    folder = agent.status.directory
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "journal.jsonl", folder / "jobs")] == [
        0
    ] * 3


def test_a_folder_that_holds_a_session_is_refused_for_a_new_one(model, project, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "taken")
    done = lazarus("--prompt", "Go.", "--session-dir", folder)
    assert done.returncode == 2 and f"--resume {folder}" in done.stderr
    assert (folder / "journal.jsonl").read_bytes() == WHOLE
