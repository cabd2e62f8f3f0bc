"""/skills, /skill:NAME and the built-in skills.

The user may run any skill, even one that the model is not told of. The model is never told of the built-in
ones, so they cost nothing until they are used. An installed skill of the same name replaces one.
"""

from typing import NamedTuple

from lazarus import commands
from lazarus.data.errors import UsageError
from lazarus.data.text import one_line, scrub
from lazarus.frontends import attachments
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.machine.interface import Skill

_REVIEW = """\
Review what the request names. If it names nothing, review the uncommitted changes, new files included, or \
if there are none, this branch's commits against the default branch.
Change no file in the project. Put any experiment in a temporary folder.
Read the diff, and then the code that calls what changed. Look for wrong behaviour, lost data, security \
holes, broken callers and missing tests. Skip style that a linter covers, and faults that were there before.
Before you report a finding, try to prove it wrong, by running code if you can.
List the findings, the most serious first. Give each its path:line, the input that shows it, and a fix. Say \
which ones you reproduced, and what you did not check. If you found nothing, say so."""
_PLAN = """\
Plan the task that the request names, or else the one that we are discussing. Do not carry it out.
Change no file in the project. Put any experiment in a temporary folder.
Read the code that the task touches, its tests, and anything similar that could be reused. Check each \
assumption that the plan rests on.
Answer with a short plan: the approach, and why it beats the next best; the steps in order, with their files \
and functions; how the result will be checked; and the risks. End with any questions that only the user can \
answer."""
_INIT = """\
Write AGENTS.md at the project's root, for a coding agent that is new here. If there is one, improve it, and \
keep what is still true. Take over what applies from CLAUDE.md and other agents' rule files.
Learn from the README, the build files, the CI set-up and recent commits.
Give the commands that build, lint, test, and run a single test. Run each one that is quick and harmless, \
and mark the others as untried. Then give the layout in a few lines, and the conventions and traps that \
the code does not make plain.
Every session pays for this file, so stay under 60 lines, with no general advice. Change no other file."""


class BuiltInSkill(NamedTuple):
    summary: str
    text: str
    is_read_only: bool = False


BUILT_IN = {
    "review": BuiltInSkill("look for faults in the changes; edit nothing", _REVIEW, is_read_only=True),
    "plan": BuiltInSkill("plan a task; edit nothing", _PLAN, is_read_only=True),
    "init": BuiltInSkill("write AGENTS.md for this project", _INIT),
}


def installed(conversation: Conversation) -> tuple[list[Skill], list[str]]:
    return conversation.agent.browser.skills(conversation.agent.status.cwd)


def command_of(skill: Skill) -> str:
    return f"/skill:{skill.name.replace(' ', '-')}"


def is_read_only(argument: str) -> bool:
    """Whether the words after /skill: name one that is meant to change no file."""
    built_in = BUILT_IN.get(_split(argument)[0])
    return built_in is not None and built_in.is_read_only


def show(conversation: Conversation, _: str) -> None:
    view, (skills, warnings) = conversation.view, installed(conversation)
    items = {name: f"(built in) {skill.summary}" for name, skill in BUILT_IN.items()}
    for skill in skills:
        items.pop(skill.name.lower(), None)
        note = "(hidden from the model) " if skill.hidden else ""
        items[skill.name] = one_line(note + skill.description, 200)
    view.table(list(items.items()))
    view.say("/skill:NAME ARGUMENTS runs one. Yours are read from .agents/skills, here and in your home.")
    for warning in warnings:
        view.say(warning, "yellow")


def run(conversation: Conversation, argument: str) -> None:
    """The skill's text goes with the message, which saves the model a step."""
    name, words = _split(argument)
    skills = {command_of(skill).lower(): skill for skill in installed(conversation)[0]}
    if skill := skills.get(f"/skill:{name}"):
        title, source, text = skill.name, skill.path, conversation.agent.browser.read_skill(skill.path)
    elif name in BUILT_IN:
        title, source, text = name, "the built-in skill", BUILT_IN[name].text
    else:
        raise UsageError(f"There is no skill {name!r}. /skills lists them.")
    request = f"Follow the skill {title}" + (f": {words}" if words else ".")
    # Only the user's own words may name an image to attach. The skill may come from a stranger.
    task = attachments.task(request, attachments.images_in(request))
    skill_text = attachments.attached(source, text.replace("$ARGUMENTS", words))
    work = commands.Steer(scrub(f"{task.text}\n\n{skill_text}"), task.images)
    if is_read_only(name) and conversation.agent.status.goal:
        raise UsageError(
            f"A goal is set, so after /{name} the model would go on to change files."
            " Ask with /btw, or drop the goal with /until off."
        )
    with conversation.lock:
        conversation.start(work)
        if is_read_only(name):
            conversation.read_only_skill = name


def _split(argument: str) -> tuple[str, str]:
    """A skill's name in lower case, and the words after it."""
    name, *words = argument.split(maxsplit=1) or [""]
    return name.lower(), "".join(words).strip()
