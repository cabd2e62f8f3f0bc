"""Starting detached sessions, and looking at them from outside."""

import contextlib
import os
import signal

import psutil

from lazarus.journal import listing
from lazarus.subcommands import sessions
from tests.support.driving import alive, eventually, lazarus


def detach(*arguments, **options):
    done = lazarus("--detach", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def row(session):
    return sessions.describe(listing.summarise(listing.find(session)))


def kill_host(session):
    pid = eventually(lambda: row(session).pid)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not alive(pid))
    return pid


def processes_of(home):
    """The processes that this test has started, known by its scratch HOME."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("HOME") == str(home):
                found.append(process)
    return found


def assert_nothing_is_left(home):
    eventually(lambda: not processes_of(home), "every process to end")
    assert not list(home.rglob("*.sock"))
