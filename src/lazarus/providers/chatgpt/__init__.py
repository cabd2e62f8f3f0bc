"""The `chatgpt` provider: OpenAI's models, paid for by a ChatGPT plan. Importing this loads nothing heavy."""

from lazarus.data.errors import UsageError
from lazarus.providers.chatgpt import credentials
from lazarus.providers.chatgpt.credentials import mask_stored_tokens

__all__ = ["mask_stored_tokens", "signed_in"]


def signed_in(account: str) -> bool:
    """Whether the account can call models."""
    try:
        credentials.usable(credentials.read(), account)
    except UsageError:
        return False
    return True
