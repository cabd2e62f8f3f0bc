"""Loading a text file in its own encoding, and saving it atomically."""

import base64
import codecs
import contextlib
import itertools
import os
import re
import stat
from typing import NamedTuple

from .. import host, streams

PathLike = str | os.PathLike[str]
NEWLINE = re.compile(r"\r?\n")
BOM = "\ufeff"
LOGS_VARIABLE = "LAZARUS_LOGS"
LARGEST = 64 << 20
_MASKED = b"[masked]"
_SAMPLE = 32 << 10
_DECLARATION = re.compile(
    rb"""<\?xml\s[^>]*encoding\s*=\s*["']([\w.-]+)"""
    rb"""|@charset\s"([\w.-]+)"""
    rb"""|(?is:\s*<.*?<meta\s[^>]*charset\s*=\s*["']?([\w.-]+))"""
)


_CODING_COMMENT = re.compile(rb"(?:[ \t]*(?:#.*)?\r?\n)?[ \t]*#.*?coding[:=][ \t]*([\w.-]+)")
_SCRIPTS = (".py", ".pyi", ".pyw", ".pyx", ".rb")


class EditError(ValueError):
    """The file was not changed."""


class TextFile(NamedTuple):
    text: str
    """Nothing of the file is lost in it: a byte order mark and stray bytes are there too."""
    encoding: str
    is_cr_only: bool = False
    """Whether lines end in a lone CR, as Excel for Mac can save them. `text` then has LF in its place."""

    @classmethod
    def of(cls, text: str, encoding: str) -> "TextFile":
        is_cr_only = "\r" in text and "\n" not in text
        return cls(text.replace("\r", "\n") if is_cr_only else text, encoding, is_cr_only)

    def as_loaded(self, text: str) -> str:
        """A caller's text, with the line ends that it would have in `self.text`."""
        return re.sub(r"\r\n?", "\n", text) if self.is_cr_only else text

    def as_saved(self, text: str) -> str:
        return self.as_loaded(text).replace("\n", "\r") if self.is_cr_only else text

    def remark(self) -> str:
        return "" if self.encoding == "utf-8" else f"; assumed {self.encoding} (encoding= overrides)"


def expand(path: PathLike) -> str:
    """`~` is the home folder, and `$LAZARUS_LOGS` is the folder of the session's logs, as in a command."""
    name = os.fspath(path)
    if name.startswith(f"${LOGS_VARIABLE}/"):
        return str(host.session / "jobs" / name.partition("/")[2])
    return os.path.expanduser(name)


def load(path: PathLike, encoding: str | None = None, *, holding: str = "") -> TextFile:
    """`holding` is text that the caller expects in the file, which helps to tell its encoding."""
    path = expand(path)
    info = os.stat(path)
    if not stat.S_ISREG(info.st_mode) or info.st_size > LARGEST:
        raise EditError(f"{path} is not a regular file of at most {LARGEST >> 20} MiB")
    with open(path, "rb") as file:
        data = file.read()
    name = encoding or _encoding(path, data, holding)
    with contextlib.suppress(UnicodeError):
        if (text := data.decode(name, "surrogateescape")).encode(name, "surrogateescape") == data:
            return TextFile.of(text, name)
    if encoding:
        raise EditError(f"{path} is not in {encoding}")
    # This keeps every byte, and refuses new text that might be in the wrong encoding.
    return TextFile.of(data.decode("ascii", "surrogateescape"), "ascii")


def _encoding(path: str, data: bytes, holding: str) -> str:
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if 0 in data[:1024] or data.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        guess = _guess(data[:_SAMPLE])
        # A few NULs in other text can look like UTF-16, but then `holding` is there byte for byte.
        is_narrow = len(holding) > 1 and holding.encode(errors="replace") in data
        if guess.startswith(("utf-16", "utf-32")) and not is_narrow:
            return guess
    if data.isascii():
        return declared_encoding(path, data) or "utf-8"
    with contextlib.suppress(UnicodeError):
        data.decode()
        return "utf-8"
    # Source code is mostly ASCII, which says nothing about its encoding.
    telling = (line for line in data.replace(b"\0", b"").split(b"\n") if not line.isascii())
    return declared_encoding(path, data) or _guess(b"\n".join(itertools.islice(telling, 1000))[:_SAMPLE])


def _guess(sample: bytes) -> str:
    try:
        return host.call("encoding_of", sample=base64.b64encode(sample).decode())["result"]
    except host.HostError:  # A forked process cannot ask.
        return "ascii"


def declared_encoding(path: PathLike, content: str | bytes) -> str | None:
    """The encoding that the start of XML, HTML, CSS or a script names, if ASCII is a part of it."""
    start = content[:1024].encode(errors="replace") if isinstance(content, str) else content[:1024]
    # In other files, a line such as "# Encoding: latin-1" is only a comment or a heading.
    is_script = os.fspath(path).endswith(_SCRIPTS) or start.startswith(b"#!") or b"-*-" in start
    match = _DECLARATION.match(re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", start))
    if match := match or (is_script and _CODING_COMMENT.match(start)):
        with contextlib.suppress(LookupError, UnicodeError):
            name = codecs.lookup(next(filter(None, match.groups())).decode()).name
            return name if "<a>".encode(name) == b"<a>" else None
    return None


def save(path: PathLike, data: bytes, *, append: bool = False) -> None:
    """Replace or make the file in one step. Its mode, its owner and any symbolic link to it are kept."""
    target = os.path.realpath(expand(path))
    if append:
        _append(target, data)
        return
    if info := os.stat(target) if os.path.exists(target) else None:
        os.close(os.open(target, os.O_WRONLY))  # Replacing the file would get round a read-only mode.
        _refuse_masked_copy(target, data)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    temporary = os.path.join(os.path.dirname(target), f".edit-{os.urandom(6).hex()}")
    fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if info else 0o666)
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if info:
                with contextlib.suppress(OSError):
                    os.fchown(fd, info.st_uid, info.st_gid)
                os.fchmod(fd, stat.S_IMODE(info.st_mode))
            os.fsync(fd)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _refuse_masked_copy(target: str, data: bytes) -> None:
    """Output and logs show a secret as a mark. Writing such a line back would destroy the secret."""
    if _MASKED not in data:
        return
    with open(target, "rb") as file:
        old = file.read(LARGEST)
    kept = set(data.splitlines())
    removed = [line for line in old.splitlines() if line not in kept and _MASKED not in line]
    for line in (line for line in kept if _MASKED in line):
        start, end = line.partition(_MASKED)[0], line.rpartition(_MASKED)[2]
        pattern = re.compile(re.escape(start) + rb"\S{8}.*" + re.escape(end))
        if any(map(pattern.fullmatch, removed)):
            raise EditError(
                f"nothing changed: this would replace a value in {target} with {_MASKED.decode()}, which is"
                " only how a secret is shown to you. Use edit() on the other lines"
            )


def _append(target: str, data: bytes) -> None:
    """The file is not replaced, because a running program may be appending to it too."""
    with open(target, "ab", buffering=0) as file:
        size = file.tell()
        try:
            streams.write_all(file.fileno(), data)
        except OSError:
            file.truncate(size)
            raise


def split_lines(text: str) -> list[str]:
    """Lines as editors and `grep -n` count them. `str.splitlines` also splits at form feeds and more."""
    lines = NEWLINE.split(text.removeprefix(BOM))
    return lines if lines[-1] else lines[:-1]
