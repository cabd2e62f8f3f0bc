"""A coding agent whose computer and working memory are one long-lived IPython interpreter.

The names in `__all__` are the Python API (docs/reference/events-and-api.md). Every other module is private.
"""

import importlib

TYPE_CHECKING = False  # Not from `typing`, whose import would slow `--version`.
if TYPE_CHECKING:
    from lazarus import commands, events
    from lazarus.agent.agent import Agent, Status
    from lazarus.agent.undo import UndoPlan
    from lazarus.data.errors import LazarusError, UsageError
    from lazarus.data.messages import Image, Usage

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "Image",
    "LazarusError",
    "Status",
    "UndoPlan",
    "Usage",
    "UsageError",
    "commands",
    "events",
]


def __getattr__(name: str) -> object:
    """Import on first use, so that the command line answers at once."""
    if name in ("commands", "events"):
        return importlib.import_module(f"lazarus.{name}")
    for module in ("data.errors", "data.messages", "agent.agent") if name in __all__ else ():
        if value := getattr(importlib.import_module(f"lazarus.{module}"), name, None):
            return value
    raise AttributeError(f"module 'lazarus' has no attribute {name!r}")
