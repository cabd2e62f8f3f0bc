"""Choosing a row of the table in `lazarus.data.providers`, and connecting to that provider."""

import os

from lazarus.data import masking
from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.providers import PROVIDERS, ProviderFacts
from lazarus.data.settings import Settings
from lazarus.providers.base import Provider
from lazarus.providers.urls import Url

_WAYS_TO_A_MODEL = """\
Lazarus has no model yet. Any one of these gives it one:
  an API key       set KIMI_API_KEY, OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY
  a ChatGPT plan   lazarus auth login
  this machine     lazarus --provider local   (needs llama.cpp)
  your own server  OPENAI_BASE_URL=URL lazarus --provider openai-legacy --model NAME"""


def connect(settings: Settings) -> Provider:
    """The provider that `settings` name, or the first that has credentials. This uses no network."""
    from lazarus.providers.chatgpt import mask_stored_tokens

    for name in settings.key_variables:
        masking.register(os.environ.get(name))
    mask_stored_tokens()
    facts = PROVIDERS[settings.provider] if settings.provider else _first_with_credentials(settings)
    if facts.api == "chatgpt":
        from lazarus.providers.chatgpt.provider import PlanProvider

        return PlanProvider(settings)
    if facts.api == "llama":
        from lazarus.providers.local.provider import LocalProvider

        return LocalProvider(facts, settings)
    return _connect_with_key(facts, settings)


def _first_with_credentials(settings: Settings) -> ProviderFacts:
    for facts in PROVIDERS.values():
        if facts.automatic and _has_credentials(facts, settings):
            return facts
    raise NoCredentialsError(_WAYS_TO_A_MODEL)


def _has_credentials(facts: ProviderFacts, settings: Settings) -> bool:
    if facts.api == "chatgpt":
        from lazarus.providers import chatgpt

        return chatgpt.signed_in(settings.account)
    return any(map(_variable, facts.key_variables))


def _connect_with_key(facts: ProviderFacts, settings: Settings) -> Provider:
    from lazarus.providers.keyed import KeyedProvider

    url = Url.parse(_variable(facts.url_variable) or facts.default_url, facts.url_variable)
    model = (settings.model or "").strip() or facts.default_model
    if not model:
        raise UsageError(
            f"The provider {facts.name} has no default model. Name one with --model.", "no_model"
        )
    key_variable = next(filter(_variable, facts.key_variables), facts.key_variables[0])
    key = _variable(key_variable)
    if not key and not (facts.keyless_on_loopback and url.is_loopback):
        cause = f"The provider {facts.name} needs a key: set {key_variable}."
        raise NoCredentialsError(f"{cause}\n\n{_WAYS_TO_A_MODEL}", cause)
    if not all("!" <= character <= "~" for character in key):
        raise UsageError(f"{key_variable} holds a space or a character that no key has. Copy the key again.")
    return KeyedProvider(facts, model, url, settings, key, key_variable)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
