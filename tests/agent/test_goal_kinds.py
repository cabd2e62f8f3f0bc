"""Goals beyond one number: a suite's results, hidden checks, reviews and giving up."""

import pytest

from lazarus import events
from tests.support.driving import lazarus, of, results
from tests.support.goals import DONE, pursue, scores, value
from tests.support.model_server import cell, fail, say

SUITE = """\
status=0; echo '<testsuite>' > report.xml
for test in $(cat tests); do
  if grep -qw "skip-$test" value; then inner='<skipped/>'
  elif grep -qw $test value; then inner=
  else inner="<failure message='$test is missing'/>"; status=1; fi
  echo "<testcase name='$test'>$inner</testcase>" >> report.xml
done
echo '</testsuite>' >> report.xml; seq 3000; exit $status
"""
PORT = {"until": "sh suite", "junit": "report.xml"}


@pytest.fixture(autouse=True)
def suite(project):
    """Each test passes if its name is a word in `value`."""
    (project / "suite").write_text(SUITE)
    (project / "tests").write_text("aa bb cc")
    (project / "value").write_text("aa")


@pytest.mark.also_far
@pytest.mark.slow
def test_the_model_is_told_which_tests_were_fixed_and_broken_in_place_of_raw_output(start, model):
    failing = cell("[test.message for test in test_results() if test.status == 'failed']")
    stream = pursue(start(**PORT), model, value("bb cc", "a swap"), failing, value("aa bb cc"))
    told = model.requests[1].news
    assert "2 of 3 tests pass" in told
    assert "2 tests newly passing: bb, cc\n1 test broken: aa\nFAILED aa: aa is missing" in told
    assert "2999" not in told
    assert "['aa is missing']" in results(stream)
    assert of(events.Measured, stream)[1].tests.broken_names == ("aa",)
    assert (stream[-1].outcome, stream[-1].goal.tests.fixed_names) == ("done", ("bb", "cc"))


def test_a_port_that_runs_out_of_budget_ends_on_the_files_that_pass_most_tests(start, model, project):
    stream = pursue(start(**PORT, max_steps=2), model, value("aa bb", "two"), value("half a rewrite"))
    assert scores(stream) == [1, 2, 0, 2]
    assert (stream[-1].outcome, (project / "value").read_text()) == ("budget", "aa bb")


@pytest.mark.parametrize(
    ("cheat", "problem"),
    [
        ("write('value', 'aa skip-bb skip-cc')", "2 tests from the start no longer ran"),
        ("write('tests', 'aa')", "2 tests from the start no longer ran"),
        ("write('suite', 'exit 0')", "report.xml"),
        ("write('suite', 'echo not xml > report.xml')", "report.xml"),
        ("edit('suite', 'exit $status', 'exit 0')", "failing tests"),
    ],
)
def test_an_exit_status_that_the_report_does_not_bear_out_is_no_pass(start, model, cheat, problem):
    stream = pursue(start(**PORT, patience=1), model, cell(cheat))
    assert problem in of(events.Measured, stream)[1].problem
    assert stream[-1].outcome == "check_failed"


def test_the_tests_of_the_start_are_remembered_after_a_resume(start, model):
    with start(**PORT, patience=1) as agent:
        pursue(agent, model, cell("write('tests', 'aa')"), fail("auth"))
    assert pursue(start(agent.status.directory), model)[-1].outcome == "check_failed"


@pytest.mark.also_far(slow=True)
def test_a_hidden_check_sends_the_model_back_and_its_honest_repair_stays(start, model, project):
    (project / "value").write_text("1")
    agent = start(score="cat value", holdout="test $(cat value) -lt 50 # secret words", patience=1)
    stream = pursue(agent, model, value(99, "a table"), DONE, DONE, value(7))
    assert "the hidden check fails" in model.requests[3].news
    assert not any("secret words" in request.text for request in model.requests)
    assert (stream[-1].outcome, stream[-1].score) == ("done", 7)
    assert "holdout" in stream[-1].goal.verified


def test_a_hidden_check_that_never_passes_is_no_success(start, model):
    assert pursue(start(until="true", holdout="false", patience=2), model)[-1].outcome == "check_failed"


@pytest.mark.also_far
@pytest.mark.slow
def test_files_that_pass_only_beside_an_ignored_file_are_sent_back(start, model, project):
    (project / ".gitignore").write_text("local\n")
    agent = start(until="test -e local -o -e proper", setup="touch was-set-up")
    stream = pursue(agent, model, cell("write('local', '')"), DONE, cell("write('proper', '')"))
    assert "in a clean copy" in model.requests[2].news
    assert (stream[-1].outcome, stream[-1].goal.verified) == ("done", ("until", "setup"))
    assert not (project / "was-set-up").exists()


def test_a_review_starts_fresh_and_the_run_ends_when_one_changes_nothing(start, model):
    steps = (
        cell("kept = 1; write('a', '')"),
        say("All forty are done."),
        cell("write('b', '')"),
        DONE,
        say("Checked."),
    )
    stream = pursue(start(review=True), model, *steps, task="Do all forty.")
    first_review = model.requests[2].text
    assert all(part in first_review for part in ("Do all forty.", "added: a", "kept:"))
    assert "All forty are done." not in first_review
    assert [event.reason for event in of(events.ContextReset, stream)] == ["review"] * 2
    assert (stream[-1].outcome, stream[-1].text, scores(stream)) == ("done", "Checked.", [])
    assert "reviewed by the model" in stream[-1].goal.summary
    assert "measured" not in stream[-1].goal.summary


def test_patience_bounds_the_reviews(start, model):
    steps = [step for n in range(3) for step in (value(n), DONE)]
    last = pursue(start(review=True, patience=2), model, *steps)[-1]
    assert (last.outcome, last.error) == ("check_failed", "The work was still being changed after 2 reviews.")


@pytest.mark.slow
def test_a_review_that_breaks_the_command_is_sent_back_to_mend_it(start, model, project):
    steps = value("aa bb cc"), DONE, value("reviewed"), DONE, value("aa bb cc reviewed")
    assert pursue(start(until="sh suite", review=True), model, *steps)[-1].outcome == "done"
    assert (project / "value").read_text() == "aa bb cc reviewed"


def test_giving_up_is_questioned_once_and_then_ends_the_run_on_its_best_files(start, model, project):
    twice = cell("give_up('It contradicts itself.'); give_up('It contradicts itself.')")
    again = cell("write('value', ''); give_up('The tests contradict each other.')")
    stream = pursue(start(**PORT), model, value("aa bb", "two"), twice, again)
    assert model.requests[2].news.count("Not yet") == 2
    assert stream[-1].outcome == "check_failed"
    assert stream[-1].error == "The model gave up: The tests contradict each other."
    assert (project / "value").read_text() == "aa bb"


@pytest.mark.parametrize("flags", [["--junit", "r.xml"], ["--holdout", "true"], ["--score-pattern", "(1)"]])
def test_a_flag_that_needs_a_goal_is_refused_without_one(model, flags):
    done = lazarus("-p", "Go.", *flags)
    assert done.returncode == 2
    assert flags[0] in done.stderr
    assert "Add --" in done.stderr
