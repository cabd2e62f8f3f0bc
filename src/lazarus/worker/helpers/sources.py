"""What `read` can be given: a file, a glob, a folder or a URL. Each becomes lines of text under a name."""

import base64
import contextlib
import glob
import os
import re
import threading
from collections.abc import Iterator

from .. import host, programs
from . import textfiles
from .textfiles import EditError

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_PATTERNS = 1000
_LARGEST_PAGE = 5 << 20
_PAGE_SECONDS = 30


class Source:
    def __init__(self, path: str, text: str, remark: str = "", name: str = "") -> None:
        if "\0" in text[:8000].rstrip("\0"):
            raise EditError(f"{path} is not text. If it is an image, use show_image()")
        self.path = path
        self.name = name or path
        """A file name that tells its language."""
        self.lines = textfiles.split_lines(text)
        self.remark = remark

    def print_lines(self, start: int, end: int, remark: str = "") -> None:
        header = f"[{self.path} {start + 1}-{end} of {len(self.lines)}{remark}{self.remark}]"
        print("\n".join([header, *self.lines[start:end]]))


def sources(path: str, encoding: str | None) -> Iterator[Source]:
    """The sources that `path` names. Of a glob or a folder, the files that are not text are left out."""
    if re.match(r"(?i)https?://", path):
        yield _download(path, encoding)
        return
    expanded = textfiles.expand(path)
    if os.path.isdir(expanded):
        names = _files_in(expanded)
    elif os.path.lexists(expanded) or not re.search(r"[*?[]|\{.*,.*\}", path):
        yield _open(path, encoding)
        return
    else:
        names = _glob(expanded)
    if not names:
        raise FileNotFoundError(f"no file matches {path}")
    for name in names:
        with contextlib.suppress(OSError, EditError):
            yield _open(name, encoding)


def _open(path: str, encoding: str | None) -> Source:
    file = textfiles.load(path, encoding)
    return Source(path, file.text, "" if encoding else file.remark())


def _files_in(folder: str) -> list[str]:
    """The files that git does not ignore. If git has none there, the files that a glob would find."""
    listed = b""
    with contextlib.suppress(OSError):
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = programs.run(command, cwd=folder).stdout
    names: list[str] = []
    for name in sorted(set(os.fsdecode(listed).split("\0")[:-1])):
        path = os.path.normpath(os.path.join(folder, name))
        is_submodule = os.path.isdir(path) and not os.path.islink(path) and name != "./"
        names += _files_in(path) if is_submodule else [path]
    return names or [os.path.normpath(name) for name in _glob(os.path.join(folder, "**", "*"))]


def _glob(pattern: str) -> list[str]:
    names: set[str] = set()
    for each in _expand_braces(pattern):
        # Brackets may be a part of a name, as in app/[id]/*.tsx.
        names.update(glob.glob(each.replace("[", "[[]"), recursive=True) or glob.glob(each, recursive=True))
    unwanted = [folder for folder in ("node_modules", "site-packages") if folder not in pattern]
    return [name for name in sorted(names) if not any(folder in name for folder in unwanted)]


def _expand_braces(pattern: str) -> set[str]:
    """`*.{ts,tsx}` stands for `*.ts` and `*.tsx`, as in a shell."""
    patterns = {pattern}
    while found := next(filter(None, map(_ALTERNATIVES.search, patterns)), None):
        before, after = found.string[: found.start()], found.string[found.end() :]
        patterns.remove(found.string)
        patterns.update(before + choice.strip() + after for choice in found[1].split(","))
        if len(patterns) > _MOST_PATTERNS:
            raise ValueError(f"the braces in {pattern} stand for more than {_MOST_PATTERNS} patterns")
    return patterns


def _download(url: str, encoding: str | None) -> Source:
    """The request is made in this process, so a sandbox applies to it as it does to the rest of the cell."""
    from urllib.parse import urlsplit

    data, media_type, charset = _fetch_in_time(url)
    if data.startswith(b"%PDF-"):
        raise EditError(f"{url} is a PDF, not text. Download it, and convert it with sh()")
    charset = encoding or charset or textfiles.declared_encoding("", data)
    charset = charset or host.call("encoding_of", sample=base64.b64encode(data[: 1 << 18]).decode())["result"]
    text = data.decode(charset, "replace")
    if "html" not in media_type:
        return Source(url, text, name=urlsplit(url).path)
    if (markdown := host.call("markdown", html=text)["result"]) is None:
        return Source(url, text, "; this is its HTML, which could not be converted", "page.html")
    return Source(url, markdown, name="page.md")


def _fetch_in_time(url: str) -> tuple[bytes, str, str | None]:
    """A socket's timeout applies to each read, so only a thread can limit the time of the whole request."""
    from urllib.error import URLError

    outcome: list[tuple[bytes, str, str | None] | Exception] = []

    def fetch() -> None:
        try:
            outcome.append(_fetch(url))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(_PAGE_SECONDS)
    result = outcome[0] if outcome else TimeoutError(f"it took more than {_PAGE_SECONDS} s")
    if isinstance(result, Exception):
        cause = result.reason if type(result) is URLError else result
        raise OSError(f"cannot read {url}: {cause}") from None
    return result


def _fetch(url: str) -> tuple[bytes, str, str | None]:
    """The body, its media type and its charset."""
    import codecs
    import gzip
    from urllib import parse, request

    headers = {"User-Agent": "Lazarus", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
    quoted = parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    # Only the environment names a proxy. Asking macOS for its own can make later forks crash.
    opener = request.build_opener(request.ProxyHandler(request.getproxies_environment()))
    with opener.open(request.Request(quoted, headers=headers), timeout=_PAGE_SECONDS) as response:
        is_compressed = response.headers["Content-Encoding"] == "gzip"
        data = (gzip.GzipFile(fileobj=response) if is_compressed else response).read(_LARGEST_PAGE + 1)
        if len(data) > _LARGEST_PAGE:
            raise ValueError(f"it has more than {_LARGEST_PAGE >> 20} MiB. Download it with sh()")
        if response.length:
            raise ValueError("the connection ended before the page did")
        try:
            charset = codecs.lookup(response.headers.get_content_charset() or "").name
        except LookupError:
            charset = None
        return data, response.headers.get_content_type(), charset
