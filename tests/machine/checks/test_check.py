"""A command that the host runs to judge the work."""

import pytest

from lazarus.agent import jobs
from lazarus.data.junit import Case
from lazarus.machine.checks.command import last_match
from tests.support.sandboxing import needs_sandbox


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


def test_a_check_fails_behind_a_filter_and_is_reported_as_it_was_given(agent):
    (command,) = check(agent, "(exit 3) 2>&1 | tail -20").commands
    assert (command.command, command.status) == ("(exit 3) 2>&1 | tail -20", 3)


def test_a_pattern_finds_its_last_match_in_either_stream(agent):
    command = r"printf 'time: 1 ms\ntime: \033[1m2.5\033[0m ms\r\n' >&2; echo 9"
    report = jobs.run_command(agent._context, command, 60, 9999, pattern=r"^time: (\S+) ms$")
    assert report.last_line == "2.5"


@pytest.mark.parametrize("before_the_edge", [-70000, -3, 0, 3, 9, 70000])
def test_a_match_far_from_the_end_of_a_huge_output_is_found_whole(tmp_path, before_the_edge):
    log = tmp_path / "log"
    filler = ("." * 99 + "\n") * 50000
    log.write_text(f"{filler}took\n1\ntook\n12345\n{filler[: (4 << 20) - before_the_edge]}")
    assert last_match(log, r"took\n(\d+)") == "12345"


def test_a_pattern_that_never_matches_gives_nothing(tmp_path):
    (tmp_path / "log").write_text("1\n")
    assert last_match(tmp_path / "log", r"took (\d+)") == ""


@pytest.mark.parametrize("sandbox", ["off", pytest.param("workspace", marks=needs_sandbox)])
def test_junit_is_read_from_where_the_command_wrote_it(start, project, tmp_path, sandbox):
    agent = start(sandbox=sandbox)
    checks, pattern = agent._context.machine.checks, f"{tmp_path}/reports/*.xml"
    if sandbox != "off":
        pattern = "/tmp/reports/*.xml"
    before = checks.list_junit(pattern, str(project))
    check(agent, f"mkdir {pattern[:-5]}; echo '<a><testcase name=\"t\"/></a>' > {pattern[:-5]}r.xml")
    assert checks.read_junit(pattern, str(project), before).tests == (Case("t", "passed"),)


@pytest.mark.parametrize(("written", "read"), [("1,003,464.94", "1003464.94"), ("15,25", "15,25")])
def test_only_commas_between_thousands_are_dropped(tmp_path, written, read):
    (tmp_path / "log").write_text(written)
    assert last_match(tmp_path / "log", r"(\S+)") == read
