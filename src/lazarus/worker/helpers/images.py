"""`show_image`: the one way that pixels reach the model."""

import base64
import io
import os
import warnings
from typing import TYPE_CHECKING, Any

from .. import host
from ..protocol import IMAGE_BYTES, IMAGE_SIDE

if TYPE_CHECKING:
    from PIL.Image import Image

_INPUT_BYTES = 20 << 20
_INPUT_PIXELS = 25_000_000


def show_image(x: object) -> None:
    """Send an image to the model when this cell ends: a path, encoded bytes, a PIL image or a figure.

    At most eight per cell, each of at most 20 MiB and 25 million pixels. It is sent as a PNG of at most
    2000 pixels a side; of an animation, the first frame.
    """
    png, (width, height) = to_png(x)
    path = host.call("show_image", png=base64.b64encode(png).decode())["result"]
    print(f"[image {width}x{height}: {path}]")


def to_png(x: object) -> tuple[bytes, tuple[int, int]]:
    """A PNG within the limits, and its size. The host uses this too, for the images that a user attaches."""
    from PIL import Image, ImageOps

    try:
        image = x if isinstance(x, Image.Image) else _open(_encoded(x))
        if not 0 < image.width * image.height <= _INPUT_PIXELS:
            raise ValueError(f"show_image takes 1 to 25 million pixels, not {image.width}x{image.height}")
        position = image.tell()
        image.seek(0)
        first_frame = ImageOps.exif_transpose(image)
        image.seek(position)
    except (Image.DecompressionBombError, SyntaxError, EOFError) as error:
        raise ValueError(f"show_image cannot decode this image: {error}") from None
    return _fit(_displayable(first_frame))


def _encoded(x: Any) -> bytes:
    figure: Any = x if hasattr(x, "savefig") else getattr(x, "figure", None)  # `frame.plot()` gives axes.
    if isinstance(x, (bytes, bytearray)):
        data = bytes(x)
    elif isinstance(x, str) or hasattr(x, "__fspath__"):
        path = os.path.expanduser(x)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file")
        with open(path, "rb") as file:
            data = file.read(_INPUT_BYTES + 1)
    elif hasattr(figure, "savefig"):
        figure.savefig(buffer := io.BytesIO(), format="png")
        data = buffer.getvalue()
    else:
        kind = x.__class__.__name__
        raise TypeError(f"show_image takes a path, encoded bytes, a PIL image or a figure, not {kind}")
    if len(data) > _INPUT_BYTES:
        raise ValueError("show_image takes 20 MiB at most")
    return data


def _open(data: bytes) -> "Image":
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            return Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError(f"this is no image that Pillow knows; it starts with {data[:40]!r}") from None


def _displayable(image: "Image") -> "Image":
    """8-bit RGB with no metadata. Transparency goes on white: providers disagree on what lies behind it."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # A plain conversion would clip all of it to white.
        numbers: Any = image.convert("F")
        low, high = numbers.getextrema()
        image = numbers.point(lambda v: (v - low) * (255 / (high - low or 1)))  # pyright: ignore
    pixels = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(pixels, mask=pixels)
    return page


def _fit(image: "Image") -> tuple[bytes, tuple[int, int]]:
    side = IMAGE_SIDE
    while True:
        image.thumbnail((side, side))
        image.save(buffer := io.BytesIO(), "PNG")
        if buffer.tell() <= IMAGE_BYTES:
            return buffer.getvalue(), image.size
        side = int(max(image.size) * 0.95 * (IMAGE_BYTES / buffer.tell()) ** 0.5)
