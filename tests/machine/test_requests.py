"""What cells ask of the agent, and the commands that it runs for them."""

from pathlib import Path

from tests.support.driving import eventually, play, results
from tests.support.model_server import call, cell, say

SCORE = "if test -e slow; then echo measuring; sleep 100; fi; echo 1"
SLOW_SCORE = "import os; open('slow', 'w').close()\ntry: score()\nfinally: os.remove('slow')"


def test_a_measurement_is_a_job_that_is_listed_read_and_cancelled_while_its_cell_waits(start, model):
    agent = start(score=SCORE, patience=1)
    log = Path(agent.status.directory, "jobs", "4.log")

    def once_it_has_begun(_):
        eventually(lambda: log.exists() and log.read_text())  # Output reaches the log a moment later.
        return say(call("job"), call("job", id=4), call("job", id=4, cancel=True), call("job", id=3, wait=60))

    stream = play(agent, model, cell(SLOW_SCORE, yield_after=0), once_it_has_begun)
    listed, read, cancelled, ended = results(stream)[2:6]
    assert "[job 4 running" in listed
    assert read.endswith("\nmeasuring")
    assert cancelled.startswith("[job 4 cancelled")
    assert not ended.startswith("[job 3 running")


def test_each_check_has_its_own_log_and_its_end_is_not_news(start, model):
    agent = start(check="echo checked")
    for _ in range(2):
        play(agent, model)
    logs = sorted(Path(agent.status.directory, "jobs").glob("[0-9]*.log"))
    assert [log.read_text() for log in logs] == ["checked\n", "checked\n"]
    assert model.requests[-1].news == "Do it."


def test_a_request_with_wrong_arguments_or_an_unknown_name_is_an_error_in_the_cell(run):
    wrong, unknown = run(
        "import _lazarus.host as host; host.ask('recall', {'pattern': 1})", "host.ask('open', {})"
    )
    assert "recall() has a wrong argument" in wrong
    assert "the agent has no service 'open'" in unknown


def test_a_pattern_that_backtracks_for_ever_stops_with_its_cell(run):
    _, stuck, after = run(
        "print('ab' * 500)", cell("recall('(a|b|ab)*[^ab]~')", timeout=0.3), "len(recall('Do it'))"
    )
    assert "timed out" in stuck
    assert after == "1"


def test_a_thread_gets_its_answer_while_no_turn_is_running(run, project):
    run(
        "import os, threading, time\n"
        "def later():\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    os.rename('go', recall('Do it')[0].kind)\n"
        "threading.Thread(target=later).start()"
    )
    (project / "go").touch()
    eventually((project / "user").exists)


def test_listing_the_variables_leaves_a_detached_hosts_log_alone(agent):
    log = agent.status.directory / "jobs/host.log"
    log.write_text("a warning")
    agent.variables()
    assert log.read_text() == "a warning"
