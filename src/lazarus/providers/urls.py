"""Reading a server's URL, and choosing the proxy for it."""

import os
import re
import sys
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from lazarus.data.errors import UsageError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Url(Struct, frozen=True):
    scheme: str
    host: str
    port: int
    path: str = ""
    query: str = ""
    login: tuple[bytes, bytes] | None = None
    """The user name and password, if the URL had them."""

    @classmethod
    def parse(
        cls, url: str, source: str = "The server's address", schemes: tuple[str, ...] = ("http", "https")
    ) -> "Url":
        """`source` says where the URL came from, for the error message."""
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna").decode()
            printable = re.fullmatch(r"[!-~]+", host + parts.path + parts.query)
            if parts.scheme not in schemes or not host or not printable:
                raise ValueError(url)
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            user, password = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
        except ValueError:
            # The value is not shown: it may hold a password, or be a key that was set by mistake.
            forms = " or ".join(f"{scheme}://" for scheme in schemes)
            raise UsageError(f"{source} is not a valid URL. Write {forms}, then HOST[:PORT]/PATH.") from None
        login = (user, password) if user else None
        return cls(parts.scheme, host, port, parts.path.rstrip("/"), parts.query, login)

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|0\.0\.0\.0|127(\.\d+){3}", self.host))

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host_header}"

    def target(self, path: str) -> str:
        """The path and query of a request for `path` under this base URL."""
        if not self.query:
            return self.path + path
        return self.path + path + ("&" if "?" in path else "?") + self.query


def proxy_for(url: Url) -> Url | None:
    """The proxy for `url` that the environment names, or else macOS's settings. Loopback is never proxied."""
    if url.is_loopback or _is_in_no_proxy(url):
        return None
    variables = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    if source := next(filter(os.environ.get, variables), None):
        proxy = os.environ[source].strip()
    elif proxy := _system_proxy(url):
        source = "The proxy in the system's settings"
    else:
        return None
    return Url.parse(proxy if "://" in proxy else f"http://{proxy}", source, tuple(_DEFAULT_PORTS))


def _system_proxy(url: Url) -> str:
    if sys.platform != "darwin":  # Elsewhere the library reads only the variables, and it is slow to import.
        return ""
    from urllib import request

    proxy = request.getproxies().get(url.scheme, "")
    return "" if proxy and request.proxy_bypass(url.host) else proxy


def _is_in_no_proxy(url: Url) -> bool:
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    for entry in listed.lower().replace(",", " ").split():
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or f".{url.host}".endswith(suffix) or f".{url.address}".endswith(suffix):
            return True
    return False
