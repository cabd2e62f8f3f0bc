"""Reading text files as people really save them."""

import codecs
import os
import stat
from pathlib import Path

from msgspec import Struct

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ESCAPES_AS_WINDOWS_1252 = {0xDC00 + n: bytes([n]).decode("cp1252", "replace") for n in range(128, 256)}


class Decoded(Struct, frozen=True):
    text: str
    """With LF line ends and no byte order mark."""
    cut: bool
    """Whether the file goes on past the limit."""
    guessed: bool
    """Whether some bytes were not Unicode, and were taken for Windows-1252."""


class UnreadableError(Exception):
    """The message says why, and is for the caller to put beside the file's name."""


def read(path: Path, limit: int) -> Decoded:
    """The text in the first `limit` bytes of a regular file."""
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UnreadableError("it is not a regular file")
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise UnreadableError("it is a link to nothing" if path.is_symlink() else "it is gone") from None
    except OSError as error:
        raise UnreadableError(f"it cannot be read ({error.strerror})") from None
    return decode(data[:limit], cut=len(data) > limit)


def decode(data: bytes, *, cut: bool = False) -> Decoded:
    encoding = encoding_of(data)
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if encoding == "utf-8" else "replace")
    escaped = decoder.decode(data, final=not cut)
    # Byte by byte, so that one pasted legacy character doesn't garble a file that is otherwise UTF-8.
    whole = escaped.translate(_ESCAPES_AS_WINDOWS_1252)
    text = whole.replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text:
        raise UnreadableError("it holds NUL bytes, so it is not text")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, cut, guessed=whole != escaped)


def encoding_of(data: bytes) -> str:
    """Which form of Unicode `data` is in. Legacy encodings are not guessed: a short file gives no clue."""
    import chardet

    # Trailing NULs are padding. A window that ends before the data may end in the middle of a character.
    window = max(1, min(len(data.rstrip(b"\0")), 1020))
    found = chardet.detect(
        data + b"\0",
        max_bytes=window,
        include_encodings=_UNICODE,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    encoding = found["encoding"] or "utf-8"
    if encoding in ("utf-16", "utf-32"):  # With the byte order named, the text can be written back as it was.
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    elif encoding in ("utf-16-le", "utf-16-be"):  # chardet can swap these two, but the NULs show which.
        encoding = "utf-16-le" if data[1:window:2].count(0) > data[0:window:2].count(0) else "utf-16-be"
    return encoding
