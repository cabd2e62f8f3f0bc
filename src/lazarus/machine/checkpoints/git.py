"""Running git so that it can be stopped, and so that nothing in the environment redirects it."""

import functools
import os
import signal
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.paths import search_path
from lazarus.data.text import plain
from lazarus.worker import programs

_POLL_SECONDS = 0.05
_IDLE_SECONDS = 120
"""How long git may go without reading or writing."""

# Git works outside any repository unless it is given one, and what it writes is private.
_OPTIONS = ("-C", "/", "-c", "core.sharedRepository=0600")
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    # In a partial clone, reading the index can fetch. The second variable covers git before 2.39.4.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_TRACE2": "0",
    "GIT_TRACE2_EVENT": "0",
    "GIT_TRACE2_PERF": "0",
    # Otherwise glibc shrinks and regrows the heap for each file compressed, which doubles a first checkpoint.
    "MALLOC_TOP_PAD_": str(4 * 2**20),
}
_WITHOUT_USER_CONFIG = {
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}


class CheckpointError(LazarusError):
    """A checkpoint could not be taken or read. The message is the reason, as a clause on one line."""


class GitError(CheckpointError):
    """Git ran, and failed."""


@contextmanager
def as_checkpoint_error() -> Generator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename!r})" if error.filename else ""
        raise CheckpointError(f"{error.strerror or error}{place}") from error


def check_stopped(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise CheckpointError("the checkpoint was interrupted")


def run(
    arguments: Sequence[str | bytes],
    feed: Iterable[bytes] = (),
    *,
    project: bytes,
    stop: threading.Event | None,
    user_config: bool = False,
    limit: int | None = None,
    lock: int | None = None,
    ok_statuses: Sequence[int] = (0,),
) -> bytes:
    """Run git with `feed` as its input, and return its output.

    If the output grows past `limit`, git is killed and the output so far is returned.
    Git inherits the descriptor `lock`, so the lock is held until git exits, even if we are killed.
    """
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    inherited["PATH"] = _safe_folders_first(project, tuple(os.get_exec_path()))
    try:
        process = programs.start(
            ["git", *_OPTIONS, *arguments],
            stdin=programs.PIPE,
            stdout=programs.PIPE,
            stderr=programs.PIPE,
            bufsize=2**16,
            env=inherited | _ENVIRONMENT | ({} if user_config else _WITHOUT_USER_CONFIG),
            pass_fds=() if lock is None else (lock,),
            start_new_session=True,  # Ctrl-C at the terminal must reach us, and not git.
        )
    except FileNotFoundError:
        raise CheckpointError("git is not installed, or not on PATH") from None
    with process:
        feeder = _Feeder(process, feed)
        try:
            output, errors = _communicate(process, feeder, stop, limit)
        finally:
            if process.returncode is None:  # The whole group, as `git` may be a wrapper script.
                programs.signal_group(process.pid, signal.SIGKILL)
            if feeder.is_alive():
                feeder.join()
    if process.returncode not in ok_statuses and (limit is None or len(output) <= limit):
        lines = plain(errors.decode(errors="replace")).splitlines() or [f"status {process.returncode}"]
        reason = next((line for line in lines if line.startswith("fatal: ")), lines[-1])
        raise GitError(f"git failed: {reason.removeprefix('fatal: ')}")
    return output


@functools.lru_cache(maxsize=16)
def _safe_folders_first(project: bytes, folders: tuple[str, ...]) -> str:
    """An activated `.venv/bin` comes first on PATH, and a sandboxed cell can put a `git` there.

    The safe folders are given by their real paths, so that they stay safe if a link to one is changed.
    """
    safe = search_path(Path(os.fsdecode(project))).split(os.pathsep)
    return os.pathsep.join([*map(os.path.realpath, filter(None, safe)), *folders])


class _Feeder(threading.Thread):
    """Writes git's input piece by piece. `communicate` would need a whole project in memory at once."""

    def __init__(self, process: programs.Program, feed: Iterable[bytes]) -> None:
        super().__init__(name="git-input", daemon=True)
        assert process.stdin
        self._pipe, process.stdin = process.stdin, None  # Otherwise `communicate` would close it.
        self._feed = feed
        self.written = 0
        if feed == ():
            self._pipe.close()
        else:
            self.start()

    def run(self) -> None:
        with suppress(BrokenPipeError), self._pipe:  # If git exits early, its status says why.
            for piece in self._feed:
                self.written += self._pipe.write(piece)


def _communicate(
    process: programs.Program, feeder: _Feeder, stop: threading.Event | None, limit: int | None
) -> tuple[bytes, bytes]:
    """Wait as `subprocess.run` does, but in short steps, so that another thread can stop the wait."""
    transferred, idle_seconds = 0, 0.0
    while idle_seconds < _IDLE_SECONDS:
        check_stopped(stop)
        try:
            return process.communicate(timeout=_POLL_SECONDS)
        except programs.TimeoutExpired as partial:
            output, errors = partial.output or b"", partial.stderr or b""
        if limit is not None and len(output) > limit:
            return output, errors
        before, transferred = transferred, feeder.written + len(output) + len(errors)
        idle_seconds = idle_seconds + _POLL_SECONDS if transferred == before else 0.0
    raise CheckpointError(f"git did not answer for {_IDLE_SECONDS} seconds")
