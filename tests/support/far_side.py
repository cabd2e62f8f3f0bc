"""A far side: a second process that has another home. With bubblewrap it sees the project at another path."""

import contextlib
import os
import shlex
import sys

import psutil

from tests.support import link, sandboxing


class Far:
    def __init__(self, folder, project, cache):
        self.folder, self.home, self.project = folder, folder / "far-home", project
        self.home.mkdir()
        self.words = []
        if sandboxing.works():
            # It is beside the real one, so that a path such as ../marker means the same on both sides.
            self.project = project.with_name("far-project")
            self.project.mkdir()
            self.words = [
                "bwrap",
                "--dev-bind",
                "/",
                "/",
                "--bind",
                project,
                self.project,
                "--tmpfs",
                project,
            ]
        python = os.path.dirname(os.path.realpath(sys.executable))
        self.words += ["env", f"HOME={self.home}", f"XDG_CACHE_HOME={cache}", f"PATH={python}:/usr/bin:/bin"]
        self.on = f"cmd:{shlex.join(map(str, self.words))}"

    def through_link(self, delay=0):
        words = [sys.executable, "-I", "-S", link.__file__, self.folder, delay, *self.words]
        return f"cmd:{shlex.join(map(str, words))}"

    @property
    def link(self):
        return psutil.Process(int((self.folder / "pid").read_text()))

    @property
    def sent(self):
        return (self.folder / "sent").read_bytes()

    def processes(self, word=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get("HOME") == str(self.home) and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def daemon(self):
        return next(each for each in self.processes() if "lazarus.machine.remote.daemon" in each.cmdline())
