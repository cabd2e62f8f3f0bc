"""Where a server is, and which proxy stands before it."""

import os
import re
from binascii import b2a_base64
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from lazarus.data.errors import UsageError


class Endpoint(Struct, frozen=True):
    """A base URL. `login` is the value of a Basic authorization header, if the URL had a user in it."""

    secure: bool
    host: str
    port: int
    path: str = ""
    query: str = ""
    login: str = ""

    @classmethod
    def parse(cls, url: str, source: str = "The server's address") -> "Endpoint":
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port
            printable = re.fullmatch(r"[!-~]+", host + parts.path + parts.query)
            if parts.scheme not in ("http", "https") or not host or not printable:
                raise ValueError(url)
            user = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        except ValueError:
            # The value is not shown: it may hold a password, or be a key set by mistake.
            raise UsageError(
                f"{source} is not a valid URL. Write it as http(s)://HOST[:PORT]/PATH."
            ) from None
        secure = parts.scheme == "https"
        login = f"Basic {b2a_base64(user, newline=False).decode()}" if parts.username else ""
        return cls(secure, host, port or (443 if secure else 80), parts.path.rstrip("/"), parts.query, login)

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|0\.0\.0\.0|127(\.\d+){3}", self.host))

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def target(self, path: str) -> str:
        """What goes in the request line for `path` under this base."""
        query = ("&" if "?" in path else "?") + self.query if self.query else ""
        return self.path + path + query

    def proxy(self) -> "Endpoint | None":
        """By HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, in either case. Loopback is never proxied."""
        scheme = "https" if self.secure else "http"
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        name = next(filter(os.environ.get, names), None)
        if name is None or self.is_loopback or self._is_exempt():
            return None
        url = os.environ[name].strip()
        if "://" in url and not url.lower().startswith("http://"):
            raise UsageError(f"{name} names a kind of proxy that Lazarus cannot use. Give an http:// proxy.")
        return Endpoint.parse(url if "://" in url else f"http://{url}", name)

    def _is_exempt(self) -> bool:
        listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        names = [entry.strip().lower().lstrip("*.") or entry.strip() for entry in listed.split(",")]
        return "*" in names or any(
            f".{own}".endswith(f".{name}") for name in names if name for own in (self.host, self.address)
        )
