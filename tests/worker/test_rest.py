"""`run_rest`."""

LONG = f"text = {'x' * 300!r}"


def test_the_rest_runs_once_and_the_error_mentions_it_only_if_much_is_left(run):
    little, much, _, rest, again = run(
        "1 / 0\nx = 1",
        f"print('before')\n1 / 0\n{LONG}\n!echo shell\nimport asyncio\nawait asyncio.sleep(0)\nlen(text)",
        "print('a look around')",
        "run_rest()",
        "run_rest()",
    )
    assert "run_rest" not in little and "from line 3" in much and "run_rest()" in much
    assert rest == "shell\n300"
    assert "no failed cell has statements left" in again


def test_a_failed_mend_or_a_second_failure_loses_nothing(run):
    *_, second, last = run(
        "1 / 0\nprint('a')\nabsent_name\nprint('b')",
        "2 / 0",
        "oops(",
        "3 / 0\nprint('mended')\nrun_rest()\nprint('c')",
        "run_rest()",
        "run_rest()",
    )
    assert "\nmended\na\n" in second and 'File "<cell 1>", line 3' in second and "    absent_name" in second
    assert last == "b\nc"


def test_an_old_rest_is_dropped_at_the_next_failure(run):
    assert "no failed cell" in run("1 / 0\nprint('stale')", *"123", "2 / 0", "run_rest()")[-1]


def test_a_failed_retry_with_a_statement_of_its_own_keeps_the_earlier_rest(run):
    _, retry, rest = run(f"1 / 0\n{LONG}", "1 / 0\nprint(len(text) > 0)", "run_rest()")
    assert "earlier cell" in retry and rest == "True"


def test_an_undo_discards_the_rest(agent, run):
    run(f"1 / 0\n{LONG}")
    agent.undo(agent.plan_undo())
    assert "no failed cell" in run("run_rest()")[0]
