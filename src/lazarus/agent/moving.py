"""Going on with a session whose project has been moved or renamed."""

import contextlib
from pathlib import Path
from typing import Any, cast

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.paths import project_root, working_directory
from lazarus.journal import records
from lazarus.journal.folder import current_root, record_move
from lazarus.journal.session import Session
from lazarus.machine.checkpoints import upkeep


def follow(session: Session) -> str:
    """Tie the session and its checkpoints to the project's new place. Returns a sentence for the user."""
    old, state = Path(session.header.root), session.state
    new = _new_root(session, old)
    upkeep.move(old, new, session.header.id)
    record_move(str(old), new)

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [moved(item) for item in cast("list[Any]", value)]
        is_inside = isinstance(value, str) and Path(value).is_relative_to(old)
        return str(new / Path(value).relative_to(old)) if is_inside else value

    # What the sandbox hid in the old place, it must hide in the new one.
    session.record(records.Configured({name: moved(value) for name, value in state.settings.items()}))
    system = session.header.system.replace(str(old), str(new))
    session.record(records.Moved(str(new), moved(session.header.cwd), moved(state.cwd), system))
    told = f"The project has moved from {old} to {new}."
    session.note(f"[{told}]")
    return f"{told} The session goes on there."


def _new_root(session: Session, old: Path) -> Path:
    known = Path(current_root(str(old)))
    if known.is_dir():
        return known
    here, state = project_root(working_directory()), session.state
    latest = (state.end and state.end.files) or state.last_checkpoint
    is_same = not Path.home().resolve().is_relative_to(here)
    with contextlib.suppress(LazarusError):  # With no checkpoint to go by, take the user's word.
        is_same = upkeep.resembles(old, here, latest)
    if not is_same:
        raise UsageError(
            f"The session's project, {old}, is gone, and {here} does not look like it. If it has moved,"
            " resume from the new folder, or link to that from the old place."
        )
    return here
