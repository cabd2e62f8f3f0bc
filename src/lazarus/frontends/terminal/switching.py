"""/model: reading its words, and making the change."""

import re
from typing import Any, get_args

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import Effort
from lazarus.frontends.terminal import first_run
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.providers import DownloadNeededError

EFFORTS: tuple[str, ...] = get_args(Effort)
_SETTING_OF = dict.fromkeys(PROVIDERS, "provider") | dict.fromkeys(EFFORTS, "thinking_effort")


def read(argument: str, provider: str) -> dict[str, Any]:
    """The settings that the words name. `provider` is the one in use."""
    words = argument.split()
    chosen = {_SETTING_OF[word]: word for word in map(str.lower, words) if word in _SETTING_OF}
    for word in words:
        if word.lower() not in _SETTING_OF:
            if "provider" not in chosen:
                _refuse_another_providers_word(word, provider)
            _refuse_a_typo(word, chosen, provider)
            chosen["model"] = word
    if len(chosen) < len(words):
        raise UsageError("Give at most a provider, a model and an effort, such as /model anthropic high.")
    return chosen


def switch(conversation: Conversation, chosen: dict[str, Any]) -> None:
    agent = conversation.agent
    if chosen == {"provider": agent.status.provider} and agent.status.provider in first_run.typed_keys:
        _switch_with_a_new_key(conversation, chosen)
        return
    try:
        agent.switch(**chosen)
    except DownloadNeededError as error:
        if conversation.confirm(error.question):
            agent.switch(**chosen, allow_download=True)
    except NoCredentialsError:
        if chosen.get("provider") not in first_run.KEYED:
            raise
        _switch_with_a_new_key(conversation, chosen)


def _refuse_another_providers_word(word: str, current: str) -> None:
    if word.lower() == "codex":
        advice = "To use a ChatGPT plan, run `lazarus auth login` and then /model chatgpt."
        raise UsageError(f"There is no provider codex. {advice}")
    for owner in PROVIDERS.values():
        if word.lower() == owner.default_model and owner.default_url != PROVIDERS[current].default_url:
            raise UsageError(
                f"{word} is a model of {owner.name}, and /model {owner.name} switches to it. "
                f"To ask {current} for it: /model {current} {word}"
            )


def _refuse_a_typo(word: str, chosen: dict[str, str], current: str) -> None:
    """Any word may be a model's id. Refuse only one that resembles a provider or effort not yet given."""
    import difflib

    low = word.lower()
    if not re.fullmatch("[a-z_-]+", low):
        return
    names = [name for name, setting in _SETTING_OF.items() if setting not in chosen]
    near = [name for name in names if low in _nicknames(name) or (len(low) > 2 and name.startswith(low))]
    if near := near or difflib.get_close_matches(low, names, 1, 0.75):
        named = chosen.get("provider", current) if near[0] in PROVIDERS else near[0]
        raise UsageError(f"Did you mean {near[0]}? If {word} is a model's id: /model {named} {word}")


def _nicknames(name: str) -> list[str]:
    """Other words for a provider, such as "claude" or "moonshot": how its model and its variables start."""
    known = [PROVIDERS[name].default_model, *PROVIDERS[name].key_variables] if name in first_run.KEYED else []
    return [re.split("[-_]", text.lower())[0] for text in known]


def _switch_with_a_new_key(conversation: Conversation, chosen: dict[str, Any]) -> None:
    provider = chosen["provider"]
    if key := conversation.ask(f"Paste a key for {provider}.", "it is not shown", secret=True):
        conversation.view.say(first_run.use_key(provider, key), "dim")
        conversation.agent.switch(**chosen)
