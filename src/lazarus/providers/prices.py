"""Context windows and prices, from genai-prices.

That library is slow to import and large in memory, so this module runs as a child process to ask it about one
model. The answer is kept on disk until the library's data changes or a dated price takes over.
"""

import contextlib
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field

from lazarus.data.messages import Usage
from lazarus.data.paths import cache_dir
from lazarus.data.settings import Prices

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

_FORM = 2
"""Raise this when `Listing` gains a field, so that the answers on disk are looked up again."""
# The usual price of each service tier, for a model whose own is not listed. The dearest is taken where
# providers differ, so that --max-cost is kept.
_SERVICE_TIER_FACTORS = {"flex": 0.5, "priority": 2.0, "fast": 2.0, "ultrafast": 6.0}


class Rates(Struct, frozen=True):
    """USD per million tokens, for every token of a call whose input is more than `above`."""

    above: int
    input: float
    cache_read: float
    cache_write: float
    output: float


class Listing(Struct, frozen=True):
    """`tiers` ascend, and are empty if the price is unknown. `until` is in Unix seconds."""

    window: int | None = None
    tiers: tuple[Rates, ...] = ()
    per_call: float = 0.0
    until: float | None = None
    key: str = ""
    service_tiers: dict[str, tuple[Rates, ...]] = field(default_factory=dict[str, tuple[Rates, ...]])
    """What takes the place of `tiers` for a reply that was served as "flex", "priority" and so on."""

    @classmethod
    def of(cls, prices: Prices) -> "Listing":
        read, write = (
            prices.input if price is None else price for price in (prices.cache_read, prices.cache_write)
        )
        return cls(tiers=(Rates(-1, prices.input, read, write, prices.output),))

    @property
    def expired(self) -> bool:
        return self.until is not None and time.time() >= self.until

    @property
    def dearer_above(self) -> int | None:
        return next((tier.above for tier in self.tiers if tier.input > self.tiers[0].input), None)

    def cost(self, usage: Usage, service_tier: str = "") -> float | None:
        if not self.tiers or not usage.total:  # A server that reports no usage is not thereby free.
            return None
        listed = self.service_tiers.get(service_tier)
        factor = 1 if listed else _SERVICE_TIER_FACTORS.get(service_tier, 1)
        rates = [tier for tier in listed or self.tiers if tier.above < usage.input][-1]
        millionths = (
            usage.input_other * rates.input
            + usage.input_cache_read * rates.cache_read
            + usage.input_cache_creation * rates.cache_write
            + usage.output * rates.output
        )
        return factor * millionths / 1e6 + self.per_call


class Catalogue:
    """What is known of one model. `seller` is a provider's id in genai-prices, a base URL, or empty."""

    def __init__(self, seller: str, model: str) -> None:
        self._arguments = (seller, model)
        self._entry = None if seller else Listing()

    def entry(self) -> Listing:
        if self._entry is None or self._entry.expired:
            self._entry = self._load()
        return self._entry

    def _load(self) -> Listing:
        name = ascii(self._arguments)
        key = f"{_FORM} {name} {_data_version()}"
        path = cache_dir() / "models-1" / f"{zlib.crc32(name.encode()):08x}.json"
        with contextlib.suppress(OSError, ValueError):
            entry = msgspec.json.decode(path.read_bytes(), type=Listing)
            if entry.key == key and not entry.expired:
                return entry
        entry = self._ask_child()
        if entry is None:
            return Listing()
        # A torn file fails to decode and is written again, so this need not be atomic.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(msgspec.structs.replace(entry, key=key)))
        return entry

    def _ask_child(self) -> Listing | None:
        from lazarus.worker import programs

        command = [sys.executable, "-P", "-m", "lazarus.providers.prices", *self._arguments]
        try:
            answer = programs.run(command, timeout=60, start_new_session=True).stdout
            return msgspec.json.decode(answer, type=Listing)
        except (OSError, ValueError, programs.TimeoutExpired):
            return None


def _data_version() -> str:
    """A value that changes whenever the data of genai-prices does, found without importing the library."""
    from importlib.util import find_spec

    spec = find_spec("genai_prices")
    try:
        data = os.stat(os.path.join(os.path.dirname(spec.origin or "") if spec else "", "data.py"))
    except OSError:
        return time.strftime("%F")
    return f"{data.st_size} {data.st_mtime_ns}"


def look_up(seller: str, model: str, now: datetime) -> Listing:
    """Ask genai-prices. This and the functions below run in the child process."""
    from genai_prices.data_snapshot import get_snapshot

    provider_id, url = (None, seller) if "://" in seller else (seller, None)
    if re.match(r"(\w+\.)?(anthropic\.claude|openai\.gpt)", model):  # Only Bedrock names models so.
        provider_id, url = "aws", None
    try:
        _, info = get_snapshot().find_provider_model(model, None, provider_id, url)
    except LookupError:
        return Listing()
    prices = info.get_prices(now)
    until = min((moment.timestamp() for moment in _price_changes(info, now) if moment > now), default=None)
    per_call = _price_above(-1, prices.requests_kcount) / 1000 if prices.requests_kcount else 0.0
    service_tiers = {
        name: _rates(info.get_prices(now, {kind: name}))
        for variant in info.price_variants or ()
        for kind, name in variant.when.items()
        if kind in ("service_tier", "speed")
    }
    return Listing(info.context_window, _rates(prices), per_call, until, service_tiers=service_tiers)


def _rates(prices: "ModelPrice") -> tuple[Rates, ...]:
    from genai_prices.types import TieredPrices

    uncached, output = prices.input_mtok, prices.output_mtok
    if uncached is None or output is None:
        return ()
    cached = [
        uncached if price is None else price for price in (prices.cache_read_mtok, prices.cache_write_mtok)
    ]
    kinds = [uncached, *cached, output]
    starts = {-1} | {tier.start for price in kinds if isinstance(price, TieredPrices) for tier in price.tiers}
    return tuple(Rates(start, *(_price_above(start, price) for price in kinds)) for start in sorted(starts))


def _price_above(tokens: int, price: "Decimal | TieredPrices") -> float:
    from genai_prices.types import TieredPrices

    if not isinstance(price, TieredPrices):
        return float(price)
    reached = [tier.price for tier in price.tiers if tier.start <= tokens]
    return float(reached[-1] if reached else price.base)


def _price_changes(info: "ModelInfo", now: datetime) -> Iterator[datetime]:
    """The moments at which another price may take over."""
    from genai_prices.types import StartDateConstraint

    conditionals = info.prices if isinstance(info.prices, list) else []
    for conditional in (*conditionals, *(info.price_variants or ())):
        rule = conditional.constraint
        if isinstance(rule, StartDateConstraint):
            yield datetime.combine(rule.start_date, datetime.min.time(), UTC)
        elif rule is not None:
            for edge in (rule.start_time, rule.end_time):
                today = datetime.combine(now.date(), edge, edge.tzinfo or UTC)
                yield from (today + timedelta(days) for days in (-1, 0, 1, 2))


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(look_up(sys.argv[1], sys.argv[2], datetime.now(UTC))))
