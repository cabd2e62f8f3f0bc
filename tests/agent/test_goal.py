"""Goals: the host measures, and the run ends on the best files."""

import json
import shlex
import subprocess
import threading

import pytest

from lazarus import LazarusError, UsageError, commands, events
from tests.support.driving import eventually, journal, lazarus, of, results
from tests.support.goals import DONE, notices, pursue, scores, value
from tests.support.model_server import call, cell, fail, say, stall
from tests.support.simulated_time import simulate_time


@pytest.fixture(autouse=True)
def first_value(project):
    (project / "value").write_text("1")


@pytest.mark.slow
def test_until_goes_on_for_as_long_as_files_change(start, model):
    steps = [step for n in range(2, 10) for step in (value(n), DONE)]
    stream = pursue(start(until="test $(cat value) = 9"), model, *steps)
    assert stream[-1].outcome == "done" and len(model.requests) == 16
    assert [event.passed for event in of(events.Measured, stream)] == [False] * 8 + [True, True]
    assert "no budget" in of(events.Notice, stream)[0].text


def test_the_model_is_told_of_noise_and_of_how_an_open_ended_run_stops(start, model, tmp_path):
    (tmp_path / "count").write_text("")
    noisy = f"echo >> {tmp_path}/count; wc -l < {tmp_path}/count"
    pursue(start(score=noisy, minimize=True, patience=2), model)
    assert "not shown to differ; the best is 6 now · noise ±" in model.requests[1].news
    assert "ends after 1 more reply with no call" in model.requests[1].news


def test_until_goes_on_where_there_are_no_checkpoints(start, model, home):
    steps = [step for n in range(2, 5) for step in (value(n), DONE)]
    stream = pursue(start(cwd=home, until="grep 4 value || exit 1", patience=1), model, *steps)
    assert stream[-1].outcome == "done" and not of(events.Measured, stream)[-1].checkpoint


@pytest.mark.slow
def test_a_plateau_gets_a_fresh_context_after_three_answers_and_stops_after_five(start, model):
    stream = pursue(start(until="date +%N > its-own-log; false"), model, cell("kept = [1]"), task="The task.")
    assert stream[-1].outcome == "check_failed" and len(model.requests) == 6
    assert of(events.ContextReset, stream) == [events.ContextReset("plateau")]
    assert all(
        part in model.requests[4].messages[0].text for part in ("The task.", "its-own-log", "kept:", "3. ")
    )


@pytest.mark.parametrize(("minimize", "best", "at"), [(False, "7", 3), (True, "0.5", 4)])
@pytest.mark.slow
@pytest.mark.usefixtures("no_commit")
def test_the_run_ends_on_the_latest_of_the_best_files(start, model, project, minimize, best, at):
    steps = [
        value(7, "a"),
        value("oops", "b"),
        value(7, "c"),
        value(0.5, "d"),
        cell("!touch later"),
        value(3),
    ]
    stream = pursue(
        start(score="echo 99; cat value; echo; echo 5 >&2", minimize=minimize, patience=1), model, *steps
    )
    assert scores(stream) == [1, 7, None, 7, 0.5, 3, 3, float(best)]
    assert (of(events.Measured, stream)[-1].attempt, of(events.Measured, stream)[-1].again) == (at, True)
    assert (stream[-1].outcome, stream[-1].score, stream[-1].best_score) == ("done", float(best), float(best))
    assert (project / "value").read_text() == best and not (project / "later").exists()
    assert "not a finite number: oops" in model.requests[2].news
    assert subprocess.run(["git", "rev-parse", "-q", "--verify", "HEAD"]).returncode == 1


@pytest.mark.parametrize("printed", ["nan", "inf", "1e999", "fast", ""])
def test_files_that_never_get_a_score_are_no_success(start, model, project, printed):
    (project / "value").write_text(printed)
    stream = pursue(start(score="cat value", patience=1), model)
    assert set(scores(stream)) == {None} and stream[-1].outcome == "check_failed"


def test_a_score_command_that_is_killed_after_it_printed_a_number_has_no_score(start, model):
    stream = pursue(start(score="cat value; exit 137", patience=1), model)
    assert scores(stream)[0] is None
    assert "exit status 137" in model.requests[0].text


def test_a_score_counts_only_if_the_check_passes_and_a_target_ends_the_run(start, model, project):
    agent = start(score="cat value", check="! grep 9 value", target=5)
    stream = pursue(agent, model, value(9), DONE, value(5), DONE)
    assert scores(stream) == [1, None, 5, 5] and stream[-1].outcome == "done" and len(model.requests) == 4
    assert "the check fails" in model.requests[2].news and "best is 1" in model.requests[2].news


@pytest.mark.slow
def test_a_success_that_cannot_be_repeated_is_no_success(start, model, tmp_path):
    once = f"if grep -q lucky value && mkdir {tmp_path}/used 2>/dev/null; then echo 9; else echo 1; fi"
    stream = pursue(start(score=once, target=5, patience=2), model, value("lucky"))
    assert set(scores(stream)) == {1}
    assert stream[-1].outcome == "check_failed"


@pytest.mark.slow
def test_after_a_success_that_was_luck_the_run_ends_on_the_next_best(start, model, project, tmp_path):
    once = f"if grep -q lucky value; then mkdir {tmp_path}/used && echo 9 || echo 0; else cat value; fi"
    agent = start(score=once, target=5, max_steps=3)
    stream = pursue(agent, model, value(4, "good"), value("lucky", "luck"), value(2))
    assert scores(stream) == [1, 4, 9, 2, 0, 4] and (project / "value").read_text() == "4"


@pytest.mark.parametrize(("mended", "outcome"), [([value("1 and more")], "done"), ([], "check_failed")])
def test_a_return_to_files_that_passed_at_the_start_is_no_success(start, model, project, mended, outcome):
    stream = pursue(start(until="grep 1 value", patience=1), model, value("broken"), DONE, *mended)
    assert stream[-1].outcome == outcome and "not met" in model.requests[2].news
    assert (project / "value").read_text() == ("1 and more" if mended else "1")


def test_work_that_hangs_does_not_keep_the_run_going_past_its_time(
    start, model, project, home, monkeypatch, job_time
):
    def let_a_minute_pass():
        eventually((home / "hangs").exists)
        job_time.advance(60)

    monkeypatch.setattr("lazarus.agent.goal.measuring._SHORTEST_TIMEOUT", 30)
    simulated = simulate_time(monkeypatch)
    agent = start(score="grep -q 2 value && touch ~/hangs && sleep 1000; cat value", max_time="1h")
    threading.Thread(target=let_a_minute_pass, daemon=True).start()
    stream = pursue(agent, model, value(4, "good"), value(2), lambda _: (simulated.advance(3600), stall())[1])
    assert scores(stream) == [1, 4, None, 4] and (project / "value").read_text() == "4"


@pytest.mark.parametrize("budget", [{"max_steps": 3}, {"max_time": 8}])
@pytest.mark.slow
def test_at_a_budget_unmeasured_work_is_measured_and_the_best_is_restored(start, model, project, budget):
    running = cell("open('value', 'w').write('2')\nimport time; time.sleep(100)", yield_after=0)
    wait = say("", call("job", wait=100 * ("max_time" in budget)))
    stream = pursue(start(score="cat value", **budget), model, value(4, "good"), running, wait)
    assert scores(stream)[:2] == [1, 4] and scores(stream)[-1] == 4 and len(scores(stream)) == 4
    assert stream[-1].outcome == "budget" and (project / "value").read_text() == "4"
    assert "Left: " in model.requests[0].text


@pytest.mark.parametrize("ending", ["interrupted", "failed"])
def test_after_a_cancel_or_a_failure_nothing_is_restored_and_the_way_is_told(start, model, project, ending):
    agent = start(score="cat value")
    last = fail("auth") if ending == "failed" else lambda _: (agent.cancel(), stall())[1]
    stream = pursue(agent, model, value(4, "good"), value(2), last)
    assert stream[-1].outcome == ending and (project / "value").read_text() == "2"
    assert not of(events.Waiting, stream)
    agent.close()
    way = shlex.split(of(events.Notice, stream)[-1].text.partition(": lazarus ")[2])
    assert lazarus(*way, "--yes").returncode == 0 and (project / "value").read_text() == "4"


@pytest.mark.slow
def test_a_cell_can_return_to_the_best_and_a_slow_measurement_does_not_time_it_out(start, model):
    back = cell("print(score('worse') + 1); restore_best(); print(open('value').read())", timeout=1)
    slow = "grep -q 0 value && sleep 1.5; cat value"
    told = results(pursue(start(score=slow, patience=1), model, value(0), back))[2]
    assert "1.0\n[The files are now those of attempt 0: score 1. That changed value." in told
    assert told.endswith("]\n1")


def test_score_without_a_goal_says_so(run):
    assert "needs a goal" in run("score('x')")[0]


@pytest.mark.parametrize(
    "tampering",
    [
        "echo 'echo 99' > judge/run.sh",
        "rm -r judge",
        "echo 'echo 99' > judge/extra.sh",
        "mv judge other; echo 'echo 99' > other/run.sh; ln -s other judge",
        "chmod 600 judge/run.sh",
    ],
)
def test_protected_paths_are_put_back_and_the_model_is_told(start, model, project, tampering):
    (project / "judge").mkdir()
    (project / "judge/run.sh").write_text("cat value")
    (project / "judge/run.sh").chmod(0o755)
    (project / ".gitignore").write_text("judge\n")
    agent = start(
        score="for f in judge/*.sh; do ./$f || bash $f; echo; done | sort -n", protect=["judge"], patience=2
    )
    stream = pursue(agent, model, cell(f"!{tampering}"), DONE, cell(f"!{tampering}"))
    assert set(scores(stream)) == {1} and "which were put back: judge" in model.requests[2].news
    assert [(p.name, p.read_text(), p.stat().st_mode & 0o777) for p in (project / "judge").iterdir()] == [
        ("run.sh", "cat value", 0o755)
    ]
    if "echo 99" in tampering and "mv" not in tampering:
        kept = (agent.status.directory / "jobs/protected").glob("replaced-*/**/*.sh")
        assert {path.read_text() for path in kept} == {"echo 99\n"}


@pytest.mark.also_far
def test_a_read_only_clone_can_be_protected_and_its_git_folder_is_left_alone(start, model, project):
    subprocess.run(
        "git init -q suite; echo 1 > suite/case; chmod a-w suite/case suite", shell=True, check=True
    )
    tampering = cell("!chmod u+w suite; rm -f suite/case; touch suite/new suite/.git/new; chmod u-w suite")
    stream = pursue(start(score="cat suite/case", protect=["suite"], patience=1), model, tampering)
    assert "Protected paths were put back: suite/new, suite/case" in [
        n.text for n in of(events.Notice, stream)
    ]
    assert (project / "suite/.git/new").exists() and not (project / "suite").stat().st_mode & 0o222


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--until", "no-such-program"], "not found"),
        (["--score", "./value"], "Permission denied"),
        (["--score", "echo (", "--check", "false"], "syntax error"),
        (["--until", "true", "--protect", "."], "the work"),
        (["--target", "3"], "Add --score"),
        (["--protect", "value"], "Add --until"),
        (["--score", "true", "--target", "nan"], "finite number"),
    ],
)
def test_a_goal_that_cannot_work_is_refused_before_the_first_model_call(model, flags, cause):
    done = lazarus("--prompt", "Go.", *flags)
    assert done.returncode == 2 and cause in done.stderr and not model.requests


@pytest.mark.slow
def test_a_goal_outlasts_its_process_until_it_is_met(model, project):
    model.script(value(2), value(3))
    first = lazarus("--prompt", "Go.", "--until", "grep 3 value", "--max-steps", "1")
    assert first.returncode == 3
    command = shlex.split(first.stderr.partition("To go on: lazarus ")[2])
    assert command[2:] == ["--max-steps", "1"]
    second = lazarus(*command[:2], "--json")
    assert second.returncode == 0 and len(model.requests) == 2
    assert [
        line["attempt"] for line in map(json.loads, second.stdout.splitlines()) if line["type"] == "score"
    ] == [2, 3, 3]
    model.script(value(0), DONE)
    assert lazarus(*command[:2], "--prompt", "Something else.").returncode == 0


def test_what_a_goal_has_spent_counts_after_a_failure_and_no_goal_drops_it(start, model):
    agent = start(until="false", max_steps=3)
    pursue(agent, model, value(2), value(3), fail("auth"))
    agent.close()
    agent = start(agent.status.directory)
    assert agent.status.goal.attempts == 1
    assert pursue(agent, model, value(4))[-1].outcome == "budget" and len(model.requests) == 4
    agent.close()
    stream = pursue(start(agent.status.directory, no_goal=True), model)
    assert stream[-1].outcome == "done" and not scores(stream)
    assert start(agent.status.directory, fork=True).status.goal is None


@pytest.mark.parametrize("typo", [{"check": "no-such-program"}, {"protect": ["."]}])
def test_a_change_to_a_goal_that_is_refused_leaves_the_goal_as_it_was(start, model, typo):
    with start(score="cat value") as agent:
        pursue(agent, model, value(4, "good"), fail("auth"))
    with start(agent.status.directory, **typo) as mistaken:
        assert pursue(mistaken, model)[-1].error_kind == "usage"
    assert start(agent.status.directory).status.goal == agent.status.goal and agent.status.goal.best == 4


def test_a_goal_that_stops_before_its_first_measurement_is_kept(start, model):
    with start(until="false", max_time=1e-6) as agent:
        assert not scores(pursue(agent, model))
    assert start(agent.status.directory).status.goal.goal.until == "false"


def test_protection_follows_a_project_that_has_moved(start, model, project, monkeypatch):
    agent = start(score="cat value", protect=["value"], patience=1)
    pursue(agent, model, fail("auth"))
    agent.close()
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    assert set(scores(pursue(start(agent.status.directory), model, value(9)))) == {1} and not project.exists()


def test_a_goal_that_is_set_by_a_command_holds_for_one_request(agent, model):
    for wrong in (
        commands.SetGoal(target=3),
        commands.SetGoal(until=" "),
        commands.SetGoal("true", patience=0),
    ):
        with pytest.raises(UsageError):
            agent.send(wrong)
    agent.send(commands.SetGoal(score="cat value", target=2))
    assert scores(pursue(agent, model, value(2))) == [1, 2, 2]
    assert agent.status.goal is None and not scores(pursue(agent, model))


def test_each_measurement_and_each_reset_has_a_checkpoint_of_its_files(start, model):
    agent = start(score="cat value", target=2)
    pursue(agent, model, value(2, "two"), say("", call("start_new_loop", code="pass")))
    kept = [
        (r["type"], r["files"])
        for r in journal(agent.status.directory)
        if r["type"] in ("measurement", "reset")
    ]
    assert [kind for kind, _ in kept][1:3] == ["measurement", "reset"]
    assert kept[0][1] != kept[1][1] == kept[2][1]
    assert "1. score 2 (best): two" in model.requests[2].text and "cat value" in model.requests[2].text


def test_a_return_to_the_best_says_that_git_has_moved_since(start, model, project):
    commit = cell(
        "!git add .; git commit -qm first; git checkout -qb idea; echo 0 > value; git commit -qam worse"
    )
    stream = pursue(start(score="cat value", patience=1), model, commit)
    assert any("Git's own state stays" in notice.text for notice in of(events.Notice, stream))
    assert (project / "value").read_text() == "1"


def test_a_score_may_follow_a_byte_order_mark(start, model, project):
    (project / "value").write_text("7\r\n", encoding="utf-8-sig")
    assert pursue(start(score="cat value", patience=1), model)[-1].score == 7


def test_the_run_does_not_end_on_an_attempt_that_the_model_has_withdrawn(start, model, project):
    refused = cell("score('no', withdraw=0)")
    withdrawal = cell("write('value', '2'); score('it drops rows', withdraw=2);")
    steps = value(5, "sound"), value(9, "fast"), value(9, "the same again"), refused, withdrawal
    stream = pursue(start(score="cat value", patience=1), model, *steps)
    assert (stream[-1].best_score, (project / "value").read_text()) == (5, "5")
    assert of(events.Measured, stream)[4].note == "withdraws attempt 2: it drops rows"
    assert any("cannot be withdrawn" in told for told in results(stream))


def test_a_baseline_that_the_model_measured_does_not_make_its_broken_work_a_success(start, model):
    stream = pursue(start(until="grep 1 value", patience=1), model, cell("score('baseline')"), value(2))
    assert stream[-1].outcome == "check_failed"


def test_files_that_the_command_writes_for_a_cell_are_no_progress(start, model):
    agent = start(until="date +%N > report; false", patience=2, max_steps=8)
    stream = pursue(agent, model, *[cell("score('again')"), DONE] * 4)
    assert stream[-1].outcome == "check_failed" and len(model.requests) == 4


def test_a_changed_goal_does_not_take_a_tampered_file_for_the_protected_one(start, model, project):
    (project / "judge").write_text("exit 1")
    agent = start(until="sh judge", protect=["judge"], patience=1)
    pursue(agent, model, cell("write('judge', 'exit 0')"), fail("auth"))
    agent.close()
    stream = pursue(start(agent.status.directory, check="true"), model)
    assert stream[-1].outcome == "check_failed" and (project / "judge").read_text() == "exit 1"


def test_a_goal_that_could_not_run_holds_once_its_command_is_mended(start, model, project):
    (project / "judge").write_text("exit 1")
    agent = start(until="./judge", protect=["judge"], max_steps=2)
    assert pursue(agent, model)[-1].error_kind == "usage"
    agent.close()
    (project / "judge").chmod(0o755)
    assert pursue(start(agent.status.directory), model)[-1].outcome == "budget"


@pytest.mark.slow
def test_a_command_that_hung_at_the_budget_is_not_given_an_hour_again(start, model, monkeypatch):
    monkeypatch.setattr("lazarus.agent.goal.measuring._SHORTEST_TIMEOUT", 0.3)
    agent = start(until="grep -q 1 value || sleep 600; false", score="cat value", max_time=1000)
    simulated = simulate_time(monkeypatch)
    stream = pursue(agent, model, value(2), lambda _: (simulated.advance(1000), stall())[1])
    assert stream[-1].outcome == "budget"


@pytest.mark.also_far(slow=True)
def test_the_users_edits_between_turns_outlast_a_return_to_the_best(start, model, project):
    agent = start(score="cat value", patience=1)
    pursue(agent, model, value(5, "a"), value(2), fail("auth"))
    (project / "notes").write_text("mine")
    assert pursue(agent, model)[-1].outcome == "done"
    assert (project / "value").read_text() == "5"
    assert (project / "notes").read_text() == "mine"


@pytest.mark.slow
def test_the_user_is_warned_that_their_edit_makes_the_models_work_in_that_file_theirs(start, model, project):
    agent = start(score="head -1 value", patience=1)
    pursue(agent, model, value(5, "a"), fail("auth"))
    (project / "value").write_text("5\nmy comment")
    stream = pursue(agent, model)
    assert any("Someone else has changed value" in text for text in notices(stream))
    assert ((project / "value").read_text(), stream[-1].gain) == ("5\nmy comment", None)


@pytest.mark.slow
def test_an_attempt_that_the_user_restores_keeps_its_gain_over_the_start(start, model, project):
    with start(score="cat value", patience=1) as agent:
        pursue(agent, model, value(5, "a"), value(2), fail("auth"))
    assert lazarus("restore", agent.status.directory, "1", "--yes").returncode == 0
    assert pursue(start(agent.status.directory), model)[-1].gain.value == 4


def test_files_that_a_background_command_spoils_during_the_last_measurement_are_no_success(start, model):
    writer = "sh('until [ -e ../go ]; do sleep 0.01; done; echo 2 > value; sleep 600', background=True);"
    until = "grep 9 value && touch ../go && until grep 2 value; do sleep 0.01; done"
    assert pursue(start(until=until, patience=1), model, cell(writer), value(9))[-1].outcome == "check_failed"


def test_a_return_to_the_best_that_a_crash_cut_off_is_finished_before_measuring(
    start, model, project, monkeypatch
):
    def restore_half(*_, **__):
        (project / "value").write_text("1")
        raise LazarusError("The disk is full.")

    agent = start(score="cat value", patience=1)
    with monkeypatch.context() as patched:
        patched.setattr("lazarus.machine.checkpoints.Checkpoints.switch", restore_half)
        assert pursue(agent, model, cell("!touch rejected"), value(0))[-1].outcome == "failed"
    assert pursue(agent, model)[-1].outcome == "done" and not (project / "rejected").exists()


def test_a_goal_that_is_dropped_stays_dropped_on_resume(start, model):
    agent = start(score="cat value")
    pursue(agent, model, fail("auth"))
    agent.send(commands.SetGoal())
    agent.close()
    assert start(agent.status.directory).status.goal is None


@pytest.mark.slow
def test_the_best_attempt_is_found_after_an_undo_has_freed_later_numbers(start, model, project):
    agent = start(score="cat value", patience=1)
    pursue(agent, model, value(5, "a"), value(2), fail("auth"))
    pursue(agent, model, value(3, "b"), fail("auth"))
    agent.undo(agent.plan_undo())
    advice = of(events.Notice, pursue(agent, model, value(4, "c"), fail("auth")))[-1].text
    assert advice.endswith(" goal1.1")
    assert pursue(agent, model)[-1].outcome == "done" and (project / "value").read_text() == "5"
