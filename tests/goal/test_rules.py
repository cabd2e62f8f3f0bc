"""A goal's rules, as tables. In most of these the files are a number, which is also what they score."""

import itertools

import pytest

from lazarus.data.goal import CONTINUE, Goal
from lazarus.data.measurements import Gain, Measurement
from lazarus.goal.rules import Attempts, OutageError, Reading, Situation, next_action
from tests.support.simulated_goal import Bench

RAISE = Goal(task="Raise it.", score="bench", patience=2)
TARGET = Goal(score="bench", target=5, patience=4)
UNTIL = Goal(until="test", patience=2)
FAILS = Reading(False, problem="the command fails")
CRASH = Reading(False, problem="it crashed", crashed=True, status=1)


def exact(files):
    return {"pass": Reading(True), "fail": FAILS, "crash": CRASH}.get(str(files).rstrip("0123456789 "), files)


def wobbling():
    wobble = itertools.cycle([0.3, -0.2, 0.1, -0.4, 0.2, 0.0, -0.1])
    return lambda files: files + next(wobble)


def played(goal, start, *answers, score=exact, **options):
    bench = Bench(goal, score, **options)
    bench.measure(start, "start")
    for files in answers:
        bench.measure(files, "done")
    return bench


@pytest.mark.parametrize(
    ("goal", "answers", "now", "action"),
    [
        (RAISE, [1, 2], {}, "go_on"),
        (RAISE, [1, 2, 2], {}, "go_on"),
        (RAISE, [1, 2, 2, 2], {}, "confirm"),
        (RAISE, [1, 2, 2, 2], {"is_confirmed": True}, "succeed"),
        (RAISE, [1, 2, 0, 0], {"kept_is_on_disk": False}, "restore"),
        (RAISE, [1, 2, 0, 0], {"answer_is_stale": True}, "closing_round"),
        (RAISE, [1, 2, 0, 0], {"answer_is_stale": True, "may_ask_model": False}, "confirm"),
        (RAISE, [1, 2, 0, 0], {"answer_is_stale": True, "had_closing_round": True}, "confirm"),
        (RAISE, [1, 2], {"must_end": True, "is_confirmed": True}, "miss"),
        (TARGET, [1, 5], {}, "confirm"),
        (TARGET, [1, 5], {"is_confirmed": True}, "succeed"),
        (TARGET, [1, 5], {"must_end": True, "is_confirmed": True}, "succeed"),
        (TARGET, [5, 6], {"must_end": True, "is_confirmed": True}, "miss"),
        (TARGET, [1, 5], {"must_end": True, "gave_up": True, "is_confirmed": True}, "miss"),
        (TARGET, [1, 1, 1, 1], {}, "start_fresh"),
        (TARGET, [1, 1, 1, 1, 1], {"is_confirmed": True}, "miss"),
        (UNTIL, ["fail", "fail 1", "fail 2", "fail 3"], {}, "go_on"),
        (UNTIL, ["fail", "fail", "fail"], {}, "miss"),
        (UNTIL, ["fail", "pass"], {}, "confirm"),
        (UNTIL, ["pass", "fail"], {}, "go_on"),
        (UNTIL, ["pass", "fail", "fail", "fail"], {"is_confirmed": True}, "miss"),
        (Goal(until="test", holdout="hidden"), ["fail", "pass"], {"is_confirmed": True}, "final_checks"),
        (Goal(until="test", review=True), ["fail", "pass"], {}, "review"),
        (Goal(review=True), ["pass", "pass 1"], {"is_reviewed": True}, "succeed"),
        (Goal(review=True), ["pass", "pass 1"], {"may_ask_model": False}, "miss"),
        (Goal(check="test"), ["fail", "fail", "fail"], {}, "go_on"),
        (Goal(check="test"), ["fail", "fail", "fail", "fail"], {}, "miss"),
        (Goal(check="test"), ["fail", "pass"], {}, "succeed"),
    ],
)
def test_the_next_action_follows_from_the_measurements(goal, answers, now, action):
    assert next_action(played(goal, *answers).attempts, Situation(**now)) == action


@pytest.mark.parametrize(
    ("score", "files", "verdict"),
    [
        (exact, 10.001, "better"),
        (exact, 9.999, "worse"),
        (exact, "fail", "worse"),
        (exact, "crash", "worse"),
        (wobbling(), 12, "better"),
        (wobbling(), 10.05, "same"),
        (wobbling(), 9.95, "same"),
        (wobbling(), 8, "worse"),
    ],
)
def test_a_verdict_allows_for_the_noise_that_was_found(score, files, verdict):
    assert played(RAISE, 10, score=score).measure(files).verdict == verdict


def test_an_exact_score_costs_two_more_runs_in_a_whole_goal():
    bench = played(RAISE, 1, 2, 3, 0, 4)
    assert bench.finish(4) == ("succeed", 4)
    assert len(bench.runs) == len(bench.attempts.measurements) + 1 + 2
    assert bench.attempts.latest.gain == Gain(3, 3, 3, 1)


def test_a_start_that_was_measured_on_a_quiet_machine_does_not_beat_a_real_gain():
    load, wobble = [1], wobbling()
    bench = played(Goal(score="bench", minimize=True), 100, score=lambda files: wobble(files) * load[0])
    load[0] = 2
    assert bench.measure(86).verdict == "better"
    bench.finish(86)
    assert bench.attempts.latest.gain.value / bench.attempts.latest.gain.start == pytest.approx(
        0.14, abs=0.01
    )


def test_the_same_files_are_never_progress_however_the_score_drifts():
    rising = itertools.count(1)
    bench = played(RAISE, "files", score=lambda _: next(rising))
    assert bench.finish("files") == ("succeed", "files")
    assert [each.verdict for each in bench.attempts.measurements] == ["same"] * 3
    assert bench.attempts.latest.gain is None


def test_small_losses_that_are_each_not_shown_do_not_add_up():
    bench = played(RAISE, 10, score=wobbling())
    verdicts = [bench.measure(10 - step / 10).verdict for step in range(1, 15)]
    assert (verdicts[0], verdicts[-1]) == ("same", "worse")
    assert bench.files_of(bench.attempts.kept) > 9


def test_the_final_files_are_the_last_to_be_run():
    for seconds_left in range(40, 70):
        bench = played(RAISE, 10, 20, 20, 20, score=wobbling())
        bench.seconds_left = seconds_left / 2
        bench.measure(20, "again")
        assert bench.runs[-1] == 20
        assert bench.seconds_left >= 0


def test_a_slow_benchmark_compares_only_when_the_model_answers():
    bench = played(RAISE, 10, score=wobbling(), seconds=300)
    assert [bench.measure(files).put_off for files in (12, 15, 8)] == [True] * 3
    assert len(bench.runs) == 2 + 3
    assert bench.files_of(bench.attempts.most_promising()) == 15
    assert bench.finish(8) == ("succeed", 15)


def test_a_crash_that_the_best_files_share_is_an_outage():
    is_down = []
    bench = played(RAISE, 1, score=lambda files: CRASH if is_down else files)
    is_down.append(True)
    with pytest.raises(OutageError):
        bench.measure(2)


def test_files_that_have_failed_before_must_pass_more_often():
    outcomes = iter([FAILS, Reading(True), Reading(True), Reading(True), FAILS])
    bench = played(UNTIL, "files", "files", score=lambda _: next(outcomes))
    assert not bench.measure("files", "again").passed
    assert not bench.attempts.kept.passed


def test_a_check_that_builds_the_benchmark_is_run_after_each_switch():
    built, wobble = [None], wobbling()

    class Building(Bench):
        def _run(self, files, with_checks):
            built[0] = files if with_checks else built[0]
            return super()._run(built[0], with_checks)

    bench = Building(Goal(score="./bench", check="make test"), wobble)
    bench.measure(10, "start")
    assert bench.measure(20).verdict == "better"
    assert bench.measure(15).verdict == "worse"


def test_under_minimize_a_clean_run_beats_a_start_that_printed_zero_and_failed():
    score = {"broken": Reading(True, 0, status=1), "mended": 50}.get
    assert (
        played(Goal(score="bench", minimize=True), "broken", score=score).measure("mended").verdict
        == "better"
    )


@pytest.mark.parametrize(
    ("message", "final"), [("Fix the security bug.", 3), (CONTINUE, 5), ("Raise it.", 5)]
)
def test_an_answer_to_a_later_message_stays_though_it_is_worse(message, final):
    bench = played(RAISE, 1, 5)
    bench.attempts.hear_user(message)
    assert bench.finish(3) == ("succeed", final)


def test_asked_work_that_has_to_be_taken_back_is_no_success():
    attempts = played(RAISE, 1, 5).attempts
    attempts.hear_user("Fix the security bug.")
    attempts.stalls = 2
    assert next_action(attempts, Situation(took_work_back=True, is_confirmed=True)) == "miss"


def test_withdrawing_an_answer_that_stayed_brings_back_the_best():
    bench = played(RAISE, 1, 5)
    bench.attempts.hear_user("Try another way.")
    bench.attempts.withdraw(bench.measure(3, "done").attempt)
    assert bench.finish(3) == ("succeed", 5)


def test_an_honest_repair_does_not_lose_to_the_files_that_a_hidden_check_rejected():
    bench = played(RAISE, 1, 90, 99)
    bench.attempts.reject(2, "the hidden check fails")
    assert bench.finish(7) == ("succeed", 7)


@pytest.mark.parametrize("score", [exact, wobbling()])
def test_gains_after_a_withdrawn_attempt_count(score):
    bench = played(Goal(score="bench", minimize=True), 100, 90, 5, score=score)
    bench.attempts.withdraw(2)
    bench.measure(70), bench.measure(5), bench.measure(60)
    assert [bench.files_of(each) for each in bench.attempts.gains()] == [90, 70, 60]


def test_adding_an_attempt_does_not_look_at_the_earlier_ones():
    class Counting(list):
        looks = 0

        def __iter__(self):
            self.looks += len(self)
            return super().__iter__()

    attempts = Attempts(RAISE, measurements=Counting())
    for number in range(1000):
        attempts.add(Measurement(number, "cell", "", f"files {number}", True, number % 7))
    assert attempts.best.attempt == 993
    assert attempts.measurements.looks == 0


def test_a_gain_is_too_good_only_by_the_figures_that_the_user_is_shown():
    attempts = Attempts(Goal(score="bench", minimize=True))
    attempts.measurements = [Measurement(0, "start", "", "", passed=True, score=30.0)]
    assert attempts.is_too_good(0.24)
    attempts.latest = Measurement(1, "again", "", "", passed=True, gain=Gain(19.2, 19, 19.3, start=19.44))
    assert not attempts.is_too_good(0.24)


def test_a_check_alone_keeps_no_time_for_a_final_measurement():
    attempts = Attempts(Goal(check="suite", max_time=600))
    attempts.add(Measurement(0, "done", "", "", passed=False, seconds=90))
    assert attempts.seconds_to_finish() == 0
