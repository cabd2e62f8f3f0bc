"""What a typed line is: a message, a `!command` for the shell, or a `/command`."""

import re

from lazarus import commands
from lazarus.data.errors import UsageError
from lazarus.frontends import attachments

_SLASH = re.compile(r"(/skill:|/[A-Za-z]*(?!\S)|/\?(?!\S))\s?")
"""A path such as /usr/bin is no command."""
_SHELL = re.compile(r"!(?!\[)|!\[\[?\s(?![^\]]*\]\()")
"""![logo](a.png) is Markdown, and ![ -e x ] is a shell test."""
_SCRIPT = "%%bash\n"


def is_message(line: str) -> bool:
    return not (_SHELL.match(line) or _SLASH.match(line))


def split_slash(line: str) -> tuple[str, str]:
    """The name of a /command and what follows it. The name is empty if the line is something else."""
    match = _SLASH.match(line)
    return (match[1].lower(), line[match.end() :]) if match else ("", line)


def to_work(line: str) -> commands.Steer | commands.Cell:
    """What to send to the agent for a message or a !command."""
    if not _SHELL.match(line):
        task = attachments.task(line, attachments.images_in(line))
        return commands.Steer(task.text, task.images)
    if not (script := line[1:].strip()):
        raise UsageError("Put a command after the !, such as !git status.")
    return commands.Cell(_SCRIPT + script if "\n" in script else f"!{script}")


def from_work(work: commands.Work) -> str:
    """The line that a user would type to send `work`."""
    match work:
        case commands.Continue():
            return "/continue"
        case commands.HandOff():
            return "/handoff"
        case commands.Cell(code) if code.startswith(_SCRIPT):
            return f"!{code.removeprefix(_SCRIPT)}"
        case commands.Cell(code):
            return code if code.startswith("!") and "\n" not in code else f"/py {code}"
        case _:
            return work.text if is_message(work.text) else f" {work.text}"
