"""The parts of httpcore2 that a plain request needs, imported without the rest.

`import httpcore2` also loads its async, HTTP/2 and SOCKS code, and reads its own version from the package
metadata. That takes longer than loading what we use, on the way to the first request. So the packages'
`__init__.py` files are put off until someone asks for a name in them, as the MCP client does, and we import
from the modules that define our names. Those are private, so pyproject.toml pins the minor version.
"""

import importlib.util
import sys
import threading
from typing import Any


def _defer(package: str) -> None:
    """Make the package's modules importable. Its own code runs when one of its names is first used."""
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    if spec is None or (loader := spec.loader) is None:
        return
    module, lock = importlib.util.module_from_spec(spec), threading.RLock()
    has_begun = False

    def load_and_get(name: str) -> Any:
        nonlocal has_begun
        with lock:
            if not has_begun:
                has_begun = True
                loader.exec_module(module)
        # The package may have put a `__getattr__` of its own in place of this one.
        if name not in vars(module) and vars(module)["__getattr__"] is load_and_get:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(module, name)

    vars(module)["__getattr__"] = load_and_get
    sys.modules.setdefault(package, module)


for _package in ("httpcore2", "httpcore2._sync"):
    _defer(_package)

from httpcore2._backends.base import NetworkStream  # noqa: E402
from httpcore2._backends.sync import SyncBackend  # noqa: E402
from httpcore2._exceptions import ProxyError  # noqa: E402
from httpcore2._models import URL, Proxy, Response  # noqa: E402
from httpcore2._ssl import default_ssl_context  # noqa: E402
from httpcore2._sync.connection_pool import ConnectionPool  # noqa: E402

__all__ = [
    "URL",
    "ConnectionPool",
    "NetworkStream",
    "Proxy",
    "ProxyError",
    "Response",
    "SyncBackend",
    "default_ssl_context",
]
