"""The result of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """After a "warn" Lazarus works, but lacks something. A "skip" could not be checked, or need not be."""

    verdict: Literal["ok", "warn", "skip", "FAIL"]
    check: str
    detail: str
