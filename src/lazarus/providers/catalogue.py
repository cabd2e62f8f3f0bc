"""Context windows and prices, from genai-prices.

That library is slow to import and large in memory, so a child process asks it about one model, and the
answer is kept on disk until the library's data changes or a dated price takes over.
"""

import contextlib
import os
import sys
import time
import zlib

import msgspec
from msgspec import Struct

from lazarus.data.messages import Usage
from lazarus.data.paths import cache_dir


class Rates(Struct, frozen=True):
    """USD per million tokens, for every token of a call whose input is more than `above`."""

    above: int
    input: float
    cache_read: float
    cache_write: float
    output: float


class Entry(Struct, frozen=True):
    """`tiers` ascend, and are empty if the price is unknown. `until` is in Unix seconds."""

    window: int | None = None
    tiers: tuple[Rates, ...] = ()
    per_call: float = 0.0
    until: float | None = None
    key: str = ""

    @property
    def expired(self) -> bool:
        return self.until is not None and time.time() >= self.until

    def cost(self, usage: Usage) -> float | None:
        if not self.tiers or not usage.total:  # A server that reports no usage is not thereby free.
            return None
        rates = [tier for tier in self.tiers if tier.above < usage.input][-1]
        millionths = (
            usage.input_other * rates.input
            + usage.input_cache_read * rates.cache_read
            + usage.input_cache_creation * rates.cache_write
            + usage.output * rates.output
        )
        return millionths / 1e6 + self.per_call


class Catalogue:
    """What is known of one model. `seller` is a provider's id in genai-prices, a base URL, or empty."""

    def __init__(self, seller: str, model: str) -> None:
        self._question = (seller, model)
        self._entry = None if seller else Entry()

    def entry(self) -> Entry:
        if self._entry is None or self._entry.expired:
            self._entry = self._load()
        return self._entry

    def _load(self) -> Entry:
        name = ascii(self._question)
        key = f"{name} {_edition()}"
        path = cache_dir() / "models-1" / f"{zlib.crc32(name.encode()):08x}.json"
        with contextlib.suppress(OSError, ValueError):
            entry = msgspec.json.decode(path.read_bytes(), type=Entry)
            if entry.key == key and not entry.expired:
                return entry
        entry = self._ask()
        if entry is None:
            return Entry()
        # A torn file fails to decode and is written again, so this need not be atomic.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(msgspec.structs.replace(entry, key=key)))
        return entry

    def _ask(self) -> Entry | None:
        import subprocess

        command = [sys.executable, "-P", "-m", "lazarus.providers.pricing", *self._question]
        try:
            answer = subprocess.check_output(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                timeout=60,
                start_new_session=True,
            )
            return msgspec.json.decode(answer, type=Entry)
        except (OSError, ValueError, subprocess.SubprocessError):
            return None


def _edition() -> str:
    """Changes whenever genai-prices does, and is found without importing it."""
    from importlib.util import find_spec

    spec = find_spec("genai_prices")
    try:
        data = os.stat(os.path.join(os.path.dirname(spec.origin or "") if spec else "", "data.py"))
    except OSError:
        return time.strftime("%F")
    return f"{data.st_size} {data.st_mtime_ns}"
