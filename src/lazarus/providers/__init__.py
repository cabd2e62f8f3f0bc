"""Reaching a model. `connect` gives a `Provider`; everything else here is private to the package."""

from lazarus.providers.base import DownloadNeededError, Provider
from lazarus.providers.chatgpt import mask_stored_tokens as mask_stored_secrets
from lazarus.providers.registry import connect

__all__ = ["DownloadNeededError", "Provider", "connect", "mask_stored_secrets"]
