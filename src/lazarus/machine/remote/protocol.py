"""What home can ask of the daemon on the far side."""

from typing import Protocol

from msgspec import Struct

from lazarus.machine.interface import Computer, Machine, Setup, View


class PersonalFile(Struct, frozen=True):
    path: str
    data: bytes
    is_program: bool


class Daemon(Protocol):
    @property
    def computer(self) -> Computer: ...

    @property
    def machine(self) -> Machine:
        """The one that `open` made."""
        ...

    def ping(self) -> None: ...

    def open(self, setup: Setup) -> None: ...

    def take_over(self, earlier: View | None, death: str) -> None:
        """Become the one daemon that runs this session's cells, and boot. Any other ends.

        `earlier` is the last view of a daemon that has died. Its jobs are then lost, by that `death`.
        """
        ...

    def record_lost_job(self, code: str, *, is_check: bool) -> tuple[int, View]:
        """Add a job for a cell or a check that was being sent when the earlier daemon died."""
        ...

    def keep_personal_skills(self, files: list[PersonalFile]) -> None:
        """Keep copies of the user's own skills, since the model can read only what is on this side."""
        ...

    def end(self) -> None:
        """Close the machine. The daemon exits when home hangs up."""
        ...
