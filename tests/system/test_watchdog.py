import signal
import subprocess
import sys

import pytest

from lazarus.system.watchdog import Watchdog


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(("graceful", "ended_by"), [(False, signal.SIGKILL), (True, signal.SIGTERM)])
def test_the_group_ends_when_the_host_is_killed(child, graceful, ended_by):
    script = f"""if True:
        import os
        from lazarus.system.watchdog import Watchdog
        watchdog = Watchdog({child.pid}, graceful={graceful})
        os.kill(os.getpid(), 9)
    """
    subprocess.run([sys.executable, "-c", script])
    assert child.wait(30) == -ended_by


def test_killing_the_group_is_immediate_and_runs_the_next_command(child, tmp_path):
    watchdog = Watchdog(child.pid, graceful=True, then=["touch", str(tmp_path / "a b")])
    watchdog.kill_group()
    watchdog.kill_group()
    assert child.wait(30) == -signal.SIGKILL
    assert (tmp_path / "a b").exists()


def test_a_cancelled_watchdog_leaves_the_group_alone(child):
    watchdog = Watchdog(child.pid)
    watchdog.cancel()
    watchdog.kill_group()
    child.terminate()
    assert child.wait(30) == -signal.SIGTERM
