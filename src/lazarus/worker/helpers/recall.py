"""`recall`: search the session. The agent searches its journal, and the jobs' logs are searched here."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator

from .. import host

_MOST = 1000
_SHOWN = 10
_AROUND_IN_LOG = 2000


class Hit:
    """A whole message that matched: `text`, `kind`, its `line` in the journal, and the match's `start`."""

    def __init__(self, kind: str, line: int, text: str, start: int) -> None:
        self.kind = kind
        self.line = line
        self.text = text
        self.start = start

    def __getitem__(self, index: int | slice) -> str:
        return self.text[index]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        excerpt = self.text[max(0, self.start - 60) : self.start + 140]
        return f"<{self.kind} on line {self.line}, at {self.start} of {len(self.text)}: {excerpt!r}>"


class Hits(list[Hit]):
    def __repr__(self) -> str:
        shown = [f"[{index}] {hit!r}" for index, hit in enumerate(self)][-_SHOWN:]
        return "\n".join([f"{len(self)} hits" + (", the last ones:" if len(self) > _SHOWN else ""), *shown])


def recall(pattern: str | re.Pattern[str]) -> Hits:
    """Search the whole session, including what context resets removed, for a regular expression.

    Returns a list, oldest first, of the last 1,000 matching messages. Each has `.text` (all of it: slice
    it), `.start` (of the match) and `.kind`: "user", "host", "reply", "thinking", "code", "output", or "log"
    for a part of some output that was too long to show. A pattern given as a string ignores case.
    """
    regex = re.compile(pattern, re.IGNORECASE | re.MULTILINE) if isinstance(pattern, str) else pattern
    found = host.ask("recall", {"pattern": regex.pattern, "flags": regex.flags, "most": _MOST})
    hits = [Hit(**hit) for hit in found["hits"]]
    for job in found["unmatched_jobs"]:
        hits.extend(_search_log(regex, **job))
    return Hits(sorted(hits, key=lambda hit: hit.line)[-_MOST:])


def _search_log(regex: re.Pattern[str], job: int, line: int, size: int) -> Iterator[Hit]:
    """Search a job's log if it is longer than the `size` of its messages, which then cannot hold it all."""
    with contextlib.suppress(OSError, re.error), open(host.session / f"jobs/{job}.log", "rb") as file:
        if os.fstat(file.fileno()).st_size <= size:
            return
        in_bytes = re.compile(regex.pattern.encode(), regex.flags & ~re.UNICODE)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            if match := in_bytes.search(log):
                at = match.start()
                before = log[max(0, at - _AROUND_IN_LOG) : at].decode(errors="replace")
                after = log[at : at + _AROUND_IN_LOG].decode(errors="replace")
                yield Hit("log", line, before + after, len(before))
