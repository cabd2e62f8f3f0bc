"""The manual's links lead somewhere, its commands parse, and it stays short."""

import re
import shlex
from pathlib import Path

import pytest

from lazarus import cli, config
from lazarus.agent.goal.choosing import choose
from lazarus.data.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    """The arguments of each `lazarus` command in a shell block or a code span."""
    text = page.read_text()
    blocks = [body.replace("\\\n", " ") for kind, body in FENCE.findall(text) if kind == "sh"]
    spans = re.findall(r"`((?:\w+=\S+ )*lazarus [^`]+)`", FENCE.sub("", text))
    for line in [*"\n".join(blocks).splitlines(), *spans]:
        if "lazarus " not in line:
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, words = True, None
        for word in [*lexer, ";"]:
            if word in (";", "|", "&&", ")", ">") and words is not None:
                yield words
                words = None
            elif words is not None:
                words.append(word)
            elif word == "lazarus":
                words = []


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))):
        path, _, anchor = link.partition("#")
        if not path.startswith("https://"):
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@each_page
def test_every_command_that_is_shown_parses(page):
    for words in commands(page):
        command = words.pop(0) if words and words[0] in cli._SUBCOMMANDS else ""
        if command and not words:  # It is only named.
            continue
        try:
            options = vars(cli._parser(command).parse_args(words))
        except SystemExit as exit:
            assert exit.code == 0, words
            continue
        chosen = {name: options[name] for name in options.keys() & set(Settings.__struct_fields__)}
        if not command and chosen["provider"] != "NAME":
            choose(config.load(chosen), None)


def test_the_guide_shows_commands_to_check():
    assert len(list(commands(ROOT / "docs/guide/long-task.md"))) >= 10


def test_the_manual_stays_short():
    def words(pattern):
        return sum(len(page.read_text().split()) for page in ROOT.glob(pattern))

    assert words("docs/guide/*.md") <= 10_000
    assert words("docs/**/*.md") <= 26_000


def test_the_architecture_page_names_only_files_that_exist():
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    folders = ("src", "tests", "scripts")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert [name for name in names if not any(file.endswith(f"/{name}") for file in files)] == []
