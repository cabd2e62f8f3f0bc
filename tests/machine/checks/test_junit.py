"""Reading JUnit XML. The files in `junit/` are from real runs, with shorter paths and stack traces."""

import os
from pathlib import Path

import pytest

from lazarus.machine.checks import junit

SAMPLES = Path(__file__).with_name("junit")
ONE = '<testsuite><testcase name="one"/></testsuite>'


@pytest.fixture
def read(tmp_path):
    """Writes files, as a command would, and reads those that match."""

    def read(files, pattern="**/*.xml"):
        before = junit.list_files(pattern, tmp_path, lambda path: path)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return junit.read(pattern, tmp_path, before, junit.list_files(pattern, tmp_path, lambda path: path))

    return read


EXPECTED = {
    "pytest": [
        ("test_b", "not_loaded", "ModuleNotFoundError: No module named 'missing'"),
        ("test_c", "skipped", ""),
        ("test_a::test_ok", "passed", ""),
        ("test_a::test_bad", "failed", "assert (1 + 1) == 3"),
        ("test_a::test_skip", "skipped", ""),
        ("test_a::test_twice", "failed", "assert False"),
        ("test_a.TestK::test_ok[\\xe9]", "passed", ""),
    ],
    "node": [
        ("top", "passed", ""),
        ("top #2", "failed", "1 == 2"),
        ("one::works", "passed", ""),
        ("one::later", "skipped", ""),
        ("one::todo", "skipped", ""),
        ("two::inner::works", "passed", ""),
        ("b.test.js", "not_loaded", "test failed"),
    ],
    "ctest": [
        ("ok", "passed", ""),
        ("bad", "failed", "expected 2, got 3"),
        ("unbuilt", "skipped", ""),
        ("off", "skipped", ""),
        ("skips", "skipped", ""),
    ],
    "gotestsum": [
        ("example.com/m/a::TestBad/sub", "failed", "a_test.go:4: got 3, want 2"),
        ("example.com/m/a::TestBad", "failed", "Failed"),
        ("example.com/m/a::TestSkip", "skipped", ""),
        ("example.com/m/a::TestOk", "passed", ""),
        ("example.com/m/b::TestMain", "not_loaded", "FAIL example.com/m/b [build failed]"),
    ],
    "vitest": [
        ("a.test.js::s > ok", "passed", ""),
        ("a.test.js::s > bad", "failed", "expected 1 to be 2 // Object.is equality"),
        (
            "b.test.js",
            "not_loaded",
            "Failed to load url ./missing (resolved id: ./missing) in b.test.js. Does the file exist?",
        ),
    ],
}


@pytest.mark.parametrize("runner", EXPECTED)
def test_a_runners_own_output_gives_each_tests_result(read, runner, tmp_path):
    sample = (SAMPLES / f"{runner}.xml").read_text().replace("/project", str(tmp_path))
    results = read({"report.xml": sample})
    assert [(case.name, case.status, case.message) for case in results.tests] == EXPECTED[runner]


def test_only_files_that_were_written_since_the_listing_are_read(read, tmp_path):
    read({"old.xml": ONE.replace("one", "old"), "a/b/same.xml": ONE})
    os.utime(tmp_path / "a/b/same.xml", (0, 0))
    assert [case.name for case in read({"a/b/same.xml": ONE}).tests] == ["one"]


def test_an_old_file_alone_is_no_result(read):
    read({"old.xml": ONE})
    assert read({}).problem.endswith("matches **/*.xml (those that match are from before they ran)")


def test_a_name_that_is_repeated_in_another_file_stays_unique(read):
    results = read({"a.xml": ONE, "b.xml": ONE, "c.xml": ONE.replace("one", "one #2")})
    assert [case.name for case in results.tests] == ["one", "one #3", "one #2"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + ONE,
        ONE.encode("utf-16"),
        f'\n<?xml version="1.0"?>\r\n{ONE}',
        ONE.replace("one", "\x1b[32mone\x1b[0m\x07"),
    ],
)
def test_a_file_as_runners_really_write_it_is_read(read, content):
    assert [case.name for case in read({"r.xml": content}).tests] == ["one"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "r.xml is not valid JUnit XML: no element found"),
        (ONE[:-5], "r.xml is not valid JUnit XML"),
        ('<?xml version="1.0" encoding="none"?><a/>', "r.xml is not valid JUnit XML"),
        ("<testsuites/>", "list no tests"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a><testcase name="&b;"/></a>', "it has a DOCTYPE"),
        pytest.param("<a>" * 5000 + "</a>" * 5000, "r.xml is not valid JUnit XML", id="deep"),
    ],
)
def test_a_bad_file_gives_a_problem_and_no_tests(read, content, problem):
    results = read({"r.xml": content})
    assert problem in results.problem
    assert not results.tests


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "r.xml", "wb") as file:
        file.truncate(1 << 40)
    results = junit.read("r.xml", tmp_path, {}, junit.list_files("r.xml", tmp_path, lambda path: path))
    assert results.problem == "r.xml takes the JUnit XML past 64 MiB"


def test_a_pipe_is_not_opened(read, tmp_path):
    os.mkfifo(tmp_path / "pipe.xml")
    assert not junit.list_files("*.xml", tmp_path, lambda path: path)
