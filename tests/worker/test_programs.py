"""Starting programs without a fork, and signalling their processes."""

import os
import signal
import subprocess
import sys

import pytest

from lazarus.worker import programs
from tests.support.driving import play


def shell(script, **options):
    return programs.run(["sh", "-c", script], **options).stdout.decode().strip()


@pytest.fixture
def forking_fails(project, monkeypatch):
    """`subprocess` forks in this one function. The project is made first, because its fixture forks."""
    monkeypatch.setattr(subprocess, "_fork_exec", lambda *_: pytest.fail("a program was started by a fork"))
    try:
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ""], {}, setsid=True), 0)
    except NotImplementedError:
        pytest.skip("This build of Python cannot start a session with posix_spawn.")


def test_a_whole_turn_with_a_check_needs_no_fork(forking_fails, start, model, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    stream = play(start(cwd=folder, check="test -e made"), model, "write('made', '')")
    assert [change.path for change in stream[-1].files] == ["made"]


def test_libraries_can_be_made_to_start_programs_without_a_fork(forking_fails, monkeypatch, tmp_path):
    monkeypatch.setattr(subprocess, "Popen", subprocess.Popen)
    programs.use_in_libraries()
    assert subprocess.check_output("pwd", shell=True, cwd=tmp_path, text=True) == f"{tmp_path.resolve()}\n"


def test_a_folder_and_arguments_with_odd_names_stay_text(tmp_path):
    (folder := tmp_path / "-a $(b) 'c\n").mkdir()
    done = programs.run(["sh", "-c", 'pwd -P; echo "$0"', "$HOME *"], cwd=folder)
    assert done.stdout.decode() == f"{folder.resolve()}\n$HOME *\n"


def test_a_program_in_another_folder_gets_variables_that_a_shell_cannot_name(tmp_path):
    (tmp_path / "startup").write_text("echo the shell read this")
    given = {"with-dash": "1", "BASH_FUNC_f%%": "() { :\n}", "BASH_ENV": str(tmp_path / "startup")}
    code = f"import os; print(all(os.environ.get(name) == value for name, value in {given!r}.items()))"
    assert programs.run([sys.executable, "-S", "-c", code], cwd=tmp_path, env=given).stdout == b"True\n"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_missing_program_is_an_error_that_names_it(tmp_path, elsewhere):
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        programs.start(["no-such-program"], cwd=tmp_path if elsewhere else None)


def test_a_missing_folder_is_an_error_that_names_it(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone"):
        programs.start(["true"], cwd=tmp_path / "gone")


def test_a_bare_name_is_never_found_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted").write_text("#!/bin/sh\n")
    (tmp_path / "planted").chmod(0o755)
    with pytest.raises(FileNotFoundError):
        programs.start(["planted"], env={"PATH": ".::/bin"})


def test_a_program_inherits_only_the_descriptors_that_it_is_passed():
    with open(os.devnull) as passed, open(os.devnull) as leaky:
        os.set_inheritable(leaky.fileno(), True)
        script = f"for n in {passed.fileno()} {leaky.fileno()}; do test -e /dev/fd/$n && echo $n; done"
        assert shell(script, pass_fds=[passed.fileno()]) == str(passed.fileno())


def test_a_program_dies_of_a_closed_pipe_although_python_ignores_that():
    assert programs.run(["sh", "-c", "kill -PIPE $$"]).returncode == -signal.SIGPIPE


def test_a_program_can_lead_a_session_or_a_group():
    with programs.start(["cat"], stdin=programs.PIPE, start_new_session=True) as program:
        assert os.getsid(program.pid) == program.pid
    with programs.start(["cat"], stdin=programs.PIPE, process_group=0) as program:
        assert (os.getpgid(program.pid), os.getsid(program.pid)) == (program.pid, os.getsid(0))


def test_a_build_of_python_that_cannot_spawn_a_session_still_starts_one(monkeypatch):
    def unavailable(*_, **__):
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

    monkeypatch.setattr(os, "posix_spawn", unavailable)
    with programs.start(["cat"], stdin=programs.PIPE, start_new_session=True) as program:
        assert os.getsid(program.pid) == program.pid


def test_ending_the_first_command_of_two_does_not_start_the_second(tmp_path, monkeypatch):
    """The child is signalled first, and the shell gets time to notice, as can happen on a Mac."""
    script = "sh -c 'echo $$; exec sleep 60'; echo started"
    with programs.start(["sh", "-c", script], stdout=programs.PIPE) as parent:
        child, kill = int(parent.stdout.readline()), os.kill

        def kill_slowly(pid, number):
            kill(pid, number)
            if (pid, number) == (child, signal.SIGKILL):
                with pytest.raises(programs.TimeoutExpired):
                    parent.wait(0.1)

        monkeypatch.setattr(os, "kill", kill_slowly)
        programs.signal_processes([child, parent.pid], signal.SIGKILL)
        assert parent.stdout.read() == b""
