"""The list of cell helpers. To add one, write it in this folder and name it in `install`.

A helper that needs something of the host asks with `host.call`, for a function in machine/services.py.
"""

import builtins

from ..variables.memory import Memory
from .files import edit, write
from .goal import restore_best, score
from .images import show_image
from .mcp import Servers
from .reading import read
from .recall import recall
from .shell import sh


def install(memory: Memory) -> None:
    """Make the helpers builtins, so that they outlast `del`, `%reset` and a variable of the same name."""
    builtins.__dict__.update(
        sh=sh,
        read=read,
        edit=edit,
        write=write,
        show_image=show_image,
        recall=recall,
        revive=memory.revive,
        score=score,
        restore_best=restore_best,
        mcp=Servers(),
    )
