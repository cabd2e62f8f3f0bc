"""Runs the `lazarus` command, and signals it just before its nth change to a project's files."""

import itertools
import os
import signal
import subprocess
import sys


def lazarus_killed_at(change, *arguments, number=signal.SIGKILL):
    command = [sys.executable, __file__, *map(str, (change, int(number), *arguments))]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=100)


if __name__ == "__main__":
    del sys.path[0]
    from lazarus.cli import main

    changes = itertools.count(1)

    def watch(event, arguments):
        # Only a restore names files by bytes, relative to an open folder.
        is_change = event in ("os.rename", "os.remove", "os.rmdir") and isinstance(arguments[0], bytes)
        is_tidying = event == "os.remove" and is_change and arguments[0].endswith(b".tmp")
        if is_change and not is_tidying and next(changes) == int(sys.argv[1]):
            os.kill(os.getpid(), int(sys.argv[2]))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(watch)
    sys.exit(main(sys.argv[3:]))
