"""Making sure that a child's process group does not outlive this process."""

import subprocess
from collections.abc import Sequence

# `read` succeeds when `kill_group` sends a line, and fails when this process dies and its pipe closes.
_KILL = 'kill -s KILL -- "-$0"; exec "$@"'
_AT_ONCE = f"read _; {_KILL}"
_GRACEFULLY = f'read _ || {{ kill -s TERM -- "-$0"; sleep 1; }}; {_KILL}'


class Watchdog:
    """A shell that kills the process group `group` when this process dies, even by SIGKILL.

    If `graceful`, the group first gets SIGTERM and a second to exit. The command `then` runs after the kill.
    """

    def __init__(self, group: int, *, graceful: bool = False, then: Sequence[str] = ()) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _GRACEFULLY if graceful else _AT_ONCE, str(group), *then],
            cwd="/",
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def active(self) -> bool:
        return self._shell.returncode is None

    def kill_group(self) -> None:
        """Kill the group now, and stop watching. A second call does nothing."""
        if self.active:
            self._shell.communicate(b"\n")

    def cancel(self) -> None:
        """Stop watching. Call this once the group has ended, because its id may be used again."""
        if self.active:
            self._shell.kill()
            self._shell.communicate()
