"""The one way in which Lazarus starts a program, in the host and in the worker, and signals its processes.

On a Mac, `subprocess` forks whenever it is given a folder, a new session or a bare name. Once a process has
used the network, Apple's libraries can crash such a child before it runs exec, and then no program starts
any more. `posix_spawn` runs no code of ours in the child, so it is safe. It is used on Linux too, so that
the tests cover it. Pipes, waiting and timeouts are still those of `subprocess.Popen`.
"""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from subprocess import DEVNULL, PIPE, STDOUT, TimeoutExpired
from typing import IO, Any

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "AwakeClock",
    "Program",
    "TimeoutExpired",
    "inheritable",
    "run",
    "signal_group",
    "signal_processes",
    "start",
    "use_in_libraries",
]

Command = Sequence["str | bytes | os.PathLike[str]"]
Stream = int | IO[Any] | None

_Popen: Any = subprocess.Popen
_LONGEST_STEP = 0.5


class Program(subprocess.Popen[bytes]):
    """A `Popen` that was started by `posix_spawn`. It replaces the one private method that forks."""

    def __init__(self, *arguments: Any, process_group: int | None = None, **options: Any) -> None:
        self._group = process_group  # Python 3.10 does not know this argument.
        super().__init__(*arguments, **options)

    def _execute_child(self, *arguments: Any) -> None:
        # The parameters differ between versions of Python, so they are read by name.
        given = dict(zip(_Popen._execute_child.__code__.co_varnames[1:], arguments, strict=False))
        try:
            self.pid = _spawn(given, self._group)
        except NotImplementedError:  # Some builds for old Linux lack `setsid` here. Forking is safe there.
            _Popen._execute_child(self, *arguments)
            return
        self._child_created = True
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        _Popen._close_pipe_fds(self, *(given[name] for name in pipes))


def start(
    command: Command,
    *,
    cwd: "str | os.PathLike[str] | None" = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = DEVNULL,
    stderr: Stream = DEVNULL,
    pass_fds: Collection[int] = (),
    start_new_session: bool = False,
    process_group: int | None = None,
    bufsize: int = -1,
) -> Program:
    """As `subprocess.Popen`, except that the streams lead nowhere by default. None passes ours on.

    A bare name is looked for only in the absolute entries of `PATH`, so never in the current folder.
    """
    return Program(
        command,
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        start_new_session=start_new_session,
        process_group=process_group,
        bufsize=bufsize,
    )


def run(
    command: Command, *, input: bytes | None = None, timeout: float | None = None, **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Run a program to its end, with the `options` of `start`. Its stdout and stderr are kept by default."""
    streams: dict[str, Any] = {"stdin": DEVNULL if input is None else PIPE, "stdout": PIPE, "stderr": PIPE}
    with start(command, **streams | options) as program:
        try:
            output, errors = program.communicate(input, timeout)
        except BaseException:
            if options.get("start_new_session"):
                signal_group(program.pid, signal.SIGKILL)
            program.kill()
            raise
    return subprocess.CompletedProcess(program.args, program.returncode, output, errors)


def use_in_libraries() -> None:
    """Have libraries start their programs in this way too: MCP servers, the browser and the clipboard.

    Only the `lazarus` command does this. A program that embeds Lazarus keeps its own `subprocess`.
    """
    subprocess.Popen = Program


def signal_group(group: int, number: int) -> None:
    """Signal a process group as if all its members got the signal at once."""
    _signal_at_once(os.killpg, [group], number)


def signal_processes(pids: Collection[int], number: int) -> None:
    _signal_at_once(os.kill, pids, number)


def _signal_at_once(send: Callable[[int, int], None], targets: Collection[int], number: int) -> None:
    """Stop the targets first. Otherwise a shell that runs `a; b` may see `a` die, and start `b`."""
    for each in (signal.SIGSTOP, number, signal.SIGCONT):
        for target in targets:
            with contextlib.suppress(OSError):
                send(target, each)


def _spawn(given: dict[str, Any], group: int | None) -> int:
    """Start the child that `Popen` describes, and return its pid."""
    if given["preexec_fn"] or given["executable"] or given["uid"] is not None or given["umask"] >= 0:
        raise NotImplementedError  # Only a library could ask for these.
    words: Any = given["args"]
    words = [words] if isinstance(words, str | bytes) or hasattr(words, "__fspath__") else words
    command = [*(["/bin/sh", "-c"] if given["shell"] else []), *map(os.fsdecode, words)]
    environment = os.environ if given["env"] is None else given["env"]
    path = _find(command[0], given["cwd"], environment)
    if given["cwd"] is not None and not _is_current(given["cwd"]):
        path, command = _in_folder(os.fsdecode(given["cwd"]), [path, *command[1:]])

    sources = {0: given["p2cread"], 1: given["c2pwrite"], 2: given["errwrite"]}
    sources.update((descriptor, descriptor) for descriptor in given["pass_fds"])
    actions: list[tuple[Any, ...]] = []
    with contextlib.ExitStack() as copies:
        for descriptor in inheritable() - sources.keys():
            # Another thread may close it meanwhile, and a Mac refuses to close it twice. So reopen it first.
            actions.append((os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDONLY, 0))
            actions.append((os.POSIX_SPAWN_CLOSE, descriptor))
        for target, source in sources.items():
            if source != -1:
                # Go through a copy. A descriptor that is duplicated onto itself may still be closed at exec.
                copy = fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 3)
                copies.callback(os.close, copy)
                actions.insert(0, (os.POSIX_SPAWN_DUP2, copy, target))
        grouping: dict[str, Any] = {} if group is None else {"setpgroup": group}
        return os.posix_spawn(
            path,
            command,
            environment,
            file_actions=actions,
            setsid=bool(given["start_new_session"]),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these two.
            **grouping,
        )


def _find(name: str, cwd: Any, environment: Mapping[str, str]) -> str:
    """The program's absolute path. A missing one is an error here, where a shell would only exit with 127."""
    if os.sep in name:
        places = [name if os.path.isabs(name) else os.path.join(os.path.abspath(cwd or "."), name)]
    else:
        places = [os.path.join(each, name) for each in os.get_exec_path(environment) if os.path.isabs(each)]
    for place in places:
        if os.access(place, os.X_OK) and os.path.isfile(place):
            return place
    number = errno.EACCES if any(map(os.path.exists, places)) else errno.ENOENT
    raise OSError(number, os.strerror(number), name)


def _is_current(folder: Any) -> bool:
    wanted = os.stat(folder)
    with contextlib.suppress(OSError):  # We may have been started in a folder that we cannot enter.
        return os.path.samestat(wanted, os.stat("."))
    return False


def _in_folder(folder: str, command: list[str]) -> tuple[str, list[str]]:
    """`posix_spawn` cannot change the folder, so a shell does that and then becomes the program.

    The shell is bash, because dash drops variables with unusual names, such as exported functions. The
    options keep it from reading any file or setting of the user's.
    """
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        number = errno.EACCES if os.path.isdir(folder) else errno.ENOTDIR
        raise OSError(number, os.strerror(number), folder)
    shell = _find("bash", None, {"PATH": f"/bin:/usr/bin:{os.environ.get('PATH', '')}"})
    script = 'cd -P -- "$0" && unset OLDPWD && exec "$@"'
    return shell, [shell, "--norc", "-p", "-c", script, os.path.abspath(folder), *command]


def inheritable() -> set[int]:
    """The descriptors that a child would inherit. Python opens none such, but we may be started with some."""
    found: set[int] = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.add(descriptor)
    return found


class AwakeClock:
    """The clock for a program's timeout. It does not count the time that this process is stopped or asleep.

    Its owner calls `tick` many times a second, so a long gap between two calls means that it did not run.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last = time.monotonic()

    def tick(self) -> float:
        """Returns the seconds that were added."""
        now = time.monotonic()
        step = min(now - self._last, _LONGEST_STEP)
        self._last = now
        self.seconds += step
        return step
