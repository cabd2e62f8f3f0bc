"""Reaching a model. `connect` gives a `Provider`, `list_models` what it offers, and `keys` keeps its key."""

from lazarus.providers import keys
from lazarus.providers.base import ModelInfo, Provider
from lazarus.providers.connecting import connect, connect_fallbacks, facts_of, list_models
from lazarus.providers.keys import mask_stored_secrets

__all__ = [
    "ModelInfo",
    "Provider",
    "connect",
    "connect_fallbacks",
    "facts_of",
    "keys",
    "list_models",
    "mask_stored_secrets",
]
