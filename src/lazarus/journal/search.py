"""Searching the texts of a journal for `recall`.

The pattern comes from a cell, and a regular expression that backtracks for ever would hold the host's
interpreter lock. So the search runs in a process of its own, which is this module.
"""

import contextlib
import json
import re
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from lazarus.data.errors import InterruptError, LazarusError
from lazarus.journal import file as journal
from lazarus.journal import records
from lazarus.worker import programs

_LONGEST_SEARCH = 300
"""Seconds, after which the process ends even if the host has died."""
_MOST_CHARACTERS = 8 << 20
"""Of all hits together. The oldest are dropped first."""


class Query(Struct, frozen=True):
    pattern: str
    flags: int
    most: Annotated[int, Meta(ge=0, le=10_000)]


class Hit(Struct, frozen=True):
    kind: str
    line: int
    text: str
    start: int


class JobMessages(Struct):
    """What the journal holds of one job's output: the last line that has any, and how many bytes in all."""

    job: int
    line: int = 0
    size: int = 0


class Found(Struct, frozen=True):
    hits: list[Hit]
    unmatched_jobs: list[JobMessages]
    """The jobs whose logs are worth searching too."""


def search(folder: Path, query: Query, cancelled: Callable[[], bool]) -> Found:
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    with programs.start(command, stdin=programs.PIPE, stdout=programs.PIPE, process_group=0) as program:
        asked, output = json.dumps(msgspec.to_builtins(query)).encode(), None
        while output is None:
            try:
                output = program.communicate(asked, timeout=0.05)[0]
            except programs.TimeoutExpired:
                asked = None
                if cancelled():
                    program.kill()
                    raise InterruptError from None
    if program.returncode:
        raise LazarusError("the search did not finish. Try a simpler pattern")
    return msgspec.json.decode(output, type=Found)


def _find(folder: Path, query: Query) -> Found:
    regex = re.compile(query.pattern, query.flags)
    hits: deque[Hit] = deque(maxlen=query.most)
    jobs: dict[int, JobMessages] = {}
    matched: set[int] = set()
    latest_reply = 0
    for line, record in enumerate(journal.read(folder), 1):
        latest_reply = line if isinstance(record, records.Answer) else latest_reply
        for kind, text in _texts(record):
            if match := regex.search(text):
                hits.append(Hit(kind, line, text, match.start()))
            if isinstance(record, records.Note | records.Result) and record.job:
                messages = jobs.setdefault(record.job, JobMessages(record.job))
                messages.line, messages.size = line, messages.size + len(text.encode())
                matched |= {record.job} if match else set[int]()
    # The cell that is running holds the pattern, and so would find itself.
    kept = [h for h in hits if not (h.line == latest_reply and h.kind == "code" and "recall(" in h.text)]
    size = sum(len(hit.text) for hit in kept)
    while size > _MOST_CHARACTERS:
        size -= len(kept.pop(0).text)
    return Found(kept, [messages for job, messages in jobs.items() if job not in matched])


def _texts(record: records.Record) -> Iterator[tuple[str, str]]:
    if isinstance(record, records.Turn | records.Steer):
        yield "user", record.message.text
    elif isinstance(record, records.Note | records.Reset):
        yield "host", record.message.text
    elif isinstance(record, records.Result):
        yield "output", record.result.text
    elif isinstance(record, records.Answer):
        words = {"thinking": record.reply.thinking, "reply": record.reply.text}
        yield from ((kind, text) for kind, text in words.items() if text)
        for call in record.reply.calls:
            with contextlib.suppress(msgspec.DecodeError):
                yield "code", msgspec.json.decode(call.arguments, type=_Code).code


class _Code(Struct):
    code: str


if __name__ == "__main__":
    signal.alarm(_LONGEST_SEARCH)
    found = _find(Path(sys.argv[1]), msgspec.convert(json.load(sys.stdin), Query))
    sys.stdout.buffer.write(msgspec.json.encode(found))
