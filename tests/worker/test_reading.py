import pytest

from lazarus.worker.helpers.reading import read


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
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


BLOCKS = {
    "a.py": (
        "x = 1",
        '@mark(\n    1,\n)\ndef target(\n    a,\n):\n    s = """\nleft\n"""\n# c\n\n    return s',
        "y = 2",
    ),
    "b.py": ("class A:\n    x = 1", "    def target(self): return 1", "    y = 2"),
    "a.js": ("let x;", "// Why\nfunction target() {\n  return `\n}\n`;\n}", "function other() {\n}"),
    "b.js": ("let x;", "test('target', function (t) {\n    t.end();\n});", "other();"),
    "a.c": ("int x;", "int target(void)\n{\n#ifdef X\n  f();\n#endif\nout:\n  return 0;\n}", "int y;"),
    "a.go": ("package a", "func (r *R) target() {\n\tif x {\n\t} else {\n\t}\n}", "func b() {}"),
    "b.go": ("package a", "func target(a int,\n\tb int) {\n\tf()\nouter:\n\tg()\n}", "func b() {}"),
    "a.rs": (
        "use a;",
        "#[test]\nfn target<'a, T>(x: &'a T)\nwhere\n    T: A,\n{\n    f('}');\n}",
        "fn b() {}",
    ),
    "b.rs": ("use a;", '#[serde(rename = "x")]\nstruct target {\n    a: u8,\n}', "fn b() {}"),
    "a.cs": ("class A {", "  [Fact]\n  void target() {\n  }", "}"),
    "a.cpp": ("int x;", "template <class T>\nT target(T a) {\n  return a;\n}", "int y;"),
    "a.tsx": ("const A = () => <p>Don't</p>;", "function target() {\n  return <p>It's</p>;\n}", "let z;"),
    "A.java": ("class A {", "  @Override\n  void target() {\n    f();\n  }", "  void b() {}\n}"),
    "a.rb": ("x = 1", "def target\n  f\nrescue E\n  g\nend", "def b\nend"),
    "a.sh": ("x=1", "target() {\n  cat <<EOF\nleft\nEOF\n}", "y=2"),
    "a.yaml": ("x: 1", "target:\n- a\n- b: 1\n  c: 2", "y: 2"),
    "a.toml": ("[a]", "[target]\nx = 1", "[b]"),
    "a.md": ("# A", "## target\n```\n# not one\n```\n### Deeper\ntext", "## B"),
    "a.rst": ("Top\n===\n", "target\n------\ntext\n", "Other\n-----"),
    "Unknown": ("x", "target {\n  y\n}", "z"),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_match_gives_just_the_block_that_begins_there(shown, name):
    header, *lines = shown(name, "\n".join(BLOCKS[name]) + "\n", match="target")
    assert "\n".join(lines) == BLOCKS[name][1]
    assert header.startswith(f"[{name} {BLOCKS[name][0].count(chr(10)) + 2}-")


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


def test_a_broad_match_stops_and_says_so(shown):
    lines = shown("a.py", "def f():\n    pass\nx = 1\n" * 2000, match="def")
    assert len(lines) < 700 and lines[-2].startswith("[not shown: a.py ") and "narrow" in lines[-1]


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


def test_brackets_in_a_match_or_a_glob_may_be_meant_literally(shown, tmp_path, capsys):
    assert shown("a.py", "def load(items): pass", match="def load(items)")[1:] == ["def load(items): pass"]
    for name in ("[id]", "d"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "page.tsx").write_text(name)
    read("[id]/*.tsx")
    assert capsys.readouterr().out == "[[id]/page.tsx 1-1 of 1]\n[id]\n"
