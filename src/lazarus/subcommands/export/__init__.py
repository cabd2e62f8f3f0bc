"""`lazarus export`. It chooses a format, and writes the document where it will destroy nothing."""

import argparse
import re
import sys
from pathlib import Path

import msgspec

from lazarus.data.errors import LazarusError, UsageError
from lazarus.journal.folder import SessionFolder
from lazarus.subcommands.export import work
from lazarus.subcommands.export.stored import StoredSession, warn

_FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".md": "md",
    ".patch": "patch",
    ".diff": "patch",
    ".ipynb": "ipynb",
    ".json": "atif",
}
_ENDINGS = ".html, .md, .patch, .ipynb or .json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument(
        "--format",
        choices=("html", "md", "patch", "ipynb", "atif"),
        help=f"default: by the ending of --output ({_ENDINGS})",
    )
    parser.add_argument("--output", metavar="FILE", help="default: stdout")


def run(session: str, format: str | None, output: str | None) -> int:
    format = format or _FORMATS.get(Path(output or "").suffix.lower())
    if format is None:
        raise UsageError(f"Give an --output that ends in {_ENDINGS}, or choose a --format.")
    stored = StoredSession(session)
    target = None if output in (None, "-") else _target(output, SessionFolder(stored.folder))
    try:
        with stored:
            document = _document(stored, format, target)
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


def _document(stored: StoredSession, format: str, target: Path | None) -> bytes:
    """Each format is imported only when it is wanted."""
    if format == "patch":
        return _patch(stored, is_for_terminal=target is None and sys.stdout.isatty())
    if format == "html":
        from lazarus.subcommands.export.report import page

        return page(stored).encode()
    if format == "md":
        from lazarus.subcommands.export.description import description

        return description(stored).encode()
    if format == "ipynb":
        from lazarus.subcommands.export.ipynb import notebook

        return _encode(notebook(stored.masked_records()))
    from lazarus.subcommands.export.atif import trajectory

    return _encode(trajectory(stored.priced_records(), target.with_suffix(".images") if target else None))


def _patch(stored: StoredSession, *, is_for_terminal: bool) -> bytes:
    if is_for_terminal:  # A patch is exact, so it would pass on any control codes in the files.
        raise UsageError(f"A patch needs --output or a pipe. To read the changes: lazarus diff {stored.name}")
    own, remarks = work.own_work(stored, to_now=False)
    patch = stored.checkpoints.patch(own.before, own.after, True) if own else b""
    if own:
        remarks += work.too_large(stored, own.before, own.after)
        work.warn_of_secrets(stored, [(own.before, own.after)], "The patch")
    for remark in (
        remarks if patch else [*remarks, "The patch is empty, because the session changed no files."]
    ):
        warn(remark)
    return patch


def _target(output: str, folder: SessionFolder) -> Path:
    target = Path(output).expanduser()
    try:
        if target.is_dir() or not target.parent.is_dir():
            raise UsageError(f"--output must name a file in a folder that exists, and {output!r} does not.")
        inside = set(folder.subfolders).intersection(target.resolve().parents)
        if inside or (target.exists() and target.samefile(folder.journal)):
            raise UsageError(f"{target} is part of the session. Choose another --output.")
        if target.is_file() and target.stat().st_size and not _is_replaceable(target):
            raise UsageError(f"{target} exists, and is no earlier export. Choose another --output.")
    except OSError as error:
        raise UsageError(f"Cannot write to {target}: {error.strerror}. Choose another --output.") from None
    return target


def _is_replaceable(target: Path) -> bool:
    """A project may well have an index.html or a package.json of its own, so an export must look like one."""
    with target.open("rb") as file:
        start = file.read(200)
    marks = (b'name="generator" content="Lazarus"', b"<!-- Written by Lazarus")
    is_patch = target.suffix in (".patch", ".diff") and start.startswith(b"diff --git ")
    # Jupyter sorts the keys when it saves, so a notebook that someone has worked in starts otherwise.
    is_json = start.startswith((b'{\n "schema_version": "ATIF-', b'{\n "nbformat": 4'))
    return is_json or is_patch or any(mark in start for mark in marks)


def _encode(document: object) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
    # JSON leaves the C1 controls bare, and some terminals obey them.
    return re.sub(rb"\xc2([\x80-\x9f])", lambda match: rb"\u%04x" % match[1][0], text)
