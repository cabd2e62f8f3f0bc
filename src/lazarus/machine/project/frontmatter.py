"""The YAML at the top of a SKILL.md, read leniently: much of it is written by hand and is not quite YAML."""

import re
import textwrap
from typing import Any, cast

from lazarus.data.decoding import UnreadableError

_FENCE = re.compile(r"(?:-{3,}|\.\.\.)\s*")
_ENTRY = re.compile(r"^([\w-][\w -]*):(.*(?:\n(?![\w-][\w -]*:|#).*)*)", re.MULTILINE)


def parse(text: str) -> dict[str, str]:
    """The top-level values as text, under keys in lower case with dashes."""
    block = _block(text)
    entries = _yaml(block)
    # One line that isn't YAML, such as a description with ": " in it, must not spoil the others.
    for key, rest in _ENTRY.findall(block):
        if not isinstance(entries.get(key := key.strip()), str):
            value = _yaml(f"key: {rest}").get("key")
            entries[key] = value if isinstance(value, str) else _unquoted(rest.strip())
    return {
        "-".join(key.lower().replace("_", " ").split()): value
        for key, value in entries.items()
        if isinstance(value, str)
    }


def _block(text: str) -> str:
    first, *lines = text.lstrip().replace("\xa0", " ").expandtabs(2).split("\n")
    if not _FENCE.fullmatch(first):
        raise UnreadableError(
            "it does not start with front matter (a line of ---, then name and description)"
        )
    # An indented fence is part of a value, unless there is no other.
    for candidates in (lines, [line.lstrip() for line in lines]):
        for end, line in enumerate(candidates):
            if _FENCE.fullmatch(line):
                return textwrap.dedent("\n".join(lines[:end]))
    raise UnreadableError("its front matter is not closed by a line of ---")


def _yaml(text: str) -> dict[str, object]:
    import yaml

    # The scanner's time is quadratic in the depth of brackets, and no real front matter has so many.
    if text.count("[") + text.count("{") > 200:
        return {}
    try:
        # This loader builds no objects, and leaves `no` and `1.10` as they are written.
        value: Any = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return {}
    return cast("dict[str, object]", value) if isinstance(value, dict) else {}


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
