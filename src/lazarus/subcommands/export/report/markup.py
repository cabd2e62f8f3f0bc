"""Building HTML. Every string is escaped unless it is `Html`."""

import base64
import html
import io
from collections.abc import Iterable

import PIL.Image
from markdown_it import MarkdownIt
from pygments.lexers import get_lexer_by_name  # pyright: ignore[reportUnknownVariableType]
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from lazarus.data.messages import Image
from lazarus.data.text import clip, plain, visible

_LONGEST_TEXT = 8000
_LONGEST_HIGHLIGHTED = 30_000
_LARGEST_IMAGE = 100_000
_LEXER = get_lexer_by_name("python", stripnl=False, ensurenl=False)
_COLOURS = {Comment: "c", Keyword: "k", Operator.Word: "k", String: "s", Number: "n", Name.Function: "f"}
_DIFF_MARKS = {"+": "added", "-": "removed", " ": "same"}
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


class Html(str):
    """Markup that is safe as it stands."""


Content = str | Iterable["Content"]


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """`name` may end in classes, as in "p.dim". An attribute that is None is left out."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key.replace("_", "-")}="{html.escape(visible(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("img", "input", "meta") else f"</{name}>"
    return Html(f"<{name}{written}>{_joined(content)}{end}")


def _joined(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return html.escape(visible(content.replace("\r\n", "\n")), quote=False)
    return "".join(map(_joined, content))


def folded(name: str, summary: Content, *content: Content, **attributes: object) -> Html:
    """A browser reads <noscript> as text, which is quick, and page.js makes it markup when it is unfolded."""
    return tag(f"details.{name}", tag("summary", summary), tag("noscript", tag("div", content)), **attributes)


def prose(text: str) -> Content:
    return tag("div.prose", Html(_MARKDOWN.render(visible(plain(text))))) if text.strip() else ""


def path(name: str, old_name: str = "") -> Html:
    """Where there is too little room, the folders are cut, and the file's own name stays."""
    folders, slash, last = name.rpartition("/")
    start = (f"{old_name} → " if old_name else "") + folders
    return tag("code.path", tag("span", start), tag("span", slash + last), title=name)


def output(text: str, name: str = "output") -> Content:
    return tag(f"pre.{name}", clip(plain(text).strip("\n"), _LONGEST_TEXT)) if text.strip() else ""


def python(code: str) -> Html:
    code = visible(code).strip("\n")
    if len(code) > _LONGEST_HIGHLIGHTED:
        return tag("pre.code", code)
    parts: list[str] = []
    for kind, text in _LEXER.get_tokens(code):
        colour = _COLOURS.get(kind) or _COLOURS.get(kind.parent or kind)
        parts.append(tag(f"span.{colour}", text) if colour else text)
    return tag("pre.code", parts)


def diff(patch: str, most_lines: int | None = None) -> Html:
    """One file's unified diff, from its first hunk on."""
    _, at, hunks = patch.partition("\n@@")
    lines = (at + hunks if at else patch).replace("\r\n", "\n").strip("\n").split("\n")
    if most_lines and len(lines) > most_lines:
        lines[most_lines:] = [f"[{len(lines) - most_lines:,} more lines]"]
    return tag("pre.diff", (tag(f"span.{_DIFF_MARKS.get(line[:1], 'hunk')}", line[:2000]) for line in lines))


def counts(added: int | None, removed: int | None) -> Html:
    if added is None:
        return tag("span.counts", "binary or large")
    return tag("span.counts", tag("span.good", f"+{added:,}"), " ", tag("span.bad", f"-{removed:,}"))


def picture(image: Image) -> Html:
    """A large image is made smaller, since a week of screenshots must fit in one page."""
    data, media_type = image.data, image.media_type
    if len(data) > _LARGEST_IMAGE:
        try:
            with PIL.Image.open(io.BytesIO(data)) as pixels, io.BytesIO() as smaller:
                pixels.thumbnail((1400, 1400))
                pixels.save(smaller, "WEBP", method=0)
                data, media_type = smaller.getvalue(), "image/webp"
        except (OSError, ValueError, PIL.Image.DecompressionBombError):
            return tag("p.dim", "An image that cannot be read is left out.")
    source = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return tag("img", src=source, alt="An image that the model was shown")
