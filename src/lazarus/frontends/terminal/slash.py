"""The /commands. To add one, write its function and give it a row in `COMMANDS`."""

import contextlib
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from lazarus import commands
from lazarus.agent.agent import Agent
from lazarus.data.errors import UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.text import one_line
from lazarus.frontends.opening import resume_command
from lazarus.frontends.terminal import diffs, rows, status, switching, typed
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.wording import count, plan_lines

Timing = Literal["at once", "in order", "when idle"]
"""When a line runs: during a turn; behind the lines before it, in the agent's queue; or after the turn."""

_ALIASES = {"/?": "/help", "/exit": "/quit", "/cost": "/usage", "/status": "/usage"}
_ADVICE = {
    "/clear": "/new starts a fresh session, and Ctrl-L clears the screen.",
    "/compact": "/handoff resets the context, and keeps the interpreter.",
    "/resume": "Leave, and run `lazarus --continue` or `lazarus --resume ID`. `lazarus sessions` lists them.",
    "/copy": "Select the text in your terminal: code in a reply is neither indented nor wrapped.",
}
_KEYS = (
    ("Enter", "send; during a turn, steer it"),
    ("Ctrl-J", "new line (or Alt-Enter)"),
    ("Tab", "complete a /command or an @path"),
    ("↑ Ctrl-R", "history, and search in it"),
    ("Ctrl-G", "write in $EDITOR"),
    ("Ctrl-C", "stop the turn (or Esc)"),
    ("Ctrl-D", "leave"),
)


class SlashCommand(NamedTuple):
    run: Callable[[Conversation, str], None]
    summary: str
    argument: str = ""
    timing: Timing = "when idle"


def timing(line: str) -> Timing:
    name, argument = typed.split_slash(line)
    if not name:
        return "in order"
    command = _find(name)
    return command.timing if command and (command.argument or not argument.strip()) else "when idle"


def run(conversation: Conversation, line: str) -> None:
    """Run a /command, or send any other line to the agent."""
    name, argument = typed.split_slash(line)
    if not name:
        conversation.start(typed.to_work(line))
    elif (command := _find(name)) is None:
        raise UsageError(_unknown(name))
    elif argument.strip() and not command.argument:
        raise UsageError(f"{name} takes nothing after it. To send this as a message, start with a space.")
    else:
        command.run(conversation, argument)


def _find(name: str) -> SlashCommand | None:
    return COMMANDS.get(_ALIASES.get(name, name))


def _unknown(name: str) -> str:
    import difflib

    near = [known for known in COMMANDS if known.startswith(name) and name != "/"]
    # Compare without the slash, which would make any two short names look alike.
    near += [f"/{word}" for word in difflib.get_close_matches(name[1:], [c[1:] for c in COMMANDS], 1, 0.7)]
    advice = (
        f"Did you mean {near[0]}?" if near else "See /help, or start with a space to send it as a message."
    )
    return f"There is no command {name}. {_ADVICE.get(name, advice)}"


def _listing(conversation: Conversation, items: Sequence[tuple[str, str]]) -> None:
    """Names, each with its text beside it, or below it where the name is too long for that."""
    width = conversation.view.width
    column = min(max(len(name) for name, _ in items) + 2, width // 3)
    done: list[str] = []
    for name, text in items:
        fits = len(name) < column
        if not fits:
            done += rows.wrap(styled(name, ACCENT), width)
        done += rows.wrap(styled(text), width, styled((name if fits else "").ljust(column), ACCENT))
    conversation.view.block(done)


def _help(conversation: Conversation, _: str) -> None:
    items = [(f"{name} {command.argument}".strip(), command.summary) for name, command in COMMANDS.items()]
    items.insert(1, ("!COMMAND", "run a shell command there"))
    _listing(conversation, [*items, ("", ""), *_KEYS])


def _py(conversation: Conversation, code: str) -> None:
    if not code.strip():
        raise UsageError("Put code after /py, such as /py len(rows).")
    conversation.start(commands.Cell(textwrap.dedent(code).strip()))


def _vars(conversation: Conversation, _: str) -> None:
    done: list[str] = []
    for line in conversation.agent.variables().split("\n"):
        text = styled(line)
        text.highlight_regex(r"^\w+(?=: )", ACCENT)
        done += rows.wrap(text, conversation.view.width)
    conversation.view.block(done)


def _jobs(conversation: Conversation, _: str) -> None:
    conversation.view.say("\n".join(conversation.agent.status.jobs) or "No cell has run yet.")


def _diff(conversation: Conversation, _: str) -> None:
    if not (diff := conversation.agent.diff()):
        conversation.view.say("No changes.", "dim")
        return
    lines = [line.removesuffix("\r") for line in diff.rstrip("\n").split("\n")]
    texts = [rows.cut(diffs.patch_line(line), 2000) for line in lines[: rows.MOST]]
    if len(lines) > rows.MOST:
        texts.append(rows.more_lines(len(lines) - rows.MOST))
    conversation.view.block([rows.paint(text) for text in texts])


def _undo(conversation: Conversation, _: str, *, redo: bool = False) -> None:
    agent, view = conversation.agent, conversation.view
    plan = agent.plan_undo(redo=redo)
    heading, *rest = plan_lines(plan)
    view.block(rows.wrap(styled(heading), view.width) + diffs.files(rest, view.width))
    agreed, overwrite = conversation.confirm(f"{plan.action.capitalize()}?"), False
    if agreed and plan.conflicts:
        overwrite = conversation.confirm("Overwrite the conflicts too?")
    if not agreed or conversation.interrupted:
        view.say("Nothing was changed.", "dim")
        return
    conversation.doing("Restoring")
    if remarks := agent.undo(plan, overwrite=overwrite):
        view.say("\n".join(remarks), "yellow")
    view.say("Redone." if redo else "Undone. /redo takes this back.", "dim")


def _hand_off(conversation: Conversation, _: str) -> None:
    conversation.start(commands.HandOff())


def _model(conversation: Conversation, argument: str) -> None:
    if chosen := switching.read(argument, conversation.agent.status.provider):
        switching.switch(conversation, chosen)
    now = conversation.agent.status
    effort = now.thinking_effort or "default"
    conversation.view.say(f"{now.provider} · {now.model or 'default model'} · {effort} effort")
    if not chosen:
        ways = [("provider", " ".join(PROVIDERS)), ("model", "any id that the provider has")]
        conversation.view.say("To change any of them: /model PROVIDER MODEL EFFORT", "dim")
        _listing(conversation, [*ways, ("effort", " ".join(switching.EFFORTS))])


def _directory(root: Path) -> Path:
    """Where the user started, unless that is gone, or a session of another project was resumed."""
    with contextlib.suppress(OSError):
        if Path.cwd().is_relative_to(root):
            return Path.cwd()
    return root


def _new(conversation: Conversation, _: str) -> None:
    old, settings = conversation.agent.status, conversation.agent.settings
    new = Agent.open(_directory(old.root), **settings)  # If this is refused, the old session goes on.
    try:
        conversation.close_agent()
        if command := resume_command(old, settings):
            conversation.view.say(f"To go back: {command}", "dim")
    finally:
        conversation.agent = new
        conversation.greet()
        conversation.follow()


def _skills(conversation: Conversation, _: str) -> None:
    from lazarus.machine.project.skills import find_skills

    skills, warnings = find_skills(_directory(conversation.agent.status.root))
    if skills:
        _listing(conversation, [(skill.name, one_line(skill.description, 200)) for skill in skills])
    else:
        conversation.view.say("No skills. They are read from .agents/skills, here and in your home.", "dim")
    for warning in warnings:
        conversation.view.say(warning, "yellow")


def _usage(conversation: Conversation, _: str) -> None:
    now = conversation.agent.status
    usage, cost = now.totals.usage, now.totals.cost
    items = [
        ("context", f"{now.context:,} of {now.limit:,} tokens"),
        ("input", f"{usage.input:,} tokens"),
        ("cache", f"{usage.input_cache_read:,} read, {usage.input_cache_creation:,} written"),
        ("output", f"{usage.output:,} tokens"),
        ("calls", f"{now.totals.steps:,}, with {count(now.totals.loops_started, 'reset')}"),
        ("cost", "unknown" if cost is None else status.money(cost)),
        ("session", status.short_path(now.directory)),
    ]
    _listing(conversation, items)


def _quit(conversation: Conversation, _: str) -> None:
    conversation.leave()


COMMANDS = {
    "/py": SlashCommand(_py, "run Python in the agent's interpreter", "CODE", "in order"),
    "/vars": SlashCommand(_vars, "what the interpreter holds"),
    "/jobs": SlashCommand(_jobs, "recent cells and their state", timing="at once"),
    "/diff": SlashCommand(_diff, "what the last turn changed"),
    "/undo": SlashCommand(_undo, "take back the last turn"),
    "/redo": SlashCommand(partial(_undo, redo=True), "take back an undo"),
    "/handoff": SlashCommand(_hand_off, "reset the context, and keep the interpreter"),
    "/model": SlashCommand(_model, "change provider, model or effort", "…"),
    "/new": SlashCommand(_new, "start a fresh session"),
    "/skills": SlashCommand(_skills, "the skills that are installed", timing="at once"),
    "/usage": SlashCommand(_usage, "tokens and cost", timing="at once"),
    "/help": SlashCommand(_help, "commands and keys", timing="at once"),
    "/quit": SlashCommand(_quit, "leave", timing="at once"),
}
