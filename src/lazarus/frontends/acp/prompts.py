"""A client's prompt, as the text and images of a task."""

import base64
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from acp import schema

from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.messages import Image
from lazarus.data.text import scrub
from lazarus.worker.helpers.images import to_png
from lazarus.worker.protocol import MOST_IMAGES

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
_LARGEST = 20 << 20
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def read(blocks: Sequence[Block], folder: Path) -> tuple[str, list[Image]]:
    """Images and binary files are copied to `folder`, and the text gives their paths."""
    images: list[Image] = []

    def attach(encoded: str) -> str:
        if len(images) == MOST_IMAGES:
            raise UsageError(f"A message may have {MOST_IMAGES} images at most.")
        try:
            png, _ = to_png(_decode(encoded))
        except (ValueError, OSError) as error:
            reason = str(error).replace("show_image", "Lazarus")
            raise UsageError(f"Image {len(images) + 1} cannot be used: {reason}.") from None
        images.append(Image(png, path=_store(png, folder, ".png")))
        return f"[image: {images[-1].path}]"

    # A mentioned file becomes a path in the sentence. Any content that came with it follows the message.
    words: list[str] = []
    context: list[str] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ImageContentBlock():
                words.append(attach(block.data))
            case schema.ResourceContentBlock():
                words.append(_path_or_uri(block.uri))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                place = _path_or_uri(resource.uri)
                words.append(place)
                if isinstance(resource, schema.TextResourceContents):
                    context.append(f'<attached from="{place}">\n{resource.text}\n</attached>')
                elif resource.mime_type in _PICTURES:
                    words.append(attach(resource.blob))
                else:
                    suffix = "".join(re.findall(r"\.[A-Za-z0-9]{1,10}$", place))
                    words.append(f"[a copy: {_store(_decode(resource.blob), folder, suffix)}]")
            case schema.AudioContentBlock():
                raise UsageError("Lazarus takes no audio. Send text, or the path of the file.")
    return scrub("\n\n".join([_joined(words), *context])), images


def _joined(words: Sequence[str]) -> str:
    text = ""
    for word in filter(None, words):
        text += word if not text or text[-1].isspace() or word[0].isspace() else f" {word}"
    return text


def _path_or_uri(uri: str) -> str:
    local = re.match(r"file://(?:localhost)?(/.*)", uri)
    return unquote(local[1]) if local else uri


def _decode(encoded: str) -> bytes:
    try:
        # Twice the limit is too large whatever its line breaks, and is not worth decoding.
        if len(encoded) > 2 * _LARGEST or len(data := base64.b64decode(encoded)) > _LARGEST:
            raise UsageError(f"An attachment may be {_LARGEST >> 20} MiB at most. Name its path instead.")
    except ValueError:
        raise UsageError("An attachment is not valid base64.") from None
    return data


def _store(data: bytes, folder: Path, suffix: str) -> str:
    path = folder / f"{hashlib.sha256(data).hexdigest()[:12]}{suffix}"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise LazarusError(f"Cannot keep an attachment in {folder}: {error.strerror}.") from None
    return str(path)
