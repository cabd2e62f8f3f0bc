import base64
import io
import json
import os
import shutil
import subprocess

import nbformat
import PIL.Image
import pytest

from lazarus import Image, cli
from lazarus.data.goal import Goal
from lazarus.data.messages import Reply, ToolCall, ToolResult, Usage, UserMessage
from lazarus.journal import records
from lazarus.journal.session import Session
from tests.support.driving import lazarus, play
from tests.support.model_server import call, cell, raw_call, say

HARBOR = os.environ.get("LAZARUS_TEST_HARBOR_PYTHON")
GATED = """\
import os, time
os.write(1, b"early\\n")
while not os.path.exists({gate!r}): time.sleep(0.01)
print("late")
"""
RED = "import PIL.Image; show_image(PIL.Image.new('RGB', (3, 2), 'red'))"


@pytest.fixture
def export(capfd):
    def export(folder, format, *more, warning=""):
        capfd.readouterr()
        assert cli.main(["export", str(folder), "--format", format, *map(str, more)]) == 0
        out, err = capfd.readouterr()
        assert warning in err if warning else not err
        if format == "ipynb":
            nbformat.validate(json.loads(out))
            return nbformat.reads(out, as_version=4)
        return json.loads(more[-1].read_text() if more else out)

    return export


@pytest.fixture
def eventful(agent, model, project):
    """A session, still in use, with one of everything."""

    def opening(gate, step):
        return lambda seen: (project / gate).touch() or step

    play(
        agent,
        model,
        say("I'll **look** first.", call("python", code="x = 6 * 7\nx"), thinking="Hm."),
        cell(GATED.format(gate="a") + RED, yield_after=0),
        say(call("python", code="print('too soon')")),
        opening("a", say(call("job", id=2, wait=60))),
        say(call("job", id=2, cursor=0), call("job")),
        say(raw_call("python", '{"code": "1 /\n0"}'), raw_call("python", "{```")),
        "1 / 0",
        say(call("start_new_loop", code="notes = 'x is known'")),
        task="Find *x*.",
    )
    list(agent.execute("print('mine', x)"))
    play(agent, model, "print('regretted')", task="A mistake.")
    agent.undo(agent.plan_undo())

    late_failure = cell(GATED.format(gate="b") + RED + "\nraise KeyError('gone')", yield_after=0)
    model.script(late_failure, opening("b", say("Waiting.")), say("Done."))
    assert list(agent.run("Go on."))[-1].outcome == "done"
    return agent.status.directory


def stored(folder, *entries):
    session = Session(folder, create=True)
    for record in (records.Header(1, "abc", "/p", "/p", "Be good.", {"provider": "local"}), *entries):
        session.record(record)
    session.close()
    return folder


def task(text="Do it.", *images):
    return records.Turn(UserMessage(text, images), "s")


def asked(code):
    return records.Answer(Reply(calls=(ToolCall("c", "python", json.dumps({"code": code})),)), "m")


def code_cells(book):
    return [cell for cell in book.cells if cell.cell_type == "code"]


def prose(book):
    return "\n".join(cell.source for cell in book.cells if cell.cell_type == "markdown")


def kinds(cell):
    return [output.output_type for output in cell.outputs]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_both_formats_tell_the_whole_of_a_session_in_use_and_change_nothing(
    eventful, export, agent, model, tmp_path, monkeypatch
):
    monkeypatch.delenv("OPENAI_BASE_URL")
    before = (eventful / "journal.jsonl").read_bytes()
    check_notebook(export(eventful, "ipynb"))
    (tmp_path / "out").mkdir()
    check_trajectory(export(eventful, "atif", "--output", tmp_path / "out/run.json"), tmp_path / "out", model)
    assert (eventful / "journal.jsonl").read_bytes() == before


def check_notebook(book):
    value, job, _, failure, handoff, users, late = code_cells(book)
    assert [cell.execution_count for cell in code_cells(book)] == [1, 2, 3, 4, 5, 6, 8]
    assert (value.source, value.outputs[0].text) == ("x = 6 * 7\nx", "42\n")
    assert kinds(job) == ["stream", "display_data"]
    assert job.outputs[0].text.split("\n")[:2] == ["early", "late"]
    assert job.outputs[0].text.count("late") == 1 and "[job" not in job.outputs[0].text
    assert PIL.Image.open(io.BytesIO(base64.b64decode(job.outputs[1].data["image/png"]))).size == (3, 2)
    assert kinds(failure) == ["stream", "error"] and "ZeroDivisionError" in failure.outputs[0].text
    assert (handoff.metadata.tags, handoff.outputs) == (["handoff"], [])
    assert (users.metadata.tags, users.outputs[0].text) == (["user"], "mine 42\n")
    assert kinds(late) == ["stream", "display_data", "error"]
    assert late.outputs[0].text.startswith("early\nlate\n") and "KeyError" in late.outputs[0].text
    assert "**Context reset.**" in book.cells[book.cells.index(handoff) + 1].source
    for text in (
        "## Task\n\nFind *x*.",
        "I'll **look** first.",
        "too soon",
        "job 2 is still",
        "not valid JSON",
    ):
        assert text in prose(book)
    assert "mistake" not in json.dumps(book) and "regretted" not in json.dumps(book)


def check_trajectory(trajectory, folder, model):
    steps = trajectory["steps"]
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    assert (steps[0]["message"], steps[1]["message"]) == (model.requests[0].system, "Find *x*.")
    assert steps[2]["reasoning_content"] == "Hm."
    assert steps[2]["tool_calls"][0]["arguments"] == {"code": "x = 6 * 7\nx"}
    replies = [step for step in steps if step["source"] == "agent"]
    calls = [call for step in replies for call in step.get("tool_calls", ())]
    assert len({call["tool_call_id"] for call in calls}) == len(calls) == 11
    for step in replies:
        answered = [result["source_call_id"] for result in step.get("observation", {}).get("results", ())]
        assert answered == [call["tool_call_id"] for call in step.get("tool_calls", ())]
    started, waited = (steps[n]["observation"]["results"][0] for n in (3, 5))
    assert [(r["extra"]["job"], r["extra"]["state"]) for r in (started, waited)] == [
        (2, "running"),
        (2, "done"),
    ]
    assert PIL.Image.open(folder / waited["content"][1]["source"]["path"]).size == (3, 2)
    lenient, broken = steps[7]["tool_calls"]
    assert lenient["arguments"]["code"] == "1 /\n0"
    assert (broken["arguments"], broken["extra"]) == ({}, {"raw_arguments": "{```"})
    [reset] = [step for step in steps if "context_management" in step.get("extra", {})]
    assert reset["observation"]["results"][0]["content"] == model.requests[8].text
    assert {"job": 8, "state": "failed"} in [step.get("extra") for step in steps]
    totals = trajectory["final_metrics"]
    assert totals["total_prompt_tokens"] == sum(step["metrics"]["prompt_tokens"] for step in replies) > 0
    assert "total_cost_usd" not in totals
    assert trajectory["extra"] == {"outcome": "done"} and "regretted" not in json.dumps(trajectory)


@pytest.mark.skipif(not HARBOR, reason="set LAZARUS_TEST_HARBOR_PYTHON to a Python that has Harbor")
def test_harbors_validator_accepts_whole_and_damaged_sessions(eventful, export, tmp_path):
    def validate(path):
        quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [HARBOR, "-m", "harbor.utils.trajectory_validator", path]
        return subprocess.run(command, env=os.environ | quiet, capture_output=True, text=True)

    (tmp_path / "stdout.json").write_text(json.dumps(export(eventful, "atif")))
    whole = export(eventful, "atif", "--output", tmp_path / "whole.json")
    damaged = shutil.copytree(eventful, tmp_path / "damaged")
    lines = (damaged / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (damaged / "journal.jsonl").write_bytes(b"".join(x if n % 3 else b"?\n" for n, x in enumerate(lines)))
    export(damaged, "atif", "--output", tmp_path / "damaged.json", warning="damaged")
    for name in ("stdout", "whole", "damaged"):
        verdict = validate(tmp_path / f"{name}.json")
        assert verdict.returncode == 0, verdict.stderr
    del whole["steps"][1]
    (tmp_path / "wrong.json").write_text(json.dumps(whole))
    assert "step_id" in validate(tmp_path / "wrong.json").stderr


def test_tokens_and_cost_are_those_that_the_agent_counted(model, start, export, monkeypatch):
    for name, value in model.env("kimi").items():
        monkeypatch.setenv(name, value)
    agent = start(prices=True)
    model.script(say("Hello.", input_tokens=2000, cached_tokens=1500))
    totals = list(agent.run("Hi."))[-1].totals
    monkeypatch.delenv("KIMI_API_KEY")
    assert totals.cost > 0
    assert export(agent.status.directory, "atif")["final_metrics"] == {
        "total_prompt_tokens": 2000,
        "total_cached_tokens": 1500,
        "total_completion_tokens": totals.usage.output,
        "total_cost_usd": pytest.approx(totals.cost),
        "total_steps": 3,
    }


def test_attempts_waits_and_requests_that_are_no_steps_are_in_both_formats(tmp_path, export):
    folder = stored(
        tmp_path / "s",
        task(),
        records.GoalSet(Goal(score="cat n")),
        records.Wait("HTTP 529", "unavailable", 5400, 0),
        records.Answer(Reply("Done.", usage=Usage(10)), "m", cost=0.5),
        records.Spend(Usage(0, 90), cost=0.25),
        records.Measurement(1, "done", "an `idea`", "", True, 7.5),
        records.End("done", score=7.5, best_score=7.5),
    )
    written = prose(export(folder, "ipynb"))
    assert "**A wait of 1h30m.** ` HTTP 529 `" in written
    assert "**Attempt 1.** `` score 7.5: an `idea` ``" in written
    trajectory = export(folder, "atif")
    extra, totals = trajectory["extra"], trajectory["final_metrics"]
    assert (totals["total_cost_usd"], totals["total_prompt_tokens"], extra["best_score"]) == (0.75, 100, 7.5)
    assert [(m["score"], m["after_step"]) for m in extra["measurements"]] == [(7.5, 3)]
    assert (extra["goals"][0]["goal"], extra["waits"][0]["kind"]) == ({"score": "cat n"}, "unavailable")


def test_the_format_follows_from_the_name_of_the_output(tmp_path, capfd):
    folder = str(stored(tmp_path / "s", task()))
    for name, mark in {"a.HTML": "<!doctype", "a.ipynb": "nbformat", "a.json": "ATIF"}.items():
        for _ in range(2):  # The second replaces the first.
            assert cli.main(["export", folder, "--output", str(tmp_path / name)]) == 0
        assert mark in (tmp_path / name).read_text()
    assert cli.main(["export", folder]) == cli.main(["export", folder, "--output", str(tmp_path / "b")]) == 2
    assert "choose a --format" in capfd.readouterr().err
    (own := tmp_path / "index.html").write_text("<p>My site")
    assert cli.main(["export", folder, "--output", str(own)]) == 2 and own.read_text() == "<p>My site"


def test_a_damaged_journal_is_exported_with_a_warning_and_left_as_it_is(tmp_path, export):
    folder = stored(
        tmp_path / "s",
        task(),
        asked("lost"),
        records.Result(ToolResult("c", "orphan"), 1, "done"),
        asked("kept"),
    )
    lines = (folder / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "journal.jsonl").write_bytes(b"".join([b"\0\n", lines[1], b"{\n", *lines[3:], b'{"type":"re']))
    before = files(folder)
    book = export(folder, "ipynb", warning="damaged at line 1, 3")
    [kept] = code_cells(book)
    assert kept.source == "kept" and "no end is recorded" in kept.outputs[0].text
    assert "orphan" in prose(book)
    steps = export(folder, "atif", warning="cut short")["steps"]
    assert [(step["source"], step["message"]) for step in steps] == [
        ("user", "Do it."),
        ("system", "orphan"),
        ("agent", ""),
    ]
    assert files(folder) == before


def test_a_notebook_marks_what_cut_the_work_short(tmp_path, export):
    timed_out = records.Result(ToolResult("c", "[job 1 timed out after 3.0s]\nso far", True), 1, "timed out")
    later = records.Note(UserMessage("[job 1 timed out after 3.0s: late output]\nmore"), 1, "timed out")
    ending = (records.End("budget"), records.Restart("t"))
    book = export(stored(tmp_path / "s", task(), asked("slow()"), timed_out, later, *ending), "ipynb")
    so_far, error, more = code_cells(book)[0].outputs
    assert (so_far.text, error.ename, more.text) == ("so far\n", "timed out", "more\n")
    assert "stopped at its budget" in prose(book) and "Fresh interpreter" in prose(book)


def test_the_users_images_are_attached_and_never_point_at_a_missing_file(tmp_path, export):
    folder = stored(tmp_path / "s", task("Like this.", Image(b"pixels", "image/jpeg")))
    asking = export(folder, "ipynb").cells[1]
    assert asking.attachments == {"image-1": {"image/jpeg": base64.b64encode(b"pixels").decode()}}
    assert "(attachment:image-1)" in asking.source
    assert [part["type"] for part in export(folder, "atif")["steps"][1]["message"]] == ["text", "text"]
    _, image = export(folder, "atif", "--output", tmp_path / "t.json")["steps"][1]["message"]
    assert (tmp_path / image["source"]["path"]).read_bytes() == b"pixels"


def test_text_can_neither_leave_its_fence_nor_drive_a_terminal(tmp_path):
    text = "```\n# \x1b[2J\x9b2J é\u2028"
    done = lazarus("export", stored(tmp_path / "s", records.Note(UserMessage(text))), "--format", "ipynb")
    assert not {"\x1b", "\x9b"} & set(done.stdout)
    assert "".join(json.loads(done.stdout)["cells"][1]["source"]).endswith(f"````text\n{text}\n````")


@pytest.mark.parametrize(
    ("output", "status", "complaint"),
    [
        ("s/journal.jsonl", 2, "part of the session"),
        ("link", 2, "part of the session"),
        ("s/jobs/1.log", 2, "part of the session"),
        ("s", 2, "must name a file"),
        ("missing/out.json", 2, "must name a file"),
        ("dangling", 1, "Cannot write to"),
    ],
)
def test_a_bad_output_is_refused_by_name(tmp_path, capfd, output, status, complaint):
    folder = stored(tmp_path / "s", task())
    (tmp_path / "link").symlink_to(folder / "journal.jsonl")
    (tmp_path / "dangling").symlink_to(tmp_path / "missing/file")
    before = files(folder)
    assert cli.main(["export", str(folder), "--format", "atif", "--output", str(tmp_path / output)]) == status
    assert complaint in capfd.readouterr().err
    assert files(folder) == before


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "holds nothing"),
        (b"junk\n", "holds nothing"),
        (b'{"type":"session","version":99}\n', "format 99"),
    ],
)
def test_an_unreadable_session_is_refused_and_nothing_is_written(tmp_path, capfd, content, complaint):
    (tmp_path / "journal.jsonl").write_bytes(content)
    assert cli.main(["export", str(tmp_path), "--format", "ipynb", "--output", str(tmp_path / "out")]) == 2
    assert complaint in capfd.readouterr().err
    assert not (tmp_path / "out").exists()
