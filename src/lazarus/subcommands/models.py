"""`lazarus models`: what a provider offers."""

import argparse
import sys
from contextlib import closing
from datetime import UTC, datetime

from msgspec.structs import replace

from lazarus import config, providers
from lazarus.data.masking import mask
from lazarus.data.settings import Endpoint
from lazarus.data.text import one_line
from lazarus.providers import ModelInfo
from lazarus.providers.prices import Listing, look_up


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--provider", metavar="NAME", help="default: the one that a run would use")
    parser.add_argument("--account", metavar="LABEL", help="the ChatGPT account")


def run(**chosen: object) -> int:
    settings = replace(config.load(chosen), model=None)
    with closing(providers.connect(settings, needs_model=False)) as provider:
        models = provider.models(lambda event: None, lambda: False)
    if not models:
        print(f"{provider.name} lists no models.", file=sys.stderr)
        return 0
    table = settings.providers.get(provider.name, Endpoint())
    rows = [["model", "window", "$/M in", "$/M out", ""]]
    rows += [_row(model, provider.seller, table) for model in models]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for name, *numbers, label in rows:
        figures = "  ".join(number.rjust(width) for number, width in zip(numbers, widths[1:], strict=True))
        print(mask(f"{name:{widths[0]}}  {figures}  {label}").rstrip())
    return 0


def _row(model: ModelInfo, seller: str, table: Endpoint) -> list[str]:
    """The config file's figures come first, then the server's, and then those of the list of prices."""
    listed = look_up(seller, model.id, datetime.now(UTC)) if seller else Listing()
    window = table.context_window or model.window or listed.window
    prices = [model.input_price, model.output_price]
    if known := table.prices or (listed.tiers[0] if listed.tiers and None in prices else None):
        prices = [known.input, known.output]
    figures = ["-" if price is None else f"{price:g}" for price in prices]
    return [one_line(model.id, 200), f"{window:,}" if window else "-", *figures, one_line(model.name, 80)]
