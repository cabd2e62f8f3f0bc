"""Whether a session is in use."""

import fcntl
from pathlib import Path

from lazarus.journal.folder import SessionFolder


def is_open(folder: Path) -> bool:
    """Whether some process has the session open."""
    try:
        with SessionFolder(folder).journal.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
