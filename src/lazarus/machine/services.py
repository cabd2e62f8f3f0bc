"""What the machine does for cell helpers that need a library of ours, which a project's Python may lack.

A helper calls one of `SERVICES` with `host.call(name, ...)`. Arguments and results are JSON values.
"""

import base64
import json
import sys
from collections.abc import Callable

from lazarus.data import decoding
from lazarus.worker import programs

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


def outlines(files: list[dict[str, str]]) -> list[object]:
    """For each file, given as its `kind` and `text`, its outline, or None if it cannot be parsed."""
    from lazarus.machine.parsers import GRAMMARS

    answers = iter(_parse([file for file in files if file["kind"] in GRAMMARS]))
    return [next(answers) if file["kind"] in GRAMMARS else None for file in files]


def markdown(html: str) -> object:
    """A web page as Markdown, or None if it cannot be converted."""
    return _parse([{"html": html}])[0]


def _parse(requests: list[dict[str, str]]) -> list[object]:
    """Ask parsers.py in a child process. A request that ends the child gets None, and a new child goes on."""
    answers: list[object] = []
    while waiting := requests[len(answers) :]:
        child = programs.run(
            [sys.executable, "-P", "-m", "lazarus.machine.parsers"],
            input="".join(f"{json.dumps(request)}\n" for request in waiting).encode(),
            start_new_session=True,  # Ctrl-C in the user's terminal is not meant for it.
        )
        lines = child.stdout.split(b"\n")[:-1]
        answers += map(json.loads, lines)
        if len(lines) < len(waiting):
            answers.append(None)
    return answers


SERVICES: dict[str, Callable[..., object]] = {
    "encoding_of": encoding_of,
    "syntax_error": syntax_error,
    "outlines": outlines,
    "markdown": markdown,
}
