import re
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from lazarus.data.text import plain, visible
from lazarus.frontends.terminal.markdown import MarkdownStream


def stream(text, width=40, step=7):
    markdown, rows = MarkdownStream(width), []
    for at in range(0, len(text), step):
        rows += markdown.feed(text[at : at + step])
        markdown.tail()
    return rows + markdown.finish()


def shown(text, width=40):
    return [plain(row) for row in stream(text, width)]


def test_blocks_are_laid_out_and_no_text_is_dropped():
    text = """

## Title


- `__init__.py` and __main__.py take a List<T>, see [docs](https://example.org)
  1. nested
> quoted

| a | b |
|---|--:|
| x \\| y | 10 |
"""
    assert shown(text) == [
        "Title",
        "",
        "• __init__.py and __main__.py take a",
        "  List<T>, see docs",
        "  (https://example.org)",
        "  1. nested",
        "│ quoted",
        "",
        "a       b",
        "─────────",
        "x | y  10",
    ]


def test_fenced_code_can_be_copied_and_a_string_keeps_its_colour_across_lines():
    code = ['s = """', "# **not** a comment", '"""', "", "    " + "x" * 60, "```"]
    rows = stream("\n".join(["````python", *code, "````", "**after**"]))
    assert [plain(row) for row in rows[1:-2]] == code
    assert rows[2] == "\x1b[32m# **not** a comment\x1b[0m"
    assert rows[-1] == "\x1b[1mafter\x1b[0m"


def test_a_long_paragraph_is_given_out_as_it_comes_with_full_rows_and_whole_spans():
    markdown = MarkdownStream(39)
    rows = markdown.feed("aaaa **bbbb cccc** dddd " * 100)
    assert len(rows) > 40
    assert {plain(row) for row in rows + markdown.finish()} == {"aaaa bbbb cccc dddd aaaa bbbb cccc dddd"}


def test_a_span_has_its_style_before_it_is_closed():
    markdown = MarkdownStream(40)
    assert markdown.feed("so **very") == []
    assert markdown.tail() == ["so \x1b[1mvery\x1b[0m"]


@pytest.mark.parametrize(
    "text", ["2*3*4", "a*b + c*d", "2**3 + 4**5", "2**3", "(a+b)*(c+d)*e", "f(*args, x*y)", "x[0]*y[1]*z"]
)
def test_asterisks_inside_a_word_are_kept(text):
    markdown = MarkdownStream(40)
    markdown.feed(text)
    assert markdown.tail() == markdown.finish() == [text]


def test_emphasis_may_end_inside_a_word_and_needs_no_spaces_in_chinese():
    assert shown("*a*, **re**do (*b*) ***c*** *x*y z* 是**重点**和*a*的") == [
        "a, redo (b) c x*y z 是重点和a的"
    ]


PIECES = [
    *"*`|>-#[]()\n\n\t \r\x07\x9b\u202e語é",
    "**",
    "```",
    "\n```\n",
    "1. ",
    "\x1b[2J",
    "&#27;",
    "|-|-|\n",
    "word " * 70,
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.integers(10, 80), st.integers(20, 60))
def test_any_text_gives_the_same_harmless_rows_however_it_is_cut(text, width, step):
    rows = stream(text, width, step)
    assert rows == stream(text, width, len(text) + 1)
    bare = [re.sub(r"\x1b\[[\d;]*m", "", row) for row in rows]
    assert all(row.isprintable() for row in bare)
    too_wide = Counter(row for row in bare if cell_len(row) > width)
    assert too_wide <= Counter(lines_of_code(text))


def lines_of_code(text):
    """The lines between fences, as they are shown. Only these may be wider than the screen."""
    fence = None
    for line in text.replace("\r", "").split("\n"):
        marks = re.match(r"( *)(`{3,})([^`]*)$", line)
        if not fence:
            fence = marks
        elif marks and not marks[3].strip() and marks[2] >= fence[2] and len(marks[1]) < len(fence[1]) + 4:
            fence = None
        else:
            yield visible(re.sub(f"^ {{0,{len(fence[1])}}}", "", line)).expandtabs(4)


def test_a_long_line_that_opens_a_fence_is_wrapped():
    assert shown("```sh a long title for it\nls\n```", 12) == ["```sh a long", "title for it", "ls", "```"]


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "some **words** and `code` "),
        ("", "x"),
        ("", "- an item in a list\n"),
        ("```python\n", "value = f(1, 'two')\n"),
        ("```python\n'''", "in a string\n"),
        ("```\n", "one line "),
        ("| a | b |\n|-|-|\n", f"| {'wide ' * 10} | 2 |\n"),
    ],
)
def test_the_work_is_linear_in_the_length_of_a_reply(opening, unit):
    def calls(size):
        count = 0

        def note(*_):
            nonlocal count
            count += 1

        sys.setprofile(note)
        try:
            stream(opening + unit * (size // len(unit)), width=80, step=500)
        finally:
            sys.setprofile(None)
        return count

    stream(opening + unit)
    assert calls(6000) < 3.5 * calls(2000)
