"""`lazarus export`. It only reads the journal, so it takes no lock and needs no provider."""

import argparse
import re
import sys
from pathlib import Path

import msgspec

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.text import plain
from lazarus.journal import activity, listing
from lazarus.journal.folder import SessionFolder
from lazarus.journal.replay import replay
from lazarus.subcommands.export.atif import trajectory
from lazarus.subcommands.export.ipynb import notebook
from lazarus.subcommands.export.reading import learn_secrets, priced, shareable

_FORMATS = {".html": "html", ".htm": "html", ".ipynb": "ipynb", ".json": "atif"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument(
        "--format",
        choices=("html", "ipynb", "atif"),
        help="default: by the ending of --output (.html, .ipynb, .json)",
    )
    parser.add_argument("--output", metavar="FILE", help="default: stdout")


def run(session: str, format: str | None, output: str | None) -> int:
    format = format or _FORMATS.get(Path(output or "").suffix.lower())
    if format is None:
        raise UsageError("Give an --output that ends in .html, .ipynb or .json, or choose a --format.")
    folder = listing.find(session)
    target = None if output in (None, "-") else _target(output, SessionFolder(folder))
    state, problems = replay(folder)
    if state.header is None and not state.history:
        raise UsageError(f"{SessionFolder(folder).journal} holds nothing that Lazarus can read.")
    learn_secrets(state.header.root if state.header else "")
    for problem in problems:
        print(f"Warning: {plain(problem)}", file=sys.stderr)
    try:
        if format == "html":
            from lazarus.subcommands.export.report import page

            document = page(priced(folder), problems, folder, is_open=activity.is_open(folder)).encode()
        elif format == "ipynb":
            document = _encode(notebook(shareable(folder)))
        else:
            document = _encode(trajectory(priced(folder), target.with_suffix(".images") if target else None))
        if target:
            target.write_bytes(document)
        else:
            sys.stdout.buffer.write(document)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        where = error.filename or target or "stdout"
        raise LazarusError(f"Cannot write to {where}: {error.strerror}. Choose another --output.") from None
    return 0


def _target(output: str, folder: SessionFolder) -> Path:
    target = Path(output).expanduser()
    try:
        if target.is_dir() or not target.parent.is_dir():
            raise UsageError(f"--output must name a file in a folder that exists, and {output!r} does not.")
        inside = set(folder.subfolders).intersection(target.resolve().parents)
        if inside or (target.exists() and target.samefile(folder.journal)):
            raise UsageError(f"{target} is part of the session. Choose another --output.")
        if target.is_file() and target.stat().st_size and not _is_replaceable(target):
            raise UsageError(
                f"{target} exists, and is no report, .ipynb or .json file. Choose another --output."
            )
    except OSError as error:
        raise UsageError(f"Cannot write to {target}: {error.strerror}. Choose another --output.") from None
    return target


def _is_replaceable(target: Path) -> bool:
    """A page is replaced only if it is a report, since a project may well have an index.html of its own."""
    with target.open("rb") as file:
        return target.suffix in (".ipynb", ".json") or b'name="generator" content="Lazarus"' in file.read(200)


def _encode(document: object) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
    # JSON leaves the C1 controls bare, and some terminals obey them.
    return re.sub(rb"\xc2([\x80-\x9f])", lambda match: rb"\u%04x" % match[1][0], text)
