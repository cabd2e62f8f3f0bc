"""The result of each test, as read from JUnit XML."""

from typing import Literal

from msgspec import Struct

CaseStatus = Literal["passed", "failed", "skipped", "not_loaded"]
"""`not_loaded` is no test. It stands for a file or package that failed to load, and goes once that loads."""


class Case(Struct, frozen=True, omit_defaults=True):
    """One test. Its `name` includes its suites and is unique. `message` says briefly why it failed."""

    name: str
    status: CaseStatus
    message: str = ""


class JUnitResults(Struct, frozen=True, omit_defaults=True):
    """Either `tests`, or the `problem` that kept them from being read, as a clause."""

    tests: tuple[Case, ...] = ()
    problem: str = ""
