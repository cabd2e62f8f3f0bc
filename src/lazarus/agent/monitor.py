"""Keeps the agent's view of its machine current.

The machine may be far away, so the agent cannot ask it something at every look. One thread waits in a long
poll instead, and all other code reads the latest `View`, or waits here for a job. That thread also receives
the cells' requests, which must be answered even while no turn is watching.
"""

import threading
from collections.abc import Callable

from lazarus.data.errors import LazarusError
from lazarus.data.results import Report
from lazarus.machine.interface import CellRequest, Machine, Outage, View

OnRequest = Callable[[CellRequest], None]
OnOutage = Callable[[Outage | None], LazarusError | None]
"""Is told of an outage many times a second, and once of its end. It returns an error to end all waits."""

_BUSY_POLL = 1.0
_IDLE_POLL = 5.0
_KEPT_OUTPUT = 8 << 10
"""Characters of a job's live output that are kept until someone watches it."""


class Monitor:
    def __init__(self, machine: Machine, cwd: str) -> None:
        self.view = View(0, cwd)
        self.outage: Outage | None = None
        self._machine = machine
        self._changed = threading.Condition()
        self._polled = self.view
        """The view that came with the latest live output."""
        self._output: dict[int, str] = {}
        self._failure: Exception | None = None
        self._given_up: LazarusError | None = None
        """What ends the waits that are under way. A later wait may belong to another turn."""
        self._stopped = False

    def start(self, on_request: OnRequest, on_outage: OnOutage) -> None:
        threading.Thread(target=self._poll, args=(on_request, on_outage), name="monitor", daemon=True).start()

    def stop(self) -> None:
        """Call this before closing the machine, which ends the last poll."""
        self._stopped = True

    def keep(self, view: View) -> View:
        """Take note of a view that some call returned. Returns the newest one."""
        with self._changed:
            self.view = max(self.view, view, key=lambda each: each.number)
            self._changed.notify_all()
            return self.view

    def refresh(self, wait_for_save: float = 0) -> View:
        """Ask the machine, for a decision that must not rest on a view that is a moment old."""
        return self.keep(self._machine.view(wait_for_save))

    def read(self, job: int, limit: int, cursor: int | None = None) -> Report:
        report, view = self._machine.read(job, limit, cursor)
        self._output.pop(job, None)
        self.keep(view)
        return report

    def cancel(self, job: int) -> None:
        self.keep(self._machine.cancel(job))

    def wait(self, job: int, seconds: float) -> tuple[str, bool]:
        """Wait until the job ends, or for `seconds`. Returns its live output, and whether it has ended."""

        def has_ended() -> bool:
            return not (self.view.is_running(job) or self._polled.is_running(job))

        with self._changed:
            self._given_up = None
            self._changed.wait_for(lambda: has_ended() or self._failure or self._given_up, seconds)
            if failure := self._failure or self._given_up:
                raise failure
            return self._output.pop(job, ""), has_ended()

    def _poll(self, on_request: OnRequest, on_outage: OnOutage) -> None:
        try:
            while not self._stopped:
                is_busy = any(job.state == "running" for job in self.view.jobs)
                update = self._machine.poll(_BUSY_POLL if is_busy else _IDLE_POLL)
                failure = on_outage(update.outage) if update.outage or self.outage else None
                self.outage = update.outage
                if failure:
                    self._machine.stop_waiting()
                with self._changed:
                    self._given_up = failure
                    self._polled = update.view
                    texts = ((job.job, update.output.get(job.job, "")) for job in update.view.jobs)
                    self._output = {n: (self._output.get(n, "") + text)[-_KEPT_OUTPUT:] for n, text in texts}
                    self.keep(update.view)
                for request in update.requests:
                    on_request(request)
        except Exception as error:  # Whoever waits for a job must hear of it.
            with self._changed:
                self._failure = error
                self._changed.notify_all()
