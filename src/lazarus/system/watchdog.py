"""Making sure that a child's process group does not outlive this process."""

from collections.abc import Sequence

from lazarus.worker import programs

# `read` succeeds when `kill_group` sends a line, and fails when this process dies and its pipe closes.
# The group is stopped before it is signalled, for the reason that `programs.signal_group` gives.
_TERMINATE = 'for signal in STOP TERM CONT; do kill -s $signal -- "-$0"; done'
_KILL = 'for signal in STOP KILL; do kill -s $signal -- "-$0"; done; exec "$@"'
_AT_ONCE = f"cd /; read _; {_KILL}"
_GRACEFULLY = f"cd /; read _ || {{ {_TERMINATE}; sleep 1; }}; {_KILL}"


class Watchdog:
    """A shell that kills the process group `group` when this process dies, even by SIGKILL.

    If `graceful`, the group first gets SIGTERM and a second to exit. The command `then` runs after the kill.
    """

    def __init__(self, group: int, *, graceful: bool = False, then: Sequence[str] = ()) -> None:
        self._shell = programs.start(
            ["/bin/sh", "-c", _GRACEFULLY if graceful else _AT_ONCE, str(group), *then],
            env={},
            stdin=programs.PIPE,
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
