"""What the host does for cell helpers that need a library of ours, which a project's Python may lack.

A helper calls one of `SERVICES` with `host.call(name, ...)`. Arguments and results are JSON values.
"""

import base64
from collections.abc import Callable

from lazarus.data import decoding

_LONGEST_YAML = 100_000
"""Characters. The parser is slow, and runs in the host."""


def encoding_of(sample: str) -> str:
    """The encoding of a file, given a sample of its bytes in base64."""
    return decoding.encoding_of(base64.b64decode(sample))


def syntax_error(suffix: str, text: str) -> str:
    """Why `text` is not TOML or YAML, or nothing if it is."""
    import tomllib

    import yaml

    try:
        if suffix == ".toml":
            tomllib.loads(text)
        elif len(text) < _LONGEST_YAML:
            list(yaml.parse(text, yaml.BaseLoader))  # pyright: ignore[reportUnknownMemberType, reportUnknownArgumentType]
    except yaml.MarkedYAMLError as error:
        return f"line {error.problem_mark.line + 1 if error.problem_mark else '?'}: {error.problem}"
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        return str(error)
    return ""


SERVICES: dict[str, Callable[..., object]] = {"encoding_of": encoding_of, "syntax_error": syntax_error}
