"""Reading text files as people really save them."""

import codecs
import os
import re
import stat
from pathlib import Path

from msgspec import Struct

_USUAL_NAMES = {"cp1252": "Windows-1252", "cp932": "Shift-JIS", "cp949": "EUC-KR", "gb18030": "GBK"}
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{3}|[A-Za-z][\xa1-\xbf]+[a-z]")
"""In Windows-1252, these would be three accented letters in a row, or a symbol inside a word."""
_ESCAPES_AS_WINDOWS_1252 = {0xDC00 + n: bytes([n]).decode("cp1252", "replace") for n in range(128, 256)}


class Decoded(Struct, frozen=True):
    text: str
    """With LF line ends and no byte order mark."""
    cut: bool
    """Whether the file goes on past the limit."""
    guessed: str
    """If some bytes were not Unicode, the name of the encoding that they were taken for."""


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
    if encoding in ("utf-8", "cp1252"):
        # Byte by byte, so that one pasted legacy character doesn't garble a file that is otherwise UTF-8.
        escaped = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(data, final=not cut)
        text = escaped.translate(_ESCAPES_AS_WINDOWS_1252)
        encoding = "utf-8" if text == escaped else "cp1252"
    else:
        text = codecs.getincrementaldecoder(encoding)("replace").decode(data, final=not cut)
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text:
        raise UnreadableError("it holds NUL bytes, so it is not text")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(
        text, cut, guessed="" if encoding.startswith("utf") else _USUAL_NAMES.get(encoding, encoding)
    )


def encoding_of(data: bytes) -> str:
    """The name of a codec for `data`. It names the byte order, so the text can be written back as it was."""
    body = data.rstrip(b"\0")  # Trailing NULs are padding.
    if 0 not in body and _is_mostly_utf_8(body):
        return "utf-8"
    import chardet

    # The extra byte tells chardet that what it sees may end in the middle of a character.
    found = chardet.detect(
        data + b"\0",
        max_bytes=min(len(body), 200_000),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["utf-8"],
        prefer_superset=True,
        compat_names=False,
    )
    encoding = found["encoding"] or "utf-8"
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_LE) else "-be")
    if encoding.startswith("utf-16"):  # chardet can swap the two byte orders, but the NULs show which it is.
        return "utf-16-le" if body[1::2].count(0) > body[::2].count(0) else "utf-16-be"
    # A few accents do not tell one single-byte encoding from another, so take the most common.
    is_unsure = found["confidence"] < 0.25 and len(body.decode(encoding, "replace")) == len(body)
    return "cp1252" if is_unsure and not _NOT_WESTERN.search(body) else encoding


def _is_mostly_utf_8(data: bytes) -> bool:
    """Whether there are no more stray bytes than characters that only UTF-8 explains."""
    text = data.decode("utf-8", "ignore")
    return len(data) - len(text.encode()) <= len(text) - len(text.encode("ascii", "ignore"))
