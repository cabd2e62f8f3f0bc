"""/new, /resume and /detach: taking the terminal away from its session."""

import itertools
import re
import time
from pathlib import Path

from prompt_toolkit.utils import is_dumb_terminal

from lazarus.agent.agent import Agent
from lazarus.data.clock import duration
from lazarus.data.errors import UsageError
from lazarus.data.goal import CONTINUE
from lazarus.data.paths import project_root, working_directory
from lazarus.data.settings import LOCAL
from lazarus.frontends.opening import open_agent, resume_command
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.picker import Choice, pick_alone
from lazarus.journal import listing, presence
from lazarus.journal.records import Turn
from lazarus.server.host import HostedAgent

_TITLE = "Resume which session?"
_MOST_LISTED = 200
_FLAGS_OF_ONE_SESSION = (
    *("latest", "resume", "fork", "session_dir", "worktree"),
    *("until", "score", "minimize", "target", "protect", "only", "patience", "no_goal"),
    *("score_pattern", "junit", "holdout", "review"),
)


def new(conversation: Conversation, _: str) -> None:
    _refuse_if_attached(conversation)
    agent = conversation.agent
    settings = {key: value for key, value in agent.settings.items() if key not in _FLAGS_OF_ONE_SESSION}
    _move_to(conversation, open_agent(cwd=agent.status.cwd, **settings), resumed=False)


def resume(conversation: Conversation, name: str) -> None:
    """The session gets the flags that this run was started with, such as its sandbox."""
    _refuse_if_attached(conversation)
    now = conversation.agent.status
    if session := name.strip() or conversation.pick(_TITLE, _choices(now.root, now.session_id)):
        flags = {key: value for key, value in conversation.flags.items() if key not in _FLAGS_OF_ONE_SESSION}
        _move_to(conversation, open_agent(resume=session, **flags), resumed=True)


def detach(conversation: Conversation, _: str) -> None:
    if isinstance(conversation.agent, HostedAgent):
        conversation.agent.detach()
    conversation.detached = True
    conversation.leave()


def choose_at_start() -> str | None:
    if is_dumb_terminal():
        raise UsageError("This terminal cannot show a list. Give --resume an id from `lazarus sessions`.")
    return pick_alone(_TITLE, _choices(project_root(working_directory())))


def _refuse_if_attached(conversation: Conversation) -> None:
    if conversation.detached:
        raise UsageError("This terminal is attached to another process. Leave with Ctrl-D, and run lazarus.")


def _choices(root: Path, current: str = "") -> list[Choice]:
    """The latest sessions, each with its state and its last request."""
    from lazarus.subcommands.sessions import belongs_to, describe

    summaries = listing.summaries(linked=True)
    others = (
        each
        for each in summaries
        if (belongs_to(str(root), each) or each.on != LOCAL) and each.task and each.id != current
    )
    choices: list[Choice] = []
    for summary in itertools.islice(others, _MOST_LISTED):
        turns = (
            each.message.text for each in presence.latest_first(summary.folder) if isinstance(each, Turn)
        )
        request = next((text for text in turns if text != CONTINUE), summary.task)
        age = re.sub(r"(?<=\D)\d.*", "", duration(time.time() - summary.modified))  # Only the largest unit.
        if summary.on != LOCAL:
            request = f"(on {summary.on} in {summary.root}) {request}"
        choices.append(Choice(str(summary.folder), f"{age:>3} ago  {describe(summary).state}", request[:500]))
    if not choices:
        raise UsageError("This project has no session to resume. See `lazarus sessions --all`.")
    return choices


def _move_to(conversation: Conversation, agent: Agent, *, resumed: bool) -> None:
    """`agent` is open already, so if it had been refused, the old session would go on."""
    old, settings = conversation.agent.status, conversation.agent.settings
    try:
        conversation.close_agent()
        if command := resume_command(old, settings):
            conversation.say(f"To go back: {command}")
    finally:
        conversation.agent = agent
        conversation.greet()
        conversation.follow(resumed=resumed)
