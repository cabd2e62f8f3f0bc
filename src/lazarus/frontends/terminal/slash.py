"""The /commands. To add one, write its function and give it a row in `COMMANDS`."""

import textwrap
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from lazarus import commands
from lazarus.data.errors import UsageError
from lazarus.data.text import count
from lazarus.frontends.terminal import diffs, goals, rows, sessions, showing, skills, status, switching, typed
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.wording import plan_lines

Timing = Literal["at once", "in order", "when idle"]
"""When a line runs: during a turn; behind the lines before it, in the agent's queue; or after the turn."""

_ALIASES = {"/?": "/help", "/exit": "/quit", "/cost": "/status", "/usage": "/status"}
_ADVICE = {
    "/clear": "/new starts a fresh session, and Ctrl-L clears the screen.",
    "/compact": "/handoff resets the context, and keeps the interpreter.",
}
_KEYS = (
    ("Enter", "send; during a turn, steer it"),
    ("Ctrl-J", "new line (or Alt-Enter)"),
    ("Tab", "complete a /command or an @path"),
    ("↑ Ctrl-R", "history, and search in it"),
    ("Ctrl-O", "show all of what was last shortened"),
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
    if name in ("/until", "/score") and not argument.strip():
        return "at once"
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


def _help(conversation: Conversation, _: str) -> None:
    items = [
        (f"{name} {command.argument}".strip().replace(": ", ":"), command.summary)
        for name, command in COMMANDS.items()
    ]
    items.insert(1, ("!COMMAND", "run a shell command"))
    conversation.view.table([*items, ("", ""), *_KEYS])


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
    conversation.say("\n".join(conversation.agent.status.jobs) or "No cell has run yet.", "")


def _cancel(conversation: Conversation, number: str) -> None:
    if not number.strip().isdecimal():
        raise UsageError("Put a job's number after /cancel. /jobs lists them.")
    conversation.agent.send(commands.Cancel(int(number)))
    conversation.say(f"Job {int(number)} was told to stop.")


def _undo(conversation: Conversation, _: str, *, redo: bool = False) -> None:
    agent, view = conversation.agent, conversation.view
    plan = agent.plan_undo(redo=redo)
    heading, *rest = plan_lines(plan)
    view.block(rows.wrap(styled(heading), view.width) + diffs.files(rest, view.width))
    agreed, overwrite = conversation.confirm(f"{plan.action.capitalize()}?"), False
    if agreed and plan.conflicts:
        overwrite = conversation.confirm("Overwrite the conflicts too?")
    if not agreed or conversation.interrupted:
        view.say("Nothing was changed.")
        return
    conversation.doing("Restoring")
    if remarks := agent.undo(plan, overwrite=overwrite):
        view.say("\n".join(remarks), "yellow")
    caveat = ", but for what is named above" if remarks else ""
    view.say(f"Redone{caveat}." if redo else f"Undone{caveat}. /redo takes this back.")


def _start(work: commands.Work, conversation: Conversation, _: str) -> None:
    conversation.start(work)


def _status(conversation: Conversation, _: str) -> None:
    now = conversation.agent.status
    usage, cost = now.totals.usage, now.totals.cost
    items = [
        ("model", status.model_in_use(now)),
        ("sandbox", now.sandbox),
        ("approval", "asks before each cell" if now.approve else "off"),
        ("context", f"{now.context:,} of {now.limit:,} tokens"),
        ("input", f"{usage.input:,} tokens"),
        ("cache", f"{usage.input_cache_read:,} read, {usage.input_cache_creation:,} written"),
        ("output", f"{usage.output:,} tokens"),
        ("calls", f"{now.totals.steps:,}, with {count(now.totals.loops_started, 'reset')}"),
        ("cost", "unknown" if cost is None else status.money(cost)),
        ("session", status.short_path(now.directory)),
    ]
    conversation.view.table(items)


def _quit(conversation: Conversation, _: str) -> None:
    conversation.leave()


COMMANDS = {
    "/py": SlashCommand(_py, "run Python in the agent's interpreter", "CODE", "in order"),
    "/vars": SlashCommand(_vars, "what the interpreter holds"),
    "/jobs": SlashCommand(_jobs, "recent jobs and their state", timing="at once"),
    "/show": SlashCommand(showing.show, "a job's whole code, output and changes", "N", "at once"),
    "/cancel": SlashCommand(_cancel, "stop a job, and let the turn go on", "N", "at once"),
    "/diff": SlashCommand(showing.diff, "changes in the last turn, or in all turns", "[all]"),
    "/copy": SlashCommand(showing.copy, "copy the last reply", timing="at once"),
    "/undo": SlashCommand(_undo, "take back the last turn"),
    "/redo": SlashCommand(partial(_undo, redo=True), "take back an undo"),
    "/until": SlashCommand(partial(goals.set_goal, "until"), "work until the command passes", "COMMAND"),
    "/score": SlashCommand(partial(goals.set_goal, "score"), "raise the score that it prints", "COMMAND"),
    "/continue": SlashCommand(partial(_start, commands.Continue()), "go on with unfinished work"),
    "/handoff": SlashCommand(partial(_start, commands.HandOff()), "reset the context; keep the interpreter"),
    "/model": SlashCommand(switching.model, "choose the provider, model or effort", "[NAME]"),
    "/login": SlashCommand(switching.log_in, "sign in, or give a key or a server", "[NAME]"),
    "/new": SlashCommand(sessions.new, "start a fresh session"),
    "/resume": SlashCommand(sessions.resume, "go on with another session", "[ID]"),
    "/skills": SlashCommand(skills.show, "the skills that are installed", timing="at once"),
    "/skill:": SlashCommand(skills.run, "run a skill, with any words after it", "NAME", "in order"),
    "/status": SlashCommand(_status, "model, sandbox, tokens and cost", timing="at once"),
    "/help": SlashCommand(_help, "commands and keys", timing="at once"),
    "/detach": SlashCommand(sessions.detach, "leave, and let the session go on", timing="at once"),
    "/quit": SlashCommand(_quit, "leave", timing="at once"),
}
