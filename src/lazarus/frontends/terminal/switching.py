"""/model: reading its words, making the change, and pointing to it after an error."""

import re
from typing import TYPE_CHECKING, Any, get_args

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.settings import Effort, ProviderName
from lazarus.frontends.terminal import first_run
from lazarus.providers import DownloadNeededError
from lazarus.providers.choice import DEFAULT_MODELS

if TYPE_CHECKING:
    from lazarus.frontends.terminal.conversation import Conversation

PROVIDERS: tuple[str, ...] = get_args(ProviderName)
EFFORTS: tuple[str, ...] = get_args(Effort)
_KINDS = dict.fromkeys(PROVIDERS, "provider") | dict.fromkeys(EFFORTS, "thinking_effort")
_BRANDS = {"claude": "anthropic", "gemini": "google", "gpt": "openai", "moonshot": "kimi"}
_FLAG = re.compile(r"--(provider|model|thinking-effort)\b")


def read(argument: str, provider: str) -> dict[str, Any]:
    """The settings that the words name. `provider` is the one in use."""
    words = argument.split()
    kinds = [_KINDS.get(word.lower(), "model") for word in words]
    chosen = {k: word if k == "model" else word.lower() for k, word in zip(kinds, words, strict=True)}
    for word in words:
        if word.lower() not in _KINDS:
            _refuse_a_slip(word, chosen, provider)
    if len(chosen) < len(words):
        raise UsageError("Give at most a provider, a model and an effort, such as /model anthropic high.")
    return chosen


def switch(conversation: "Conversation", chosen: dict[str, Any]) -> None:
    agent = conversation.agent
    if chosen == {"provider": agent.status.provider} and agent.status.provider in first_run.typed_keys:
        _switch_with_a_new_key(conversation, chosen)
        return
    try:
        agent.switch(**chosen)
    except DownloadNeededError as error:
        if conversation.confirm(first_run.download_question(error)):
            agent.switch(**chosen, allow_download=True)
    except NoCredentialsError:
        if chosen.get("provider") not in first_run.KEYS:
            raise
        _switch_with_a_new_key(conversation, chosen)


def hint(error: str, provider: str) -> str:
    """Errors name flags and variables, which cannot be changed from inside a session."""
    if provider in first_run.typed_keys and first_run.KEYS[provider] in error:
        return f"That is the key you typed. /model {provider} asks for it again."
    if flags := dict.fromkeys(_FLAG.findall(error)):
        words = " ".join(flag.removeprefix("thinking-").upper() for flag in flags)
        return f"In a session, /model {words} does that."
    return ""


def _refuse_a_slip(word: str, chosen: dict[str, str], provider: str) -> None:
    """Any word may be a model's id, so one is doubted only where what it resembles has not been named."""
    import difflib

    low = word.lower()
    if "provider" not in chosen:
        if low == "codex":
            raise UsageError(
                "There is no provider codex. To use a ChatGPT plan, run `lazarus auth login` "
                "and then /model chatgpt."
            )
        owner = next((name for name, model in DEFAULT_MODELS.items() if model == low), provider)
        if owner != provider and (owner, provider) not in (
            ("openai", "chatgpt"),
            ("openai", "openai-legacy"),
        ):
            raise UsageError(
                f"{word} is a model of {owner}, and /model {owner} switches to it. "
                f"To ask {provider} for it: /model {provider} {word}"
            )
    if not re.fullmatch("[a-z_-]+", low):
        return
    names = [name for name, kind in _KINDS.items() if kind not in chosen]
    near = [name for name in names if name == _BRANDS.get(low) or (len(low) > 2 and name.startswith(low))]
    if near := near or difflib.get_close_matches(low, names, 1, 0.75):
        named = chosen.get("provider", provider) if near[0] in PROVIDERS else near[0]
        raise UsageError(f"Did you mean {near[0]}? If {word} is a model's id: /model {named} {word}")


def _switch_with_a_new_key(conversation: "Conversation", chosen: dict[str, Any]) -> None:
    provider = chosen["provider"]
    if key := conversation.ask(f"Paste a key for {provider}.", "it is not shown", secret=True):
        conversation.view.say(first_run.use_key(provider, key), "dim")
        conversation.agent.switch(**chosen)
