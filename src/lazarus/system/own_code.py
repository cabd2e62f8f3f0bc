"""Letting a long run outlast an upgrade of Lazarus.

A host imports much of its code only when it first needs it, and starts each new interpreter from files on
disk. If those are replaced meanwhile, old and new code meet, and the run fails. So a run that may be long
takes its code from a copy in the cache. Runs of the same code share a copy, and each holds a lock on it. A
copy that nobody holds is deleted when the next one is made.
"""

import contextlib
import fcntl
import os
import sys
import zlib
from pathlib import Path

import lazarus
from lazarus.data.paths import cache_dir


def use_copy() -> None:
    """Import the rest of Lazarus from a copy. If none can be made, the run goes on without."""
    installed = lazarus.__path__[0]
    copy = cache_dir() / "code" / _fingerprint(installed)
    with contextlib.suppress(OSError):
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(copy.parent):
            if not copy.exists():
                _make(installed, copy)
            fcntl.flock(os.open(copy, os.O_RDONLY), fcntl.LOCK_SH)  # It stays open until this process ends.
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "lazarus" and hasattr(module, "__path__"):
                module.__path__ = [str(copy.joinpath(*name.split(".")))]


def _fingerprint(folder: str) -> str:
    checksum = zlib.crc32(os.fsencode(folder))
    for place, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(files):
            with contextlib.suppress(OSError):  # An editor's lock is a link that leads nowhere.
                status = os.stat(f"{place}/{name}")
                checksum = zlib.crc32(f"{name!a} {status.st_size} {status.st_mtime_ns}".encode(), checksum)
    return f"{checksum:08x}"


def _make(installed: str, copy: Path) -> None:
    import shutil

    unfinished = copy.with_name("unfinished")  # A copy has this name while it is being made or deleted.
    shutil.rmtree(unfinished, ignore_errors=True)
    for other in list(copy.parent.iterdir()):
        with contextlib.suppress(OSError), _locked(other, fcntl.LOCK_NB):
            shutil.rmtree(other.rename(unfinished))
    shutil.copytree(installed, unfinished / "lazarus", ignore_dangling_symlinks=True)
    unfinished.rename(copy)


def _locked(folder: Path, flags: int = 0) -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        return stack.pop_all()
