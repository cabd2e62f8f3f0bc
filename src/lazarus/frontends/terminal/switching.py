"""/model and /login: changing the provider, the model or the effort of a session."""

from typing import Any, get_args

from lazarus import config, providers
from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.settings import Effort
from lazarus.frontends.terminal import login, status
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.picker import Choice


def known_words(conversation: Conversation) -> dict[str, str]:
    """The setting that each word names. Any other word may be a model's id."""
    names = config.provider_names(config.load({}, conversation.agent.settings))
    return dict.fromkeys(names, "provider") | dict.fromkeys(get_args(Effort), "thinking_effort")


def model(conversation: Conversation, argument: str) -> None:
    if argument.strip().lower() == "save":
        now = conversation.agent.status
        chosen = {
            "provider": now.provider,
            "model": now.model or None,
            "thinking_effort": now.thinking_effort,
        }
        path = status.short_path(config.save(chosen))
        conversation.say(f"New sessions use this model. It is saved in {path}.")
        return
    known, words = known_words(conversation), argument.split()
    chosen = {
        known.get(word.lower(), "model"): word.lower() if word.lower() in known else word for word in words
    }
    if len(chosen) < len(words):
        raise UsageError("Give at most a provider, a model and an effort, such as /model anthropic high.")
    _change(conversation, chosen)


def log_in(conversation: Conversation, argument: str) -> None:
    if way := argument.strip().lower() or conversation.pick("How will you reach a model?", login.WAYS):
        _switch(conversation, login.set_up(conversation, way, conversation.agent.settings))


def _change(conversation: Conversation, chosen: dict[str, Any]) -> None:
    """With nothing chosen, or a model that the provider does not list, the user picks from its list."""
    settings = config.load(chosen, conversation.agent.settings)
    provider = providers.facts_of(settings.provider or "", settings)
    lacks_model = not (settings.model or provider.default_model or provider.api == "chatgpt")
    try:
        if not chosen or "model" in chosen or lacks_model:
            listed, typed = login.models(conversation, settings), chosen.get("model", "")
            if all(each.value != typed for each in listed):
                others = {key: word for key, word in chosen.items() if key != "model"}
                _pick(conversation, others, listed, typed)
                return
        _switch(conversation, chosen)
    except NoCredentialsError as error:
        conversation.say(error.cause)
        access = login.set_up(conversation, provider.name, conversation.agent.settings | chosen)
        _switch(conversation, chosen | access)


def _pick(conversation: Conversation, chosen: dict[str, Any], listed: list[Choice], typed: str) -> None:
    known = {} if "provider" in chosen else known_words(conversation)
    others = [Choice(word, word, setting.replace("_", " ")) for word, setting in known.items()]
    title = f"Which model? Now: {status.model_in_use(conversation.agent.status)}"
    word = conversation.pick(title, [*listed, *others], typed)
    if word in known:
        _change(conversation, chosen | {known[word]: word})
    elif word:
        _switch(conversation, chosen | {"model": word})


def _switch(conversation: Conversation, chosen: dict[str, Any]) -> None:
    try:
        conversation.agent.switch(**chosen)
    except providers.DownloadNeededError as error:
        if not conversation.confirm(error.question):
            return
        conversation.agent.switch(**chosen, allow_download=True)
    conversation.say(status.model_in_use(conversation.agent.status), "")
    conversation.say("/model save makes this the default.")
