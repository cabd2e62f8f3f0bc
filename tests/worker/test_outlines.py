"""Where `read` takes definitions to begin and end, in each language."""

import pytest

from lazarus.machine import parsers, services
from lazarus.worker import host
from lazarus.worker.helpers.reading import read


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
    """Saves a file, and returns the lines that `read` prints for it. The parsers run in this process."""

    def parse(_service, files):
        return {
            "result": [
                parsers.outline(**file) if file["kind"] in parsers.GRAMMARS else None for file in files
            ]
        }

    def save_and_read(name, text, **options):
        (tmp_path / name).write_text(text)
        read(name, **options)
        return capsys.readouterr().out.split("\n")[:-1]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(host, "call", parse)
    return save_and_read


# For each file: the text before the wanted block, the block, and the text after it.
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
    "c.rs": ("use a;", "/// Why\n///\n#[inline]\npub fn target() {\n    f();\n}", "/// Next\nfn b() {}"),
    "a.ts": (
        "class A {",
        "  async target<T>(\n    a: T,\n    b: T,\n    c: T,\n    d: T,\n  ): P<{\n    e: T\n  }> {\n  }",
        "}",
    ),
    "a.hs": (
        "x = 1",
        "-- | Why\ntarget :: Int -> Int\ntarget 0 = 1\n\ntarget n = g n\n  where\n    g x = x",
        "-- | Next\ny = 2",
    ),
    "a.zig": (
        "const A = struct {",
        "    /// Why\n    pub const target = struct {\n        a: u8,\n    };",
        "};",
    ),
    "b.c": (
        "int x;",
        "int target(void) {\n#if A\n  if (a) {\n#else\n  if (b) {\n#endif\n  }\n  return 0;\n}",
        "\nint y;",
    ),
    "a.kt": (
        "class A {",
        "    // Why\n    fun target(\n        a: Int,\n    ) {\n        f()\n    }",
        "    fun b() {}\n}",
    ),
    "script": ("#!/usr/bin/env python3\n", "def target():\n    return '''\nleft\n'''", "y = 2"),
    "postgres.sql": (
        "SELECT 1;",
        "-- Why\nCREATE FUNCTION target() AS $$\nBEGIN\nCREATE TABLE t (a int);\nEND;\n$$ LANGUAGE plpgsql;",
        "SELECT 2;",
    ),
    "mysql.sql": (
        "DELIMITER $$",
        "CREATE PROCEDURE target()\nBEGIN\nSELECT 1;\nEND$$",
        "CREATE PROCEDURE b()\nBEGIN\nEND$$",
    ),
    "server.sql": ("GO", "CREATE PROC target AS\nSELECT 1;\nSELECT 2;", "GO"),
    "sqlite.sql": (
        "SELECT 1;",
        "CREATE TRIGGER target AFTER INSERT ON t\nBEGIN\nSELECT 1;\nEND;",
        "SELECT 2;",
    ),
    "oracle.sql": ("CREATE PACKAGE BODY p AS", "  PROCEDURE target IS\n  BEGIN\n    f;\n  END;", "END p;\n/"),
    "table.sql": ("SELECT 1;", "CREATE TABLE target (\na text DEFAULT ';',\nb int\n);", "SELECT 2;"),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_match_gives_just_the_block_that_begins_there(shown, name):
    header, *lines = shown(name, "\n".join(BLOCKS[name]) + "\n", match="target")
    assert "\n".join(lines) == BLOCKS[name][1]
    assert header.startswith(f"[{name} {BLOCKS[name][0].count(chr(10)) + 2}-")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.c", "#define A 1\nstatic int *\nf(void) {\n  int local;\n}", ["1 #define A", "3 f"]),
        (
            "a.cpp",
            "namespace n {\nclass A {\n  int x;\n  void f();\n};\n}",
            ["1 namespace n", "2  class A", "4   void f"],
        ),
        (
            "a.go",
            "package a\ntype T int\nfunc (t T) F() {\n\tvar local int\n}",
            ["2 type T", "3 func (t T) F"],
        ),
        (
            "a.h",
            "class DLL_EXPORT A {\n  MY_INLINE A() : x(0) {}\n};",
            ["1 class DLL_EXPORT A", "2  MY_INLINE A"],
        ),
        ("a.rs", "impl A for B {\n    /// Why\n    fn f() {}\n}", ["1 impl A for B", "3  fn f"]),
        (
            "a.ts",
            "export const f = () => {\n  const local = 1\n}\nit('works', () => {})",
            ["1 export const f", "4 it('works'"],
        ),
        ("a.rb", "module M\n  def self.f; end\nend", ["1 module M", "2  def self.f"]),
        (
            "a.hs",
            "data T = T\ninstance Eq T where\n  f 0 = 1\n  f n = n",
            ["1 data T", "2 instance Eq T", "3  f"],
        ),
        ("a.zig", 'const std = @import("std");\ntest "a" {}', ['2 test "a"']),
    ],
)
def test_an_outline_has_the_definitions_and_no_local_variables(shown, name, text, expected):
    assert shown(name, text + "\n" * 300)[1:] == expected


def test_a_file_that_ends_the_parsers_process_does_not_affect_the_others():
    files = [
        {"kind": ".py", "text": "def f(): pass"},
        {"kind": ".py", "text": None},
        {"kind": ".txt", "text": ""},
    ]
    before, fatal, unknown, after = services.outlines([*files, files[0]])
    assert (fatal, unknown) == (None, None)
    assert before == after
    assert after["definitions"][0]["name"] == "f"
