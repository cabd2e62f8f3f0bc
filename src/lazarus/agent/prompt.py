"""What the model is told before it starts. With the tool schemas this stays within 3,000 bytes."""

import time
from collections.abc import Callable
from pathlib import Path

from lazarus.data.messages import Tool
from lazarus.data.settings import Settings
from lazarus.machine.project.instructions import read_instructions
from lazarus.machine.project.skills import find_skills

_CRAFT = """\
You are Lazarus, a coding agent. One long-lived IPython interpreter is your computer and working memory: \
variables last across cells, and outlast this chat.

- Output costs tokens: keep large things in variables, filter in Python, print little.
- Batch related steps in one cell. Write helper functions for what repeats.
- sh(cmd, timeout=None, background=False) runs bash, prints the output, and returns .status and .text; \
add quiet=True to filter the text first. !cmd does the same, verbatim: for Python values use sh(f"..."). \
Run project code, tests and installs through sh: it has the project's environment, cells have their own. \
cd and export don't last.
- edit(path, old, new) replaces exactly one match. show_image(path) lets you see it. recall(regex) \
searches the whole session.
- A slow cell goes on as a job: wait with one long job call, don't poll.
- For servers and parallel work, start sh(..., background=True) in a short cell and keep the handles \
(.wait() .text .log .kill()); never kill by name. Subprocesses and asyncio tasks don't end with the \
cell, and tasks advance only while a cell awaits.
- When asked, hand off with start_new_loop. Record what is done and verified, what is left, decisions, \
dead ends, and the files and variables that matter.
- Read before you edit. Follow the project's conventions. Keep changes that you didn't make.
- Work until the task is done, and verify by running before you say so. End with a short, honest report: \
what changed, what you checked, what you couldn't."""

_CODE = {"code": {"type": "string"}, "timeout": {"type": "number", "description": "Seconds; default 300"}}
TOOLS = (
    Tool(
        "python",
        "Run a cell. If it outlasts yield_after it goes on as a job. One cell runs at a time.",
        {
            "type": "object",
            "properties": {**_CODE, "yield_after": {"type": "number", "description": "0-60 s; default 10"}},
            "required": ["code"],
        },
    ),
    Tool(
        "job",
        "Get a job's new output. With no id, list jobs.",
        {
            "type": "object",
            "properties": {
                "id": {"type": "integer"},
                "wait": {"type": "number", "description": "Most seconds to wait for its end"},
                "cursor": {"type": "integer", "description": "Reread from this byte"},
                "cancel": {"type": "boolean"},
            },
        },
    ),
    Tool(
        "start_new_loop",
        "Run a handoff cell, then replace this chat with the task, that code and its output."
        " Put notes in comments. Variables stay.",
        {"type": "object", "properties": _CODE, "required": ["code"]},
    ),
)


def system_prompt(
    cwd: Path, surroundings: str, hidden: Callable[[Path], bool] = lambda _: False
) -> tuple[str, list[str]]:
    """The prompt for a new session, and warnings about what could not go into it."""
    skills, skill_warnings = find_skills(cwd, hidden)
    instructions, instruction_warnings = read_instructions(cwd, hidden)
    parts = [_CRAFT, f"Started in {cwd} on {time.strftime('%Y-%m-%d')}.", surroundings]
    if skills:
        index = "\n".join(f"- {skill.name}: {skill.description} ({skill.path})" for skill in skills)
        parts.append(f"Skills. When one fits the task, read its file first:\n{index}")
    return "\n\n".join(filter(None, [*parts, instructions])), skill_warnings + instruction_warnings


def surroundings(settings: Settings, limits: str) -> str:
    """What depends on the settings. It is said again on resume, as they may have changed."""
    servers = ", ".join(f"mcp.{name}" if name.isidentifier() else f"mcp[{name!r}]" for name in settings.mcp)
    about_mcp = (
        f"MCP servers (no import needed); their tools are functions that dir() and help() show: {servers}."
    )
    return "\n".join(filter(None, (limits, servers and about_mcp)))
