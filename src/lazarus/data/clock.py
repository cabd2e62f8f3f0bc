"""The clock of budgets, long waits and the journal. A test replaces these names to make a week pass."""

import time

now = time.time
monotonic = time.monotonic
sleep = time.sleep


def offset() -> float:
    """How far the wall clock is ahead of the monotonic one, which stands still while the computer sleeps."""
    return round(now() - monotonic(), 3)


def duration(seconds: float) -> str:
    """The two largest units, in the form that settings take: 45s, 20m, 1h30m, 2d4h."""
    left, parts = max(0, round(seconds)), list[str]()
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
