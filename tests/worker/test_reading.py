import pytest

from lazarus.worker.helpers.reading import read


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys, services):
    """Saves a file, and returns the lines that `read` prints for it."""
    monkeypatch.chdir(tmp_path)

    def save_and_read(name, text, *arguments, **options):
        (tmp_path / name).write_bytes(text.encode())
        read(name, *arguments, **options)
        return capsys.readouterr().out.split("\n")[:-1]

    return save_and_read


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ((), ["[a 1-3 of 3]", "one", "\ttwo\f", "three"]),
        ((2, 2), ["[a 2-2 of 3]", "\ttwo\f"]),
        ((3, 99), ["[a 3-3 of 3]", "three"]),
        ((0, 1), ["[a 1-1 of 3]", "one"]),
        ((-1,), ["[a 3-3 of 3]", "three"]),
        ((3, -1), ["[a 3-3 of 3]", "three"]),
        ((4,), ["[a has 3 lines, and none in that range]"]),
    ],
)
def test_a_range_is_printed_as_it_is_under_a_header(shown, span, expected):
    assert shown("a", "\ufeffone\r\n\ttwo\f\r\nthree\r\n", *span) == expected


def test_a_match_that_is_no_regular_expression_is_taken_literally(shown):
    assert shown("a.py", "def f(x): pass\ndef fg(): pass", match="def f(")[1:] == ["def f(x): pass"]


def test_a_line_inside_a_function_comes_with_its_neighbours_and_its_place(shown):
    text = "def f(\n    a,\n):\n" + "".join(f"    v{n} = 0\n" for n in range(20))
    assert shown("a.py", text, match="v10") == [
        "[a.py 11-17 of 23, in 1-23 def f]",
        *(f"    v{n} = 0" for n in range(7, 14)),
    ]


def test_an_argument_on_a_line_of_its_own_comes_with_its_whole_call(shown):
    calls = [f"    add(\n        '--{name}',\n" + "        x,\n" * 5 + "        y)" for name in "abc"]
    assert shown("a.py", "\n".join(["def f():", *calls]), match="--b")[1:] == calls[1].split("\n")


def test_a_short_block_below_a_matching_line_is_not_cut(shown):
    loop = ["    items = []", "    for item in items:", *(f"        v{n} = 0" for n in range(6))]
    assert shown("a.py", "\n".join(["def f():", *loop, "    return"]), match="items =")[2:] == loop


def test_a_long_file_gives_its_outline_and_says_how_to_get_the_rest(shown):
    methods = "".join(
        f"    def m{n}(self, a):\n" + "        if a:\n            pass\n" * 50 for n in range(3)
    )
    header, *lines = shown("a.py", f"import os\nclass A(B):\n{methods}")
    assert "305 lines" in header and "match=" in header
    assert lines == ["2 class A", "3  def m0", "104  def m1", "205  def m2"]


def test_a_long_file_with_no_outline_gives_its_start(shown):
    lines = shown("a.log", "x" * 100_000 + "\nline" * 1000)
    assert len(lines) == 21 and len(lines[1]) < 300


def test_many_matches_come_as_an_index_under_the_definitions_that_hold_them(shown):
    methods = "".join(
        f"    def m{n}(self):\n        pass\n        use({n})\n" + "        x\n" * 9 for n in range(8)
    )
    lines = shown("a.py", f"use(0)\nclass A:\n{methods}def use(n):\n    return n\n", match="use")
    assert lines[:3] == ["[a.py 99-100 of 100]", "def use(n):", "    return n"]
    assert lines[3].startswith("[9 more matches")
    assert lines[4:10] == ["a.py", " 1: use(0)", " 3-14 A.m0", "  5: use(0)", " 15-26 A.m1", "  17: use(1)"]


def test_a_search_only_lists_a_definition_whose_name_merely_contains_the_word(shown):
    lines = shown("a.py", "def test_use():\n    pass\n" + "use()\nx = 1\n" * 9, match="use")
    assert lines[1:4] == ["a.py", " 1-2 def test_use():", " 3: use()"]


def test_every_one_of_very_many_matches_is_named(shown):
    lines = shown("a.py", "".join(f"def function_{n}():\n    pass\n" for n in range(1500)), match="def")
    assert lines[2:] == [f" {2 * n + 1}-{2 * n + 2} function_{n}: {2 * n + 1}" for n in range(1500)]


def test_a_long_line_is_clipped_around_its_match(shown):
    *_, line = shown("a.txt", "x" * 5000 + "needle" + "y" * 5000, match="needle")
    assert line == f" 1: ...{'x' * 50}needle{'y' * 44}..."


def test_alternatives_that_are_no_regular_expression_are_each_taken_literally(shown):
    assert shown("a.txt", "f(1)\ng(2)\nh(3)", match="f(|g(")[1:] == ["f(1)", "g(2)"]


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        (5, ["[a.py 3-5 of 6, in 1-5 class A]", "    @mark", "    def f(self):", "        return 1"]),
        (99, ["[a.py has 6 lines, and no line 99]"]),
    ],
)
def test_at_prints_the_definition_around_a_line(shown, at, expected):
    assert (
        shown("a.py", "class A:\n    x = 1\n    @mark\n    def f(self):\n        return 1\nf()", at=at)
        == expected
    )


def test_at_between_the_methods_of_a_large_class_prints_the_lines_nearby(shown):
    text = "class A:\n" + "    x = 1\n" * 9 + "    def f(self): pass\n" * 500
    assert shown("a.py", text, at=5)[0] == "[a.py 2-8 of 510, in 1-510 class A]"


def test_at_outside_any_definition_prints_the_lines_nearby(shown):
    assert shown("a.txt", "".join(f"{n}\n" for n in range(1, 20)), at=10)[1:] == [*map(str, range(7, 14))]


def test_braces_in_a_glob_give_each_alternative(shown, tmp_path, capsys):
    for name in ("a.ts", "b.tsx", "c.js"):
        (tmp_path / name).write_text("x")
    read("*.{ts,tsx}")
    assert capsys.readouterr().out == "[a.ts 1-1 of 1]\nx\n[b.tsx 1-1 of 1]\nx\n"


def test_a_folder_is_searched_without_the_files_that_git_ignores(project, services, capsys):
    for name, text in {".gitignore": "built", "built": "needle", "src/.hidden": "needle"}.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    read(".", match="needle")
    assert capsys.readouterr().out == "[src/.hidden 1-1 of 1]\nneedle\n"


def test_a_glob_reads_the_projects_own_text_files(run, project):
    for name in ("src/a.js", "src/deep/b.js", "node_modules/c.js", ".git/d.js", "folder.js/e"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("let x;\nlet wanted;\n")
    (project / "binary.js").write_bytes(b"wanted\n\0\1\2\3" * 9)
    found, missed, binary = run(
        *(f"read('**/*.js', match={m!r})" for m in ("want", "no")), "read('binary.js')"
    )
    assert found == "[src/a.js 2-2 of 2]\nlet wanted;\n[src/deep/b.js 2-2 of 2]\nlet wanted;"
    assert missed == "[no line of **/*.js matches 'no']" and "is not text" in binary


def test_a_range_can_be_read_from_a_file_that_is_too_large_to_load(shown, monkeypatch):
    monkeypatch.setattr("lazarus.worker.helpers.textfiles.LARGEST", 10)
    assert shown("log", "one\ntwo\r\nthree\nfour\n", 2, 3) == ["[log 2-3]", "two", "three"]
    assert shown("log", "one\ntwo\r\nthree\nfour\n", 3, -1) == ["[log 3-end]", "three", "four"]


def test_brackets_in_a_match_or_a_glob_may_be_meant_literally(shown, tmp_path, capsys):
    assert shown("a.py", "def load(items): pass", match="def load(items)")[1:] == ["def load(items): pass"]
    for name in ("[id]", "d"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "page.tsx").write_text(name)
    read("[id]/*.tsx")
    assert capsys.readouterr().out == "[[id]/page.tsx 1-1 of 1]\n[id]\n"
