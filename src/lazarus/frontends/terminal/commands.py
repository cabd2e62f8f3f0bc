"""What a line of input means: a message, `!command`, or one of the commands here."""

import contextlib
import re
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lazarus.agent.agent import Agent
from lazarus.data.errors import UsageError
from lazarus.data.text import one_line
from lazarus.frontends.opening import resume_command
from lazarus.frontends.terminal import cells, rows, status, switching
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.terminal.switching import EFFORTS, PROVIDERS
from lazarus.frontends.wording import count, plan_lines

if TYPE_CHECKING:
    from lazarus.frontends.terminal.conversation import Conversation

_COMMAND = re.compile(r"(/[A-Za-z]*|/\?)(?:\s|$)")
"""A path such as /usr/bin is no command."""
_SHELL = re.compile(r"!(?!\[)|!\[\[?\s(?![^\]]*\]\()")
"""![logo](a.png) is Markdown, and ![ -e x ] is a test."""
_ALIASES = {"/?": "/help", "/exit": "/quit", "/cost": "/usage", "/status": "/usage"}
_POINTERS = {
    "/clear": "/new starts a fresh session, and Ctrl-L clears the screen.",
    "/compact": "/handoff resets the context, and keeps the interpreter.",
    "/resume": "Leave, and run `lazarus --continue` or `lazarus --resume ID`. `lazarus sessions` lists them.",
    "/copy": "Select the text in your terminal: code in a reply is neither indented nor wrapped.",
}
_DIFF_LINES = 5000
_KEYS = (
    ("Enter", "send; during a turn, steer it"),
    ("Ctrl-J", "new line (or Alt-Enter)"),
    ("Tab", "complete a /command or an @path"),
    ("↑ Ctrl-R", "history, and search in it"),
    ("Ctrl-G", "write in $EDITOR"),
    ("Ctrl-C", "stop the turn (or Esc)"),
    ("Ctrl-D", "leave"),
)


class Command(NamedTuple):
    """An `immediate` command does not wait for a running turn."""

    run: "Callable[[Conversation, str], None]"
    summary: str
    argument: str = ""
    immediate: bool = False


def is_message(text: str) -> bool:
    return not (_SHELL.match(text) or _COMMAND.match(text))


def is_immediate(text: str) -> bool:
    return (command := _find(text.rstrip().lower())) is not None and command.immediate


def is_worth_returning(text: str) -> bool:
    """Whether a line that was refused is more than a bare command."""
    return is_message(text) or text.startswith("!") or len(text.split(maxsplit=1)) > 1


def handle(conversation: "Conversation", text: str) -> None:
    if _SHELL.match(text):
        if not (script := text[1:].strip()):
            raise UsageError("Put a command after the !, such as !git status.")
        conversation.follow(
            conversation.agent.execute(f"%%bash\n{script}" if "\n" in script else f"!{script}")
        )
    elif match := _COMMAND.match(text):
        name, argument = match[1].lower(), text[match.end() :]
        if (command := _find(name)) is None:
            raise UsageError(_unknown(name))
        if argument.strip() and not command.argument:
            raise UsageError(f"{name} takes nothing after it. To send this as a message, start with a space.")
        command.run(conversation, argument)
    else:
        conversation.follow(conversation.agent.run(text))


def _find(name: str) -> Command | None:
    return COMMANDS.get(_ALIASES.get(name, name))


def _unknown(name: str) -> str:
    import difflib

    near = [known for known in COMMANDS if known.startswith(name) and name != "/"]
    # Without the slash, which would make any two short names look alike.
    near += [f"/{word}" for word in difflib.get_close_matches(name[1:], [c[1:] for c in COMMANDS], 1, 0.7)]
    advice = (
        f"Did you mean {near[0]}?" if near else "See /help, or start with a space to send it as a message."
    )
    return f"There is no command {name}. {_POINTERS.get(name, advice)}"


def _listing(conversation: "Conversation", items: Sequence[tuple[str, str]]) -> None:
    """Names, each with its text beside it, or below it where the name is too long for that."""
    width = conversation.view.width
    column = min(max(len(name) for name, _ in items) + 2, width // 3)
    done: list[str] = []
    for name, text in items:
        if len(name) >= column:
            done += rows.wrap(styled(name, ACCENT), width)
        done += rows.wrap(styled(text), width, styled((name * (len(name) < column)).ljust(column), ACCENT))
    conversation.view.block(done)


def _help(conversation: "Conversation", _: str) -> None:
    items = [(f"{name} {command.argument}".strip(), command.summary) for name, command in COMMANDS.items()]
    items.insert(1, ("!COMMAND", "run a shell command there"))
    _listing(conversation, [*items, ("", ""), *_KEYS])


def _py(conversation: "Conversation", code: str) -> None:
    if not code.strip():
        raise UsageError("Put code after /py, such as /py len(rows).")
    conversation.follow(conversation.agent.execute(textwrap.dedent(code).strip()))


def _vars(conversation: "Conversation", _: str) -> None:
    done: list[str] = []
    for line in conversation.agent.variables().split("\n"):
        text = styled(line)
        text.highlight_regex(r"^\w+(?=: )", ACCENT)
        done += rows.wrap(text, conversation.view.width)
    conversation.view.block(done)


def _jobs(conversation: "Conversation", _: str) -> None:
    conversation.view.say("\n".join(conversation.agent.status.jobs) or "No cell has run yet.")


def _diff(conversation: "Conversation", _: str) -> None:
    if not (diff := conversation.agent.diff()):
        conversation.view.say("No changes.", "dim")
        return
    lines = [line.removesuffix("\r") for line in diff.rstrip("\n").split("\n")]
    conversation.view.block(
        [rows.paint(rows.cut(cells.diff_line(line), 2000)) for line in lines[:_DIFF_LINES]]
    )
    if len(lines) > _DIFF_LINES:
        conversation.view.say(f"… {count(len(lines) - _DIFF_LINES, 'more line')}", "dim italic")


def _undo(conversation: "Conversation", _: str, *, redo: bool = False) -> None:
    agent, view = conversation.agent, conversation.view
    plan = agent.plan_undo(redo=redo)
    heading, *rest = plan_lines(plan)
    view.block(rows.wrap(styled(heading), view.width) + cells.files(rest, view.width))
    if not conversation.confirm(f"{plan.action.capitalize()}?"):
        view.say("Nothing was changed.", "dim")
        return
    overwrite = bool(plan.conflicts) and conversation.confirm("Overwrite the files that were changed since?")
    if conversation.interrupted:
        view.say("Nothing was changed.", "dim")
        return
    conversation.doing("Restoring")
    if remarks := agent.undo(plan, overwrite=overwrite):
        view.say("\n".join(remarks), "yellow")
    view.say("Redone." if redo else "Undone. /redo takes this back.", "dim")


def _handoff(conversation: "Conversation", _: str) -> None:
    conversation.follow(conversation.agent.hand_off())


def _model(conversation: "Conversation", argument: str) -> None:
    if chosen := switching.read(argument, conversation.agent.status.provider):
        switching.switch(conversation, chosen)
    now = conversation.agent.status
    effort = now.thinking_effort or "default"
    conversation.view.say(f"{now.provider} · {now.model or 'default model'} · {effort} effort")
    if not chosen:
        ways = [("provider", " ".join(PROVIDERS)), ("model", "any id that the provider has")]
        conversation.view.say("To change any of them: /model PROVIDER MODEL EFFORT", "dim")
        _listing(conversation, [*ways, ("effort", " ".join(EFFORTS))])


def _directory(root: Path) -> Path:
    """Where the user started, unless that is gone, or a session of another project was resumed."""
    with contextlib.suppress(OSError):
        if Path.cwd().is_relative_to(root):
            return Path.cwd()
    return root


def _new(conversation: "Conversation", _: str) -> None:
    old = conversation.agent
    now = old.status
    # The new one first: if it is refused, the old one goes on.
    conversation.agent = Agent.open(_directory(now.root), **old.settings)
    old.close()
    if command := resume_command(now):
        conversation.view.say(f"To go back: {command}", "dim")
    conversation.greet()


def _skills(conversation: "Conversation", _: str) -> None:
    from lazarus.machine.project.skills import find_skills

    skills, warnings = find_skills(_directory(conversation.agent.status.root))
    if skills:
        _listing(conversation, [(skill.name, one_line(skill.description, 200)) for skill in skills])
    else:
        conversation.view.say("No skills. They are read from .agents/skills, here and in your home.", "dim")
    for warning in warnings:
        conversation.view.say(warning, "yellow")


def _usage(conversation: "Conversation", _: str) -> None:
    now = conversation.agent.status
    usage, cost = now.totals.usage, now.totals.cost
    cache = f"{usage.input_cache_read:,} read, {usage.input_cache_creation:,} written"
    items = [
        ("context", f"{now.context:,} of {now.limit:,} tokens"),
        ("input", f"{usage.input:,} tokens"),
        ("cache", cache),
        ("output", f"{usage.output:,} tokens"),
        ("calls", f"{now.totals.steps:,}, with {count(now.totals.loops_started, 'reset')}"),
        ("cost", "unknown" if cost is None else status.money(cost)),
        ("session", status.short_path(now.directory)),
    ]
    _listing(conversation, items)


def _quit(conversation: "Conversation", _: str) -> None:
    conversation.leave()


COMMANDS = {
    "/py": Command(_py, "run Python in the agent's interpreter", "CODE"),
    "/vars": Command(_vars, "what the interpreter holds"),
    "/jobs": Command(_jobs, "recent cells and their state", immediate=True),
    "/diff": Command(_diff, "what the last turn changed"),
    "/undo": Command(_undo, "take back the last turn"),
    "/redo": Command(partial(_undo, redo=True), "take back an undo"),
    "/handoff": Command(_handoff, "reset the context, and keep the interpreter"),
    "/model": Command(_model, "change provider, model or effort", "…"),
    "/new": Command(_new, "start a fresh session"),
    "/skills": Command(_skills, "the skills that are installed", immediate=True),
    "/usage": Command(_usage, "tokens and cost", immediate=True),
    "/help": Command(_help, "commands and keys", immediate=True),
    "/quit": Command(_quit, "leave", immediate=True),
}
