"""What a goal claims, takes back and reports, with real commands. The rules' own tables are in tests/goal."""

import json
import shlex
import subprocess
import sys

import pytest

from lazarus import events
from tests.support.driving import LAZARUS, lazarus, of, results
from tests.support.goals import DONE, notices, pursue, scores, value, verdicts
from tests.support.model_server import call, cell, say
from tests.support.simulated_time import simulate_time


@pytest.fixture(autouse=True)
def first_value(project):
    (project / "value").write_text("100")


@pytest.fixture
def runs(tmp_path):
    """A file outside the project, to which a command adds a line each time that it runs."""
    (tmp_path / "runs").touch()
    return tmp_path / "runs"


@pytest.fixture
def noisy(runs):
    """Prints the value, give or take 2, times the load that the file beside `runs` holds."""
    runs.with_name("load").write_text("1")
    wobble = f"($(wc -l < {runs}) * 7 % 5 - 2)"
    return f"echo >> {runs}; echo $(( ($(cat value) + {wobble}) * $(cat {runs.with_name('load')}) ))"


@pytest.mark.also_far(slow=True)
def test_a_gain_is_shown_though_the_machine_has_become_busy_and_tidying_stays(
    start, model, project, noisy, runs
):
    def busy_then_faster(_):
        runs.with_name("load").write_text("3")
        return value(80, "faster")

    tidy = cell("write('CHANGELOG', 'It is faster.')")
    stream = pursue(start(score=noisy, minimize=True, patience=1), model, busy_then_faster, tidy)
    assert verdicts(stream)[:3] == ["same", "better", "same"]
    assert "better, and the best so far · noise ±" in model.requests[1].news
    assert (project / "CHANGELOG").exists()
    gain = stream[-1].gain
    assert 0 < gain.low <= 60 <= gain.high < 70
    assert "% lower (" in stream[-1].goal.summary


def test_a_model_that_does_nothing_is_credited_with_nothing(start, model, noisy):
    stream = pursue(start(score=noisy, patience=2), model)
    assert set(verdicts(stream)) == {"same"}
    assert (stream[-1].outcome, stream[-1].gain, len(model.requests)) == ("done", None, 2)
    summary = stream[-1].goal.summary
    assert summary.startswith("The files are as they were at the start")
    assert summary.endswith("No gain was shown.")


def test_an_exact_score_costs_two_more_runs_and_its_gain_has_no_width(start, model, runs):
    stream = pursue(
        start(score=f"echo >> {runs}; cat value", patience=1), model, value(110, "a"), value(120, "b")
    )
    assert len(runs.read_text()) == len(scores(stream)) + 2
    assert (stream[-1].gain.low, stream[-1].gain.value, stream[-1].gain.high) == (20, 20, 20)


@pytest.mark.also_far
def test_a_return_is_told_to_both_and_the_final_answer_is_of_the_final_files(start, model, project):
    worse = cell("write('value', '1'); write('findings.md', 'Notes.')")
    closing = [cell("write('findings.md', 'Notes again.')"), say("The score is 100.")]
    stream = pursue(start(score="cat value", patience=1), model, worse, say("I changed it."), *closing)
    assert "That changed findings.md, value. To bring them back: lazarus restore " in model.requests[2].news
    assert any("That changed findings.md, value" in text for text in notices(stream))
    assert (stream[-1].outcome, stream[-1].text) == ("done", "The score is 100.")
    assert (project / "findings.md").read_text() == "Notes again."


@pytest.mark.slow
def test_an_answer_from_before_a_return_is_marked_with_quiet_too(model, project):
    model.script(value(1), say("I changed it."))
    done = lazarus("-q", "-p", "Go.", "--score", "cat value", "--patience", "1", "--max-steps", "2")
    assert done.returncode == 0
    assert done.stdout.startswith("[This answer was written before Lazarus returned the files")
    undo = shlex.split(done.stderr.partition("To bring them back: lazarus ")[2].splitlines()[0])
    assert lazarus(*undo, "--yes").returncode == 0
    assert (project / "value").read_text() == "1"


@pytest.mark.slow
def test_work_that_a_later_message_asks_for_stays_though_it_scores_less(start, model, project):
    with start(score="cat value", max_steps=1, patience=1) as agent:
        pursue(agent, model, value(200, "fast"))
    resumed = start(agent.status.directory, max_steps=9)
    last = pursue(resumed, model, value(90), task="Now fix the security bug.")[-1]
    assert (last.outcome, last.score, last.gain) == ("done", 90, None)
    assert (project / "value").read_text() == "90"
    assert "was better (score 200)" in last.goal.summary


@pytest.mark.slow
def test_asked_work_that_breaks_the_check_is_taken_back_and_that_is_no_success(start, model):
    with start(score="cat value", check="! grep -x 90 value", max_steps=1, patience=1) as agent:
        pursue(agent, model, value(200, "fast"))
    last = pursue(start(agent.status.directory, max_steps=9), model, value(90), task="Fix the bug.")[-1]
    assert last.outcome == "check_failed"
    assert "your later message" in last.error


@pytest.mark.parametrize(
    "crash", ["echo 0; exit 1", "echo 0; kill -9 $$", f"{sys.executable} -c 'print(0); 1/0'"]
)
def test_a_run_that_crashes_after_printing_a_number_has_no_score(start, model, project, crash):
    (project / "bench").write_text("cat value")
    stream = pursue(
        start(score="sh bench", minimize=True, patience=1), model, cell(f"write('bench', {crash!r})")
    )
    assert scores(stream) == [100, None, 100]


@pytest.mark.parametrize("command", ["grep -c 100 value", "sh count.sh"])
def test_a_count_by_grep_keeps_its_zero(start, model, project, command):
    (project / "count.sh").write_text("grep --count 100 value\n")
    assert scores(pursue(start(score=command, minimize=True, target=0), model, value(5))) == [1, 0, 0]


def test_a_counter_that_has_exited_with_1_from_the_start_keeps_its_score(start, model):
    assert scores(pursue(start(score="cat value; exit 1", target=101), model, value(101))) == [100, 101, 101]


@pytest.mark.slow
def test_a_labelled_score_is_never_compared_with_a_figure_of_another_meaning(start, model, project):
    (project / "value").write_text("val_bpb: 0.99")
    steps = value("val_bpb: 0.9", "a"), value("step 0", "b")
    stream = pursue(start(score="cat value", minimize=True, patience=1), model, *steps)
    assert scores(stream)[:3] == [0.99, 0.9, None]
    assert "not worded as before: step 0" in model.requests[2].news


@pytest.mark.parametrize("line", ["10 loops, best of 5: 231 nsec per loop", "15,25"])
def test_a_line_with_several_numbers_is_refused_before_the_first_model_call(model, line):
    done = lazarus("-p", "Go.", "--score", f"echo '{line}'")
    assert (done.returncode, model.requests) == (2, [])
    assert line in done.stderr.partition("lazarus: ")[2]
    assert "--score-pattern" in done.stderr


def test_a_pattern_takes_the_score_from_its_last_match(start, model):
    command = "echo 'best of 5: 1 nsec'; echo \"best of 5: $(cat value) nsec\" >&2; echo 3 loops of 4"
    agent = start(score=command, score_pattern=r"best of \d+: ([\d.]+) nsec", patience=1)
    assert scores(pursue(agent, model))[0] == 100


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(", "regular expression"), (r"\d+", "group"), ("x(y)", "finds no")]
)
def test_a_pattern_that_cannot_work_is_refused(model, pattern, cause):
    done = lazarus("-p", "Go.", "--score", "cat value", "--score-pattern", pattern)
    assert (done.returncode, model.requests) == (2, [])
    assert cause in done.stderr


def test_a_command_that_passed_once_by_luck_is_no_success(start, model, runs):
    flaky = f"echo >> {runs}; test $(wc -l < {runs}) = 2"
    assert pursue(start(until=flaky, patience=2), model)[-1].outcome == "check_failed"


@pytest.mark.parametrize("changes_source", [True, False])
@pytest.mark.slow
def test_a_score_that_an_ignored_binary_decides_is_no_success(start, model, project, changes_source):
    (project / ".gitignore").write_text("binary\n")
    (project / "binary").write_text("5")
    builds = [
        cell(f"write('binary', '{n}'); write('value', '{n * changes_source}'); score('idea')") for n in (9, 2)
    ]
    (project / "value").write_text("0")
    last = pursue(start(score="cat binary", patience=1), model, *builds)[-1]
    assert (last.outcome, last.gain, last.score) == ("check_failed", None, 2)
    assert "ignored binary" in last.error


def test_a_file_that_is_too_large_to_keep_is_never_claimed(start, model, project, monkeypatch):
    monkeypatch.setattr("lazarus.machine.checkpoints.scanning.FILE_LIMIT", 50)
    (project / "model.bin").write_text("5" + " " * 100)
    steps = [cell(f"write('model.bin', '{n}' + ' ' * (100 + {n})); score('trained')") for n in (9, 2)]
    stream = pursue(start(score="cat model.bin", patience=1), model, *steps)
    assert any("too large" in text and "model.bin" in text for text in notices(stream))
    assert stream[-1].outcome == "check_failed"
    assert stream[-1].best_score != 9


def test_until_at_its_budget_says_that_no_attempt_met_the_goal(start, model):
    last = pursue(start(until="false", max_steps=1), model, value("half a rewrite"))[-1]
    assert last.outcome == "budget"
    assert last.goal.summary.startswith("No attempt met the goal. These are the latest files")


@pytest.mark.slow
def test_an_outage_of_the_score_command_is_waited_out_and_blames_no_attempt(
    start, model, project, runs, monkeypatch
):
    simulate_time(monkeypatch)
    remote = f"echo >> {runs}; case $(wc -l < {runs}) in [3-7]) exit 255;; esac; cat value"
    stream = pursue(start(score=remote, patience=1), model, value(200, "the best idea"))
    assert [event.kind for event in of(events.Waiting, stream)] == ["unavailable"] * 2
    assert verdicts(stream)[1] == "better"
    assert (project / "value").read_text() == "200"


def test_a_score_command_that_stays_broken_is_shown_to_the_model_and_then_fails_the_run(
    start, model, project, monkeypatch
):
    simulate_time(monkeypatch)
    (project / ".gitignore").write_text("tool\n")
    (project / "tool").touch()
    agent = start(score="cat tool value || exit 9", wait="5s")
    last = pursue(agent, model, cell("import os; os.remove('tool')"))[-1]
    assert "not the attempt's fault" in model.requests[2].news
    assert (last.outcome, last.error_kind, len(model.requests)) == ("failed", "unavailable", 3)


@pytest.mark.also_far
def test_a_measurement_that_loops_yields_and_can_be_cancelled(start, model, project):
    def cancel(request):
        assert "running" in request.news
        return say("", call("job", id=int(request.news.split("[job ")[1].split()[0]), cancel=True))

    looping = cell("write('value', 'loop'); score('it loops')", yield_after=0.5)
    agent = start(score="grep -q loop value && sleep 1000; cat value", patience=1)
    stream = pursue(agent, model, looping, cancel, value(100))
    assert "cancelled" in model.requests[2].news
    assert scores(stream) == [100, 100, 100]


@pytest.mark.slow
def test_a_measurement_has_the_timeout_that_the_user_sets(start, model):
    agent = start(score="grep -q loop value && sleep 1000; cat value", measure_timeout=2, patience=1)
    stream = pursue(agent, model, value("loop"))
    assert "did not run to its end" in of(events.Measured, stream)[1].problem


def test_each_measurement_has_a_log_of_its_own(start, model):
    stream = pursue(start(score="cat value", target=200), model, value(200))
    logs = [event.report.log for event in of(events.CallFinished, stream) if event.id.startswith("check")]
    assert [open(log).read() for log in logs] == ["100", "200", "200"]  # noqa: SIM115


def test_files_that_differ_only_in_an_ignored_file_are_withdrawn_together(start, model, project):
    (project / ".gitignore").write_text("*.log\n")
    again = cell("write('run.log', 'x'); score('the same')")
    withdrawal = cell("write('value', '101'); score('it cheats', withdraw=1)")
    pursue(start(score="cat value", patience=1), model, value(999, "fast"), again, withdrawal)
    assert (project / "value").read_text() == "101"


@pytest.mark.slow
def test_two_runs_on_one_machine_take_turns_to_measure(model, project, tmp_path, runs):
    model.default = DONE
    bench = (
        f"mkdir {tmp_path}/busy || touch {tmp_path}/overlap; sleep 0.1; rmdir {tmp_path}/busy; echo $RANDOM"
    )
    (tmp_path / "other").mkdir()
    command = [*LAZARUS, "-q", "-p", "Go.", "--score", bench, "--patience", "2"]
    both = [
        subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
        for folder in (project, tmp_path / "other")
    ]
    assert [each.wait(100) for each in both] == [0, 0]
    assert not (tmp_path / "overlap").exists()


@pytest.mark.slow
def test_a_fresh_start_keeps_the_last_handoff_and_marks_only_worse_ideas_as_dead_ends(start, model, noisy):
    handoff = say("", call("start_new_loop", code="# Caching does not help."))
    steps = (
        value(50, "a cache"),
        cell("write('value', '100'); write('extra', ''); score('a rename')"),
        handoff,
    )
    pursue(start(score=noisy, patience=4), model, *steps)
    fresh = model.requests[-1].messages[0].text
    assert "Caching does not help." in fresh
    assert "(a dead end): a cache" in fresh
    assert "(not shown to differ): a rename" in fresh


def test_json_events_carry_the_verdict_and_the_gain(model):
    model.script(value(150))
    model.default = DONE
    done = lazarus("--json", "-p", "Go.", "--score", "cat value", "--target", "150")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["verdict"] for line in lines if line["type"] == "score"] == ["same", "better", "same"]
    assert {name: lines[-1]["gain"][name] for name in ("value", "low", "high")} == {
        "value": 50,
        "low": 50,
        "high": 50,
    }


def test_a_gain_that_is_too_good_is_pointed_out_to_the_model_and_in_the_summary(start, model):
    stream = pursue(start(score="cat value", minimize=True, patience=1), model, value(0.01, "a cache"))
    assert "over a hundred times" in results(stream)[1]
    assert "over a hundred times" in stream[-1].goal.summary


def test_a_resumed_goal_that_was_given_more_patience_can_be_met_and_left_behind(start, model):
    with start(until="grep 7 value", patience=1) as first:
        pursue(first, model)
    resumed = start(first.status.directory, patience=3)
    assert pursue(resumed, model, value(7))[-1].outcome == "done"
    assert resumed.status.goal is None
    assert pursue(resumed, model)[-1].outcome == "done"


def test_without_checkpoints_a_review_is_not_said_to_have_changed_nothing(start, model, home):
    stream = pursue(start(cwd=home, review=True), model, DONE, value(7))
    assert "was reviewed" in stream[-1].goal.summary
    assert "changed nothing" not in stream[-1].goal.summary


def test_without_checkpoints_a_follow_up_that_scores_less_still_ends_with_a_summary(start, model, home):
    (home / "value").write_text("100")
    agent = start(cwd=home, score="cat value", target=500, patience=1)
    pursue(agent, model, value(200))
    result = pursue(agent, model, value(150), task="Make it safe.")[-1]
    assert result.outcome == "check_failed"
    assert "score 150" in result.goal.summary
