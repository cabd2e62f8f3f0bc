"""Makes a pipeline such as `pytest | tail` fail when its tests do.

The shell gives a pipeline the status of its last command. Its `pipefail` option is no cure, because it
changes the meaning of `cmd | grep -q OK` and `! cmd | grep -q FAIL`, and makes `yes | head` fail. The rule
here is that filters at the end of a pipeline, which only trim or copy output, do not hide the status of the
command that feeds them. Bash has no such option, so the command is rewritten before it runs.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

_FILTER = re.compile(
    rb"(\w+=\S* +)*(\S*/)?"
    rb"(cat|column|cut|fold|head|less|more|nl|sed|sort|tac|tail|tee|tr|ts|uniq|xcpretty"
    rb"|[gm]?awk(?!.*\bexit\b)|jq(?!.* (-\w*e|--exit-status)))(\s|$)",
    re.DOTALL,
)
_GREP = re.compile(rb"([ef]?grep|rg)\s")
"""At the end of a pipeline, a search gives the verdict. Before a filter, it only selects lines."""
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
_STATUS = b'_pipeline_status() { case $1 in 0|141) return "${@: -1}";; *) return "$1";; esac; }; '
"""Takes the statuses of a command and of its filters. 141 means that SIGPIPE ended the command."""
_READ_THE_REST = b"; command head -c 16777216 >/dev/null; }"
"""Follows `head`, so that a command runs to its end and has a true status, unless it writes for ever."""


def with_true_status(command: str) -> str:
    """A command that reads the statuses of its pipelines itself, or cannot be parsed, is left as it is."""
    if "|" not in command or "PIPESTATUS" in command:
        return command
    import tree_sitter
    import tree_sitter_bash

    source = command.encode(errors="surrogateescape")
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(source).root_node
    insertions = [each for pipeline in _pipelines(root) for each in _insertions(pipeline, source)]
    if root.has_error or not insertions:
        return command
    for offset, text in sorted(insertions, key=lambda insertion: insertion[0])[::-1]:
        source = source[:offset] + text + source[offset:]
    return (_STATUS + source).decode(errors="surrogateescape")


def _insertions(pipeline: list[slice], source: bytes) -> Iterator[tuple[int, bytes]]:
    """What to insert where. `pipeline` has the place of each of its commands in `source`."""
    if len(pipeline) < 2 or not _FILTER.match(source[pipeline[-1]]):
        return
    yield pipeline[0].start, b"{ "
    filters = 0
    for place in reversed(pipeline[1:]):
        if not (_FILTER.match(source[place]) or _GREP.match(source[place])):
            break
        filters += 1
        if source[place].split()[0] == b"head":
            yield from ((place.start, b"{ "), (place.stop, _READ_THE_REST))
    yield pipeline[-1].stop, b'; _pipeline_status "${PIPESTATUS[@]: -%d}"; }' % (filters + 1)


def _pipelines(node: "Node") -> Iterator[list[slice]]:
    """Each pipeline in `node`, as the places of its commands with their redirections."""
    parts = list(_flattened(node)) if node.type in _CHAINS else node.children
    for part in parts:
        yield from _pipelines(part)
    if node.type not in _CHAINS or any(part.type == "heredoc_redirect" for part in parts):
        return
    pipeline: list[slice] = []
    for part in parts:
        if part.type in ("&&", "||", "!"):
            yield pipeline
            pipeline = []
        elif part.type.endswith("_redirect") and pipeline:
            pipeline[-1] = slice(pipeline[-1].start, part.end_byte)
        elif part.type not in ("|", "|&", "comment"):
            pipeline.append(slice(part.start_byte, part.end_byte))
    yield pipeline


def _flattened(node: "Node") -> Iterator["Node"]:
    """A chain's commands and operators in order. The grammar nests them wrongly around a redirection."""
    for child in node.children:
        yield from _flattened(child) if child.type in _CHAINS else [child]
