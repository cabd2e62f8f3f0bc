"""Jobs, interrupts, and the life and death of the worker."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from lazarus import events
from lazarus.machine.interpreter import launch, logs, supervisor
from lazarus.worker.protocol import INTERRUPT
from tests.support.driving import LAZARUS, alive, eventually, lazarus, of, play, results
from tests.support.model_server import KEY, call, cell, say

GATED = "import os, time\nprint('before')\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('after')"


def job(**arguments):
    return say("", call("job", **arguments))


def then(action, step):
    """A step that does something first."""
    return lambda _: (action(), step)[1]


def cancel_at(agent, model, code, marker):
    """Cancel the turn once the cell has printed `marker`. Returns what the model next hears."""
    model.script(cell(code, yield_after=60))
    shown = ""
    for event in agent.run("Go."):
        if isinstance(event, events.Output) and marker in (shown := shown + event.text):
            agent.cancel()
    assert event.outcome == "interrupted"
    eventually(lambda: " running " not in agent.status.jobs[-1])
    return shown


def test_a_slow_cell_goes_on_as_a_job_that_can_be_read_reread_and_waited_for(agent, model, project):
    log = agent.status.directory / "jobs/1.log"
    handle, partial, refused, handoff, listing, rest, again, unknown = results(
        play(
            agent,
            model,
            cell(GATED, yield_after=0),
            then(lambda: eventually(lambda: log.read_text() == "before\n"), job(id=1)),
            cell("open('ran', 'w')"),
            say("", call("start_new_loop", code="pass")),
            job(),
            then((project / "go").touch, job(id=1, wait=100)),
            job(id=1, cursor=3),
            job(id=9),
        )
    )
    assert handle.startswith("[job 1 running") and (handle + partial).count("before") == 1
    assert "job 1 is still running" in refused and "job 1 is still running" in handoff
    assert not (project / "ran").exists()
    assert re.fullmatch(r"\[job 1 running for .*\] import os, time", listing)
    assert re.fullmatch(r"\[job 1 done after .*\]\nafter", rest)
    assert again.endswith("bytes 3 to 13 of 13]\nore\nafter")
    assert "no job 9" in unknown


def test_a_job_that_ends_unread_is_reported_once(agent, model, project):
    def finish():
        (project / "go").touch()
        eventually(lambda: " done " in agent.status.jobs[0])

    play(agent, model, cell(GATED, yield_after=0), then(finish, cell("1")), "2")
    assert model.requests[-1].text.count("after\n") == 1 and "[job 1 done" in model.requests[2].news


def test_if_the_model_stops_while_a_cell_runs_it_is_handed_the_result(agent, model, project):
    model.script(cell(GATED, yield_after=0), say("It is running."), say("Now it is done."))
    for event in agent.run("Go."):
        if isinstance(event, events.CallStarted) and event.tool == "wait":
            (project / "go").touch()
    assert event.text == "Now it is done." and "after" in model.requests[2].news


def test_several_calls_in_one_reply_run_in_order(run):
    calls = [call("python", code=code, yield_after=60) for code in ("x = [1]", "1 / 0", "x + [2]")]
    assert run(say("", *calls))[2] == "[1, 2]"


def test_a_timeout_keeps_output_and_state_and_ends_what_the_cell_started(run, time_out):
    code = (
        "x = 2\nsh('nohup sleep 100 >/dev/null 2>&1 & echo $!')\nimport time; print('now'); time.sleep(100)"
    )
    status, pid, *_ = time_out(code).splitlines()
    assert status.startswith("[job 1 timed out") and run("x") == ["2"]
    assert not alive(pid)


def test_the_time_that_a_worker_takes_to_boot_does_not_count_against_a_cell(
    start, model, tmp_path, monkeypatch, job_time
):
    def boot_slowly():
        job_time.advance(200)
        job_time.wait_until_counted()
        (tmp_path / "go").touch()

    real = f"os.execv(sys.executable, [sys.executable, {str(launch._BOOT)!r}, *sys.argv[1:]])"
    gate = f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
    (tmp_path / "boot.py").write_text(f"import os, sys, time\n{gate}\n{real}")
    monkeypatch.setattr(launch, "_BOOT", tmp_path / "boot.py")
    steps = cell("6 * 7", timeout=100, yield_after=0), then(boot_slowly, job(id=1, wait=100))
    status, output = results(play(start(), model, *steps))[1].splitlines()
    assert status.startswith("[job 1 done") and output == "42"


def test_a_boot_that_hangs_does_not_hold_a_cell_for_ever(start, model, tmp_path, monkeypatch):
    (tmp_path / "boot.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr(launch, "_BOOT", tmp_path / "boot.py")
    monkeypatch.setattr(supervisor, "_BOOT_ALLOWANCE", 0.1)
    [told] = results(play(start(), model, cell("1", timeout=0.1)))
    assert "timed out" in told and "it had not started" in told


@pytest.mark.parametrize("wait", ["!echo now; sleep 100", "import os; os.system('echo now; sleep 100')"])
def test_an_interrupt_during_a_command_skips_the_rest_of_the_cell(agent, model, run, project, wait):
    cancel_at(agent, model, f"x = 1\n{wait}\nopen('ran', 'w')", "now")
    assert run("x") == ["1"]
    assert "[job 1 cancelled" in model.requests[-1].text and not (project / "ran").exists()


def test_cancelling_a_cell_spares_what_earlier_cells_started(agent, model, run):
    [pids] = run(
        "import subprocess\nservers = sh('while :; do sleep 0.05; done', background=True)\n"
        "servers = servers, subprocess.Popen(['sleep', '100'])\n"
        "print(*(server.pid for server in servers))"
    )
    mine = "p = subprocess.Popen(['sleep', '100'], start_new_session=True)\nprint(p.pid, 'now')\np.wait()"
    shown = cancel_at(agent, model, mine, "now")
    assert all(map(alive, pids.split())) and not alive(shown.split()[0])


def test_the_job_tool_answers_and_kills_while_the_worker_is_stuck(agent, model, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE", 0.5)
    stubborn = (
        "import signal, time\n"
        "for s in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2): signal.signal(s, signal.SIG_IGN)\n"
        "print('stuck')\nwhile True: time.sleep(1)"
    )
    log = agent.status.directory / "jobs/1.log"
    cancel = then(lambda: eventually(log.read_text), job(id=1, cancel=True))
    _, killed, fresh = results(play(agent, model, cell(stubborn, yield_after=0), cancel, "'time' in dir()"))
    assert killed.startswith("[job 1 lost") and "The state was lost" in killed and fresh == "False"


@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        ("os._exit(3)", "exit status 3"),
        ("os.kill(os.getpid(), 11)", "SIGSEGV"),
        ("os.closerange(0, 999)", "ended"),
        ("os.closerange(0, 999); os.execlp('sh', 'sh', '-c', 'sleep 0.7; exit 4')", "exit status 4"),
        ("os.closerange(0, 999); os.execlp('sleep', 'sleep', '100')", "cut its link"),
    ],
)
def test_a_crash_shows_its_output_and_cause_and_the_next_cell_runs_in_the_same_place(
    run, model, project, crash, cause
):
    code = (
        f"import os\nos.mkdir('sub'); os.chdir('sub')\nprint(sh('sleep 100', background=True).pid)\n{crash}"
    )
    lost, where = run(code, "!pwd")
    status, pid, *_ = lost.splitlines()
    assert status.startswith("[job 1 lost") and cause in status and not alive(pid)
    assert where == str(project / "sub") and model.requests[0].system == model.requests[-1].system


def test_a_cell_written_for_a_worker_that_has_since_died_is_not_run(agent, model):
    def kill(seen):
        os.kill(pid := int(seen.news), signal.SIGKILL)
        eventually(
            lambda: not alive(pid) and (not psutil.pid_exists(pid) or psutil.Process(pid).num_threads() == 1)
        )
        return cell("print('ran')")

    _, refused, fresh = results(play(agent, model, "import os; os.getpid()", kill, "1"))
    assert refused.startswith("[not run") and "SIGKILL" in refused and fresh == "1"


def test_a_worker_that_cannot_start_says_why(start, model, tmp_path, monkeypatch):
    (tmp_path / "boot.py").write_text("raise ImportError('broken on purpose')")
    monkeypatch.setattr(launch, "_BOOT", tmp_path / "boot.py")
    play(start(), model, "1")
    assert "while starting" in model.requests[-1].text and "broken on purpose" in model.requests[-1].text


def test_long_output_gives_head_tail_count_and_a_whole_log(agent, run):
    lines, error = run("for n in range(30_000): print(n)", "raise ValueError('\\x01é' * 100_000)")
    log = agent.status.directory / "jobs/1.log"
    assert lines.startswith("[job 1 done") and "\n0\n1\n" in lines and lines.endswith("\n29999")
    assert re.search(rf"\d+ bytes left out, from byte \d+ of {log}", lines)
    assert log.read_text().split() == [str(n) for n in range(30_000)]
    assert max(len(lines.encode()), len(error.encode())) < 49 << 10


def test_endless_output_stops_at_the_log_limit_and_says_why(agent, run, monkeypatch):
    monkeypatch.setattr(logs, "LIMIT", 3 << 20)
    stopped, state, background = run("x = 1\n!yes", "x", "sh('yes', background=True).wait()")
    assert "failed" in stopped.partition("\n")[0] and "limit of 3 MiB" in stopped and state == "1"
    assert (agent.status.directory / "jobs/1.log").stat().st_size == 3 << 20
    assert background == str(-signal.SIGPIPE)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_a_gibibyte_of_output_leaves_the_hosts_memory_flat_under_a_cap(model, project, tmp_path):
    peak = "import os\n[l.split()[1] for l in open(f'/proc/{os.getppid()}/status') if 'VmHWM' in l][0]"
    flood = cell("os.system('head -c 1100M /dev/zero')", yield_after=60)
    model.script(cell(peak), flood, job(id=2, wait=100), cell(peak), say("Done."))
    capped = ["bash", "-c", 'ulimit -d 400000; exec "$@"', "-", *LAZARUS]
    session = tmp_path / "session"
    done = subprocess.run([*capped, "--prompt", "Flood.", "--session-dir", session], capture_output=True)
    size = (session / "jobs/2.log").stat().st_size
    (session / "jobs/2.log").unlink()
    assert done.returncode == 0 and size == 1 << 30 and "limit of 1024 MiB" in model.requests[-1].text
    before, after = (int(model.requests[n].news.strip("'")) for n in (1, 4))
    assert after - before < 20_000


@pytest.mark.parametrize("ending", [None, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_however_the_host_ends_its_processes_end_and_detached_ones_are_left(model, project, ending):
    detach = """
import os, subprocess
script = 'until [ -e go ]; do sleep 0.02; done; echo late; touch survived'
detached = subprocess.Popen(['sh', '-c', script], start_new_session=True)
"""
    code = """
pids = [detached.pid, os.getpid(), subprocess.Popen(['sleep', '100']).pid]
pids.append(sh('timeout 100 sleep 100', background=True).pid)
pids.append(sh('nohup sleep 100 >/dev/null 2>&1 & echo $!').text)
open('pids.tmp', 'w').write(' '.join(map(str, pids))); os.rename('pids.tmp', 'pids')
"""
    holds_the_gil = (
        "import itertools; sum(itertools.repeat(0))" if ending == signal.SIGKILL else "sh('sleep 100')"
    )
    model.script(
        cell(detach, yield_after=60), cell(code + holds_the_gil * bool(ending), yield_after=60), say("Done.")
    )
    host = subprocess.Popen([*LAZARUS, "--prompt", "Go."], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    eventually((project / "pids").exists)
    detached, *ours = (project / "pids").read_text().split()
    try:
        if ending:
            host.send_signal(ending)
        assert b'Traceback (most recent call last):\n  File "/' not in host.communicate()[1]
        assert host.returncode == {None: 0, signal.SIGKILL: -9}.get(ending, 128 + (ending or 0))
        eventually(lambda: not any(map(alive, ours)))
        assert alive(detached)
    finally:
        (project / "go").touch()
    eventually(lambda: not alive(detached))
    assert ending == signal.SIGKILL or (project / "survived").exists()


def test_keys_are_absent_from_the_worker_and_masked_everywhere(model, project, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (project / ".env").write_text(f"KEY={KEY}\n")
    look = "import os, sys\nprint('OPENAI_API_KEY' in os.environ, 'task' in str(sys.orig_argv))\n!cat .env"
    model.script(cell(look, yield_after=60), say(f"It is {KEY}."))
    done = lazarus("--json", "--prompt", f"A secret task with {KEY}.", "--session-dir", tmp_path / "session")
    assert model.requests[1].news == "False False\nKEY=[masked]"
    stored = b"".join(path.read_bytes() for path in (tmp_path / "session").rglob("*") if path.is_file())
    for text in (stored.decode(errors="replace"), done.stdout, done.stderr, model.requests[1].raw.decode()):
        assert KEY[3:20] not in text


def test_a_named_key_is_passed_through(start, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    stream = play(start(pass_env=["GEMINI_API_KEY"]), model, "!echo $GEMINI_API_KEY")
    assert results(stream) == ["[masked]"] and KEY not in "".join(e.text for e in of(events.Output, stream))


def test_an_interrupt_stops_the_cells_threads_and_their_queued_work(agent, model, run, project):
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
def spin():
    while True: pass
(spinner := threading.Thread(target=spin)).start()
with ThreadPoolExecutor(1) as pool:
    ready = threading.Event()
    first = pool.submit(lambda: ready.wait() and sh('echo now; sleep 100'))
    queued = [pool.submit(sh, 'touch ran') for _ in range(20)]
    ready.set()
"""
    cancel_at(agent, model, code, "now")
    assert run("spinner.join(); pool.shutdown(); all(future.cancelled() for future in queued)") == ["True"]
    assert not (project / "ran").exists()


def test_a_thread_does_not_go_on_to_its_next_command_while_the_interrupt_is_on_its_way(
    agent, model, run, project, monkeypatch
):
    monkeypatch.setattr(supervisor, "_ACKNOWLEDGED_WITHIN", supervisor.GRACE)
    code = f"""
import signal, threading, time
(chain := threading.Thread(target=lambda: (sh('echo now; sleep 100'), sh('touch ran')))).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [{int(INTERRUPT)}])  # So it is noticed only between the sleeps.
while True: time.sleep(0.5)
"""
    cancel_at(agent, model, code, "now")
    assert run("chain.join()") == ["(no output)"]
    assert not (project / "ran").exists()


def test_a_reread_that_covers_a_finished_job_is_not_followed_by_the_same_as_news(agent, model):
    play(agent, model, cell("print('on' + 'ce')", yield_after=0), job(id=1, wait=100, cursor=0))
    assert model.requests[-1].text.count("once") == 1


def test_a_command_detached_through_sh_can_still_print_after_the_host_has_gone(start, model, project):
    script = "until [ -e go ]; do sleep 0.02; done; echo late; touch survived"
    detach = f"import os; os.setsid(); open('up', 'w'); os.system({script!r})"
    (project / "detach.py").write_text(detach)
    with start() as agent:
        play(agent, model, f"!{sys.executable} detach.py & until [ -e up ]; do sleep 0.02; done")
    (project / "go").touch()
    eventually((project / "survived").exists)
