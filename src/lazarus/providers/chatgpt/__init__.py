"""The `chatgpt` provider: OpenAI's models, paid for by a ChatGPT plan. Importing this loads nothing heavy."""

from lazarus.data.errors import UsageError
from lazarus.data.settings import Settings
from lazarus.providers.base import Provider
from lazarus.providers.chatgpt import credentials
from lazarus.providers.chatgpt.credentials import mask_stored_tokens

__all__ = ["connect", "mask_stored_tokens", "signed_in"]


def signed_in(account: str) -> bool:
    """Whether `connect` would succeed. If not, it says why."""
    try:
        credentials.usable(credentials.read(), account)
    except UsageError:
        return False
    return True


def connect(settings: Settings) -> Provider:
    from lazarus.providers.chatgpt.provider import PlanProvider

    return PlanProvider(settings)
