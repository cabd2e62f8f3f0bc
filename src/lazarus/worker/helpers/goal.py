"""`score` and `restore_best`: a cell asks the host to measure the work, or to take it back."""

from .. import host, streams


def score(note: str = "", *, withdraw: int | None = None) -> float | None:
    """Have the host measure the project's files against the goal. Prints the result and returns the score.

    Say in `note` what you tried: it goes into the list of attempts, which outlasts this chat. The result is
    None if these files have no score. The time that this takes does not count against the cell's timeout.

    `withdraw=N` says that attempt N is wrong in a way that the goal's commands miss, so the run must not end
    on it. Mend or revert that change first, since the present files are then measured as usual.
    """
    return _ask("score", note=str(note), withdraw=None if withdraw is None else int(withdraw))


def restore_best() -> None:
    """Return the project's files to the best attempt so far. The present files are kept in a checkpoint."""
    _ask("restore_best")


def _ask(name: str, **arguments: object) -> float | None:
    streams.flush()
    return host.ask(name, arguments, for_cell=True)
