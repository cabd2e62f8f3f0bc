"""Files that go with a message: those of `--file`, and images whose paths are typed or pasted."""

import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from lazarus import commands
from lazarus.data import decoding
from lazarus.data.errors import UsageError
from lazarus.data.messages import Image
from lazarus.data.text import count, scrub
from lazarus.worker.protocol import MOST_IMAGES

_TEXT_LIMIT = 512 << 10
"""About as much as fits in the default context."""
_IMAGE_LIMIT = 20 << 20
_IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
# Many scripts are written without spaces, so only ASCII next to a path can make it part of another word.
_AT = r"""(?<!\w)[@\uff20]["']?"""
_WHOLE_PATH = r"""(?<![!-~])\(?["'`]?(?=/|~/|file:///)"""
_SUFFIX = rf"(?:{'|'.join(map(re.escape, _IMAGE_SUFFIXES))})(?![\w/]|\.\w)"
_IMAGE_PATH = rf"(?ai)(?:{_AT}|{_WHOLE_PATH})(?=([^\n]{{1,500}}?{_SUFFIX}))"
_ATTACHED = re.compile(r'(?<=\n)\n<attached from="([^\n]*)">\n(.*?)\n</attached>', re.DOTALL)


def task(text: str, files: Sequence[str]) -> commands.Task:
    """The message, with each file's text after it, or its image beside it. The name "-" is stdin."""
    parts, images = [text], list[Image]()
    for name in dict.fromkeys(files):
        label = "stdin" if name == "-" else name
        try:
            data = _read(name)
            if _IMAGE_START.match(data) or name.lower().endswith(_IMAGE_SUFFIXES):
                images.append(_image(data, name, len(images)))
                if f"[image: {label}]" not in text:  # It is there if the message came back unsent.
                    parts.append(f"[image: {label}]")
            elif len(data) > _TEXT_LIMIT:
                raise ValueError(f"it is over {_TEXT_LIMIT >> 10} KiB. Name its path in the task instead")
            else:
                parts.append(attached(label, decoding.decode(data).text))
        except (OSError, ValueError, decoding.UnreadableError) as error:
            reason = getattr(error, "strerror", None) or str(error).replace("show_image", "Lazarus")
            raise UsageError(f"Cannot attach {label}: {reason}.") from None
    return commands.Task(scrub("\n\n".join(parts)), tuple(images))


def attached(name: str, text: str) -> str:
    return f'<attached from="{name}">\n{text.rstrip()}\n</attached>'


def folded(message: str) -> str:
    """The message for the screen, with a line in place of each attached text."""
    if "\n</attached>" not in message[-_TEXT_LIMIT:]:
        return message
    return _ATTACHED.sub(
        lambda m: f"… {count(len(m[2].splitlines()), 'line')} of {os.path.basename(m[1])}", message
    )


def images_in(message: str) -> list[str]:
    """The images that are named after an @, or by a whole path, as when one is dropped on the window."""
    paths = dict.fromkeys(map(_unescaped, re.findall(_IMAGE_PATH, message)))
    # A path may hold spaces or any other character, so only the files themselves show where one begins.
    return [path for path in paths if os.path.isfile(os.path.expanduser(path))]


def _unescaped(written: str) -> str:
    """A terminal writes a dropped file as a URL, or with backslashes as for a shell."""
    if written.startswith("file:///"):
        return unquote(written.removeprefix("file://"))
    return re.sub(r"\\(.)", r"\1", written)


def _read(name: str) -> bytes:
    """A pipe is read too, as in `--file <(git diff)`."""
    if name == "-":
        return (sys.stdin.buffer if sys.stdin else io.BytesIO()).read(_IMAGE_LIMIT + 1)
    with Path(os.path.expanduser(name)).open("rb") as file:
        return file.read(_IMAGE_LIMIT + 1)


def _image(data: bytes, name: str, before: int) -> Image:
    from lazarus.worker.helpers.images import to_png

    if before == MOST_IMAGES:
        raise ValueError(f"a message may have {MOST_IMAGES} images at most")
    return Image(to_png(data)[0], path="" if name == "-" else os.path.abspath(os.path.expanduser(name)))
