"""The `chatgpt` provider: OpenAI's models, paid for by a ChatGPT plan. Importing this loads nothing heavy."""

from lazarus.data.errors import UsageError
from lazarus.providers.chatgpt import credentials

mask_stored_tokens = credentials.FILE.mask


def signed_in(account: str) -> bool:
    """Whether the account can call models."""
    try:
        credentials.usable(credentials.read(), account)
    except UsageError:
        return False
    return True
