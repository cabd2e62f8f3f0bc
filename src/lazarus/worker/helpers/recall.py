"""`recall`: search the journal, which holds all that context resets removed."""

import contextlib
import json
import mmap
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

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
    hits: deque[Hit] = deque(maxlen=_MOST)
    jobs: defaultdict[int, _JobMessages] = defaultdict(_JobMessages)
    latest_reply = 0
    with open(host.session / "journal.jsonl", "rb") as journal:
        for number, line in enumerate(journal, 1):
            with contextlib.suppress(ValueError, LookupError, TypeError):  # The line is damaged.
                record = json.loads(line)
                if record["type"] == "reply":
                    latest_reply = number
                for kind, text in _texts(record):
                    if match := regex.search(text):
                        hits.append(Hit(kind, number, text, match.start()))
                    if record.get("job"):
                        jobs[record["job"]].add(number, text, matched=match is not None)
    # The cell that is running holds the pattern, and so would find itself.
    found = [h for h in hits if not (h.line == latest_reply and h.kind == "code" and "recall(" in h.text)]
    for job, messages in jobs.items():
        if not messages.matched:
            found.extend(_search_log(regex, job, messages))
    return Hits(sorted(found, key=lambda hit: hit.line)[-_MOST:])


class _JobMessages:
    """What the journal holds of one job's output."""

    last_line = 0
    size = 0
    matched = False

    def add(self, line: int, text: str, *, matched: bool) -> None:
        self.last_line = line
        self.size += len(text.encode(errors="replace"))
        self.matched |= matched


def _texts(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if record["type"] in ("turn", "steer"):
        yield "user", record["message"]["text"]
    elif record["type"] in ("note", "reset"):
        yield "host", record["message"]["text"]
    elif record["type"] == "result":
        yield "output", record["result"]["text"]
    elif record["type"] == "reply":
        reply = record["reply"]
        if "thinking" in reply:
            yield "thinking", reply["thinking"]
        if "text" in reply:
            yield "reply", reply["text"]
        for call in reply.get("calls", ()):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                yield "code", json.loads(call["arguments"])["code"]


def _search_log(regex: re.Pattern[str], job: int, messages: _JobMessages) -> Iterator[Hit]:
    """Search a job's log if it is longer than its messages, which then cannot hold all of it."""
    with contextlib.suppress(OSError, re.error), open(host.session / f"jobs/{job}.log", "rb") as file:
        if os.fstat(file.fileno()).st_size <= messages.size:
            return
        in_bytes = re.compile(regex.pattern.encode(), regex.flags & ~re.UNICODE)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            if match := in_bytes.search(log):
                at = match.start()
                before = log[max(0, at - _AROUND_IN_LOG) : at].decode(errors="replace")
                after = log[at : at + _AROUND_IN_LOG].decode(errors="replace")
                yield Hit("log", messages.last_line, before + after, len(before))
