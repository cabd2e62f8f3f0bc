"""Running the user's --notify command when a run needs them. The work never waits for it."""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import msgspec

from lazarus import events
from lazarus.agent.opening import root_at_home
from lazarus.data.masking import masked_json
from lazarus.data.paths import search_path
from lazarus.data.settings import Settings
from lazarus.journal.session import Session
from lazarus.worker import programs

_LONG_WAIT = 60
"""Seconds from which a wait is worth a notification. The pauses of an outage soon grow to this."""
_SECONDS = 60
_SECONDS_AT_EXIT = 2
# The last notification may outlive the host, so its time limit has to be kept by a process of its own.
_WITH_TIME_LIMIT = f"""
import os, signal, subprocess, sys
try:
    sys.exit(subprocess.call(sys.argv[1], shell=True, timeout={_SECONDS}))
except subprocess.TimeoutExpired:
    os.killpg(0, signal.SIGKILL)
"""


class Notifier:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._settings = settings
        self._longest_wait = 0.0
        """In seconds, of the present outage."""
        self._running: list[threading.Thread] = []

    @property
    def in_outage(self) -> bool:
        return self._longest_wait > 0

    def observe(self, event: events.Event, position: int) -> None:
        """Take each of the session's events, with the number of its record if it has one."""
        match event:
            case events.Waiting():
                worth_telling = self._longest_wait < _LONG_WAIT <= event.seconds
                self._longest_wait = max(self._longest_wait, event.seconds)
            case events.TurnFinished():  # That of a user's cell or a handoff has no record.
                worth_telling, self._longest_wait = bool(position) or event.error_kind == "journal", 0
            case events.Replied() | events.TextDelta() | events.ThinkingDelta():
                worth_telling, self._longest_wait = False, 0
            case _:
                worth_telling = isinstance(event, events.ApprovalRequested | events.Asked)
        if worth_telling and self._settings.notify:
            thread = threading.Thread(target=self._report, args=(self._start(event),), daemon=True)
            thread.start()
            self._running = [*filter(threading.Thread.is_alive, self._running), thread]

    def finish(self) -> None:
        """Give the last command a moment. If it fails after the session is closed, nobody learns of that."""
        deadline = time.monotonic() + _SECONDS_AT_EXIT
        for thread in self._running:
            thread.join(deadline - time.monotonic())

    def _start(self, event: events.Event) -> programs.Program | OSError:
        """The command's stdin is the event as --json prints it, and which session it is from."""
        header, settings = self._session.header, self._settings
        source = {"session_id": header.id, "directory": str(self._session.folder.path), "root": header.root}
        line = masked_json({"version": 1, **msgspec.to_builtins(event), **source})
        environment = {
            name: value for name, value in os.environ.items() if name not in settings.key_variables
        }
        if settings.sandbox != "off":  # A cell could plant a program wherever it can write.
            environment["PATH"] = search_path(
                root_at_home(settings, header.root), *map(Path, settings.allow_write)
            )
        command = [sys.executable, "-I", "-S", "-c", _WITH_TIME_LIMIT, settings.notify or ""]
        try:
            with tempfile.TemporaryFile() as stdin:
                stdin.write(line + b"\n")
                stdin.seek(0)
                return programs.start(command, env=environment, stdin=stdin, start_new_session=True)
        except OSError as error:
            return error

    def _report(self, started: programs.Program | OSError) -> None:
        """This runs on a thread of its own, also because an observer must not write a record."""
        if isinstance(started, OSError):
            self._session.warn(f"The --notify command could not start: {started.strerror}.")
        elif (status := started.wait()) < 0:
            self._session.warn(f"The --notify command took over {_SECONDS} seconds.")
        elif status:
            cause = ", as a program in it was not found" if status == 127 else ""
            self._session.warn(f"The --notify command failed with status {status}{cause}.")
