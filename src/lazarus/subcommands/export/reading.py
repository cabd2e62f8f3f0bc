"""What every format needs of a journal: its records with their costs, and words for how things ended."""

import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.providers import PROVIDERS
from lazarus.journal import records
from lazarus.journal.replay import standing
from lazarus.providers.prices import Catalogue

RESETS = {
    "handoff": "The model handed off",
    "forced": "The context was full, and the model wrote no handoff",
    "plateau": "The goal made no progress",
    "overflow": "The provider found the context too long",
}
ENDINGS = {
    "failed": "The turn failed.",
    "budget": "The turn stopped at its budget.",
    "check_failed": "The turn ended with its check or its goal still failing.",
    "interrupted": "The turn was interrupted.",
}


def priced(folder: Path) -> Iterator[records.Record]:
    """The records that stand. A reply whose cost was not stored gets today's list price, if there is one."""
    provider = None
    for record in standing(folder):
        if isinstance(record, records.Header | records.Configured):
            provider = PROVIDERS.get(record.settings.get("provider", ""))
        elif isinstance(record, records.Answer) and record.cost is None and provider:
            cost = _catalogue(provider.prices, record.model).entry().cost(record.reply.usage)
            record = replace(record, cost=cost)
        yield record


@functools.cache
def _catalogue(seller: str, model: str) -> Catalogue:
    return Catalogue(seller, model)
