"""Where code runs and files live.

Other packages import only the modules that declare its protocols and their data, and `open_computer`.
"""

from collections.abc import Callable

from lazarus.data.settings import Settings
from lazarus.machine.interface import Computer


def open_computer(settings: Settings, progress: Callable[[str], None] = lambda _: None) -> Computer:
    """This computer, or the one that `settings.on` names. Raises `UsageError` if that cannot be reached."""
    if settings.is_remote:
        from lazarus.machine.remote.stand_ins import connect

        return connect(settings, progress)
    from lazarus.machine.computer import LocalComputer

    return LocalComputer()
