"""The system's clipboard: /copy, and Ctrl-V for an image.

The libraries run a program such as xclip, which they look for on PATH. That must never be one that a
sandboxed cell has put there.
"""

import contextlib
import hashlib
import os
import shutil
import time
from pathlib import Path

from lazarus.data import paths
from lazarus.data.errors import UsageError
from lazarus.data.text import count, plain
from lazarus.frontends.terminal.conversation import Conversation

_PROGRAMS = ("wl-paste", "xclip", "osascript")
"""Those that Pillow may run."""
_SECONDS_KEPT = 30 * 86400
"""A pasted image is kept so that a message from the input history can be sent again."""
_NO_IMAGE = "The clipboard holds no image. Paste text with your terminal's own key."
_INSTEAD = "To attach a file, type @ and its path."


def copy_reply(conversation: Conversation, _: str) -> None:
    """Some terminals ignore a request to copy, and over ssh this machine's clipboard is the wrong one."""
    import pyperclip  # pyright: ignore[reportMissingTypeStubs]

    if not (text := plain(conversation.view.last_reply).strip()):
        raise UsageError("There is no reply to copy yet.")
    conversation.view.to_copy = text
    size = count(len(text), "character")
    outcome = f"Sent the last reply ({size}) to the terminal's clipboard. Some terminals do not allow that."
    if "SSH_CONNECTION" not in os.environ and conversation.agent.status.sandbox == "off":
        with contextlib.suppress(pyperclip.PyperclipException, OSError):
            pyperclip.copy(text)
            outcome = f"Copied the last reply ({size})."
    conversation.say(outcome)


def save_image(conversation: Conversation) -> tuple[Path, tuple[int, int]]:
    """Put the clipboard's image in a file. Returns the file and the image's size."""
    from PIL import Image, ImageGrab

    from lazarus.worker.helpers.images import to_png

    _refuse_planted_programs(conversation)
    try:
        image = ImageGrab.grabclipboard()
        if not isinstance(image, Image.Image):
            raise UsageError(_NO_IMAGE)
        data, size = to_png(image)
    except Image.UnidentifiedImageError:  # Some programs answer a request for an image with their text.
        raise UsageError(_NO_IMAGE) from None
    except NotImplementedError:
        raise UsageError(f"Pasting an image needs xclip, or wl-clipboard on Wayland. {_INSTEAD}") from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = str(error).replace("show_image", "Lazarus").rstrip(".")
        raise UsageError(f"Cannot paste from this machine's clipboard: {reason}. {_INSTEAD}") from None
    return _store(data), size


def _refuse_planted_programs(conversation: Conversation) -> None:
    now = conversation.agent.status
    if now.sandbox == "off":
        return
    safe = paths.search_path(now.root, *map(Path, conversation.agent.settings["allow_write"]))
    for name in _PROGRAMS:
        if (found := shutil.which(name)) != shutil.which(name, path=safe):
            raise UsageError(f"The clipboard is not read, because a cell could have written {found}.")


def _store(data: bytes) -> Path:
    folder = paths.cache_dir() / "pasted"
    path = folder / f"{hashlib.sha256(data).hexdigest()[:12]}.png"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    for old in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _SECONDS_KEPT:
                old.unlink()
    return path
