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
        "[exit status 2]\n'd\\n'",
        "['e', 'f']",
        "g",
        "[killed by SIGKILL]",
    ]


def test_the_shell_is_bash_and_gets_its_text_verbatim(run, home):
    assert run(
        "f = 'x'",
        "!for f in a b; do echo $f; done",
        "!echo {f} $HOME",
        "![[ 1 ]] && echo bash",
        "sh('echo ' + 'x' * 200_000 + ' | wc -c')",
    )[1:] == ["a\nb", f"{{f}} {home}", "bash", "200001"]


def test_nothing_waits_for_a_person(run):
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
