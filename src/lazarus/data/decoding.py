"""Reading text files as people really save them."""

import codecs
import os
import stat
from pathlib import Path

from msgspec import Struct

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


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
    text = decoder.decode(data, final=not cut)
    # Byte by byte, so that one pasted legacy character doesn't garble a file that is otherwise UTF-8.
    legacy = {
        ord(escape): bytes([ord(escape) - 0xDC00]).decode("cp1252", "replace")
        for escape in set(text)
        if "\udc80" <= escape <= "\udcff"
    }
    text = text.translate(legacy).replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text:
        raise UnreadableError("it holds NUL bytes, so it is not text")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, cut, guessed=bool(legacy))


def encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of each ASCII character.
    start = data[:1024].rstrip(b"\0")
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 16, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
