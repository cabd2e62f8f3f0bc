"""Choosing a provider among the built-in ones and the user's, and connecting to it."""

import os
import re
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.providers import PROVIDERS, ProviderFacts
from lazarus.data.settings import Endpoint, Settings
from lazarus.providers import chatgpt, keys
from lazarus.providers.base import Cancelled, Emit, ModelInfo, Provider
from lazarus.providers.urls import Url

_WAYS_TO_A_MODEL = """\
Lazarus has no model yet. Any one of these gives it one:
  an API key       set KIMI_API_KEY, OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY,
                   or store one: lazarus auth login --provider NAME
  a ChatGPT plan   lazarus auth login
  this machine     lazarus --provider local   (needs llama.cpp; or --provider ollama or lmstudio)
  your own server  OPENAI_BASE_URL=URL lazarus --provider openai-legacy --model NAME"""


def connect(settings: Settings, project: Path | None = None, *, needs_model: bool = True) -> Provider:
    """The provider that `settings` name, or the first that has credentials. This uses no network.

    `project` is the folder that cells work in. Under a sandbox, no program in it is run to get a key.
    """
    keys.mask_all(settings)
    facts = facts_of(settings.provider or _first_with_credentials(settings), settings)
    if facts.api == "chatgpt":
        from lazarus.providers.chatgpt.provider import PlanProvider

        return PlanProvider(replace(settings, model=settings.model or facts.default_model))
    if facts.api == "llama":
        from lazarus.providers.llama import LocalProvider

        return LocalProvider(facts, settings if needs_model else replace(settings, allow_download=True))
    return _connect_with_key(facts, settings, project, needs_model)


def connect_fallbacks(settings: Settings, project: Path | None = None) -> list[Provider]:
    """The models of the setting `fallback`, in its order. One that could never be used is refused now."""
    if "none" in settings.fallback:
        return []
    fallbacks: list[Provider] = []
    for entry in settings.fallback:
        name, _, model = entry.partition("/")
        try:
            fallbacks.append(connect(replace(settings, provider=name, model=model or None), project))
        except UsageError as error:
            # This is a plain error, because a front end answers the others by setting up the first model.
            cause = error.cause if isinstance(error, NoCredentialsError) else ""
            raise UsageError(
                f"The fallback {entry} cannot be used. {cause or error} Write each as PROVIDER/MODEL,"
                " or go without any: --fallback none."
            ) from None
    return fallbacks


def list_models(
    settings: Settings, emit: Emit = lambda event: None, cancelled: Cancelled = lambda: False
) -> list[ModelInfo]:
    """What the provider offers, in its own order, and with what it says of each model."""
    with closing(connect(replace(settings, model=None), needs_model=False)) as provider:
        return provider.models(emit, cancelled)


def facts_of(name: str, settings: Settings) -> ProviderFacts:
    """A provider's row of the table, with what the config file says of it."""
    table = settings.providers.get(name, Endpoint())
    facts = PROVIDERS.get(name) or ProviderFacts(name=name, label=name, api="chat", needs_key="never")
    if table.key_env:
        facts = replace(facts, key_variables=(table.key_env,), needs_key="always")
    return replace(facts, api=table.api or facts.api, default_model=table.model or facts.default_model)


def _first_with_credentials(settings: Settings) -> str:
    known = [facts_of(name, settings) for name in PROVIDERS | settings.providers]
    for facts in known:
        is_signed_in = facts.api == "chatgpt" and chatgpt.signed_in(settings.account)
        if facts.automatic and (is_signed_in or keys.variable_in_use(facts)):
            return facts.name
    # A key that was stored, or a table that was written, shows a wish to use that provider too.
    stored = keys.stored()
    for facts in known:
        table = settings.providers.get(facts.name)
        has_key = table and (table.key_command or facts.needs_key == "never" or keys.variable_in_use(facts))
        if (has_key or facts.name in stored) and (settings.model or facts.default_model):
            return facts.name
    raise NoCredentialsError(_WAYS_TO_A_MODEL)


def _connect_with_key(
    facts: ProviderFacts, settings: Settings, project: Path | None, needs_model: bool
) -> Provider:
    from lazarus.providers.keyed import KeyedProvider

    table = settings.providers.get(facts.name, Endpoint())
    key = keys.Key() if table.key_command else keys.find(facts)
    if facts.name == "kimi" and key.value.startswith("sk-kimi-"):  # A key of a Kimi Code subscription.
        facts = replace(
            facts, default_url="https://api.kimi.com/coding/v1", default_model=table.model or "k3"
        )
    address = os.environ.get(facts.url_variable, "").strip()
    source = facts.url_variable if address or not table.base_url else f"base_url of [providers.{facts.name}]"
    url = Url.parse(address or table.base_url or facts.default_url, source)
    model = (settings.model or "").strip() or facts.default_model
    if needs_model and not model:
        raise UsageError(
            f"The provider {facts.name} has no default model. Name one with --model; "
            f"`lazarus models --provider {facts.name}` lists them.",
            "no_model",
        )
    is_optional = facts.needs_key == "never" or (facts.needs_key == "off_loopback" and url.is_loopback)
    if not (key.value or table.key_command or is_optional):
        cause = f"The provider {facts.name} needs a key: set {facts.key_variables[0]}."
        login = f"To store one: lazarus auth login --provider {facts.name}"
        raise NoCredentialsError(f"{cause} {login}\n\n{_WAYS_TO_A_MODEL}", cause)
    mix_up = _mix_up(facts, model)
    if mix_up and not (address or table.base_url):  # A gateway may serve anybody's models.
        raise UsageError(mix_up)
    advice = f"Check the model's name, the base URL ({source}) and the network. {mix_up}"
    return KeyedProvider(facts, table, model, url, key, settings, advice.rstrip(), project)


def _mix_up(facts: ProviderFacts, model: str) -> str:
    """A sentence about a model that plainly belongs to another provider."""
    for owner in PROVIDERS.values() if facts.own_models else ():
        if owner.name != facts.name and owner.own_models and re.match(owner.own_models, model.lower()):
            return f"{model} is a model of {owner.name}, not of {facts.name}: use --provider {owner.name}."
    return ""
