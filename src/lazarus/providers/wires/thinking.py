"""Thinking that a server leaves in a reply's text, because it has no parser for the model's tags."""

import re

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}


def opening_tag(text: str) -> str:
    return next((tag for tag in TAGS if text.startswith(tag)), "")


def separated(thinking: str, text: str) -> tuple[str, str]:
    """The thinking and the text, once any thinking at the start of the text has moved over."""
    if opening := opening_tag(text.lstrip()):
        thought, _, rest = text.lstrip().removeprefix(opening).partition(TAGS[opening])
        return thinking + thought, rest.lstrip()
    # A template may open the thinking itself, so that only its end is in the text.
    thought, *rest = re.split(r"(?m)</think>$", text, maxsplit=1)
    if not rest or thinking or "<think>" in thought or thought.count("```") % 2:
        return thinking, text
    return thought, rest[0].lstrip()
