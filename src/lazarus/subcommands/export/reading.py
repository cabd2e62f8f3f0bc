"""What every format needs of a journal: its records with their costs, and words for how things ended."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from lazarus.data import masking, secret_values
from lazarus.data.providers import KEY_VARIABLES, PROVIDERS
from lazarus.journal import records
from lazarus.journal.fingerprints import Fingerprints
from lazarus.journal.replay import standing
from lazarus.providers import mask_stored_secrets
from lazarus.providers.prices import Catalogue
from lazarus.worker.report import without_context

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


def learn_secrets(root: str) -> None:
    """An older release may have stored a secret that this shell or the key store still has."""
    mask_stored_secrets()
    masking.learn_environment(root)
    for name in KEY_VARIABLES:
        masking.register(os.environ.get(name))


def learn_secrets_in(patch: bytes, folder: Path) -> None:
    """The project's files are saved unmasked. Find the session's secrets in them, and those of .env files."""
    Fingerprints(folder).learn_from(patch)
    for part in re.findall(rb"(?ms)^diff --git [^\n]*(?:/\.env[^/\n]*|\.env)$.*?(?=^diff --git |\Z)", patch):
        assignment = r"(?m)^[-+ ](?:export +)?(\w+) *= *[\"']?([^\s\"']+)"
        for name, value in re.findall(assignment, part.decode(errors="replace")):
            for secret in secret_values.find(name, value):
                masking.register(secret)


def shareable(folder: Path) -> Iterator[records.Record]:
    """The records that stand, masked. Before format 3, edits of ignored files kept unchanged lines."""
    is_old = False
    for record in standing(folder):
        if isinstance(record, records.Header):
            is_old = record.version < 3
        elif is_old and isinstance(record, records.Result | records.Note) and record.report:
            edits = tuple(replace(edit, diff=without_context(edit.diff)) for edit in record.report.edits)
            record = replace(record, report=replace(record.report, edits=edits))
        yield masking.masked(record)


def priced(folder: Path) -> Iterator[records.Record]:
    """`shareable`, in which a reply whose cost was not stored gets today's list price, if there is one."""
    provider = None
    for record in shareable(folder):
        if isinstance(record, records.Header | records.Configured):
            provider = PROVIDERS.get(record.settings.get("provider", ""))
        elif isinstance(record, records.Answer) and record.cost is None and provider:
            cost = _catalogue(provider.prices, record.model).entry().cost(record.reply.usage)
            record = replace(record, cost=cost)
        yield record


@functools.cache
def _catalogue(seller: str, model: str) -> Catalogue:
    return Catalogue(seller, model)
