"""Keeping a Mac from going to sleep while it works, which would pause a run that was left overnight."""

import contextlib
import os
from collections.abc import Generator

from lazarus.worker import programs

CAFFEINATE = "/usr/bin/caffeinate"


@contextlib.contextmanager
def kept_awake() -> Generator[None]:
    """This does nothing on other systems, which lack the program. The display may still turn off."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            # With -w it also ends if this process is killed.
            command = [CAFFEINATE, "-i", "-w", str(os.getpid())]
            program = stack.enter_context(programs.start(command, env={}, start_new_session=True))
            stack.callback(program.kill)
        yield
