"""The list of cell helpers. To add one, write it in this folder and name it in `install`.

A helper that needs something of the host asks with `host.call`, for a function in machine/services.py.
"""

import builtins

from ..variables.memory import Memory
from .editing import edit, write
from .goal import restore_best, score
from .images import show_image
from .mcp import Servers
from .reading import read
from .recall import recall
from .shell import sh

NAMES = {"run_rest"}
"""The names of the helpers that have been installed."""


def install(memory: Memory) -> None:
    """Make the helpers builtins, so that they outlast `del`, `%reset` and a variable of the same name."""
    functions = (sh, read, edit, write, show_image, recall, memory.revive, score, restore_best)
    helpers = {"mcp": Servers(), **{function.__name__: function for function in functions}}
    builtins.__dict__.update(helpers)
    NAMES.update(helpers)
