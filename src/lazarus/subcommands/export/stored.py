"""A session as it is stored, for the commands that only read it. They take no lock and need no provider."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from lazarus.agent.opening import stored_machine
from lazarus.data import masking, secret_values
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.providers import KEY_VARIABLES, PROVIDERS
from lazarus.data.text import plain
from lazarus.journal import listing, presence, records
from lazarus.journal.fingerprints import Fingerprints
from lazarus.journal.folder import SessionFolder
from lazarus.journal.replay import replay, standing
from lazarus.machine.checkpointing import Checkpoints
from lazarus.providers import mask_stored_secrets
from lazarus.providers.prices import Catalogue
from lazarus.subcommands.export.timeline import Timeline
from lazarus.worker.report import without_context

RESETS = {
    "handoff": "The model handed off",
    "forced": "The context was full, and the model wrote no handoff",
    "plateau": "The goal made no progress",
    "review": "The model began to review its work",
    "overflow": "The provider found the context too long",
}
ENDINGS = {
    "failed": "The turn failed.",
    "budget": "The turn stopped at its budget.",
    "check_failed": "The turn ended with its check or its goal still failing.",
    "interrupted": "The turn was interrupted.",
}
# This is wider than `secret_values.is_env_file`, since an export is shared and nobody edits from it.
_ENV_FILE = re.compile(rb"(?ms)^diff --git [^\n]*(?:/\.env[^/\n]*|\.env)$.*?(?=^diff --git |\Z)")


class StoredSession:
    def __init__(self, name: str) -> None:
        self._machine = contextlib.ExitStack()
        self._unreachable: LazarusError | None = None
        self.folder = listing.find(name)
        self.name = listing.short_name(self.folder)
        """What to type for it in a command."""
        self.is_open = presence.is_open(self.folder)
        """Whether a process holds the session, which tells a run in progress from a dead one."""
        self.state, self.problems = replay(self.folder)
        if self.state.header is None and not self.state.history:
            raise UsageError(f"{SessionFolder(self.folder).journal} holds nothing that Lazarus can read.")
        for problem in self.problems:
            warn(problem)
        # An older release may have stored a secret that this shell or the key store still has.
        mask_stored_secrets()
        header = self.state.header
        masking.learn_environment(header.root if header and "on" not in self.state.settings else "")
        for variable in KEY_VARIABLES:
            masking.register(os.environ.get(variable))

    @property
    def is_in_a_turn(self) -> bool:
        """Whether the latest turn has no end, because it still runs or was cut off."""
        return bool(self.state.request) and self.state.end is None

    @property
    def is_running(self) -> bool:
        return self.is_open and self.is_in_a_turn

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        if self._unreachable:
            raise self._unreachable
        try:
            return self._machine.enter_context(stored_machine(self.folder, self.state)).checkpoints
        except LazarusError as error:
            self._unreachable = error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._machine.close()

    @functools.cached_property
    def timeline(self) -> Timeline:
        timeline = Timeline()
        for record in self.priced_records():
            timeline.add(record)
        return timeline

    def masked_records(self) -> Iterator[records.Record]:
        """The records of the turns that were not undone, masked."""
        is_old = True
        for record in standing(self.folder):
            if isinstance(record, records.Checkpoint):
                is_old = not record.started
            elif is_old and isinstance(record, records.Result | records.Note) and record.report:
                # Formats 1 and 2 kept the unchanged lines around an edit of an ignored file.
                edits = tuple(replace(edit, diff=without_context(edit.diff)) for edit in record.report.edits)
                record = replace(record, report=replace(record.report, edits=edits))
            yield masking.masked(record)

    def priced_records(self) -> Iterator[records.Record]:
        """The same, but a reply whose cost was not stored gets today's list price, if there is one."""
        chosen = ""
        for record in self.masked_records():
            if isinstance(record, records.Header | records.Configured):
                chosen = record.settings.get("provider", "")
            elif isinstance(record, records.Answer) and record.cost is None:
                reply = record.reply
                if provider := PROVIDERS.get(reply.origin.partition("/")[0] or chosen):
                    prices = _catalogue(provider.prices, record.model).entry()
                    record = replace(record, cost=prices.cost(reply.usage, reply.service_tier))
            yield record

    def learn_secrets_in(self, patch: bytes) -> None:
        """Checkpoints are not masked. Find the session's secrets in a patch, and those of .env files."""
        Fingerprints(self.folder).learn_from(patch)
        for part in _ENV_FILE.findall(patch):
            for secret in secret_values.in_env_file(re.sub(r"(?m)^[-+ ]", "", part.decode(errors="replace"))):
                masking.register(secret)


def warn(text: str) -> None:
    print(f"Warning: {plain(masking.mask(text))}", file=sys.stderr)


@functools.cache
def _catalogue(seller: str, model: str) -> Catalogue:
    return Catalogue(seller, model)
