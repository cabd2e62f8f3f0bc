"""A child process and everything that it starts, as one unit that cannot outlive the host.

The unit is a POSIX session: `nohup`, `&` and new process groups stay in it, and only `setsid` leaves it.
When the host dies, the watchdog starts Python once more to end the session.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from lazarus.system.watchdog import Watchdog
from lazarus.worker import programs

_END_SESSION = f"""
import sys
sys.path[:] = sys.argv[2:]
from {__name__} import end_session
end_session(int(sys.argv[1]))
"""


class ProcessSession:
    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        output: int,
        errors: int | None = None,
        fds: Sequence[int] = (),
    ) -> None:
        self.leader = programs.start(
            command,
            cwd=cwd,
            env=env,
            stdout=output,
            stderr=output if errors is None else errors,
            pass_fds=fds,
            start_new_session=True,
        )
        path = filter(os.path.isabs, sys.path)
        script = [sys.executable, "-I", "-c", _END_SESSION, str(self.leader.pid), *path]
        self._watchdog = Watchdog(self.leader.pid, then=script)

    def members(self) -> set[int]:
        return session_members(self.leader.pid)

    def innermost(self) -> int:
        """The leader's pid, or in a sandbox the wrapped program's. Call it before that has children."""
        if (members := self.members()) <= {self.leader.pid}:
            return self.leader.pid
        parents = _parents(members)
        return max(parents.keys() - parents.values(), default=self.leader.pid)

    def started_since(self, earlier: set[int], parent: int) -> set[int]:
        """The descendants of `parent` that are new since `earlier`, except those of an older child."""
        # Children that have called `setsid` count too.
        parents = _parents(self.members() | with_descendants({parent}))

        def is_new(pid: int) -> bool:
            with contextlib.suppress(OSError):
                if (group := os.getpgid(pid)) in earlier and group != self.leader.pid:
                    return False
            above = parents[pid]
            # An orphan is adopted by init, which in a sandbox is one of the members.
            adopted = above not in parents or above in (parent, parents.get(parent))
            return pid not in earlier and (adopted or is_new(above))

        return set(filter(is_new, parents))

    def child_of(self, parent: int, pid: int) -> int | None:
        """Our pid for the child that `parent` knows as `pid`. A sandbox numbers its processes anew."""
        if parent == self.leader.pid:
            return pid
        for child in with_descendants({parent}) - {parent}:
            with contextlib.suppress(OSError), open(f"/proc/{child}/status", "rb") as status:
                if any(line.startswith(b"NSpid:") and int(line.split()[-1]) == pid for line in status):
                    return child
        return None

    def others(self, apart_from: int, also: Collection[int]) -> list[str]:
        """The running commands, except the worker `apart_from`. `also` leads sessions of terminals."""
        members = self.members().union(*map(session_members, also))
        return command_lines(members, apart_from) if len(members) > 1 else []

    def end(self) -> None:
        """Kill every member. A second call does nothing, as the session's id may be in use again."""
        if not self._watchdog.active:
            return
        if self.members() <= {self.leader.pid}:
            self.leader.kill()
        else:
            end_all(lambda: set(_parents(self.members())), (signal.SIGTERM,))
        self.leader.wait()
        self._watchdog.cancel()


def end_all(find: Callable[[], Collection[int]], first: Sequence[int] = ()) -> None:
    """Give each signal in `first` a quarter of a second to work, then kill until `find` finds nothing."""
    for number in first:
        programs.signal_processes(find(), number)
        deadline = time.monotonic() + 0.25
        while find() and time.monotonic() < deadline:
            time.sleep(0.01)
    for _ in range(100):
        if not (pids := find()):
            return
        programs.signal_processes(pids, signal.SIGKILL)
        time.sleep(0.005)


def send(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def command_lines(pids: set[int], worker: int) -> list[str]:
    """A line for each of `pids` that no other of them started, except `worker`, its wrappers and forks."""
    import psutil

    lines: list[str] = []
    with contextlib.suppress(psutil.Error):
        own = psutil.Process(worker)
        parents = _parents(pids - {worker} - {above.pid for above in own.parents()})
        for pid in sorted(pid for pid, parent in parents.items() if parent not in parents):
            with contextlib.suppress(psutil.Error):
                if (command := psutil.Process(pid).cmdline()) and command != own.cmdline():
                    words = command[2:] if command[0].endswith("/bash") and "-c" in command[1:2] else command
                    lines.append(" ".join(" ".join(words).split())[:100])
    return lines


def end_group(leader: int) -> None:
    """Interrupt and then end a process group, with the descendants that have left it."""
    found: set[int] = set()

    def find() -> set[int]:
        found.update(with_descendants(found | _having(os.getpgid, leader)))
        return set(_parents(found))

    end_all(find, (signal.SIGINT, signal.SIGTERM))


def end_session(leader: int) -> None:
    end_all(lambda: _parents(session_members(leader)))


def with_descendants(pids: set[int]) -> set[int]:
    import psutil

    found = set(pids)
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found |= {child.pid for child in psutil.Process(pid).children(recursive=True)}
    return found


def all_pids() -> set[int]:
    if sys.platform == "linux":  # This runs before every cell; psutil is imported only when there is work.
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    import psutil

    return set(psutil.pids())


def session_members(session: int) -> set[int]:
    return _having(os.getsid, session)


def _having(get_id: Callable[[int], int], wanted: int) -> set[int]:
    members: set[int] = set()
    for pid in all_pids():
        try:
            if pid and get_id(pid) == wanted:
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
