"""Running git so that it can be stopped, and so that nothing in the environment redirects it."""

import os
import selectors
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.data.paths import search_path
from lazarus.data.text import plain

_CHUNK = 2**16
_PATIENCE = 120
"""Seconds that git may go without reading or writing."""

_ALWAYS = {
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


def check(stop: threading.Event | None) -> None:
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
    fine: Sequence[int] = (0,),
) -> bytes:
    """Git's output. Once that is longer than `limit`, git is stopped and the output so far is returned.

    Git inherits the descriptor `lock`, so the lock lasts as long as it does, even if we are killed.
    """
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    # An activated `.venv/bin` comes first on PATH, and a sandboxed cell can put a `git` there.
    inherited["PATH"] = os.pathsep.join([search_path(Path(os.fsdecode(project))), *os.get_exec_path()])
    try:
        process = subprocess.Popen(
            ["git", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd="/",  # Not the project, where a relative entry of PATH could find another `git`.
            env=inherited | _ALWAYS | ({} if user_config else _WITHOUT_USER_CONFIG),
            pass_fds=() if lock is None else (lock,),
            start_new_session=True,  # Ctrl-C is for us to act on.
            umask=0o077,
        )
    except FileNotFoundError:
        raise CheckpointError("git is not installed, or not on PATH") from None
    with process:
        try:
            output, errors = _exchange(process, _chunks(feed), stop, limit)
        except BaseException:
            process.kill()
            raise
        if limit is not None and len(output) > limit:
            process.kill()
        elif process.wait() not in fine:
            lines = plain(errors.decode(errors="replace")).splitlines() or [f"status {process.returncode}"]
            reason = next((line for line in lines if line.startswith("fatal: ")), lines[-1])
            raise GitError(f"git failed: {reason.removeprefix('fatal: ')}")
    return output


def _exchange(
    process: "subprocess.Popen[bytes]", feed: Iterator[bytes], stop: threading.Event | None, limit: int | None
) -> tuple[bytes, bytes]:
    """Like `communicate`, but the input is never all in memory, and `stop` and `limit` are heeded."""
    assert process.stdin and process.stdout and process.stderr
    output, errors, unsent = bytearray(), bytearray(), memoryview(b"")
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        idle = 0.0
        while selector.get_map() and (limit is None or len(output) <= limit):
            check(stop)
            started = time.monotonic()
            ready = selector.select(0.05)
            # Capped, so that time spent suspended doesn't count against git.
            idle = 0.0 if ready else idle + min(time.monotonic() - started, 0.1)
            if idle > _PATIENCE:
                raise CheckpointError(f"git did not answer for {_PATIENCE} seconds")
            for key, _ in ready:
                if key.data is not None:
                    if data := os.read(key.fd, _CHUNK):
                        key.data.extend(data)
                    else:
                        selector.unregister(key.fileobj)
                    continue
                if unsent := unsent or memoryview(next(feed, b"")):
                    with suppress(BrokenPipeError):  # Git has failed, and its status will say why.
                        unsent = unsent[os.write(key.fd, unsent) :]
                        continue
                selector.unregister(process.stdin)
                process.stdin.close()
    return bytes(output), bytes(errors)


def _chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
