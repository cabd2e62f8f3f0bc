"""Reading the diff of two checkpoints, which is a git patch followed by remarks on what it leaves out."""

import re

_REMARKS = re.compile(r"^(?=\[|Too large|Permissions changed)", re.MULTILINE)


def split(diff: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Each file's path with its part of the patch, and the remarks.

    A file that has become a link, or the reverse, has two parts.
    """
    patch, *remarks = _REMARKS.split(diff)
    sections = (section.partition("\n") for section in re.split("(?m)^diff --git ", patch)[1:])
    return [(_path(names), body) for names, _, body in sections], [each.strip("[]\n") for each in remarks]


def _path(names: str) -> str:
    """`names` has the path twice, as in `a/x b/x`. Git quotes an unusual one as C would."""
    name = names[len(names) // 2 + 1 :]
    if name.startswith('"'):
        name = name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
    return name.removeprefix("b/")
