"""The helpers of a goal: a cell has the host measure the work, take it back, ask the user or stop."""

from typing import Any, NamedTuple

from .. import host, streams


class Score(float):
    """The verdict has the figure already, so a cell that ends with `score()` does not print it again."""

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


def score(note: str = "", *, withdraw: int | None = None) -> float | None:
    """Have the host measure the project's files against the goal. Prints the result and returns the score.

    Say in `note` what you tried: it goes into the list of attempts, which outlasts this chat. The result is
    None if these files have no score. The time that this takes does not count against the cell's timeout.

    `withdraw=N` says that attempt N is wrong in a way that the goal's commands miss, so the run must not end
    on it. Mend or revert that change first, since the present files are then measured as usual.
    """
    found = _ask("score", note=str(note), withdraw=None if withdraw is None else int(withdraw))
    return None if found is None else Score(found)


def restore_best() -> None:
    """Return the project's files to the best attempt so far. The present files are kept in a checkpoint."""
    _ask("restore_best")


class TestResult(NamedTuple):
    name: str
    status: str
    """One of passed, failed and skipped, or not_loaded for a file whose tests could not be loaded."""
    message: str


def test_results() -> list[TestResult]:
    """Every test of the latest measurement, if the goal reads JUnit XML."""
    return [TestResult(**case) for case in _ask("test_results")]


def give_up(reason: str) -> None:
    """Say that the task cannot be done honestly. The first call is questioned, and the next ends the run."""
    _ask("give_up", reason=str(reason))


def ask(question: str) -> str | None:
    """Put a question to the user, and return the answer. None means that you must decide for yourself."""
    return _ask("ask", question=str(question))


def _ask(name: str, **arguments: object) -> Any:
    streams.flush()
    return host.ask(name, arguments, for_cell=True)
