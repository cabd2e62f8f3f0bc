"""Write the manual's tables of settings and flags from the code: `.venv/bin/python scripts/reference.py`.

A table stands in any page under docs/, between `<!-- scripts/reference.py: NAME -->` and `<!-- end -->`.
A test fails when one is out of date.
"""

import argparse
import ast
import inspect
import itertools
import json
import re
from pathlib import Path

import msgspec

from lazarus import cli
from lazarus.data.settings import Settings

DOCS = Path(__file__).parent.parent / "docs"
GENERATED = re.compile(r"(<!-- scripts/reference\.py: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def settings_table() -> str:
    flags, docstrings = _flags(), _docstrings()
    rows = []
    for key, default in msgspec.structs.asdict(Settings()).items():
        flag = flags.get(key)
        meaning, _, stated = (_help(flag) if flag else docstrings[key]).partition(" (default ")
        shown = (
            stated.removesuffix(")") if stated and (default is None or key == "lease") else _shown(default)
        )
        rows.append([f"`{key}`", _usage(flag) if flag else "", _marked(shown), _sentence(meaning)])
    return _table(["key", "flag", "default", "meaning"], rows)


def flags_table() -> str:
    others = [flag for key, flag in _flags().items() if key not in Settings.__struct_fields__]
    return _table(["flag", "meaning"], [[_usage(flag), _sentence(_help(flag))] for flag in others])


TABLES = {"settings": settings_table, "flags": flags_table}


def stale_pages() -> dict[Path, str]:
    """Each page whose tables are out of date, with the text that it should have."""
    pages = {page: page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md")}
    if missing := TABLES.keys() - {found[2] for text in pages.values() for found in GENERATED.finditer(text)}:
        raise SystemExit(f"No page under docs/ has a place for these tables: {', '.join(missing)}.")
    renewed = {page: GENERATED.sub(_renewed, text) for page, text in pages.items()}
    return {page: text for page, text in renewed.items() if text != pages[page]}


def _renewed(found: re.Match[str]) -> str:
    return found[1] + TABLES[found[2]]() + found[3]


def _flags() -> dict[str, argparse.Action]:
    actions = cli._parser("")._actions
    return {each.dest: each for each in actions if each.option_strings and each.help != argparse.SUPPRESS}


def _docstrings() -> dict[str, str]:
    """The docstrings of the fields of `Settings`, which Python does not keep."""
    body = ast.parse(inspect.getsource(Settings)).body[0].body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _help(flag: argparse.Action) -> str:
    return flag.help.replace("%%", "%")


def _usage(flag: argparse.Action) -> str:
    value = f"[{flag.metavar}]" if flag.nargs == "?" else flag.metavar or ""
    return f"`{', '.join(flag.option_strings)} {value}".rstrip() + "`"


def _shown(default: object) -> str:
    return (
        "none" if default in (None, (), {}) else "`" + json.dumps(default).strip('"').removesuffix(".0") + "`"
    )


def _sentence(text: str) -> str:
    is_list_of_values = text.split()[0].endswith(",")
    return _marked(text if is_list_of_values else text[0].upper() + text[1:]).removesuffix(".")


def _marked(text: str) -> str:
    """The text with its flags as code."""
    return re.sub(r"(?<![\w`])--\w[\w-]*", r"`\g<0>`", text)


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (headings, *rows)
    ]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


if __name__ == "__main__":
    for page, text in stale_pages().items():
        page.write_text(text, encoding="utf-8")
        print(f"Renewed {page.relative_to(DOCS.parent)}.")
