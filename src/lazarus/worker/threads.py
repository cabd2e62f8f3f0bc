"""Passes an interrupt, which only the main thread receives, on to the cell's other threads and pools."""

import ctypes
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .protocol import is_cell_filename

_futures: "weakref.WeakSet[Future[Any]]" = weakref.WeakSet()
_earlier: set[threading.Thread] = set()


def watch_pools() -> None:
    submit = ThreadPoolExecutor.submit

    def recording_submit(pool: ThreadPoolExecutor, /, *arguments: Any, **keywords: Any) -> "Future[Any]":
        future: Future[Any] = submit(pool, *arguments, **keywords)
        if threading.current_thread() not in _earlier:
            _futures.add(future)
        return future

    ThreadPoolExecutor.submit = recording_submit  # pyright: ignore[reportAttributeAccessIssue]


def begin_cell() -> None:
    global _earlier
    _earlier = set(threading.enumerate()) - {threading.main_thread()}
    _futures.clear()


def is_earlier(thread: threading.Thread) -> bool:
    """Whether it was started before this cell."""
    return thread in _earlier


def interrupt() -> None:
    """Drop the cell's queued work, and have its threads exit. A library's own threads are left alone."""
    for future in list(_futures):
        future.cancel()
    for thread in _in_cell_code():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))


def report_blocked_threads() -> None:
    deadline = time.monotonic() + 0.2
    while (busy := _in_cell_code()) and time.monotonic() < deadline:
        time.sleep(0.01)
    if busy:
        print(f"[{len(busy)} of this cell's threads are in a blocking call, and will exit when it returns]")


def _in_cell_code() -> list[int]:
    spared = {thread.ident for thread in (*_earlier, threading.main_thread())}
    return [
        ident
        for ident, top in sys._current_frames().items()  # pyright: ignore[reportPrivateUsage]
        if ident not in spared
        and any(is_cell_filename(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(top))
    ]
