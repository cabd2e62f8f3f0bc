"""What the agent can ask of a machine to judge the work, besides running a command.

`checks/` implements it, and loads lazily.
"""

from typing import Protocol

from msgspec import Struct

from lazarus.data.junit import JUnitResults
from lazarus.data.results import Report


class HoldoutProgress(Struct, frozen=True):
    """What the hidden check has written since the last wait, and its `report` once it has ended."""

    output: str
    report: Report | None = None


class Checks(Protocol):
    def take_turn(self, seconds: float) -> bool:
        """Wait until no other run on this machine is measuring. Calling again keeps the place in line."""
        ...

    def end_turn(self) -> None:
        """Give up the turn, or the place in line. A turn also ends with its process."""
        ...

    def list_junit(self, pattern: str, cwd: str) -> dict[str, str]:
        """The files that match a glob. Call this before the commands run, and give it to `read_junit`."""
        ...

    def read_junit(self, pattern: str, cwd: str, before: dict[str, str]) -> JUnitResults:
        """The tests in the matching files that have been written since `before` was listed."""
        ...

    def start_holdout(self, command: str, cwd: str, timeout: float) -> None:
        """Start the hidden check. It is no job, and leaves no log."""
        ...

    def wait_for_holdout(self, seconds: float) -> HoldoutProgress: ...

    def cancel_holdout(self) -> None: ...

    def make_copy(self, checkpoint: str, cwd: str) -> str:
        """Make the clean copy, and return the folder in it that stands for `cwd`.

        A command that is started in the copy, and a glob that is read there, are kept from the original.
        """
        ...

    def root_of_copy(self) -> str: ...

    def refuse_imports_from_original(self, cwd: str) -> None:
        """Raise `LazarusError` if the Python of commands in the copy has the original installed."""
        ...

    def remove_copy(self) -> None: ...
