"""From settings and environment variables to a provider."""

import os
import re

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.settings import ProviderName, Settings
from lazarus.providers.base import Provider
from lazarus.providers.endpoint import Endpoint

_KEYS = {
    "kimi": ("KIMI_API_KEY", "MOONSHOT_API_KEY"),
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "openai-legacy": ("OPENAI_API_KEY",),
}
_URLS = {
    "kimi": ("KIMI_BASE_URL", "https://api.moonshot.ai/v1"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
    "openai-legacy": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
}
DEFAULT_MODELS = {
    "kimi": "kimi-k3",
    "openai": "gpt-5.6-sol",
    "anthropic": "claude-opus-5",
    "google": "gemini-3.7-flash",
}
_WAYS = """\
Lazarus has no model yet. Any one of these gives it one:
  an API key       set KIMI_API_KEY, OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY
  a ChatGPT plan   lazarus auth login
  this machine     lazarus --provider local   (needs llama.cpp)
  your own server  OPENAI_BASE_URL=URL lazarus --provider openai-legacy --model NAME"""


def connect(settings: Settings) -> Provider:
    """The provider that `settings` name, or the first that has credentials. Touches no network."""
    name = settings.provider or _first_with_credentials(settings)
    if name == "chatgpt":
        from lazarus.providers import chatgpt

        return chatgpt.connect(settings)
    if name == "local":
        from lazarus.providers.local import LocalProvider

        return LocalProvider(settings)
    return _with_key(name, settings)


def _first_with_credentials(settings: Settings) -> ProviderName:
    if _key_variable("kimi"):
        return "kimi"
    from lazarus.providers import chatgpt

    if chatgpt.signed_in(settings.account):
        return "chatgpt"
    for name in ("openai", "anthropic", "google"):
        if _key_variable(name):
            return name
    raise NoCredentialsError(_WAYS)


def _with_key(name: ProviderName, settings: Settings) -> Provider:
    from lazarus.providers.remote import KeyedProvider

    url_variable, default_url = _URLS[name]
    endpoint = Endpoint.parse(_variable(url_variable) or default_url, url_variable)
    model = (settings.model or "").strip() or DEFAULT_MODELS.get(name)
    if not model:
        raise UsageError(f"The provider {name} has no default model. Name one with --model.")
    key_variable = _key_variable(name)
    if not key_variable and not (name == "openai-legacy" and endpoint.is_loopback):
        raise NoCredentialsError(f"The provider {name} needs a key: set {_KEYS[name][0]}.\n\n{_WAYS}")
    key = _variable(key_variable) if key_variable else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise UsageError(f"{key_variable} holds a space or a character that no key has. Copy the key again.")
    return KeyedProvider(name, model, endpoint, settings, key, key_variable or _KEYS[name][0])


def _key_variable(name: ProviderName) -> str | None:
    return next(filter(_variable, _KEYS[name]), None)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
