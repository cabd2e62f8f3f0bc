"""`edit`: replace one piece of a file and leave every other byte alone."""

import base64
import codecs
import contextlib
import difflib
import io
import itertools
import os
import re
import stat
import tempfile
import tokenize

from .. import host, report

_LARGEST = 64 << 20
_DIFF_LINES = 40
_REPORTED_DIFF_LINES = 200
_NEWLINE = re.compile(r"\r?\n")


class EditError(ValueError):
    """The file was not changed."""


def edit(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace the one occurrence of `old` in the file with `new`, and print the diff.

    The write is atomic and keeps the file's encoding, line ends (write "\\n" whatever it uses), mode and
    symlinks. With no match or several, it changes nothing and raises an error that shows the nearest lines.
    """
    if not old or old == new:
        raise EditError("`old` must be neither empty nor the same as `new`")
    target = os.path.realpath(os.path.expanduser(path))
    info = os.stat(target)
    if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST:
        raise EditError(f"{path} is not a regular file of at most {_LARGEST >> 20} MiB")
    with open(target, "r+b") as file:  # For writing too: replacing it would get round a read-only mode.
        data = file.read()
    encoding = _encoding(data, old)
    before = data.decode(encoding, "surrogateescape")
    start, end = _only_match(before, old, path)
    nearest_end = _NEWLINE.search(before, start) or _NEWLINE.search(before)
    new = _NEWLINE.sub(nearest_end[0] if nearest_end else "\n", new)
    try:
        new.encode(encoding)
    except UnicodeEncodeError as error:
        raise EditError(f"{path} is in {encoding}, which cannot hold {new[error.start]!a}") from None
    after = before[:start] + new + before[end:]
    _replace(target, after.encode(encoding, "surrogateescape"), info)
    _report(path, before, after, start, len(before) - end)


def _encoding(data: bytes, old: str) -> str:
    """An encoding that gives `data` back exactly. A BOM is decoded as a character, and so is kept."""
    # UTF-8 with a few stray bytes is still UTF-8.
    usual = "utf-8" if data.isascii() or not data.decode("utf-8", "ignore").isascii() else "cp1252"
    for name in filter(None, (_wide_encoding(data, old), _declared_encoding(data), usual)):
        with contextlib.suppress(UnicodeError, LookupError):
            if data.decode(name, "surrogateescape").encode(name, "surrogateescape") == data:
                return name
    return "latin-1"


def _wide_encoding(data: bytes, old: str) -> str | None:
    """UTF-16 or UTF-32, if the host detects one and either a BOM or a match for `old` confirms it."""
    # They have a NUL or a BOM. Other files don't need the host, so a forked process can edit them too.
    if 0 not in data[:1024] and 0xFF not in data[:2]:
        return None
    name = host.call("encoding_of", sample=base64.b64encode(data[:1024]).decode())["result"]
    text = data.decode(name, "replace")
    return name if name != "utf-8" and (text.startswith("\ufeff") or _pattern(old).search(text)) else None


def _declared_encoding(data: bytes) -> str | None:
    """The encoding that a BOM for UTF-8 or a comment such as `# coding: latin-1` names."""
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    first_lines = io.BytesIO(data[:500].decode("ascii", "ignore").encode())
    with contextlib.suppress(SyntaxError, UnicodeError):
        if (name := tokenize.detect_encoding(first_lines.readline)[0]) != "utf-8":
            return name
    return None


def _pattern(old: str) -> re.Pattern[str]:
    """Matches `old` with either kind of line end."""
    return re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, _NEWLINE.split(old))))


def _only_match(text: str, old: str, path: object) -> tuple[int, int]:
    pattern = _pattern(old)
    matches: list[re.Match[str]] = []
    while len(matches) < 6 and (match := pattern.search(text, matches[-1].start() + 1 if matches else 0)):
        matches.append(match)
    if len(matches) == 1:
        return matches[0].span()
    lines = _NEWLINE.split(text)
    if matches:
        count = "more than 5" if len(matches) > 5 else len(matches)
        starts = [text.count("\n", 0, match.start()) for match in matches[:5]]
        places = "\n...\n".join(_numbered(lines, start - 1, start + 2) for start in starts)
        raise EditError(f"{count} matches in {path}; nothing changed. Put more context in `old`:\n{places}")
    wanted = _NEWLINE.split(old)
    start = _nearest(lines, wanted)
    nearest = _numbered(lines, start - 1, start + min(len(wanted), _DIFF_LINES) + 1)
    raise EditError(f"no match in {path}; nothing changed. The nearest lines:\n{nearest}")


def _nearest(lines: list[str], wanted: list[str]) -> int:
    """The likeliest start of `wanted`, judged by lines that differ only in indentation, or by similarity."""
    stripped = [line.strip()[:200] for line in lines]
    offsets = {line.strip()[:200]: offset for offset, line in enumerate(wanted) if line.strip()}
    votes: dict[int, int] = {}
    for number, line in enumerate(stripped):
        if line in offsets:
            votes[number - offsets[line]] = votes.get(number - offsets[line], 0) + len(line)
    if votes:
        return max(votes, key=votes.__getitem__)
    longest = max(offsets, key=len, default="")
    alike = difflib.get_close_matches(longest, stripped[:20_000], n=1, cutoff=0.3)
    return stripped.index(alike[0]) - offsets.get(longest, 0) if alike else 0


def _numbered(lines: list[str], start: int, end: int) -> str:
    return "\n".join(f"{n + 1:>5}| {lines[n][:200]}" for n in range(max(0, start), min(end, len(lines))))


def _replace(target: str, data: bytes, info: os.stat_result) -> None:
    fd, temporary = tempfile.mkstemp(dir=os.path.dirname(target), prefix=".edit-")
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            with contextlib.suppress(OSError):
                os.fchown(fd, info.st_uid, info.st_gid)
            os.fchmod(fd, stat.S_IMODE(info.st_mode))
            os.fsync(fd)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _report(path: str | os.PathLike[str], before: str, after: str, same_start: int, same_end: int) -> None:
    """Print the diff, and give it to the host. Only the lines around the change are compared."""
    first = max(0, before.count("\n", 0, same_start) - 2)
    unchanged_below = max(0, before.count("\n", len(before) - same_end) - 3)
    old, new = (_NEWLINE.split(text) for text in (before, after))
    old, new = (lines[first : len(lines) - (unchanged_below or (not lines[-1]))] for lines in (old, new))
    body = [
        re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + first), line) if line[0] == "@" else line[:200]
        for line in itertools.islice(difflib.unified_diff(old, new, n=2, lineterm=""), 2, None)
    ]
    print(_diff(path, body, _DIFF_LINES))
    marks = "".join(line[0] for line in body)
    same_lines = next((n for n, pair in enumerate(itertools.zip_longest(old, new)) if pair[0] != pair[1]), 0)
    report.add_edit(
        os.path.abspath(os.path.expanduser(path)),
        line=first + same_lines + 1,
        added=marks.count("+"),
        removed=marks.count("-"),
        diff=_diff(path, body, _REPORTED_DIFF_LINES),
    )


def _diff(path: object, body: list[str], limit: int) -> str:
    more = [f"[{len(body) - limit} more lines of diff]"] if len(body) > limit else []
    return "\n".join([f"--- {path}", f"+++ {path}", *body[:limit], *more])
