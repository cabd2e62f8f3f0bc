"""Rewrites a cell that is not Python but has one reading, before IPython translates its `!` and `%` lines."""

import ast
import re
import shutil
import textwrap
import warnings
from collections.abc import Callable

from IPython.core.error import UsageError

from . import programs
from .environment import BASH

_FENCED = re.compile(r"\s*(`{3,}) *(\w*) *\r?\n(.*)\n *\1\s*", re.DOTALL)
_ABOVE_A_CELL_MAGIC = re.compile(r"\A(?:[ \t]*(?:#.*)?\r?\n)*[ \t]*(?=%%\w)")
_COMMAND = re.compile(
    r"(?P<indent>\s*)(?P<target>(?:[\w.,:* ]|\[[^]]*\])+= *)?(?P<mark>!!?|%sx |%system )(?P<command>.*)"
)
_GOES_ON = re.compile(r"<<|(\\|\||&&|\bdo|\bthen)$")
_DELIMITER = re.compile(r"""(?<!<)<<-?[ \t]*\\?["']?([^\s"'<>;&|()]+)""")
_LONG_STRING = re.compile("'''|\"\"\"")
_CD = re.compile(r"""cd +(?:"([^"$]+)"|'([^']+)'|([\w./~][\w./~@+-]*))\s*""")


def is_python(code: str) -> bool:
    """`cd /tmp` parses as a division, but is never meant as one."""
    return not _CD.fullmatch(code.lstrip().partition("\n")[0]) and _syntax_error(code) is None


def rewrite(code: str, translate: Callable[[str], str]) -> str:
    """Python for the cell. `translate` is IPython's own step."""
    if (fenced := _FENCED.fullmatch(code)) and not re.search(rf"(?m)^{fenced[1]}\s*\n[\s\S]*^`", fenced[3]):
        first = "%%bash" if fenced[2] in ("bash", "sh", "shell") else ""
        code = f"{first}\n{fenced[3]}"
    code = _ABOVE_A_CELL_MAGIC.sub("", code)
    if code.startswith("%%"):
        return translate(code)
    readings: list[str] = []
    if re.match(r"(\s*(#.*)?\n)*?[ \t]+[^\s#]", code[:200]):
        # Taking the indentation from every line would also change a string of several lines.
        readings = [code.lstrip()] if _LONG_STRING.search(code) else [textwrap.dedent(code), code.lstrip()]
    for reading in readings:
        if _syntax_error(python := translate(_join_commands(reading, translate))) is None:
            return python
    return translate(_join_commands(code, translate))


def hint(code: str, error: BaseException) -> str:
    """A line for a cell that failed because it is probably not Python at all."""
    if isinstance(error, NameError):
        is_bare = error.name and re.search(rf"(?m)^{re.escape(error.name)}( +[-/<>].*)?$", code)
        word = error.name if is_bare else ""
    elif isinstance(error, SyntaxError):
        if re.search(r"(?m)^ *```", code) and not _LONG_STRING.search(code):
            return "[Nothing ran. Send the code alone, with no Markdown fence]"
        if re.search(r"(?m)^ *%%\w", code):
            return "[Nothing ran. A %%magic must open its cell; sh('''...''') can go anywhere]"
        word = "".join(re.findall(r"^[\w./-]+(?= +[^\s=(])", (error.text or "").strip()))
    else:
        return ""
    if word and (word in ("cd", "export", "source") or shutil.which(word)) and word not in ("import", "as"):
        return "[This looks like a shell command: use sh('...') or !command]"
    return ""


def require_whole_documents(command: str) -> None:
    """Bash would run a command whose here-document is missing, and so empty the file that it writes."""
    if _DELIMITER.search(command) and not _is_complete(command):
        raise UsageError("The here-document has no end, so the command did not run. Use sh('''...''')")


def _join_commands(code: str, translate: Callable[[str], str]) -> str:
    """Turn `cd folder`, and each `!command` that has several lines, into one line of Python."""
    lines = re.split(r"\r?\n", code)
    for number, line in enumerate(lines):
        cd, command = _CD.fullmatch(line), _COMMAND.fullmatch(line)
        if not cd and not (command and _may_go_on(command["command"])):
            continue
        above = _syntax_error(translate("\n".join(lines[:number])))
        if above and "triple-quoted" in above:
            continue  # The line is a part of a string.
        if cd:
            folder = next(filter(None, cd.groups()))
            lines[number] = f"__import__('os').chdir(__import__('os').path.expanduser({folder!r}))"
        elif command and (
            whole := _whole_command(command["command"], lines[number + 1 :], command["indent"])
        ):
            method = "system" if command["mark"] == "!" and not command["target"] else "getoutput"
            text = "\n".join(whole)
            call = f"{command['indent']}{command['target'] or ''}get_ipython().{method}({text!r})"
            lines[number : number + len(whole)] = [call] + [""] * (len(whole) - 1)
    return "\n".join(lines)


def _may_go_on(command: str) -> bool:
    """Whether the line looks unfinished. A lone apostrophe, as in "don't", opens no quotation."""
    has_open_quote = command.count('"') % 2 == 1 or (command.count("'") % 2 == 1 and " '" in command)
    return has_open_quote or bool(_GOES_ON.search(command))


def _whole_command(first: str, rest: list[str], indent: str) -> list[str]:
    """The fewest lines that bash takes for a complete command, or none if there are no such lines."""
    lines = [first, *rest]
    awaited: list[str] = []
    is_indented = False
    for number, line in enumerate(lines):
        if awaited and line.strip() != awaited[0]:
            continue  # Asking bash about each line of a long document would be slow.
        if awaited:
            is_indented = bool(indent) and line.startswith(indent)
        whole = [text.removeprefix(indent) if is_indented else text for text in lines[: number + 1]]
        if not line.endswith("\\") and _is_complete("\n".join(whole)):
            return whole
        if not awaited:
            awaited = _DELIMITER.findall(line)
        elif whole[-1].lstrip("\t") == awaited[0]:
            del awaited[0]
    if awaited:
        raise UsageError(f"Nothing ran: the here-document needs a line that is exactly {awaited[0]}")
    if _DELIMITER.search(first):
        raise UsageError("Nothing ran: bash finds a syntax error in the command with the here-document")
    return []


def _is_complete(command: str) -> bool:
    """An open here-document or quotation swallows the closing brace. With -n, bash runs nothing."""
    script = f"{{ {command}\n}}".encode(errors="replace")
    return programs.run([BASH, "-n"], input=script, env={}).returncode == 0


def _syntax_error(code: str) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(code)
    except (SyntaxError, ValueError) as error:
        return str(error)
    return None
