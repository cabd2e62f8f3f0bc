"""Plain questions on a terminal."""

import os
import sys

from lazarus.data.errors import UsageError


def confirm(question: str) -> bool:
    if not os.isatty(0):
        raise UsageError("There is no terminal to ask on. Add --yes to go ahead.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
