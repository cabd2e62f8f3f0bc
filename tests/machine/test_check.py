"""A command that the host runs to judge the work."""

import pytest

from lazarus.agent import jobs


def check(agent, command, timeout=60):
    return jobs.run_command(agent._context, command, timeout, 9999)


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("echo 1; echo ' 2.5 '; echo; echo 9 >&2", "2.5"),
        ("printf '1\\r\\033[1m2\\033[0m\\r\\n'; yes '' | head -n 200000; echo 9 >&2", "2"),
        ("echo 9 >&2", ""),
        ("seq 50000; printf %0300d 1; echo 9 >&2", "0" * 200 + "..."),
    ],
)
def test_the_last_line_of_stdout_is_kept_apart_from_stderr(agent, command, line):
    report = check(agent, command)
    assert report.last_line == line
    with open(report.log) as log:
        assert "9\n" in log.read()


def test_a_check_has_its_status_as_data_and_a_timeout_of_the_callers_choice(agent):
    assert check(agent, "exit 3").commands[0].status == 3
    slow = check(agent, "sleep 100", timeout=0.1)
    assert slow.state == "timed out" and slow.commands[0].timed_out
