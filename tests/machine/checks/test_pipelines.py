"""A filter at the end of a pipeline does not hide the status of the command that feeds it."""

import subprocess
import sys

import pytest

from lazarus.machine.checks.pipelines import with_true_status

PROGRAMS = "bad() { echo FAIL; echo OK; return 3; }; good() { echo OK; }\n"


def bash(command, cwd):
    return subprocess.run(["bash", "-c", command], cwd=cwd, capture_output=True, text=True, input="")


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("bad 2>&1 | tail -20", 3),
        ("good 2>&1 | tail -20", 0),
        ("bad | tee log | head -1 > first", 3),
        ("bad | cat", 3),
        ("bad | LC_ALL=C /usr/bin/sort # é | tail", 3),
        ("bad | awk '{print $1}'", 3),
        ("bad | grep -v noise | tail", 3),
        ("good | grep FAIL | head", 0),
        ("good && bad 2>&1 | tail", 3),
        ("bad 2>&1 | tail && good 2>&1 | tail", 3),
        ("bad | tail || true", 0),
        ("bad | tail; good", 0),
        ("bad | grep -q OK || bad 2>&1 | tail", 0),
        ("(good; bad) 2>&1 |\n tail", 3),
        ("for x in 1; do bad; done | tail", 3),
        ("if bad | tail; then exit 7; fi", 0),
        ("x=$(bad | tail -1) && echo $x", 3),
        ("set -e; bad | tail; good", 3),
        ("! bad | tail", 0),
        ("good | tee no/such/folder", 1),
        ("yes | head -1 && exit 7", 7),
        ("yes | sed 1q", 0),
        ("(seq 200000 && exit 3) | head -1", 3),
        (f"{sys.executable} -Sc 'for n in range(50000): print(n)' | head -1", 0),
        ("bad | grep -q OK", 0),
        ("bad | tail | grep -q OK", 0),
        ("! bad | grep -q FAIL", 1),
        ("! good | grep -q FAIL", 0),
        ("bad | awk '/OK/ {exit 0}'", 0),
        ("good | grep FAIL | wc -l", 0),
        ("good | grep FAIL | wc -l | tr -d ' '", 0),
        ("bad | good | tail; exit ${PIPESTATUS[1]}", 0),
        ("echo 'bad | tail'", 0),
        ("cat <<END | tail\nbad | tail\nEND", 0),
        ("bad | tail )", 2),
    ],
)
def test_a_pipeline_has_its_true_status_and_the_same_output(command, status, tmp_path):
    rewritten = bash(with_true_status(PROGRAMS + command), tmp_path)
    assert rewritten.returncode == status
    if status == 0 and "exit 7" not in command:
        assert rewritten.stdout == bash(PROGRAMS + command, tmp_path).stdout
