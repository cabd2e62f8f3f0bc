"""What a cell can do, and what it can do to the interpreter."""

import os
import sys

from tests.support.driving import play, results


def test_variables_last_and_the_last_value_is_shown(run):
    assert run("x = 20", "x * 2 + 2", "x;") == ["(no output)", "42", "(no output)"]


def test_strings_reach_files_byte_for_byte(run, project):
    text = ">>> f(1)\n...\n<<<<<<< HEAD\n   \n=======\nIn [1]: x\n!ls\n%time\nhelp?\n\u2028\x0c\n"
    write = f'open("out", "a").write("""\n{text}""")'
    run(write, f"!true\n{write}")
    assert (project / "out").read_text() == f"\n{text}" * 2


def test_project_modules_cannot_shadow_the_standard_library_or_the_worker(start, model, project):
    for name in ("json", "random", "IPython"):
        (project / f"{name}.py").write_text("raise SystemExit('shadowed')")
    (project / "lazarus_of_theirs.py").write_text("value = 7")
    (project / "lazarus").mkdir()
    (project / "lazarus/__init__.py").write_text("raise SystemExit('shadowed')")
    code = "import json, random, lazarus_of_theirs as theirs\njson.dumps(theirs.value)"
    assert results(play(start(), model, code))[0].startswith("'7'\n")


def test_a_missing_module_names_both_interpreters_and_the_ways_to_install(run, project):
    (project / ".venv/bin").mkdir(parents=True)
    missing, install = run("import only_in_the_project", "%conda install anything")
    assert sys.executable in missing and f"{project}/.venv/bin/python" in missing
    assert "%pip install" in missing and "--python" in missing
    assert "failed" in install and "sh()" in install


def test_a_stale_module_is_reported_and_a_quick_same_size_edit_is_seen(run, project):
    (project / "m.py").write_text("v = 1\n")
    first, edited, reloaded, child = run(
        f"import m\nsh('{sys.executable} -c \"import m\"')\nm.v",
        "import os\nold = os.stat('m.py')\nedit('m.py', '1', '2')\n"
        "os.utime('m.py', (old.st_atime, old.st_mtime))\nimport m",
        "import importlib\nimportlib.reload(m).v",
        f"!{sys.executable} -c 'import m; print(m.v)'",
    )
    assert (first, reloaded, child) == ("1", "2", "2")
    assert "stale in this interpreter: m." in edited
    assert not (project / "__pycache__").exists()


def test_nothing_keeps_a_shown_value_or_a_failed_frame_alive(run):
    setup = "import weakref, gc\nclass Big: pass\nbig = Big()\nref = weakref.ref(big)\nbig"
    fail = "def f(argument): 1 / 0\nf(big)"
    assert run(setup, fail, "del big\ngc.collect()\nref() is None")[-1] == "True"


def test_prompts_return_at_once_and_keep_the_state(run):
    *outputs, last = run(
        "x = 1", "input()", "import getpass; getpass.getpass()", "breakpoint()", "help()", "x"
    )
    assert "EOFError" in outputs[1] and "EOFError" in outputs[2]
    assert "skipped" in outputs[3]
    assert last == "1"


def test_exits_and_exhaustion_are_ordinary_errors(run):
    cells = [
        "import sys; sys.exit(2)",
        "exit()",
        "bytearray(1 << 60)",
        "def f(): f()\nf()",
        "raise KeyboardInterrupt",
    ]
    _, *errors, last = run("x = 1", *cells, "x")
    names = ["SystemExit: 2", "SystemExit", "MemoryError", "RecursionError", "KeyboardInterrupt"]
    for error, name in zip(errors, names, strict=True):
        assert " failed " in error.partition("\n")[0] and name in error and len(error) < 1000
    assert last == "1"


def test_a_traceback_shows_the_cell_and_none_of_the_machinery(run):
    [error] = run("def f():\n    edit('absent', 'a', 'b')\nf()")
    assert 'File "<cell 1>", line 2, in f' in error and "FileNotFoundError" in error
    assert "IPython" not in error and "editing.py" not in error


def test_a_cells_source_is_kept_only_while_its_code_lives(run):
    *_, error, kept = run(
        "x = [n for n in range(3)]",
        "inner = (lambda: lambda: 1 / 0)()",
        "numbers = (n for n in x)",
        "inner()",
        "import linecache; [n for n in (1, 2, 3) if f'<cell {n}>' in linecache.cache]",
    )
    assert "lambda: lambda: 1 / 0" in error and kept == "[2, 3]"


def test_a_forked_child_ends_at_the_end_of_the_cell(run):
    fork = "import os\nme = os.getpid()\nif pid := os.fork():\n    print(os.waitpid(pid, 0)[1])"
    assert run(fork, "os.getpid() == me") == ["0", "True"]


def test_await_and_asyncio_run_and_pools_all_work(run):
    pool = "with mp.get_context({!r}).Pool(1) as pool: print(pool.map(square, [2, 3]))"
    outputs = run(
        "import asyncio, multiprocessing as mp\ndef square(n): return n * n\nasync def one(): return 1",
        "task = asyncio.create_task(one())\nawait asyncio.sleep(0)",
        "asyncio.run(one())",
        "await task",
        pool.format("fork"),
        pool.format("spawn"),
        "import threading\nlock = threading.Lock()\ndef square(n): return lock\n" + pool.format("spawn"),
    )
    assert outputs[2:6] == ["1", "1", "[4, 9]", "[4, 9]"]
    assert "cannot send square to a process" in outputs[6] and "get_context('fork')" in outputs[6]


def test_an_interrupted_await_never_resumes(run, time_out, project):
    waiting = "import asyncio\ngo = asyncio.Event()\nprint('now')\nawait go.wait()\nopen('ran', 'w')"
    assert "timed out" in time_out(waiting)
    assert "Error" not in run("go.set()\nawait asyncio.sleep(0.05)")[0]
    assert not (project / "ran").exists()


def test_damaged_streams_and_helpers_are_back_in_the_next_cell(run):
    damage = [
        "import os, sys, io; os.close(1); os.close(0)",
        "sys.stdout = io.StringIO()",
        "sys.stdout.close(); sys.stderr = None",
        "os.set_blocking(1, False); os.write(3, b'junk')",
        "import json, signal; json.dumps = json.loads = None; signal.signal(signal.SIGUSR2, signal.SIG_DFL)",
        "sys.setrecursionlimit(60); os.environ.clear()",
        "sh = 1; del sh",
        "%reset -f",
        "globals().clear()",
    ]
    steps = [step for code in damage for step in (code, "print('ok'); sh('echo shell')")]
    assert run(*steps)[1::2] == ["ok\nshell"] * len(damage)


def test_an_error_is_shown_even_if_the_cell_closed_its_output(run):
    assert "ZeroDivisionError" in run("import os; os.close(1); os.close(2); 1 / 0")[0]


def test_stdout_and_stderr_are_one_ordered_stream(run):
    code = "import os, sys\nprint(1)\nprint(2, file=sys.stderr)\n"
    code += "os.system('echo 3 >/dev/stderr')\nos.write(1, b'4')\nprint(5)"
    assert run(code) == ["1\n2\n3\n45"]


def test_bad_bytes_surrogates_and_control_codes_become_harmless_text(run, project):
    (project / os.fsdecode(b"caf\xe9")).touch()
    invalid, name, error, controls, frames = run(
        "import os; os.write(1, b'a\\xffb');",
        "!ls",
        "raise ValueError('x' + chr(0xD800))",
        "print('\\x1b]0;title\\x07\\x1b[2J\\x1b[31mred\\x1b[0m\\x08')",
        "for n in range(9000): print(f'\\rstep {n}', end='')",
    )
    assert (invalid, name, controls, frames) == ("a\ufffdb", "caf\ufffd", "red", "step 8999")
    assert error.endswith("ValueError: x?")


def test_deleting_the_current_directory_falls_back_to_the_root(run, project):
    gone, where = run("import os; os.mkdir('d'); os.chdir('d'); os.rmdir('../d')", "!pwd")
    assert "deleted" in gone and where == str(project)


def test_an_alarm_that_a_cell_leaves_does_not_end_the_interpreter(run):
    assert run("import signal; signal.alarm(100); 1 / 0", "signal.alarm(0)")[1] == "0"


def test_a_project_package_that_ours_hides_is_named(run, project):
    (project / "src/yaml").mkdir(parents=True)
    (project / "src/yaml/__init__.py").touch()
    first, second = run("import yaml", "import yaml")
    assert "not the project's own" in first and second == "(no output)"


def test_a_syntax_error_does_not_echo_a_long_cell(run):
    assert len(run("text = '''" + "line\n" * 2000)[0]) < 600


def test_display_shows_text_and_points_to_show_image_for_a_picture(run):
    code = "from IPython.display import *\ndisplay(Markdown('# Title'), Image(b'GIF89a'))\nHTML('<b>a</b>')"
    title, _, pointer, html = run(code)[0].splitlines()
    assert (title, html) == ("# Title", "<b>a</b>")
    assert "show_image" in pointer


def test_the_error_names_a_helper_that_a_variable_hides(run):
    hidden, local, unrelated = run(
        "for score in [1.5]: pass\nscore('idea')", "def f(read): read('a')\nf(1)", "score + 'a'"
    )
    assert "`del score` brings the helper back" in hidden
    assert "hides the helper read. Rename" in local
    assert "hides" not in unrelated
