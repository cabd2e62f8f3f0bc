"""`lazarus doctor`: checking the set-up and the model, with a line for each check."""

import argparse
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lazarus import __version__, config
from lazarus.data.errors import LazarusError
from lazarus.data.masking import mask
from lazarus.data.text import one_line, plain
from lazarus.frontends.flags import add_settings

if TYPE_CHECKING:
    from lazarus.subcommands.doctor.checks import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)


def run(cwd: str = "", **chosen: object) -> int:
    """Returns 1 if a run with these settings could not work."""
    print(f"Lazarus {__version__}, Python {platform.python_version()}, {sys.platform} {platform.machine()}")
    has_failed = False
    for finding in _findings(chosen, cwd):
        detail = mask(plain(finding.detail)).replace(f"{Path.home()}/", "~/")
        print(f"{finding.verdict:6}{finding.check:13}{one_line(detail, 700)}", flush=True)
        has_failed |= finding.verdict == "FAIL"
    return int(has_failed)


def _findings(chosen: dict[str, object], cwd: str) -> Iterator["Finding"]:
    from lazarus.providers import keys
    from lazarus.subcommands.doctor.checks import Finding, check_computer, check_model

    try:
        settings = config.load(chosen)
    except LazarusError as error:
        yield Finding("FAIL", "config", str(error))
        return
    keys.mask_all(settings)
    yield Finding("ok", "config", "The settings are valid.")
    yield from check_computer(settings, cwd)
    yield from check_model(settings)
