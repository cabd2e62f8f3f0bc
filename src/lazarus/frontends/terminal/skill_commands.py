"""/skills and /skill:NAME. The user may run any skill, even one that the model is not told of."""

from lazarus.data import decoding
from lazarus.data.errors import UsageError
from lazarus.data.text import one_line
from lazarus.frontends import attachments
from lazarus.frontends.terminal import typed
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.session_commands import directory
from lazarus.machine.project.skills import Skill, find_skills

_LIMIT = 256 << 10


def installed(conversation: Conversation) -> tuple[list[Skill], list[str]]:
    return find_skills(directory(conversation.agent.status.root), include_hidden=True)


def command_of(skill: Skill) -> str:
    return f"/skill:{skill.name.replace(' ', '-')}"


def show(conversation: Conversation, _: str) -> None:
    view, (skills, warnings) = conversation.view, installed(conversation)
    if skills:
        notes = ["(hidden from the model) " if skill.hidden else "" for skill in skills]
        view.table(
            [(s.name, one_line(note + s.description, 200)) for s, note in zip(skills, notes, strict=True)]
        )
        view.say("/skill:NAME ARGUMENTS runs one.")
    else:
        view.say("No skills. They are read from .agents/skills, here and in your home.")
    for warning in warnings:
        view.say(warning, "yellow")


def run(conversation: Conversation, argument: str) -> None:
    """The skill's text goes with the message, which saves the model a step."""
    name, *rest = argument.split(maxsplit=1) or [""]
    skills = {command_of(skill).lower(): skill for skill in installed(conversation)[0]}
    if (skill := skills.get(f"/skill:{name.lower()}")) is None:
        raise UsageError(f"There is no skill {name!r}. /skills lists them.")
    try:
        file = decoding.read(skill.path, _LIMIT)
        if file.cut:
            raise decoding.UnreadableError(f"it is over {_LIMIT >> 10} KiB")
    except decoding.UnreadableError as error:
        raise UsageError(f"Cannot use {skill.path}: {error}.") from None
    request = f"Follow the skill {skill.name}" + (f": {rest[0]}" if rest else ".")
    text = attachments.attached(str(skill.path), file.text.replace("$ARGUMENTS", "".join(rest)))
    conversation.start(typed.to_work(f"{request}\n\n{text}"))
