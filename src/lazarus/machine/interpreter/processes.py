"""A child and all that it starts, as one unit that cannot outlive the host.

The unit is a POSIX session: `nohup`, `&` and new process groups stay in it, and only a deliberate `setsid`
leaves. Run as a script, this file ends a session, so it imports nothing of Lazarus.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence

# The pipe closes when the host dies, however it dies. A shell costs almost no memory while it waits.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"; exec "$1" -I "$2" "$0"'


class ProcessSession:
    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        output: int,
        fds: Sequence[int] = (),
    ) -> None:
        quiet = subprocess.DEVNULL
        self.leader = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=quiet,
            stdout=output,
            stderr=output,
            pass_fds=fds,
            start_new_session=True,
        )
        watchdog = ["/bin/sh", "-c", _WATCHDOG, str(self.leader.pid), sys.executable, __file__]
        self._watchdog = subprocess.Popen(
            watchdog,
            cwd="/",
            env={},
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )

    def members(self) -> set[int]:
        return _members(self.leader.pid)

    def innermost(self) -> int:
        """The leader, or the program that it wraps. Call this before that has started anything itself."""
        if (members := self.members()) <= {self.leader.pid}:
            return self.leader.pid
        parents = _parents(members)
        return max(parents.keys() - parents.values(), default=self.leader.pid)

    def started_since(self, earlier: set[int], parent: int) -> set[int]:
        """What `parent` has started since `all_pids` gave `earlier`, and nothing that those have."""
        import psutil

        candidates = self.members()
        with contextlib.suppress(psutil.Error):  # Detached, but not yet let go of.
            candidates |= {child.pid for child in psutil.Process(parent).children(recursive=True)}
        parents = _parents(candidates)

        def is_new(pid: int) -> bool:
            with contextlib.suppress(OSError):
                if (group := os.getpgid(pid)) in earlier and group != self.leader.pid:
                    return False
            above = parents[pid]
            # An orphan is adopted by init, which in a sandbox is one of the members.
            adopted = above not in parents or above in (parent, parents.get(parent))
            return pid not in earlier and (adopted or is_new(above))

        return set(filter(is_new, parents))

    def others(self, apart_from: int) -> list[str]:
        """The commands that are running, for people and models to read."""
        if len(members := self.members()) <= 1:
            return []
        import psutil

        lines: list[str] = []
        with contextlib.suppress(psutil.Error):
            own = psutil.Process(apart_from)
            for pid in sorted(members - {apart_from} - {above.pid for above in own.parents()}):
                with contextlib.suppress(psutil.Error):
                    if (command := psutil.Process(pid).cmdline()) and command != own.cmdline():
                        lines.append(" ".join(" ".join(command).split())[:100])
        return lines

    def end(self) -> None:
        """Safe to call again: once the watchdog is gone, the session's id may belong to someone else."""
        if self._watchdog.returncode is not None:
            return
        if self.members() <= {self.leader.pid}:
            self.leader.kill()
        else:
            end_all(lambda: set(_parents(self.members())), (signal.SIGTERM,))
        self.leader.wait()
        self._watchdog.kill()
        self._watchdog.communicate()


def end_all(find: Callable[[], Collection[int]], politely: Sequence[int] = ()) -> None:
    """Give each of the polite signals a quarter of a second to work, then kill until nothing is found."""
    for number in politely:
        send(find(), number)
        deadline = time.monotonic() + 0.25
        while find() and time.monotonic() < deadline:
            time.sleep(0.01)
    for _ in range(100):
        if not (pids := find()):
            return
        send(pids, signal.SIGKILL)
        time.sleep(0.005)


def send(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def all_pids() -> set[int]:
    if sys.platform == "linux":  # This runs before every cell; psutil is imported only when there is work.
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    import psutil

    return set(psutil.pids())


def _members(session: int) -> set[int]:
    members: set[int] = set()
    for pid in all_pids():
        try:
            if pid and os.getsid(pid) == session:
                members.add(pid)
        except OSError:
            continue
    return members


def _parents(pids: Collection[int]) -> dict[int, int]:
    """The parent of each process that is still alive."""
    import psutil

    parents: dict[int, int] = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                parents[pid] = process.ppid()
    return parents


if __name__ == "__main__":
    end_all(lambda: _parents(_members(int(sys.argv[1]))))
