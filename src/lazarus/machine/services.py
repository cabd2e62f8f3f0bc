"""What the host does for cell helpers that need a library of ours, which a project's Python may lack.

A helper calls one of `SERVICES` with `host.call(name, ...)`. Arguments and results are JSON values.
"""

import base64
from collections.abc import Callable

from lazarus.data import decoding


def encoding_of(sample: str) -> str:
    """The encoding of a file, given a sample of its bytes in base64."""
    return decoding.encoding_of(base64.b64decode(sample))


SERVICES: dict[str, Callable[..., object]] = {"encoding_of": encoding_of}
