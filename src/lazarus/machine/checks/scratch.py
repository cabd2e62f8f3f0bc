"""A temporary folder that goes even if this process is killed. It may hold a copy of a whole project."""

import os
import tempfile
from pathlib import Path

from lazarus.data.errors import LazarusError
from lazarus.worker import programs

# `read` fails if this process has died, and then the commands in the folder need a moment to be ended.
# Only folders are made writable, because a package manager's files may be links into its cache.
_REMOVE = """
cd /; read _ || sleep 2
command -p find "$0" -type d ! -perm -700 -exec chmod u+rwx {} ';'
command -p rm -rf "$0"
"""


class ScratchFolder:
    def __init__(self, inside: Path | None = None) -> None:
        try:
            self.path = Path(os.path.realpath(tempfile.mkdtemp(prefix="lazarus-", dir=inside)))
        except OSError as error:
            raise LazarusError(f"Cannot make a temporary folder: {error}") from None
        command, environment = ["/bin/sh", "-c", _REMOVE, str(self.path)], {"PATH": os.defpath}
        self._remover = programs.start(command, env=environment, stdin=programs.PIPE, start_new_session=True)

    def remove(self) -> None:
        if self._remover.returncode is None:
            self._remover.communicate(b"\n")
