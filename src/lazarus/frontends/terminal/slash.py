"""The /commands. To add one, write its function and give it a row in `COMMANDS`."""

import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from lazarus import commands, events
from lazarus.data.diff import Diff
from lazarus.data.errors import UsageError
from lazarus.data.masking import mask
from lazarus.data.text import count
from lazarus.frontends.terminal import (
    call_rows,
    clipboard,
    diff_rows,
    goals,
    login,
    rows,
    session_commands,
    skill_commands,
    status_rows,
    typed,
)
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.rows import ACCENT, styled
from lazarus.frontends.wording import plan_lines
from lazarus.machine.interface import LogEnd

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
    ("Ctrl-V", "attach the clipboard's image"),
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
    if name == "/skill:" and skill_commands.is_read_only(argument):
        return "when idle"
    command = _find(name)
    return command.timing if command and (command.argument or not argument.strip()) else "when idle"


def is_shown_by_events(line: str) -> bool:
    """Whether the line is work for the agent, which comes to the screen when the agent begins it."""
    name, _ = typed.split_slash(line)
    return name in ("", "/py", "/skill:") or name[1:] in skill_commands.BUILT_IN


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


def _btw(conversation: Conversation, question: str) -> None:
    if not question.strip():
        raise UsageError("Put a question after /btw, such as /btw why did that test fail?")

    def ask() -> None:
        answer = conversation.agent.ask(question.strip())
        conversation.view.aside(question, answer)

    conversation.run_beside(f"/btw {question}", ask)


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
    view.block(rows.wrap(styled(heading), view.width) + diff_rows.files(rest, view.width))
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
        ("model", status_rows.model_in_use(now)),
        ("sandbox", now.sandbox),
        ("approval", "asks before each cell" if now.approve else "off"),
        ("context", f"{now.context:,} of {now.limit:,} tokens"),
        ("input", f"{usage.input:,} tokens"),
        ("cache", f"{usage.input_cache_read:,} read, {usage.input_cache_creation:,} written"),
        ("output", f"{usage.output:,} tokens"),
        ("calls", f"{now.totals.steps:,}, with {count(now.totals.loops_started, 'reset')}"),
        ("cost", "unknown" if cost is None else status_rows.money(cost)),
        ("session", status_rows.short_path(now.directory)),
    ]
    conversation.view.table(items)


def _quit(conversation: Conversation, _: str) -> None:
    conversation.leave()


def _show(conversation: Conversation, argument: str) -> None:
    """A job's code, its log and its changes, even if it ran before a resume."""
    view, number = conversation.view, argument.strip()
    if not number:
        view.open_shortened()
        return
    if not (log := number.isdecimal() and conversation.agent.browser.log_end(int(number))):
        raise UsageError(f"There is no job {number}. /jobs lists the recent ones.")
    started = cell = result = None
    for event in conversation.agent.history():
        if isinstance(event, events.CallStarted):
            started = event
        elif isinstance(event, events.CallFinished) and event.job == int(number):
            cell, result = cell or started, event
    done = call_rows.call(cell, view.width, whole=True) if cell and cell.code else []
    done += call_rows.log(mask(_end_of(log)), view.width)
    if result and result.report:
        done += call_rows.verdict(result.report, view.width)
        changed = [file for job, files in list(view.changes) if job == result.job for file in files]
        done += diff_rows.draw(
            changed or diff_rows.read(Diff(), result.report.edits, view.root), view.width, whole=True
        )
    view.block(done)


def _diff(conversation: Conversation, argument: str) -> None:
    if (word := argument.strip().lower()) not in ("", "all"):
        raise UsageError("/diff shows the last turn's changes, and /diff all the whole session's.")
    show = partial(_show_diff, conversation, whole_session=bool(word))
    if conversation.working:
        conversation.run_beside("/diff", show)
    else:
        show()


def _show_diff(conversation: Conversation, *, whole_session: bool) -> None:
    view, patch = conversation.view, conversation.agent.diff(whole_session=whole_session)
    if not patch:
        pointer = "The latest turn has changed nothing. /diff all shows the whole session's changes."
        view.say("No changes in this session." if whole_session else pointer)
        return
    lines = [line.removesuffix("\r") for line in patch.rstrip("\n").split("\n")]
    texts = [rows.cut(diff_rows.patch_line(line), 2000) for line in lines[: rows.MOST]]
    if len(lines) > rows.MOST:
        texts.append(rows.more_lines(len(lines) - rows.MOST))
    view.block_apart([rows.paint(text) for text in texts])


def _end_of(log: LogEnd) -> str:
    lines = log.text.split("\n")
    if log.is_cut or len(lines) > rows.MOST:
        lines = [f"… the start is only in {status_rows.short_path(Path(log.path))}", *lines[1:][-rows.MOST :]]
    return "\n".join(lines)


def _goal(kind: str, conversation: Conversation, argument: str) -> None:
    """`kind` is "until" or "score"."""
    agent, advice = conversation.agent, f"/{kind} off drops it."
    if argument.strip() == "off":
        agent.send(commands.SetGoal())
        conversation.say("The goal is dropped.")
        return
    if argument.strip():
        agent.send(goals.read(kind, argument))
        advice = "Now say what to do, and the model works toward it."
    if items := goals.summary(agent.status):
        conversation.view.table(items)
        conversation.say(advice)
    else:
        conversation.say(f"There is no goal. {goals.USAGE}")


def _built_in_skill(name: str, argument: str) -> SlashCommand:
    def run(conversation: Conversation, words: str) -> None:
        skill_commands.run(conversation, f"{name} {words}")

    return SlashCommand(run, skill_commands.BUILT_IN[name].summary, argument)


COMMANDS = {
    "/btw": SlashCommand(_btw, "ask on the side, even during a turn", "QUESTION", "at once"),
    "/review": _built_in_skill("review", "[WHAT]"),
    "/plan": _built_in_skill("plan", "[TASK]"),
    "/init": _built_in_skill("init", "[NOTES]"),
    "/py": SlashCommand(_py, "run Python in the agent's interpreter", "CODE", "in order"),
    "/vars": SlashCommand(_vars, "what the interpreter holds"),
    "/jobs": SlashCommand(_jobs, "recent jobs and their state", timing="at once"),
    "/show": SlashCommand(_show, "a job's whole code, output and changes", "N", "at once"),
    "/cancel": SlashCommand(_cancel, "stop a job, and let the turn go on", "N", "at once"),
    "/diff": SlashCommand(_diff, "changes in the latest turn, or in all turns", "[all]", "at once"),
    "/copy": SlashCommand(clipboard.copy_reply, "copy the last reply", timing="at once"),
    "/undo": SlashCommand(_undo, "take back the last turn"),
    "/redo": SlashCommand(partial(_undo, redo=True), "take back an undo"),
    "/until": SlashCommand(partial(_goal, "until"), "work until the command passes", "COMMAND"),
    "/score": SlashCommand(partial(_goal, "score"), "raise the score that it prints", "COMMAND"),
    "/continue": SlashCommand(partial(_start, commands.Continue()), "go on with unfinished work"),
    "/handoff": SlashCommand(partial(_start, commands.HandOff()), "reset the context; keep the interpreter"),
    "/model": SlashCommand(login.choose_model, "choose the provider, model or effort", "[NAME]"),
    "/login": SlashCommand(login.log_in, "sign in, or give a key or a server", "[NAME]"),
    "/new": SlashCommand(session_commands.new, "start a fresh session"),
    "/resume": SlashCommand(session_commands.resume, "go on with another session", "[ID]"),
    "/skills": SlashCommand(skill_commands.show, "the skills that are installed", timing="at once"),
    "/skill:": SlashCommand(skill_commands.run, "run a skill, with any words after it", "NAME", "in order"),
    "/status": SlashCommand(_status, "model, sandbox, tokens and cost", timing="at once"),
    "/help": SlashCommand(_help, "commands and keys", timing="at once"),
    "/detach": SlashCommand(session_commands.detach, "leave, and let the session go on", timing="at once"),
    "/quit": SlashCommand(_quit, "leave", timing="at once"),
}
