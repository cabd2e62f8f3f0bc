import os
import sys

from tests.support.driving import alive, eventually, play, results


def test_output_is_printed_once_and_a_failure_is_always_shown(run):
    assert run(
        "sh('echo a')",
        "print(sh('echo b'))",
        "r = sh('printf c; exit 7'); (r.status, r.text)",
        "!exit 7\nprint('on')",
        "sh('echo d; exit 2', quiet=True).text",
        "lines = !echo e; echo f\nlist(lines)",
        "%%bash\necho g",
        "!kill -9 $$",
    ) == [
        "a",
        "b\n<status 0, 2 characters in .text>",
        "c\n[exit status 7]\n(7, 'c')",
        "[exit status 7]\non",
        "[exit status 2: echo d; exit 2]\n'd\\n'",
        "['e', 'f']",
        "g",
        "[killed by SIGKILL]",
    ]


def test_the_shell_is_bash_and_gets_its_text_verbatim(run, home):
    assert run(
        "f = 'x'",
        "!for f in a b; do echo $f; done",
        "!echo {g} $HOME",
        "![[ 1 ]] && echo bash",
        "sh('echo ' + 'x' * 200_000 + ' | wc -c')",
    )[1:] == ["a\nb", f"{{g}} {home}", "bash", "200001"]


def test_nothing_waits_for_a_person(no_commit, run):
    cat, commit, tty, log, cd = run(
        "!cat",
        "!git commit --allow-empty",
        "!read x </dev/tty",
        '!git commit -q --allow-empty -m "$(seq 300)"; git log --format=%B | wc -l; git -p log --format=%an',
        "!cd /",
    )
    assert cat == "(no output)" and log.split() == ["301", "Test"]
    assert "exit status" in commit and "exit status" in tty
    assert "os.chdir" in cd


def test_the_projects_venv_is_first_on_path_and_ours_is_not_there(start, model, project, home, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(home / "lazarus-venv"))  # As if Lazarus were installed there.
    ours = os.path.join(sys.prefix, "bin")
    monkeypatch.setenv("PATH", f"{ours}:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    show = "!echo $PATH $VIRTUAL_ENV"
    before, _, after = results(play(start(), model, show, "!mkdir -p .venv/bin", show))
    assert "/usr/bin" in before and sys.prefix not in before
    assert after.startswith(f"{project}/.venv/bin:") and after.endswith(f" {project}/.venv")


def test_a_command_ends_when_its_shell_does_and_late_output_is_labelled(agent, model, project):
    waiter = "!(until [ -e go ]; do sleep 0.02; done; echo afterwards) & echo ok"
    log = agent.status.directory / "jobs/1.log"
    wait = f"open('go', 'w').close()\nwhile 'afterwards' not in open({str(log)!r}).read(): pass"
    assert results(play(agent, model, waiter, wait, "1"))[0] == "ok"
    told = model.requests[2].news
    assert "[job 1 done" in told and "late output" in told and "afterwards" in told
    assert "afterwards" not in model.requests[3].news


def test_an_earlier_cells_thread_is_labelled_as_late(run):
    start = "import threading\ngo = threading.Event()\n"
    start += "t = threading.Thread(target=lambda: (go.wait(), print('hi')))\nt.start()"
    assert (
        run(start, "go.set(); t.join(); print('mine')")[1] == "[late, from an earlier cell's thread] hi\nmine"
    )


def test_a_timeout_ends_the_command_with_its_children_and_the_cell_goes_on(run):
    [output] = run("r = sh('sleep 100 & echo $!; wait', timeout=1)\nr.status")
    pid, remark, status = output.splitlines()
    assert (remark, status) == ("[timed out after 1 s]", "124")
    eventually(lambda: not alive(pid))


def test_a_background_command_has_a_handle_and_leaves_the_interpreter_free(run):
    outputs = run(
        "p = sh('until [ -e go ]; do sleep 0.02; done; echo out; exit 3', background=True)\np.status is None",
        "open('go', 'w').close()\n(p.wait(), p.text, p.log.read_text())",
        "q = sh('sleep 100', background=True)\nq.kill()\nq.status",
        "sh('sleep 100', 0.1, True).wait()",
    )
    assert outputs == ["True", "(3, 'out\\n', 'out\\n')", "-15", "124"]


def test_kill_zero_in_a_command_spares_the_interpreter(run):
    assert run("x = 1", "!kill 0", "x")[2] == "1"


def test_a_python_variable_is_not_silently_empty_in_a_bang_command(run, project):
    (project / "file1").touch()
    _, refused, warned, glob = run("d = 'build'", '!echo "$d/out"', "!echo [$d]", "!ls file?")
    assert "failed" in refused and "/out" not in refused and "sh(f'...')" in refused
    assert "not the Python variable" in warned and warned.endswith("[]")
    assert glob == "file1"


def test_the_habits_of_subprocess_work(run):
    code = "r = sh('pwd; exit 2', quiet=True, cwd='/')\n"
    code += "r.returncode, r.stdout + r.stderr, bool(r), bool(sh(':'))"
    assert run(code)[0].endswith("(2, '/\\n', False, True)")


def test_a_chatty_leftover_is_reported_three_times_and_then_only_logged(agent, model):
    log = agent.status.directory / "jobs/1.log"
    wait = f"import os\nsize = os.path.getsize(log := {str(log)!r})\nwhile os.path.getsize(log) == size: pass"
    play(agent, model, "!while :; do echo chatter; sleep 0.02; done &", *[wait] * 5)
    assert model.requests[-1].text.count("late output") == 3 and f"only in {log}" in model.requests[-1].text


def test_tail_prints_the_last_lines_and_the_status_and_keeps_the_rest(run):
    few, short, many, kept = run(
        "r = sh('seq 5; exit 2', tail=2)\nr.text",
        "sh('printf a', tail=2)",
        "sh('seq 50', tail=1)",
        "read('$LAZARUS_LOGS/3.1.log', 2, 2)\n!wc -l < $LAZARUS_LOGS/3.1.log",
    )
    assert few.splitlines() == ["[3 more lines]", "4", "5", "[exit status 2]", repr("1\n2\n3\n4\n5\n")]
    assert short == "a"
    assert many == "[49 more lines in $LAZARUS_LOGS/3.1.log]\n50"
    assert kept.split()[-2:] == ["2", "50"]


def test_tail_spends_no_lines_on_progress_dots(run):
    output = "2 items\ntests/a.py ..F. [ 50%]\n....s...\n.  [100%]\n1 failed\n"
    assert run(f"sh('cat', input={output!r}, tail=2)") == ["2 items\n1 failed"]


def test_the_log_of_a_tail_has_more_than_the_result_can_hold(run):
    smaller = "import sys; sys.modules['_lazarus.helpers.children'].KEPT = 1 << 18"
    told, counted = run(f"{smaller}\nsh('seq 400000', tail=1)", "!wc -l < $LAZARUS_LOGS/1.1.log")
    assert told == "[399999 more lines in $LAZARUS_LOGS/1.1.log]\n400000"
    assert counted.strip() == "400000"


def test_a_prompt_in_raw_mode_gets_a_carriage_return_on_a_terminal_that_has_a_size(run):
    script = "stty raw; stty size; head -c 5 | od -An -c"
    [told] = run(f"p = sh({script!r}, tty=True, background=True); p.wait(until='\\\\d')\np.send('demo');")
    assert told.split()[:7] == ["50", "200", "d", "e", "m", "o", "\\r"]


def test_input_of_any_size_is_the_commands_stdin(run):
    big = "len(sh('cat', input=b'x' * 5_000_000, quiet=True).text)"
    assert run("sh('cat', input='é')", big) == ["é", "5000000"]


def test_a_silent_failure_in_a_helper_names_its_command(run):
    assert run("def has(): return bool(sh('test -e f'))\nhas()") == ["[exit status 1: test -e f]\nFalse"]


def test_a_command_on_a_terminal_can_be_typed_to(run):
    script = "read -p 'name? ' name </dev/tty; printf \"hi $name> \"; sleep 100"
    asked, answered, interrupted, refused, short = run(
        f"p = sh({script!r}, tty=True)",
        "reply = p.send('Ann')\nprint(repr(reply), p.wait(0, until='name'))",
        "p.send('\\x03');",
        "p.send('more')",
        "sh('test -t 1 && echo yes', tty=True).status",
    )
    assert asked == "name? " and answered.startswith("hi Ann> \n[no match") and "'hi Ann> ' None" in answered
    assert "SIGINT" in interrupted and "has ended" in refused and short == "yes\n0"


def test_waiting_for_a_pattern_returns_the_match_or_says_why_not(run):
    ready, slow, dead = run(
        "p = sh(r'printf \"port \\e[1m81\\e[0m\\n\"; sleep 100', background=True)\n"
        "p.wait(until=r'port (\\d+)$')[1]",
        "p.wait(0.1, until='never')",
        "sh('echo in use; exit 1', background=True).wait(until='ready')",
    )
    assert ready == "'81'" and slow.startswith("[no match for 'never': job 2 still runs")
    assert dead.endswith("ended (exit status 1)]\nin use")


def test_a_line_that_the_terminal_would_cut_is_refused(run):
    assert "nothing was typed" in run("sh('cat', tty=True, background=True).send('x' * 5000)")[0]


def test_an_error_of_a_helper_shows_only_the_cells_own_frames(run):
    [told] = run("sh('true', cwd='absent')")
    assert told.count('File "') == 1 and "FileNotFoundError" in told


def test_braces_around_a_python_variable_get_a_warning(run):
    warned, plain = run("out = 'a'\n!echo {out}", "!echo a | awk '{print}'")
    assert "{out} is not the Python variable" in warned and warned.endswith("\n{out}")
    assert plain == "a"
