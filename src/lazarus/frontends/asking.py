"""Yes-or-no questions on a terminal, and what the typed answers mean."""

import os
import sys

from lazarus.commands import Answer
from lazarus.data.errors import UsageError


def confirm(question: str) -> bool:
    if not os.isatty(0):
        raise UsageError("There is no terminal to ask on. Add --yes to go ahead.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return is_yes(sys.stdin.readline())


def is_yes(typed: str) -> bool:
    return typed.strip().lower() in ("y", "yes")


def read_answer(typed: str, call_id: str) -> Answer:
    """The answer to "Run this cell?". Only a plain yes is a yes, and other text is the reason for a no."""
    always = typed.strip().lower() in ("a", "always")
    if always or is_yes(typed):
        return Answer(True, always=always, id=call_id)
    word, _, rest = typed.strip().partition(" ")
    reason = rest if word.lower().rstrip(",:") in ("n", "no") else typed
    return Answer(False, reason.strip(), id=call_id)
